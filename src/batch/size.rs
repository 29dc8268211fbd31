//! Limits on a batch's size under a memory pool, and resizing batches to fit them.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};

use super::memory::memory_limit;
use super::util::{Batches, flatten};
use super::width::{compact, row_widths, total_width};

/// The most rows and bytes in a batch. A single row may exceed the bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BatchSize {
    pub rows: usize,
    pub bytes: usize,
}

impl BatchSize {
    pub fn of(context: &TaskContext) -> Self {
        // A merge holds a few batches of each of its runs.
        let bytes = memory_limit(context).map_or(usize::MAX, |limit| limit / 256);
        Self { rows: context.session_config().batch_size(), bytes: bytes.clamp(32 << 10, 4 << 20) }
    }

    /// How many rows of `width` bytes make a batch.
    pub fn rows_of_width(self, width: usize) -> usize {
        (self.bytes / width.max(1)).min(self.rows).max(1)
    }

    /// Cuts rows of these widths into batches.
    pub fn cuts(self, widths: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
        let mut cuts: Vec<Range<usize>> = Vec::new();
        let mut bytes = 0;
        for (row, width) in widths.into_iter().enumerate() {
            bytes += width;
            match cuts.last_mut() {
                Some(cut) if cut.len() < self.rows && bytes <= self.bytes => cut.end += 1,
                _ => {
                    cuts.push(row..row + 1);
                    bytes = width;
                }
            }
        }
        cuts
    }

    /// Slices of `batch`, none of them empty or too large.
    pub fn split(self, batch: &RecordBatch) -> Vec<RecordBatch> {
        if (1..=self.rows).contains(&batch.num_rows()) && total_width(batch) <= self.bytes {
            return vec![batch.clone()];
        }
        self.cuts(row_widths(batch)).iter().map(|rows| batch.slice(rows.start, rows.len())).collect()
    }

    pub fn split_each(self, batches: Batches) -> Batches {
        flatten(batches.map_ok(move |batch| self.split(&batch)))
    }

    /// Regroups rows into compact batches of about this size, which are cheap to keep in memory.
    pub fn rebatch(self, batches: Batches) -> Batches {
        let parts = self.split_each(batches).map(|part| compact(part?)).fuse();
        let next = move |mut parts: stream::Fuse<_>| async move {
            let mut gathered: Vec<RecordBatch> = Vec::new();
            let mut size = Self { rows: 0, bytes: 0 };
            while 2 * size.rows < self.rows
                && 2 * size.bytes < self.bytes
                && let Some(part) = TryStreamExt::try_next(&mut parts).await?
            {
                size.rows += RecordBatch::num_rows(&part);
                size.bytes += part.get_array_memory_size();
                gathered.push(part);
            }
            let Some(first) = gathered.first() else {
                return Result::<_>::Ok(None);
            };
            Ok(Some((compact(concat_batches(first.schema_ref(), &gathered)?)?, parts)))
        };
        stream::try_unfold(parts, next).boxed()
    }
}
