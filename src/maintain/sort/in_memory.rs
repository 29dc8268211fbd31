//! Buffering entries, and sorting them one file group at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::arrow::row::Rows;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::merge::{SortKey, merge};
use super::{MemoryShare, SortOrder};
use crate::batch::{BatchSize, Batches, row_widths};

/// More than this is sorted in chunks and merged, since one array of it could overflow 32-bit offsets.
const MAX_CHUNK_BYTES: usize = 1 << 30;
/// Entries are buffered, concatenated, and copied as sort keys.
const COPIES: usize = 3;
/// The sort's overhead for each entry: its position, its width, and the offset of its key.
const SORT_BYTES_PER_ENTRY: usize = 36;

/// Buffered batches, each sorted by file group.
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
            let places = groups.iter().zip(0..).map(|(group, row): (_, u64)| u64::from(*group) << 32 | row);
            let order = UInt32Array::from_iter_values(places.sorted_unstable().map(|place| place as u32));
            batch = take_record_batch(&batch, &order)?;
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
            let groups = groups_in(&batch, self.order);
            let mut start = 0;
            while start < batch.num_rows() {
                let group = groups.map_or(0, |groups| groups[start]);
                let end = groups.map_or(batch.num_rows(), |groups| groups.partition_point(|other| *other <= group));
                slices.push(GroupSlice { group, entries: batch.slice(start, end - start) });
                start = end;
            }
        }
        slices
    }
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
    let chunks = chunk.cuts(parts.iter().map(|part| row_widths(part).iter().sum()));
    Ok(merge(chunks.into_iter().map(|chunk| sort_chunk(&parts[chunk], key, size)).try_collect()?, key, size))
}

fn sort_chunk(parts: &[RecordBatch], key: &SortKey, size: BatchSize) -> Result<Batches> {
    let entries = concat_batches(parts[0].schema_ref(), parts)?;
    let order = sort_indices(&key.of(&entries, &key.converter(&entries)?)?);
    let widths = row_widths(&entries);
    let cuts = size.cuts(order.values().iter().map(|&row| widths[row as usize]));
    Ok(stream::iter(cuts).map(move |cut| Ok(take_record_batch(&entries, &order.slice(cut.start, cut.len()))?)).boxed())
}

/// Returns the positions of the rows in sorted order. Most comparisons need only an abbreviated key: an integer made of
/// the first twelve bytes in which rows differ, and then the position.
fn sort_indices(rows: &Rows) -> UInt32Array {
    let first = rows.row(0).data();
    let shared = rows
        .iter()
        .fold(first.len(), |shared, row| first[..shared].iter().zip(row.data()).take_while(|(a, b)| a == b).count());
    let abbreviated = rows.iter().zip(0..).map(|(row, position): (_, u128)| {
        let mut bytes = [0; 16];
        let differing = &row.data()[shared..];
        let length = differing.len().min(12);
        bytes[..length].copy_from_slice(&differing[..length]);
        u128::from_be_bytes(bytes) | position
    });
    let mut order = abbreviated.collect_vec();
    order.sort_unstable();
    for ties in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1) {
        ties.sort_unstable_by_key(|key| rows.row(*key as u32 as usize));
    }
    UInt32Array::from_iter_values(order.into_iter().map(|key| key as u32))
}
