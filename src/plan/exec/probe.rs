//! `IndexProbeExec`: runs either a lookup of keys that a join or a scalar subquery gives at run time,
//! or the plan that the table would have had without them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::{JoinKeys, Plan, about, unordered};
use crate::key::Value;

/// The position of a table among those that the planner has resolved for one query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TableNumber(pub usize);

/// A lookup that a join or a scalar subquery could drive.
#[derive(Debug, Clone)]
pub(crate) struct ProbeOption {
    /// The index's joined key, on the columns that the table returns.
    pub key: Arc<dyn PhysicalExpr>,
    pub plan: Plan,
    pub shared: Arc<JoinKeys>,
    /// Which of the query's tables it reads, for `EXPLAIN INDEXES`.
    pub table: Option<TableNumber>,
    /// The one value to look up, in terms of scalar subqueries. Without it, a join notes the keys.
    pub value: Option<Arc<dyn PhysicalExpr>>,
}

impl ProbeOption {
    /// Whether to use the index. A value that fails is left to the query's filter, which may never need it.
    async fn decide(&self) -> Result<bool> {
        if let Some(value) = &self.value {
            let no_rows = RecordBatch::new_empty(self.plan.schema());
            let key = match value.evaluate(&no_rows) {
                Ok(ColumnarValue::Scalar(value)) => Value::of(&value),
                _ => None,
            };
            let Some(key) = key else {
                return Ok(false);
            };
            self.shared.confine_to(key);
        }
        self.shared.decide().await
    }
}

#[derive(Debug)]
pub(crate) struct IndexProbeExec {
    pub fallback: Plan,
    /// Offered to the physical optimizer rule, which takes one up or removes this node.
    pub options: Vec<ProbeOption>,
    pub taken: Option<ProbeOption>,
    properties: Arc<PlanProperties>,
}

impl IndexProbeExec {
    pub fn new(fallback: Plan, options: Vec<ProbeOption>, taken: Option<ProbeOption>) -> Self {
        let plans = taken.iter().map(|option| &option.plan).chain([&fallback]);
        let partitions = plans.map(|plan| plan.output_partitioning().partition_count()).max().unwrap_or(1);
        Self { properties: unordered(fallback.schema(), partitions), fallback, options, taken }
    }
}

impl DisplayAs for IndexProbeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        super::display(
            self.name(),
            self.taken.iter().map(|option| ("key", option.key.to_string())).collect(),
            format,
            f,
        )
    }
}

impl ExecutionPlan for IndexProbeExec {
    fn name(&self) -> &str {
        "IndexProbeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.taken.iter().map(|option| &option.plan).chain([&self.fallback]).collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(fallback) = children.pop() else {
            return internal_err!("IndexProbeExec needs an input");
        };
        let taken = self.taken.clone().zip(children.pop()).map(|(option, plan)| ProbeOption { plan, ..option });
        Ok(Arc::new(Self::new(fallback, self.options.clone(), taken)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// The join's dynamic filter goes on to the fallback scan, as it would without this node.
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let lookup = self.taken.iter().map(|_| ChildFilterDescription::all_unsupported(&filters));
        let description = lookup.fold(FilterDescription::new(), FilterDescription::with_child);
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

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        self.taken.iter().map(|_| ChildStats::Skip).chain([ChildStats::At(None)]).collect()
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(match inputs.last().filter(|_| args.partition().is_none()) {
            Some(fallback) if self.taken.is_none() => fallback.clone(),
            Some(fallback) => Arc::new(Statistics::clone(fallback).to_inexact()),
            None => about(None, &self.schema()),
        })
    }

    /// A hash join polls its probe side only once it has read its build side, and subqueries run before their query.
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let taken = self.taken.clone();
        let fallback = self.fallback.clone();
        let start = async move {
            let plan = match taken {
                Some(option) if option.decide().await? => option.plan,
                _ => fallback,
            };
            match partition < plan.output_partitioning().partition_count() {
                true => plan.execute(partition, context),
                false => Ok(Box::pin(EmptyRecordBatchStream::new(plan.schema())) as _),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(start).try_flatten())))
    }
}
