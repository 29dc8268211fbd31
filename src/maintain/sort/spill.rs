//! Sorted runs in DataFusion's temporary files. Each lane (a parallel task) has its own file groups and runs.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::buffer::{Group, SortBuffer};
use super::in_memory::sort_each;
use super::merge::{SortKey, merge};
use super::{MemoryShare, SortOrder};
use crate::batch::{BatchSize, Batches};

/// Each run keeps a file open, and a process may be allowed only 1,024.
const MAX_RUNS: usize = 384;
const MAX_LANES: usize = 16;
/// A run's batch is read, held, copied as sort keys, and copied into the output.
const COPIES: usize = 4;

pub(super) struct Spill {
    files: SpillManager,
    key: SortKey,
    size: BatchSize,
    lanes: Vec<Mutex<Vec<Run>>>,
}

struct Run {
    file: Arc<dyn SpillFile>,
    bytes: usize,
    largest_batch: usize,
}

impl Spill {
    pub fn new(context: &TaskContext, schema: SchemaRef, order: SortOrder, size: BatchSize, lanes: usize) -> Self {
        let lanes = if order.group.is_some() { lanes.min(MAX_LANES) } else { 1 };
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        Self {
            files: SpillManager::new(context.runtime_env(), metrics, schema)
                .with_compression_type(context.session_config().spill_compression()),
            key: SortKey(order.group.into_iter().chain(0..order.columns).collect()),
            size,
            lanes: (0..lanes).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|runs| runs.lock().is_empty())
    }

    /// Writes the `buffer` as sorted runs, and frees its memory.
    pub async fn add(&self, buffer: &mut SortBuffer) -> Result<()> {
        let by_lane = buffer.drain().into_iter().map(|(number, group)| (number as usize % self.lanes.len(), group));
        // Small groups are sorted together, so that they fill their batches.
        let join_small = |mut joined: Group, next: Group| {
            if joined.sort_bytes + next.sort_bytes > self.size.bytes {
                return Err((joined, next));
            }
            joined.append(next);
            Ok(joined)
        };
        for (lane, groups) in by_lane.into_group_map() {
            let joined = groups.into_iter().coalesce(join_small).collect_vec();
            self.write(lane, sort_each(joined.into_iter(), self.key.clone(), self.size)).await?;
        }
        buffer.memory.reservation.free();
        let most = MAX_RUNS / self.lanes.len();
        for lane in 0..self.lanes.len() {
            while self.lanes[lane].lock().len() > most {
                self.write(lane, self.merge_smallest(lane, most / 2, &buffer.memory)?).await?;
                buffer.memory.reservation.free();
            }
        }
        Ok(())
    }

    /// Returns a merged stream for each lane. `share(n)` reserves one of `n` equal parts of the pool.
    pub fn merged(self: Arc<Self>, share: impl Fn(usize) -> MemoryShare) -> Vec<Batches> {
        let of_lane = |lane| stream::once(self.clone().merge_all(lane, share(self.lanes.len()))).try_flatten().boxed();
        (0..self.lanes.len()).map(of_lane).collect()
    }

    async fn merge_all(self: Arc<Self>, lane: usize, memory: MemoryShare) -> Result<Batches> {
        loop {
            let merged = self.merge_smallest(lane, MAX_RUNS / self.lanes.len() / 2, &memory)?;
            if self.lanes[lane].lock().is_empty() {
                return Ok(merged.inspect(move |_| _ = &memory).boxed());
            }
            self.write(lane, merged).await?;
            memory.reservation.free();
        }
    }

    /// Merges up to `most` of the smallest runs, as far as `memory` allows, but always at least two.
    fn merge_smallest(&self, lane: usize, most: usize, memory: &MemoryShare) -> Result<Batches> {
        let mut runs = self.lanes[lane].lock();
        runs.sort_unstable_by_key(|run| run.bytes);
        let fitting = runs.iter().take(most).take_while(|run| memory.try_grow(COPIES * run.largest_batch)).count();
        let count = fitting.max(2).min(runs.len());
        let read = |run: Run| Ok(self.files.read_spill_as_stream_unbuffered(run.file, None)?.boxed());
        Ok(merge(runs.drain(..count).map(read).collect::<Result<_>>()?, &self.key, self.size))
    }

    async fn write(&self, lane: usize, mut sorted: Batches) -> Result<()> {
        let mut file = self.files.create_in_progress_file("sorting index entries")?;
        let mut bytes = 0;
        let mut largest_batch = 0;
        while let Some(batch) = sorted.try_next().await? {
            let size = file.append_batch(&batch)?;
            bytes += size;
            largest_batch = largest_batch.max(size);
        }
        let run = file.finish()?.map(|file| Run { file, bytes, largest_batch });
        self.lanes[lane].lock().extend(run);
        Ok(())
    }
}
