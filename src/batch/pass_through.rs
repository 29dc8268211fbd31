//! The `ExecutionPlan` of an operator that passes its input's rows on unchanged, written once for all of them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use itertools::Itertools;

use super::plan::Plan;

#[derive(Debug)]
pub(crate) struct PassThroughExec<H> {
    pub input: Plan,
    pub hook: H,
}

/// How a [`PassThroughExec`] differs from its input.
pub(crate) trait Hook: fmt::Debug + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether DataFusion should split the input into more partitions.
    const SPLITS_INPUT: bool = false;

    /// A copy for a plan that has not run yet.
    fn reset(&self) -> Self;

    /// Whether a filter on `column` may be pushed into the input.
    fn passes_filters_on(_column: &Field) -> bool {
        true
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        input.execute(partition, context)
    }
}

impl<H: Hook> DisplayAs for PassThroughExec<H> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(H::NAME) }
    }
}

impl<H: Hook> ExecutionPlan for PassThroughExec<H> {
    fn name(&self) -> &str {
        H::NAME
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
        vec![H::SPLITS_INPUT]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = children.try_into().map_err(|_| internal_datafusion_err!("{} takes one input", H::NAME))?;
        Ok(Arc::new(Self { input, hook: self.hook.reset() }))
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
        let schema = self.schema();
        // DataFusion passes a filter down by its columns' names, and a join's output may have one name twice.
        if !schema.fields().iter().map(|field| field.name()).all_unique() {
            return Ok(FilterDescription::all_unsupported(&filters, &self.children()));
        }
        let columns = schema.fields().iter().positions(|field| H::passes_filters_on(field)).collect();
        let passed = ChildFilterDescription::from_child_with_allowed_indices(&filters, columns, &self.input)?;
        Ok(FilterDescription::new().with_child(passed))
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
