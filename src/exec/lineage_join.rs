//! `LineageJoinExec`: from `(file_id, row_number)` to the rows of the data files.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use futures::{TryStreamExt, stream};
use itertools::Itertools;

use super::schedule::FetchContext;
use super::{Plan, RowFetcher, about, only_child, unordered};
use crate::batch::{BatchSize, allowance, compact};
use crate::choose::ENTRIES_PER_PASS;
use crate::fetch::FetchMetrics;

#[derive(Debug)]
pub(crate) struct LineageJoinExec {
    input: Plan,
    fetcher: Arc<RowFetcher>,
    /// How many entries the first pass takes. Under a limit, passes start small and grow.
    first_pass: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl LineageJoinExec {
    pub fn new(input: Plan, fetcher: Arc<RowFetcher>, limit: Option<usize>) -> Self {
        Self {
            properties: unordered(fetcher.schema.clone(), input.output_partitioning().partition_count()),
            first_pass: limit.map_or(ENTRIES_PER_PASS, |limit| limit.clamp(1, ENTRIES_PER_PASS)),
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
        Ok(Arc::new(Self::new(only_child(children)?, self.fetcher.clone(), Some(self.first_pass))))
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
        let counter = |name| MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).counter(name, partition);
        let fetch = Arc::new(FetchContext {
            task: context.clone(),
            batch_size: BatchSize::of(&context),
            row_groups_read: counter("row_groups_read"),
            metrics: FetchMetrics { bytes_read: counter("data_bytes_read"), chunks_sought: counter("chunks_sought") },
        });
        let passes = Passes {
            reservation: MemoryConsumer::new("LineageJoinExec").register(context.memory_pool()),
            input: Some(self.input.execute(partition, context.clone())?),
            context,
            left_over: None,
            size: self.first_pass,
        };
        let (fetcher, baseline) = (self.fetcher.clone(), BaselineMetrics::new(&self.metrics, partition));
        let rows = stream::try_unfold(passes, Passes::next)
            .and_then(move |entries| fetcher.clone().rows_of(entries, fetch.clone()))
            .try_flatten()
            .map_ok(move |rows| rows.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}

/// Cuts the input into buffers that are as large as memory allows, since each reads its row groups anew.
struct Passes {
    input: Option<SendableRecordBatchStream>,
    left_over: Option<RecordBatch>,
    size: usize,
    reservation: MemoryReservation,
    context: Arc<TaskContext>,
}

impl Passes {
    async fn next(mut self) -> Result<Option<(Vec<RecordBatch>, Self)>> {
        /// What sorting takes for each entry.
        const PLACE_BYTES: usize = 16;
        self.reservation.free();
        let allowance = allowance(&self.context);
        let (mut entries, mut room) = (Vec::new(), self.size);
        while room > 0 && self.reservation.size() <= allowance {
            let Some(mut batch) = self.next_batch().await? else {
                break;
            };
            if batch.num_rows() > room {
                self.left_over = Some(batch.slice(room, batch.num_rows() - room));
                batch = batch.slice(0, room);
            }
            let batch = compact(batch)?;
            room = match self.reservation.try_grow(2 * batch.get_array_memory_size() + PLACE_BYTES * batch.num_rows()) {
                Ok(()) => room - batch.num_rows(),
                Err(_) => 0,
            };
            entries.push(batch);
        }
        self.size = ENTRIES_PER_PASS.min(self.size * 16);
        Ok((!entries.is_empty()).then_some((entries, self)))
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match (self.left_over.take(), &mut self.input) {
            (None, Some(input)) => input.try_next().await?,
            (left_over, _) => left_over,
        };
        if batch.is_none() {
            self.input = None;
        }
        Ok(batch)
    }
}
