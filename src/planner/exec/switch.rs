//! An operator that runs one of several plans for the same rows, and chooses which once it is polled.

use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
    SortOrderPushdownResult,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::common::{display_operator, estimated_statistics, unordered_properties};
use crate::batch::{Batches, Plan};

/// Chooses the plan that a [`SwitchExec`] runs.
pub(crate) trait Selector: Clone + Debug + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether the first lookup is likelier to run than the fallback.
    const EXPECTS_A_LOOKUP: bool;

    fn attributes(&self) -> Vec<(&'static str, String)>;

    /// Chooses one of `lookups`, or `None` for the fallback.
    fn select(
        self,
        lookups: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> impl Future<Output = Result<Option<Chosen>>> + Send;
}

pub(crate) struct Chosen {
    pub plan: Plan,
    /// The streams of its first partitions, if the selector has started them.
    pub started: Mutex<Vec<Option<Batches>>>,
}

/// The pending choice. It is shared, so it completes even if the partition that started it is dropped.
type Decision = Shared<BoxFuture<'static, Result<Arc<Option<Chosen>>, Arc<DataFusionError>>>>;

pub(crate) struct SwitchExec<S> {
    pub selector: S,
    lookups: Vec<Plan>,
    /// The plan that the table would have had without the lookups.
    pub fallback: Plan,
    decision: OnceLock<Decision>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl<S: Selector> SwitchExec<S> {
    pub fn new(selector: S, lookups: Vec<Plan>, fallback: Plan) -> Self {
        let partitions =
            lookups.iter().chain([&fallback]).map(|plan| plan.output_partitioning().partition_count()).max();
        Self {
            properties: unordered_properties(fallback.schema(), partitions.unwrap_or(1)),
            decision: OnceLock::new(),
            metrics: ExecutionPlanMetricsSet::new(),
            selector,
            lookups,
            fallback,
        }
    }

    pub(super) fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    fn decision(&self, context: &Arc<TaskContext>) -> Decision {
        let start = || {
            let fell_back =
                MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).global_counter("fell_back");
            let decision = self.selector.clone().select(self.lookups.clone(), context.clone());
            let record = move |chosen: Option<Chosen>| {
                fell_back.add(chosen.is_none().into());
                Arc::new(chosen)
            };
            decision.map(|decision| decision.map(record).map_err(Arc::new)).boxed().shared()
        };
        self.decision.get_or_init(start).clone()
    }
}

impl<S: Selector> Debug for SwitchExec<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(S::NAME)
            .field("lookups", &self.lookups)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}

impl<S: Selector> DisplayAs for SwitchExec<S> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(S::NAME, self.selector.attributes(), format, f)
    }
}

impl<S: Selector> ExecutionPlan for SwitchExec<S> {
    fn name(&self) -> &str {
        S::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.lookups.iter().chain([&self.fallback]).collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.lookups.len() + 1]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(fallback) = children.pop() else {
            return internal_err!("{} needs an input", S::NAME);
        };
        Ok(Arc::new(Self::new(self.selector.clone(), children, fallback)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// The dynamic filter of a join or a top-N goes on to the fallback scan, as it would without this node.
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let lookups = self.lookups.iter().map(|_| ChildFilterDescription::all_unsupported(&filters));
        let description = lookups.fold(FilterDescription::new(), FilterDescription::with_child);
        Ok(description.with_child(ChildFilterDescription::from_child(&filters, &self.fallback)?))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::all_unsupported(result))
    }

    /// A top-N's preferred file order also goes on to the fallback scan.
    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Plan>> {
        let with_fallback =
            |fallback| Ok(Arc::new(Self::new(self.selector.clone(), self.lookups.clone(), fallback)) as Plan);
        self.fallback.try_pushdown_sort(order)?.into_inexact().try_map(with_fallback)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        let expected = if S::EXPECTS_A_LOOKUP { 0 } else { self.lookups.len() };
        (0..=self.lookups.len())
            .map(|at| if at == expected { ChildStats::At(None) } else { ChildStats::Skip })
            .collect()
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let expected = if S::EXPECTS_A_LOOKUP { inputs.first() } else { inputs.last() };
        Ok(match expected.filter(|_| args.partition().is_none()) {
            Some(only) if self.lookups.is_empty() => only.clone(),
            Some(expected) => Arc::new(Statistics::clone(expected).to_inexact()),
            None => estimated_statistics(None, &self.schema()),
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let decision = self.decision(&context);
        let fallback = self.fallback.clone();
        let start = async move {
            let chosen = decision.await.map_err(DataFusionError::Shared)?;
            let chosen = Option::as_ref(&chosen);
            if let Some(started) = chosen.and_then(|chosen| chosen.started.lock().get_mut(partition)?.take()) {
                return Ok(started);
            }
            let plan = chosen.map_or(&fallback, |chosen| &chosen.plan);
            match partition < plan.output_partitioning().partition_count() {
                true => plan.execute(partition, context).map(StreamExt::boxed),
                false => Ok(stream::empty().boxed()),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(start).try_flatten())))
    }
}
