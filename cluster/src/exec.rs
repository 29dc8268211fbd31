//! `IndexTaskExec`: runs the library's tasks inside a Ballista stage.
//!
//! Ballista divides a stage between executors only at the leaves that it knows, and would run an
//! unknown leaf whole on each. So the tasks are the rows of a memory table, one in each partition,
//! and this node runs those that reach it.

use std::fmt;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricValue, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, execute_stream,
};
use datafusion_index::distributed::Worker;
use futures::{Stream, StreamExt, TryStreamExt, stream};

pub type Plan = Arc<dyn ExecutionPlan>;

/// One cache for all of a process's jobs.
static WORKER: LazyLock<Worker> = LazyLock::new(Worker::default);

/// The counts of a task's own plan that `EXPLAIN ANALYZE` shows.
const SHOWN_METRICS: [&str; 4] = ["file_groups_read", "blocks_read", "row_groups_read", "data_bytes_read"];

#[derive(Debug)]
pub struct IndexTaskExec {
    input: Plan,
    pub summary: String,
    /// If set, this one task is fed each partition of the input. Otherwise the input's rows are the tasks.
    pub sink: Option<Bytes>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl IndexTaskExec {
    pub fn new(input: Plan, schema: SchemaRef, summary: String, sink: Option<Bytes>) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { input, summary, sink, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Plans `tasks`, with a partition for each.
    pub fn from_tasks(tasks: &[Bytes], schema: SchemaRef, summary: String) -> Result<Plan> {
        let row = |task| {
            RecordBatch::try_from_iter([("task", Arc::new(BinaryArray::from_iter_values([task])) as ArrayRef)])
                .map(|row| vec![row])
        };
        let rows = tasks.iter().map(row).collect::<Result<Vec<_>, _>>()?;
        let row_schema = rows.first().ok_or_else(|| internal_datafusion_err!("a job needs a task"))?[0].schema();
        Ok(Arc::new(Self::new(MemorySourceConfig::try_new_exec(&rows, row_schema, None)?, schema, summary, None)))
    }
}

impl DisplayAs for IndexTaskExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str(&self.summary.replace(", ", "\n")),
            _ => write!(f, "{}: {}", self.name(), self.summary),
        }
    }
}

impl ExecutionPlan for IndexTaskExec {
    fn name(&self) -> &str {
        "IndexTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = &children[..] else {
            return internal_err!("IndexTaskExec needs one input");
        };
        Ok(Arc::new(Self::new(input.clone(), self.schema(), self.summary.clone(), self.sink.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, context.clone())?;
        let tasks = match self.sink.clone() {
            Some(sink) => stream::iter([Ok((sink, Some(input)))]).boxed(),
            None => input.map_ok(|rows| stream::iter(tasks_in(&rows))).try_flatten().boxed(),
        };
        let summary = self.summary.clone();
        let metrics = self.metrics.clone();
        let results = tasks.and_then(move |(task, input)| {
            log::info!("running a task: {summary}");
            run(task, input, context.clone(), metrics.clone(), partition)
        });
        let schema = self.schema();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let batches = results.try_flatten().map(move |batch| {
            let batch = batch?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?
                .record_output(&baseline))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

fn tasks_in(rows: &RecordBatch) -> Vec<Result<(Bytes, Option<SendableRecordBatchStream>)>> {
    let tasks = rows.columns().iter().filter_map(|column| column.as_binary_opt::<i32>()).flatten().flatten();
    tasks.map(|task| Ok((Bytes::copy_from_slice(task), None))).collect()
}

async fn run(
    task: Bytes,
    input: Option<SendableRecordBatchStream>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    partition: usize,
) -> Result<impl Stream<Item = Result<RecordBatch>>> {
    let plan = WORKER.start(&task, input, &context).await?;
    let batches = execute_stream(plan.clone(), context)?;
    let report = async move { copy_counts(&plan, &metrics, partition).err().map(Err) };
    Ok(batches.chain(stream::once(report).filter_map(std::future::ready)))
}

fn copy_counts(plan: &Plan, metrics: &ExecutionPlanMetricsSet, partition: usize) -> Result<TreeNodeRecursion> {
    plan.apply(|node| {
        for metric in node.metrics().unwrap_or_default().iter() {
            if let MetricValue::Count { name, count } = metric.value()
                && SHOWN_METRICS.contains(&name.as_ref())
            {
                MetricBuilder::new(metrics).counter(name.clone(), partition).add(count.value());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })
}
