//! A parallel scan whose rows come in the order of the files' paths, and of the rows in each file.
//!
//! The files are cut into pieces. A few pieces are read at a time, each into a bounded buffer, and the buffers are
//! emptied one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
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

use super::common::Plan;
use crate::batch::Batches;
use crate::table::{config_of, naming_damaged_files};

/// Of the files. A row group goes whole to the piece in which it begins.
const PIECE_BYTES: u64 = 16 << 20;
/// Of decoded rows, for each piece: about a row group's, so that its thread need not wait.
const BUFFER_BYTES: usize = 64 << 20;

/// Starts some rows that have an order.
pub(crate) type Part = Box<dyn FnOnce() -> Result<Batches> + Send>;

/// The rows of `plan`: in order if it is such a scan, and `context` has work stealing off.
pub(crate) fn parts_of(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Part>> {
    let Some(pieces) = in_pieces(plan)? else {
        let (plan, context) = (plan.clone(), context.clone());
        return Ok(vec![Box::new(move || Ok(execute_stream(plan, context)?.boxed()))]);
    };
    let part = |partition| -> Part {
        let (pieces, context) = (pieces.clone(), context.clone());
        Box::new(move || Ok(pieces.execute(partition, context)?.boxed()))
    };
    Ok((0..pieces.output_partitioning().partition_count()).map(part).collect())
}

/// `plan` with a partition for each piece, if it does no more than scan, filter and project.
fn in_pieces(plan: &Plan) -> Result<Option<Plan>> {
    if plan.fetch().is_some() {
        return Ok(None);
    }
    if let Some(config) = config_of(plan) {
        let config = FileScanConfigBuilder::from(config.clone())
            .with_file_groups(pieces(config))
            .with_output_ordering(Vec::new())
            .with_output_partitioning(None);
        return naming_damaged_files(DataSourceExec::from_data_source(config.build()), &[]).map(Some);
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
    fn start(part: Part) -> Self {
        let (sender, buffer) = mpsc::unbounded_channel();
        let task = SpawnedTask::spawn(async move {
            let room = Arc::new(Semaphore::new(BUFFER_BYTES));
            let mut batches = part()?;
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

/// The rows of each of `parts` in turn.
pub(crate) fn in_turn(parts: Vec<Part>, context: &TaskContext) -> Result<Batches> {
    let parts = match <[Part; 1]>::try_from(parts) {
        Ok([only]) => return only(),
        Err(parts) => parts,
    };
    // One more than the threads, since the first may be waiting for its reader.
    let at_once = context.session_config().target_partitions() + 1;
    let unstarted = parts.into_iter().map(Reading::start);
    let batches = stream::try_unfold((unstarted, VecDeque::new()), move |(mut unstarted, mut started)| async move {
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
    });
    Ok(batches.boxed())
}
