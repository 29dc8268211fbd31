//! `LineageJoinExec`: from `(file_id, row_number)` to the rows of the data files.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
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
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::{Plan, about, only_child, unordered};
use crate::lookup::{RowFetcher, Trial, Work};

#[derive(Debug)]
pub(crate) struct LineageJoinExec {
    input: Plan,
    fetcher: Arc<RowFetcher>,
    /// How many rows the query is likely to need, if not all.
    limit: Option<usize>,
    trial: Option<Arc<Trial>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl LineageJoinExec {
    pub fn new(input: Plan, fetcher: Arc<RowFetcher>, limit: Option<usize>, trial: Option<Arc<Trial>>) -> Self {
        Self {
            properties: unordered(fetcher.schema.clone(), input.output_partitioning().partition_count()),
            limit,
            trial,
            metrics: ExecutionPlanMetricsSet::new(),
            input,
            fetcher,
        }
    }
}

impl DisplayAs for LineageJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let table = self.fetcher.data.table.columns().schema;
        let fetched = self.fetcher.fetched.iter().map(|&column| table.field(column).name()).join(", ");
        super::display(self.name(), vec![("fetch", format!("[{fetched}]"))], format, f)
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

    /// Partitions would each read the same row groups.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(only_child(children)?, self.fetcher.clone(), self.limit, self.trial.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(about(inputs[0].num_rows.get_value().copied(), &self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let trial = self.trial.clone();
        let spend = move |entries: RecordBatch| {
            let work = Work { fetched: entries.num_rows(), ..Work::default() };
            std::future::ready(trial.as_ref().map_or(Ok(()), |trial| trial.spend(work)).map(|()| entries))
        };
        let entries = self.input.execute(partition, context.clone())?.and_then(spend).boxed();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rows = self.fetcher.clone().rows(entries, self.limit, context, &self.metrics, partition);
        let rows = rows.map_ok(move |rows| rows.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
