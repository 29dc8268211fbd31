//! Buffering entries, and sorting them one file group at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_arrays, take_record_batch};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::abbreviated::sort_indices;
use super::merge::{SortKey, merge};
use super::{MemoryShare, SortOrder};
use crate::batch::{BatchSize, Batches, compact_views, row_widths, total_width};

/// More than this is sorted in chunks and merged, since one array of it could overflow 32-bit offsets.
const MAX_CHUNK_BYTES: usize = 1 << 30;
/// Entries are buffered, concatenated, and copied as sort keys.
const COPIES: usize = 3;
/// The sort's overhead for each entry: its abbreviated key, its position and its width, or the offset of its key.
const SORT_BYTES_PER_ENTRY: usize = 36;

/// Buffered batches, in each of which a file group's entries lie together.
pub(super) struct SortBuffer {
    order: SortOrder,
    batches: Vec<RecordBatch>,
    pub memory: MemoryShare,
}

pub(super) struct GroupSlice {
    pub group: u32,
    pub entries: RecordBatch,
}

impl SortBuffer {
    pub fn new(order: SortOrder, memory: MemoryShare) -> Self {
        Self { order, batches: Vec::new(), memory }
    }

    /// Buffers `batch`. Returns false if that exceeded the memory share, and the caller must then spill.
    pub fn add(&mut self, mut batch: RecordBatch) -> Result<bool> {
        if let Some(groups) = groups_in(&batch, self.order).filter(|groups| !groups.is_sorted()) {
            // Strings are copied too, so that those of a group lie together when it is sorted.
            let columns = take_arrays(batch.columns(), &positions_by_group(groups), None)?;
            batch = RecordBatch::try_new(batch.schema(), columns.into_iter().map(compact_views).try_collect()?)?;
        }
        let fits =
            self.memory.try_grow(COPIES * batch.get_array_memory_size() + SORT_BYTES_PER_ENTRY * batch.num_rows());
        self.batches.push(batch);
        Ok(fits)
    }

    /// Takes the entries out, as slices that each have one group.
    pub fn drain(&mut self) -> Vec<GroupSlice> {
        let mut slices = Vec::new();
        for batch in self.batches.drain(..) {
            let Some(groups) = groups_in(&batch, self.order) else {
                slices.push(GroupSlice { group: 0, entries: batch });
                continue;
            };
            let mut start = 0;
            for run in groups.chunk_by(|a, b| a == b) {
                slices.push(GroupSlice { group: run[0], entries: batch.slice(start, run.len()) });
                start += run.len();
            }
        }
        slices
    }
}

/// A counting sort by each group's low bits. Groups that share those are mixed, and only make more slices.
fn positions_by_group(groups: &[u32]) -> UInt32Array {
    let buckets = groups.len().next_power_of_two();
    let bucket = |group: &u32| *group as usize & (buckets - 1);
    let mut next = vec![0_u32; buckets];
    groups.iter().for_each(|group| next[bucket(group)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut positions = vec![0; groups.len()];
    for (group, row) in groups.iter().zip(0..) {
        positions[next[bucket(group)] as usize] = row;
        next[bucket(group)] += 1;
    }
    positions.into()
}

fn groups_in(batch: &RecordBatch, order: SortOrder) -> Option<&[u32]> {
    order.group.map(|column| batch.column(column).as_primitive::<UInt32Type>().values().as_ref())
}

/// The groups that no lane has taken yet.
struct Queue {
    groups: Mutex<std::collections::btree_map::IntoValues<u32, Vec<RecordBatch>>>,
    _memory: Vec<SortBuffer>,
}

/// Streams that each sort the next group that is waiting, until there is none.
pub(super) fn sorted(mut buffers: Vec<SortBuffer>, lanes: usize, size: BatchSize) -> Vec<Batches> {
    let mut groups: BTreeMap<u32, Vec<RecordBatch>> = BTreeMap::new();
    for GroupSlice { group, entries } in buffers.iter_mut().flat_map(SortBuffer::drain) {
        groups.entry(group).or_default().push(entries);
    }
    let key = SortKey((0..buffers.first().map_or(0, |buffer| buffer.order.columns)).collect());
    let lanes = lanes.min(groups.len());
    let queue = Arc::new(Queue { groups: Mutex::new(groups.into_values()), _memory: buffers });
    let lane = |_| {
        let queue = queue.clone();
        let key = key.clone();
        let groups = std::iter::from_fn(move || queue.groups.lock().next());
        stream::iter(groups).map(move |parts| sort(parts, &key, size)).try_flatten().boxed()
    };
    (0..lanes).map(lane).collect()
}

pub(super) fn sort(parts: Vec<RecordBatch>, key: &SortKey, size: BatchSize) -> Result<Batches> {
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
