//! A parallel scan whose rows come in the order of the files' paths, and of the rows in each file.
//!
//! The files are cut into pieces. A few pieces are read at a time, each into a bounded buffer, and the buffers are
//! emptied one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, ReplaceChildrenOptions,
};
use datafusion_index::bindings::naming_damaged_files;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

type Plan = Arc<dyn ExecutionPlan>;

/// Of the files. A row group goes whole to the piece in which it begins.
const PIECE_BYTES: u64 = 16 << 20;
/// Of decoded rows, for each piece: about a row group's, so that its thread need not wait.
const BUFFER_BYTES: usize = 64 << 20;

/// Keeps the planner from shuffling or splitting what [`in_pieces`] would have to put together again.
pub fn configure(options: &mut ConfigOptions) {
    options.optimizer.enable_round_robin_repartition = false;
    options.execution.enable_file_stream_work_stealing = false;
}

/// `plan` with a partition for each piece, if it does no more than scan, filter and project.
pub fn in_pieces(plan: &Plan) -> Result<Option<Plan>> {
    if plan.fetch().is_some() {
        return Ok(None);
    }
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>() {
        let Some((config, _)) = scan.downcast_to_file_source::<ParquetSource>() else {
            return Ok(None);
        };
        let config = FileScanConfigBuilder::from(config.clone())
            .with_file_groups(pieces(config))
            .with_output_ordering(Vec::new())
            .with_output_partitioning(None);
        return naming_damaged_files(DataSourceExec::from_data_source(config.build())).map(Some);
    }
    if !(plan.is::<FilterExec>() || plan.is::<ProjectionExec>() || plan.is::<CooperativeExec>()) {
        return Ok(None);
    }
    let recompute = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    in_pieces(plan.children()[0])?.map(|input| plan.clone().replace_children(vec![input], recompute)).transpose()
}

fn pieces(config: &FileScanConfig) -> Vec<FileGroup> {
    let place = |file: &&PartitionedFile| (file.object_meta.location.clone(), file.range());
    let mut pieces = vec![FileGroup::default()];
    let mut bytes = 0;
    for file in config.file_groups.iter().flat_map(FileGroup::iter).sorted_by_cached_key(place) {
        let (first, end) = file.range();
        for start in (first..end).step_by(PIECE_BYTES as usize) {
            if bytes >= PIECE_BYTES {
                pieces.push(FileGroup::default());
                bytes = 0;
            }
            let end = end.min(start + PIECE_BYTES);
            pieces.last_mut().expect("there is one").push(file.clone().with_range(start as i64, end as i64));
            bytes += end - start;
        }
    }
    pieces
}

/// A batch, and its room in the buffer.
struct Buffered {
    batch: RecordBatch,
    _room: OwnedSemaphorePermit,
}

/// A piece that is being read, until this is dropped.
struct Reading {
    buffer: mpsc::UnboundedReceiver<Buffered>,
    task: SpawnedTask<Result<()>>,
}

impl Reading {
    fn start(plan: Plan, partition: usize, context: Arc<TaskContext>) -> Self {
        let (sender, buffer) = mpsc::unbounded_channel();
        let task = SpawnedTask::spawn(async move {
            let room = Arc::new(Semaphore::new(BUFFER_BYTES));
            let mut batches = plan.execute(partition, context)?;
            while let Some(batch) = batches.try_next().await? {
                let bytes = batch.get_array_memory_size().min(BUFFER_BYTES) as u32;
                let room = room.clone().acquire_many_owned(bytes).await.expect("it is never closed");
                if sender.send(Buffered { batch, _room: room }).is_err() {
                    break;
                }
            }
            Ok(())
        });
        Self { buffer, task }
    }
}

/// The rows of each of `plan`'s partitions in turn.
pub fn execute(plan: Plan, context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
    // One more than the threads, since the first may be waiting for its reader.
    let at_once = context.session_config().target_partitions() + 1;
    let unstarted = (0..plan.output_partitioning().partition_count())
        .map(move |partition| Reading::start(plan.clone(), partition, context.clone()));
    stream::try_unfold((unstarted, VecDeque::new()), move |(mut unstarted, mut started)| async move {
        loop {
            started.extend(unstarted.by_ref().take(at_once - started.len()));
            let Some(mut first) = started.pop_front() else {
                return Ok(None);
            };
            if let Some(Buffered { batch, .. }) = first.buffer.recv().await {
                started.push_front(first);
                return Ok(Some((batch, (unstarted, started))));
            }
            first.task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??;
        }
    })
    .boxed()
}
