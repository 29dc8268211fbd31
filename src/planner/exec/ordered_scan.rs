//! A parallel scan whose rows come in the order of the files' paths, and of the rows in each file.
//!
//! The files are split into chunks. A few chunks are read at a time, each into a bounded buffer, and the buffers are
//! drained in order.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions, execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::batch::{Batches, Plan};
use crate::error::join_error;
use crate::table::{name_files_in_scan_errors, parquet_scan_config};

/// The file bytes in one chunk. A row group belongs to the chunk in which it begins.
const CHUNK_BYTES: u64 = 16 << 20;
/// The decoded bytes buffered for each chunk: about one row group, so that its task need not wait.
const BUFFER_BYTES: usize = 64 << 20;

/// One consecutive part of the output, as a function that starts its stream.
pub(crate) type Chunk = Box<dyn FnOnce() -> Result<Batches> + Send>;

/// Splits `plan` into chunks. They are in file order if it is a plain scan and `context` has work stealing off.
pub(crate) fn split_into_chunks(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Chunk>> {
    let Some(partitioned) = partition_by_chunk(plan)? else {
        let (plan, context) = (plan.clone(), context.clone());
        return Ok(vec![Box::new(move || Ok(execute_stream(plan, context)?.boxed()))]);
    };
    let chunk = |partition| -> Chunk {
        let (partitioned, context) = (partitioned.clone(), context.clone());
        Box::new(move || Ok(partitioned.execute(partition, context)?.boxed()))
    };
    Ok((0..partitioned.output_partitioning().partition_count()).map(chunk).collect())
}

/// Rewrites `plan` to have a partition for each chunk, if it only scans, filters and projects.
fn partition_by_chunk(plan: &Plan) -> Result<Option<Plan>> {
    if plan.fetch().is_some() {
        return Ok(None);
    }
    if let Some(config) = parquet_scan_config(plan) {
        let config = FileScanConfigBuilder::from(config.clone())
            .with_file_groups(chunk_file_groups(config))
            .with_output_ordering(Vec::new())
            .with_output_partitioning(None);
        return name_files_in_scan_errors(DataSourceExec::from_data_source(config.build()), &[]).map(Some);
    }
    if !(plan.is::<FilterExec>() || plan.is::<ProjectionExec>() || plan.is::<CooperativeExec>()) {
        return Ok(None);
    }
    let recompute = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    partition_by_chunk(plan.children()[0])?
        .map(|input| plan.clone().replace_children(vec![input], recompute))
        .transpose()
}

fn chunk_file_groups(config: &FileScanConfig) -> Vec<FileGroup> {
    let sort_key = |file: &&PartitionedFile| (file.object_meta.location.clone(), file.range());
    let mut groups = vec![FileGroup::default()];
    let mut bytes = 0;
    for file in config.file_groups.iter().flat_map(FileGroup::iter).sorted_by_cached_key(sort_key) {
        let (first, end) = file.range();
        for start in (first..end).step_by(CHUNK_BYTES as usize) {
            if bytes >= CHUNK_BYTES {
                groups.push(FileGroup::default());
                bytes = 0;
            }
            let end = end.min(start + CHUNK_BYTES);
            groups.last_mut().expect("there is one").push(file.clone().with_range(start as i64, end as i64));
            bytes += end - start;
        }
    }
    groups
}

/// A batch, and the permit for its bytes in the buffer.
struct Buffered {
    batch: RecordBatch,
    _permit: OwnedSemaphorePermit,
}

/// Reads a chunk in the background, until it is dropped.
struct ChunkReader {
    buffer: mpsc::UnboundedReceiver<Buffered>,
    task: SpawnedTask<Result<()>>,
}

impl ChunkReader {
    fn start(chunk: Chunk) -> Self {
        let (sender, buffer) = mpsc::unbounded_channel();
        let task = SpawnedTask::spawn(async move {
            let capacity = Arc::new(Semaphore::new(BUFFER_BYTES));
            let mut batches = chunk()?;
            while let Some(batch) = batches.try_next().await? {
                let bytes = batch.get_array_memory_size().min(BUFFER_BYTES) as u32;
                let permit = capacity.clone().acquire_many_owned(bytes).await.expect("it is never closed");
                if sender.send(Buffered { batch, _permit: permit }).is_err() {
                    break;
                }
            }
            Ok(())
        });
        Self { buffer, task }
    }
}

/// Concatenates the rows of `chunks`, reading several ahead in parallel.
pub(crate) fn read_in_order(chunks: Vec<Chunk>, context: &TaskContext) -> Result<Batches> {
    let chunks = match <[Chunk; 1]>::try_from(chunks) {
        Ok([only]) => return only(),
        Err(chunks) => chunks,
    };
    // One more than the threads, since the first may be waiting for its reader.
    let concurrency = context.session_config().target_partitions() + 1;
    let unstarted = chunks.into_iter().map(ChunkReader::start);
    let batches = stream::try_unfold((unstarted, VecDeque::new()), move |(mut unstarted, mut started)| async move {
        loop {
            started.extend(unstarted.by_ref().take(concurrency - started.len()));
            let Some(mut first) = started.pop_front() else {
                return Ok(None);
            };
            if let Some(Buffered { batch, .. }) = first.buffer.recv().await {
                started.push_front(first);
                return Ok(Some((batch, (unstarted, started))));
            }
            first.task.join_unwind().await.map_err(join_error)??;
        }
    });
    Ok(batches.boxed())
}
