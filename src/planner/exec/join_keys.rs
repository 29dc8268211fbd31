//! `JoinKeysExec` marks the side of a join whose keys a probe looks up. `KeyExchangeExec`, at the top of the
//! plan, lets the probes read such sides before their joins have asked for them. Both pass their rows on unchanged.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::Statistics;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::common::{display_operator, only_child};
use super::key_side::KeySide;
use crate::batch::Plan;

pub(crate) type JoinKeysExec = PassThroughExec<Arc<KeySide>>;
pub(crate) type KeyExchangeExec = PassThroughExec<Exchange>;

/// A pass-through operator, which differs from its input only in how it is started.
#[derive(Debug)]
pub(crate) struct PassThroughExec<S> {
    pub input: Plan,
    pub hook: S,
}

pub(crate) trait ExecuteHook: fmt::Debug + Send + Sync + 'static {
    const NAME: &'static str;

    /// A copy for a plan that has not run yet.
    fn reset(&self) -> Self;

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream>;
}

impl ExecuteHook for Arc<KeySide> {
    const NAME: &'static str = "JoinKeysExec";

    fn reset(&self) -> Self {
        self.clone()
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (side, plan) = (self.clone(), input.clone());
        let start = async move {
            match side.take(partition).await {
                Some(rows) => Ok(rows),
                None => plan.execute(partition, context).map(StreamExt::boxed),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), stream::once(start).try_flatten())))
    }
}

/// Set once the sides below are bound.
#[derive(Debug, Default)]
pub(crate) struct Exchange(OnceLock<()>);

impl ExecuteHook for Exchange {
    const NAME: &'static str = "KeyExchangeExec";

    fn reset(&self) -> Self {
        Self::default()
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.get_or_init(|| {
            let _infallible = input.apply(|node| {
                if let Some(side) = node.downcast_ref::<JoinKeysExec>() {
                    side.hook.bind(side.input.clone(), context.clone());
                }
                // Another exchange binds its own, each time that it runs.
                Ok(if node.is::<KeyExchangeExec>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
            });
        });
        input.execute(partition, context)
    }
}

impl<S: ExecuteHook> DisplayAs for PassThroughExec<S> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(S::NAME, Vec::new(), format, f)
    }
}

impl<S: ExecuteHook> ExecutionPlan for PassThroughExec<S> {
    fn name(&self) -> &str {
        S::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: only_child(children)?, hook: self.hook.reset() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        // DataFusion passes a filter down by its columns' names, and a join's output may have one name twice.
        if !self.schema().fields().iter().map(|field| field.name()).all_unique() {
            return Ok(FilterDescription::all_unsupported(&filters, &self.children()));
        }
        FilterDescription::from_children(filters, &self.children())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.hook.execute(&self.input, partition, context)
    }
}
