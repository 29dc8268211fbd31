//! Holding entries, and sorting them one file group at a time.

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
use super::{Share, SortOrder};
use crate::batch::{BatchSize, Batches, row_widths};

/// More than this is sorted in chunks and merged, since one array of it could overflow 32-bit offsets.
const LARGEST_CHUNK_BYTES: usize = 1 << 30;
/// Entries are held, copied together, and copied as sort keys.
const COPIES: usize = 3;
/// An entry's place in the order, its width, and the offset of its key.
const BYTES_TO_ORDER_ONE: usize = 36;

/// Batches, each in the order of its groups.
pub(super) struct Held {
    order: SortOrder,
    batches: Vec<RecordBatch>,
    pub memory: Share,
}

pub(super) struct GroupSlice {
    pub group: u32,
    pub entries: RecordBatch,
}

impl Held {
    pub fn new(order: SortOrder, memory: Share) -> Self {
        Self { order, batches: Vec::new(), memory }
    }

    /// Returns false if there was no memory for the batch. It is held all the same, and all must now be spilled.
    pub fn add(&mut self, mut batch: RecordBatch) -> Result<bool> {
        if let Some(groups) = groups_in(&batch, self.order).filter(|groups| !groups.is_sorted()) {
            let places = groups.iter().zip(0..).map(|(group, row): (_, u64)| u64::from(*group) << 32 | row);
            let order = UInt32Array::from_iter_values(places.sorted_unstable().map(|place| place as u32));
            batch = take_record_batch(&batch, &order)?;
        }
        let fits = self.memory.try_grow(COPIES * batch.get_array_memory_size() + BYTES_TO_ORDER_ONE * batch.num_rows());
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
    _memory: Vec<Held>,
}

/// Streams that each sort the next group that is waiting, until there is none.
pub(super) fn sorted(mut held: Vec<Held>, lanes: usize, size: BatchSize) -> Vec<Batches> {
    let mut groups: BTreeMap<u32, Vec<RecordBatch>> = BTreeMap::new();
    for GroupSlice { group, entries } in held.iter_mut().flat_map(Held::drain) {
        groups.entry(group).or_default().push(entries);
    }
    let key = SortKey((0..held.first().map_or(0, |held| held.order.columns)).collect());
    let lanes = lanes.min(groups.len());
    let queue = Arc::new(Queue { groups: Mutex::new(groups.into_values()), _memory: held });
    let lane = |_| {
        let queue = queue.clone();
        let key = key.clone();
        let groups = std::iter::from_fn(move || queue.groups.lock().next());
        stream::iter(groups).map(move |parts| sort(parts, &key, size)).try_flatten().boxed()
    };
    (0..lanes).map(lane).collect()
}

pub(super) fn sort(parts: Vec<RecordBatch>, key: &SortKey, size: BatchSize) -> Result<Batches> {
    let chunk = BatchSize { rows: usize::MAX, bytes: LARGEST_CHUNK_BYTES };
    let chunks = chunk.cuts(parts.iter().map(|part| row_widths(part).iter().sum()));
    Ok(merge(chunks.into_iter().map(|chunk| sort_chunk(&parts[chunk], key, size)).try_collect()?, key, size))
}

fn sort_chunk(parts: &[RecordBatch], key: &SortKey, size: BatchSize) -> Result<Batches> {
    let entries = concat_batches(parts[0].schema_ref(), parts)?;
    let order = order_of(&key.of(&entries, &key.converter(&entries)?)?);
    let widths = row_widths(&entries);
    let cuts = size.cuts(order.values().iter().map(|&row| widths[row as usize]));
    Ok(stream::iter(cuts).map(move |cut| Ok(take_record_batch(&entries, &order.slice(cut.start, cut.len()))?)).boxed())
}

/// The positions of the rows, in order. Most are settled by one integer, made of the first twelve
/// bytes in which rows differ and then the position.
fn order_of(rows: &Rows) -> UInt32Array {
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
