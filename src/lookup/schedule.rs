//! How the row groups of a fetch are spread over tasks, and how much memory those may hold.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::Count;
use tokio::sync::Semaphore;

use super::pieces::Piece;
use super::row_fetcher::RowFetcher;
use crate::batch::{BatchSize, allowance, memory_limit};
use crate::table::FetchMetrics;

/// How many footers, directories, or tasks on a remote store, are in flight at once.
pub(super) const CONCURRENT_REQUESTS: usize = 32;
/// How many requests all of those tasks make at once. More would open connections, which takes longer than waiting.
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

/// What one pass has to fetch.
pub(super) struct Workload {
    is_local: bool,
    pieces: usize,
    rows: usize,
    /// A row, or a granule of them, is one.
    seeks: usize,
    seeks_within_pages: bool,
    decoded_bytes: usize,
    /// The most that one piece can fetch.
    largest_stored: usize,
}

impl Workload {
    pub fn of(pieces: &[Piece], fetcher: &RowFetcher) -> Self {
        let decoded = |piece: &Piece| piece.file.columns.row_width(piece.row_group).saturating_mul(piece.places.len());
        let stored = |piece: &Piece| piece.file.columns.stored_bytes(piece.row_group);
        let rows: usize = pieces.iter().map(|piece| piece.places.len()).sum();
        Self {
            is_local: fetcher.snapshot.listing.is_local,
            pieces: pieces.len(),
            rows,
            seeks: rows.div_ceil(fetcher.granule_rows),
            seeks_within_pages: pieces.iter().all(|piece| piece.file.seeks_within_pages()),
            decoded_bytes: pieces.iter().map(decoded).fold(0, usize::saturating_add),
            largest_stored: pieces.iter().map(stored).max().unwrap_or(0),
        }
    }

    /// Reading a few values through seek maps takes little longer than starting a task does.
    fn is_light(&self) -> bool {
        self.is_local && self.seeks <= LIGHT_SEEKS && self.seeks_within_pages
    }

    fn is_one_batch(&self, size: BatchSize) -> bool {
        self.rows <= size.rows && self.decoded_bytes <= size.bytes
    }

    /// Enough to keep the cores busy on a disk, and to hide the latency of a remote store.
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
    pub pieces_per_task: usize,
    /// With fewer pieces than cores, the columns of each are shared out too.
    pub readers_per_piece: usize,
    /// Whether tasks run on other threads.
    pub is_parallel: bool,
    pub tasks_in_flight: usize,
    /// A task pauses once it holds this many bytes of rows.
    pub bytes_per_step: usize,
    /// Whether what is decoded for these rows may be kept in the cache. A larger fetch would only sweep it clean.
    pub has_few_rows: bool,
    /// Whether all of the rows may be cut out first, and then decoded together.
    pub decodes_once: bool,
    pub requests: Arc<Semaphore>,
    _memory: MemoryReservation,
}

impl Schedule {
    pub fn new(work: &Workload, context: &FetchContext) -> Self {
        let cores = context.task.session_config().target_partitions().max(1);
        let is_light = work.is_light();
        let is_brief = is_light || (work.is_local && work.seeks <= BRIEF_SEEKS);
        let pieces_per_task = if is_light { work.pieces.div_ceil(cores).max(1) } else { 1 };

        let allowance = allowance(&context.task);
        let memory = MemoryConsumer::new("LineageJoinExec rows").register(context.task.memory_pool());
        let has_memory = memory.try_grow(allowance.min(work.decoded_bytes)).is_ok();
        let tasks_in_flight = if has_memory { work.tasks_in_flight(cores, &context.task, allowance) } else { 1 };
        Self {
            pieces_per_task,
            readers_per_piece: if is_light { 1 } else { cores / work.pieces.max(1) },
            is_parallel: work.pieces > pieces_per_task,
            tasks_in_flight,
            bytes_per_step: if has_memory { allowance / tasks_in_flight } else { 0 },
            has_few_rows: work.seeks <= LIGHT_SEEKS,
            decodes_once: is_brief && has_memory && work.is_one_batch(context.batch_size),
            requests: Arc::new(Semaphore::new(DATA_REQUESTS)),
            _memory: memory,
        }
    }
}
