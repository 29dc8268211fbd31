//! Holding unsorted entries by file group, within a share of memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::error::Result;
use itertools::Itertools;

use super::{MemoryShare, SortOrder};
use crate::batch::{compact_views, row_widths};

/// To be sorted, entries are concatenated, and copied as sort keys.
const SORT_COPIES: usize = 2;
/// The sort's overhead for each entry: its abbreviated key, its position and its width, or the offset of its key.
const SORT_BYTES_PER_ENTRY: usize = 36;
/// About what Arrow allocates for one column of a slice.
const SLICE_BYTES_PER_COLUMN: usize = 160;

pub(super) struct SortBuffer {
    order: SortOrder,
    /// How many groups may be sorted at once.
    lanes: usize,
    groups: BTreeMap<u32, Group>,
    bytes: Bytes,
    pub memory: MemoryShare,
}

#[derive(Default)]
struct Bytes {
    held: usize,
    to_sort_all: usize,
    to_sort_largest_group: usize,
}

/// The buffered entries of one file group.
#[derive(Default)]
pub(super) struct Group {
    parts: Vec<Part>,
    /// The further memory that it takes while it is sorted.
    pub sort_bytes: usize,
}

/// Some rows of a batch. With many groups, slices would take more memory than their few rows.
struct Part {
    batch: Arc<RecordBatch>,
    rows: Range<usize>,
}

impl Group {
    pub fn append(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.sort_bytes += other.sort_bytes;
    }

    pub fn into_slices(self) -> impl Iterator<Item = RecordBatch> {
        self.parts.into_iter().map(|Part { batch, rows }| batch.slice(rows.start, rows.len()))
    }
}

impl SortBuffer {
    pub fn new(order: SortOrder, lanes: usize, memory: MemoryShare) -> Self {
        Self { order, lanes, groups: BTreeMap::new(), bytes: Bytes::default(), memory }
    }

    /// Buffers `batch`. Returns false if that exceeded the memory share, and the caller must then spill.
    pub fn add(&mut self, batch: RecordBatch) -> Result<bool> {
        let batch = Arc::new(self.clustered_by_group(batch)?);
        let widths = row_widths(&batch);
        let runs = match self.groups_in(&batch) {
            Some(groups) => groups.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect(),
            None => vec![(0, batch.num_rows())],
        };
        self.bytes.held += batch.get_array_memory_size() + runs.len() * size_of::<Part>();
        let mut start = 0;
        for (group, length) in runs {
            let rows = start..start + length;
            start = rows.end;
            let sort_bytes = SORT_COPIES * widths[rows.clone()].iter().sum::<usize>()
                + SORT_BYTES_PER_ENTRY * length
                + SLICE_BYTES_PER_COLUMN * batch.num_columns();
            let group = self.groups.entry(group).or_default();
            group.parts.push(Part { batch: batch.clone(), rows });
            group.sort_bytes += sort_bytes;
            self.bytes.to_sort_all += sort_bytes;
            self.bytes.to_sort_largest_group = self.bytes.to_sort_largest_group.max(group.sort_bytes);
        }
        let needed = self.bytes.held + self.bytes.to_sort_all.min(self.lanes * self.bytes.to_sort_largest_group);
        Ok(self.memory.try_grow(needed.saturating_sub(self.memory.reservation.size())))
    }

    /// Takes the entries out. Their memory stays reserved.
    pub fn drain(&mut self) -> BTreeMap<u32, Group> {
        self.bytes = Bytes::default();
        std::mem::take(&mut self.groups)
    }

    fn clustered_by_group(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(groups) = self.groups_in(&batch).filter(|groups| !groups.is_sorted()) else {
            return Ok(batch);
        };
        // Strings are copied too, so that those of a group lie together when it is sorted.
        let columns = take_arrays(batch.columns(), &positions_by_group(groups), None)?;
        Ok(RecordBatch::try_new(batch.schema(), columns.into_iter().map(compact_views).try_collect()?)?)
    }

    fn groups_in<'a>(&self, batch: &'a RecordBatch) -> Option<&'a [u32]> {
        self.order.group.map(|column| batch.column(column).as_primitive::<UInt32Type>().values().as_ref())
    }
}

/// A counting sort by each group's low bits. Groups that share those are mixed, and only make more parts.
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

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::ArrayRef;
    use datafusion::execution::TaskContext;

    use super::*;

    #[test]
    fn room_to_sort_is_reserved_only_for_the_groups_that_are_sorted_at_once() {
        const ROWS: u32 = 8_192;
        let reserved = |groups: u32, lanes| {
            let column: ArrayRef = Arc::new(UInt32Array::from_iter_values((0..ROWS).map(|row| row % groups)));
            let order = SortOrder { columns: 1, group: Some(0) };
            let mut buffer = SortBuffer::new(order, lanes, MemoryShare::new(&TaskContext::default(), 1));
            assert!(buffer.add(RecordBatch::try_from_iter([("group", column)]).unwrap()).unwrap());
            buffer.memory.reservation.size() / ROWS as usize
        };
        let (held, to_sort) = (size_of::<u32>(), SORT_COPIES * size_of::<u32>() + SORT_BYTES_PER_ENTRY);
        assert_eq!([reserved(1, 2), reserved(2, 2)], [held + to_sort; 2]);
        assert_eq!(reserved(8, 2), held + to_sort / 4);
    }
}
