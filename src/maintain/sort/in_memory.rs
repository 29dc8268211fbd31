//! Sorting buffered entries, one file group at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::SortOrder;
use super::abbreviated::sort_indices;
use super::buffer::{Group, SortBuffer};
use super::merge::{SortKey, merge};
use crate::batch::{BatchSize, Batches, row_widths, total_width};

/// More than this is sorted in chunks and merged, since one array of it could overflow 32-bit offsets.
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The groups that no lane has taken yet.
struct Queue {
    groups: Mutex<std::collections::btree_map::IntoValues<u32, Group>>,
    _memory: Vec<SortBuffer>,
}

/// Streams that each sort the next group that is waiting, until there is none.
pub(super) fn sorted(mut buffers: Vec<SortBuffer>, order: SortOrder, lanes: usize, size: BatchSize) -> Vec<Batches> {
    let mut groups: BTreeMap<u32, Group> = BTreeMap::new();
    for (number, group) in buffers.iter_mut().flat_map(SortBuffer::drain) {
        groups.entry(number).or_default().append(group);
    }
    let key = SortKey((0..order.columns).collect());
    let lanes = lanes.min(groups.len());
    let queue = Arc::new(Queue { groups: Mutex::new(groups.into_values()), _memory: buffers });
    let lane = |_| {
        let queue = queue.clone();
        sort_each(std::iter::from_fn(move || queue.groups.lock().next()), key.clone(), size)
    };
    (0..lanes).map(lane).collect()
}

/// Sorts each group once the one before it has been read.
pub(super) fn sort_each(
    groups: impl Iterator<Item = Group> + Send + 'static,
    key: SortKey,
    size: BatchSize,
) -> Batches {
    stream::iter(groups).map(move |group| sort(&group.into_slices().collect_vec(), &key, size)).try_flatten().boxed()
}

fn sort(parts: &[RecordBatch], key: &SortKey, size: BatchSize) -> Result<Batches> {
    let chunk = BatchSize { rows: usize::MAX, bytes: MAX_CHUNK_BYTES };
    let chunks = chunk.cuts(parts.iter().map(total_width));
    Ok(merge(chunks.into_iter().map(|chunk| sort_chunk(&parts[chunk], key, size)).try_collect()?, key, size))
}

fn sort_chunk(parts: &[RecordBatch], key: &SortKey, size: BatchSize) -> Result<Batches> {
    let entries = concat_batches(parts[0].schema_ref(), parts)?;
    let order = sort_indices(&entries, key)?;
    let widths = row_widths(&entries);
    // Looking up each row's width in sorted order would miss the cache, so rows of like widths are cut by count.
    let rows = size.rows_of_width(widths.iter().copied().max().unwrap_or(0));
    let cuts = match 2 * rows >= size.rows_of_width(widths.iter().sum::<usize>() / widths.len().max(1)) {
        true => (0..order.len()).step_by(rows).map(|start| start..order.len().min(start + rows)).collect(),
        false => size.cuts(order.values().iter().map(|&row| widths[row as usize])),
    };
    Ok(stream::iter(cuts).map(move |cut| Ok(take_record_batch(&entries, &order.slice(cut.start, cut.len()))?)).boxed())
}
