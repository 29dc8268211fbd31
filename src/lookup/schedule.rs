//! How the row groups of a fetch are spread over tasks, and how much memory those may hold.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::Count;
use tokio::sync::Semaphore;

use super::row_fetcher::RowFetcher;
use super::row_groups::RowGroupRows;
use super::spawn::CONCURRENT_REQUESTS;
use crate::batch::{BatchSize, allowance, memory_limit};
use crate::table::FetchMetrics;

/// How many requests all tasks make at once. More would open connections, which takes longer than waiting.
const DATA_REQUESTS: usize = 96;
/// The most seeks that are made with one task for each core, and not one for each row group.
const LIGHT_SEEKS: usize = 256;
/// The most seeks whose whole pages a thread decompresses without yielding.
const BRIEF_SEEKS: usize = 32;

pub(super) struct FetchContext {
    pub task: Arc<TaskContext>,
    pub batch_size: BatchSize,
    pub row_groups_read: Count,
    pub metrics: FetchMetrics,
}

/// The amount that one fetch batch has to read.
pub(super) struct FetchSize {
    is_local: bool,
    row_groups: usize,
    rows: usize,
    /// One for each row, or for each granule of adjacent rows.
    seeks: usize,
    seeks_within_pages: bool,
    decoded_bytes: usize,
    /// The most stored bytes that one row group can need.
    largest_stored: usize,
}

impl FetchSize {
    pub fn of(row_groups: &[RowGroupRows], fetcher: &RowFetcher) -> Self {
        let decoded =
            |group: &RowGroupRows| group.file.columns.row_width(group.row_group).saturating_mul(group.row_refs.len());
        let stored = |group: &RowGroupRows| group.file.columns.stored_bytes(group.row_group);
        let rows: usize = row_groups.iter().map(|group| group.row_refs.len()).sum();
        Self {
            is_local: fetcher.snapshot.listing.is_local,
            row_groups: row_groups.len(),
            rows,
            seeks: rows.div_ceil(fetcher.granule_rows),
            seeks_within_pages: row_groups.iter().all(|group| group.file.seeks_within_pages()),
            decoded_bytes: row_groups.iter().map(decoded).fold(0, usize::saturating_add),
            largest_stored: row_groups.iter().map(stored).max().unwrap_or(0),
        }
    }

    /// Whether only a few values are read through seek maps, which takes little longer than starting a task.
    fn is_light(&self) -> bool {
        self.is_local && self.seeks <= LIGHT_SEEKS && self.seeks_within_pages
    }

    fn is_one_batch(&self, size: BatchSize) -> bool {
        self.rows <= size.rows && self.decoded_bytes <= size.bytes
    }

    /// How many tasks keep the cores busy on a disk, or hide the latency of a remote store.
    fn tasks_in_flight(&self, cores: usize, context: &TaskContext, allowance: usize) -> usize {
        if self.is_local {
            cores + 1
        } else if memory_limit(context).is_some() {
            // A scan holds the stored bytes of a row group for each core.
            (allowance / self.largest_stored.max(1)).min(CONCURRENT_REQUESTS).max(cores)
        } else {
            CONCURRENT_REQUESTS
        }
    }
}

pub(super) struct Schedule {
    pub row_groups_per_task: usize,
    /// With fewer row groups than cores, the columns of each are also read in parallel.
    pub readers_per_row_group: usize,
    /// Whether tasks run on other threads.
    pub is_parallel: bool,
    pub tasks_in_flight: usize,
    /// A task pauses once it holds this many bytes of rows.
    pub bytes_per_step: usize,
    /// Whether the pages decoded for these rows may be cached. A larger fetch would only evict everything else.
    pub has_few_rows: bool,
    /// Whether all of the values may be extracted first, and then decoded together.
    pub decodes_once: bool,
    pub requests: Arc<Semaphore>,
    _memory: MemoryReservation,
}

impl Schedule {
    pub fn new(work: &FetchSize, context: &FetchContext) -> Self {
        let cores = context.task.session_config().target_partitions().max(1);
        let is_light = work.is_light();
        let is_brief = is_light || (work.is_local && work.seeks <= BRIEF_SEEKS);
        let row_groups_per_task = if is_light { work.row_groups.div_ceil(cores).max(1) } else { 1 };

        let allowance = allowance(&context.task);
        let memory = MemoryConsumer::new("LineageJoinExec rows").register(context.task.memory_pool());
        let has_memory = memory.try_grow(allowance.min(work.decoded_bytes)).is_ok();
        let tasks_in_flight = if has_memory { work.tasks_in_flight(cores, &context.task, allowance) } else { 1 };
        Self {
            row_groups_per_task,
            readers_per_row_group: if is_light { 1 } else { cores / work.row_groups.max(1) },
            is_parallel: work.row_groups > row_groups_per_task,
            tasks_in_flight,
            bytes_per_step: if has_memory { allowance / tasks_in_flight } else { 0 },
            has_few_rows: work.seeks <= LIGHT_SEEKS,
            decodes_once: is_brief && has_memory && work.is_one_batch(context.batch_size),
            requests: Arc::new(Semaphore::new(DATA_REQUESTS)),
            _memory: memory,
        }
    }
}
