//! `LineageJoinExec`: from `(file_id, row_number)` to the rows of the data files.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
    apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::common::{Plan, display_operator, estimated_statistics, only_child, unordered_properties};
use crate::scan::FetchStep;

#[derive(Debug)]
pub(crate) struct LineageJoinExec {
    input: Plan,
    step: FetchStep,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl LineageJoinExec {
    pub fn new(input: Plan, step: FetchStep) -> Self {
        let properties = unordered_properties(step.schema().clone(), input.output_partitioning().partition_count());
        Self { input, step, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for LineageJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let FetchStep { fetcher, residual, .. } = &self.step;
        let table = fetcher.data.table.columns().schema;
        let fetched = fetcher.fetched.iter().map(|&column| table.field(column).name()).join(", ");
        let mut attributes = vec![("fetch", format!("[{fetched}]"))];
        attributes.extend(residual.as_ref().map(|residual| ("filter", residual.predicate.to_string())));
        display_operator(self.name(), attributes, format, f)
    }
}

impl ExecutionPlan for LineageJoinExec {
    fn name(&self) -> &str {
        "LineageJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// Several partitions would each read the same row groups.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(only_child(children)?, self.step.clone())))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.step.residual.iter().map(|residual| &residual.predicate), visit)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimated_statistics(inputs[0].num_rows.get_value().copied(), &self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let entries = self.input.execute(partition, context.clone())?.boxed();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rows = self.step.stream(entries, context, &self.metrics, partition);
        let rows = rows.map_ok(move |rows| rows.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
