//! A parallel sort of entries by file group, which spills past its share of the memory pool, or of the
//! system's free memory if the pool has no limit.
//!
//! DataFusion's sort counts its batches in rows, so wide values overrun the pool. It also merges
//! many small batches, where sorting each group once takes a fraction of the time.

mod abbreviated;
mod buffer;
mod in_memory;
mod memory_share;
mod merge;
mod spill;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use super::spawn_task;
use crate::batch::{BatchSize, Batches, memory_limit};
use buffer::SortBuffer;
use memory_share::MemoryShare;
use spill::Spill;

/// With less memory than this for each, parallel sorts spill more than they gain.
const MIN_MEMORY_PER_LANE: usize = 96 << 20;
const BATCH_ROWS: usize = 8_192;

/// A sort order: ascending with NULLs first, as [`Value`](crate::key::Value)s are ordered.
#[derive(Debug, Clone, Copy)]
pub(super) struct SortOrder {
    /// How many leading columns to sort by.
    pub columns: usize,
    /// The column that has each entry's group, unless all are one group.
    pub group: Option<usize>,
}

pub(crate) struct Sorter {
    /// The parallelism: how many partitions are read, and groups written, at once.
    pub lanes: usize,
    pub context: Arc<TaskContext>,
}

impl Sorter {
    pub fn new(session: &SessionState) -> Self {
        let context = Arc::new(TaskContext::from(session));
        let affordable = memory_limit(&context).map_or(usize::MAX, |limit| limit / MIN_MEMORY_PER_LANE);
        Self { lanes: session.config().target_partitions().min(affordable).max(1), context }
    }

    /// Sorts all of `entries`. Each group comes out whole, and in order, in one of the streams.
    pub(super) async fn sort(&self, entries: Arc<dyn ExecutionPlan>, order: SortOrder) -> Result<Vec<Batches>> {
        let size = BatchSize { rows: BATCH_ROWS, ..BatchSize::of(&self.context) };
        let spill = Arc::new(Spill::new(&self.context, entries.schema(), order, size, self.lanes));
        let partitions = entries.output_partitioning().partition_count();
        let mut reads = Vec::new();
        for partition in 0..partitions {
            let input = size.rebatch(entries.execute(partition, self.context.clone())?.boxed());
            let buffer = SortBuffer::new(order, self.lanes, MemoryShare::new(&self.context, partitions));
            reads.push(spawn_task(buffer_partition(input, buffer, spill.clone())));
        }
        let buffers = try_join_all(reads).await?;
        if spill.is_empty() {
            return Ok(in_memory::sorted(buffers, order, self.lanes, size));
        }
        let last_runs = buffers.into_iter().map(|mut buffer| {
            let spill = spill.clone();
            spawn_task(async move { spill.add(&mut buffer).await })
        });
        try_join_all(last_runs).await?;
        Ok(spill.merged(|lanes| MemoryShare::new(&self.context, lanes)))
    }
}

/// Buffers the entries of one partition, and spills them whenever they fill its share of memory.
async fn buffer_partition(mut input: Batches, mut buffer: SortBuffer, spill: Arc<Spill>) -> Result<SortBuffer> {
    while let Some(batch) = input.try_next().await? {
        if !buffer.add(batch)? {
            spill.add(&mut buffer).await?;
        }
    }
    Ok(buffer)
}
