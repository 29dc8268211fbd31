//! Splitting entries into fetch batches. These are as large as memory allows, since each reads its row groups again.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{Stream, TryStreamExt, stream};

use crate::batch::{Batches, allowance, compact};

/// The most entries that are sorted and fetched at a time.
pub(crate) const ENTRIES_PER_FETCH_BATCH: usize = 1 << 20;

/// The sizes of fetch batches that start small, since few rows may be needed.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub first: usize,
    pub factor: usize,
}

/// Splits `entries` into fetch batches, none of which is empty.
pub(super) fn fetch_batches(
    entries: Batches,
    growth: Option<Growth>,
    context: Arc<TaskContext>,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> {
    let batcher = Batcher {
        input: Some(entries),
        left_over: None,
        size: growth.map_or(ENTRIES_PER_FETCH_BATCH, |growth| growth.first.clamp(1, ENTRIES_PER_FETCH_BATCH)),
        factor: growth.map_or(1, |growth| growth.factor),
        reservation: MemoryConsumer::new("LineageJoinExec").register(context.memory_pool()),
        context,
    };
    stream::try_unfold(batcher, Batcher::next)
}

struct Batcher {
    input: Option<Batches>,
    left_over: Option<RecordBatch>,
    size: usize,
    factor: usize,
    reservation: MemoryReservation,
    context: Arc<TaskContext>,
}

impl Batcher {
    async fn next(mut self) -> Result<Option<(Vec<RecordBatch>, Self)>> {
        /// The memory that sorting takes for each entry.
        const ROW_REF_BYTES: usize = 16;
        self.reservation.free();
        let allowance = allowance(&self.context);
        let mut entries = Vec::new();
        let mut room = self.size;
        while room > 0 && self.reservation.size() <= allowance {
            let Some(mut batch) = self.next_batch().await? else {
                break;
            };
            if batch.num_rows() > room {
                self.left_over = Some(batch.slice(room, batch.num_rows() - room));
                batch = batch.slice(0, room);
            }
            let batch = compact(batch)?;
            room = match self.reservation.try_grow(2 * batch.get_array_memory_size() + ROW_REF_BYTES * batch.num_rows())
            {
                Ok(()) => room - batch.num_rows(),
                Err(_) => 0,
            };
            entries.push(batch);
        }
        self.size = ENTRIES_PER_FETCH_BATCH.min(self.size * self.factor);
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
