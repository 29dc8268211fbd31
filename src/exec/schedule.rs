//! How the row groups of a fetch are spread over tasks, and how much memory those may hold.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::Count;

use crate::batch::{BatchSize, allowance, memory_limit};
use crate::fetch::FetchMetrics;

/// How many footers, directories, or tasks on a remote store, are in flight at once.
pub(super) const CONCURRENT_REQUESTS: usize = 32;
/// The most rows that are fetched with one task for each core, and not one for each row group.
const LIGHT_ROWS: usize = 256;

pub(super) struct FetchContext {
    pub task: Arc<TaskContext>,
    pub batch_size: BatchSize,
    pub row_groups_read: Count,
    pub metrics: FetchMetrics,
}

/// What one pass has to fetch. A piece is the wanted rows of one row group.
pub(super) struct Workload {
    pub is_local: bool,
    pub pieces: usize,
    pub rows: usize,
    pub seeks_within_pages: bool,
    pub decoded_bytes: usize,
    /// The most that one piece can fetch.
    pub largest_stored: usize,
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
    _memory: MemoryReservation,
}

impl Schedule {
    pub fn new(work: &Workload, context: &FetchContext) -> Self {
        let cores = context.task.session_config().target_partitions().max(1);
        // Reading a few values through seek maps takes little longer than starting a task does.
        let is_light = work.is_local && work.rows <= LIGHT_ROWS && work.seeks_within_pages;
        let pieces_per_task = if is_light { work.pieces.div_ceil(cores).max(1) } else { 1 };

        let allowance = allowance(&context.task);
        let memory = MemoryConsumer::new("LineageJoinExec rows").register(context.task.memory_pool());
        let has_memory = memory.try_grow(allowance.min(work.decoded_bytes)).is_ok();
        let tasks_in_flight = if !has_memory {
            1
        } else if work.is_local {
            cores + 1
        } else if memory_limit(&context.task).is_some() {
            // A scan holds the stored bytes of a row group for each core.
            (allowance / work.largest_stored.max(1)).min(CONCURRENT_REQUESTS).max(cores)
        } else {
            CONCURRENT_REQUESTS
        };
        Self {
            pieces_per_task,
            readers_per_piece: if is_light { 1 } else { cores / work.pieces.max(1) },
            is_parallel: work.pieces > pieces_per_task,
            tasks_in_flight,
            bytes_per_step: if has_memory { allowance / tasks_in_flight } else { 0 },
            _memory: memory,
        }
    }
}
