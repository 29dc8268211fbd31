//! Which file group an entry belongs to, and which segments a lookup must read.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::UInt32Type;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Segment;
use crate::definition::BoundIndex;
use crate::key::{KeyRange, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Grouping {
    /// `HASH`, `V2`: this many groups, by the hash of the leading key.
    KeyHash(u32),
    /// `HASH`, `V1`: this many groups, by the hash of the keys, file id and row number.
    EntryHash(u32),
    /// `BTREE`: the leading keys at which the second and later groups start.
    KeyRange(Vec<Value<'static>>),
    /// `LOCAL`: the group is the file id.
    SourceFile,
}

/// A segment, and the ascending ranges to read from it.
#[derive(Debug, Clone)]
pub(crate) struct SegmentRead {
    /// The segment's position in the manifest.
    pub segment: usize,
    ranges: Arc<[KeyRange]>,
    overlapping: Range<usize>,
}

impl SegmentRead {
    pub fn ranges(&self) -> &[KeyRange] {
        &self.ranges[self.overlapping.clone()]
    }
}

impl Grouping {
    /// The number of groups, or `None` if there is one for each data file.
    pub fn count(&self) -> Option<u32> {
        match self {
            Self::KeyHash(count) | Self::EntryHash(count) => Some(*count),
            Self::KeyRange(starts) => Some(starts.len() as u32 + 1),
            Self::SourceFile => None,
        }
    }

    pub fn groups_of(&self, index: &BoundIndex, entries: &RecordBatch) -> UInt32Array {
        let rows = 0..entries.num_rows();
        let hash_of_first = |columns: usize, count: u32| {
            let is_float = |column: usize| index.key_types.get(column).is_some_and(|key_type| key_type.is_float());
            let hash = |row| {
                (0..columns).fold(0, |seed, column| Value::at(entries.column(column), row).hash(is_float(column), seed))
            };
            UInt32Array::from_iter_values(rows.clone().map(|row| bucket(hash(row), count)))
        };
        match self {
            Self::KeyHash(count) => hash_of_first(1, *count),
            Self::EntryHash(count) => hash_of_first(index.file_id_position() + 2, *count),
            Self::KeyRange(starts) => UInt32Array::from_iter_values(rows.map(|row| {
                let key = Value::at(entries.column(0), row);
                starts.partition_point(|start| *start <= key) as u32
            })),
            Self::SourceFile => entries.column(index.file_id_position()).as_primitive::<UInt32Type>().clone(),
        }
    }

    /// The segments that can hold keys in `ranges`.
    pub fn route(&self, index: &BoundIndex, segments: &[Segment], ranges: Vec<KeyRange>) -> Vec<SegmentRead> {
        let group_of = |range: &KeyRange| match self {
            Self::KeyHash(count) => Some(bucket(range.prefix.first()?.hash(index.key_types[0].is_float(), 0), *count)),
            _ => None,
        };
        let read = |position: usize, ranges: &Arc<[KeyRange]>| {
            let segment = &segments[position];
            let start = ranges.partition_point(|range| range.locate_key(&segment.first) == Ordering::Greater);
            let end = ranges.partition_point(|range| range.locate_key(&segment.last) != Ordering::Less);
            (start < end).then(|| SegmentRead { segment: position, ranges: ranges.clone(), overlapping: start..end })
        };
        let stored = segments.partition_point(|segment| !segment.is_in_memory());
        // A point lookup's time must not grow with the number of groups.
        if let [only] = &ranges[..]
            && let Some(group) = group_of(only)
        {
            let slice = segments.partition_point(|segment| segment.group < group)
                ..segments.partition_point(|segment| segment.group <= group);
            let ranges = ranges.into();
            return slice.chain(stored..segments.len()).filter_map(|position| read(position, &ranges)).collect();
        }
        // Positions in `ranges`: those of each single group, and under `None` those of every group.
        let mut routed = (0..ranges.len()).into_group_map_by(|&position| group_of(&ranges[position]));
        let everywhere = routed.remove(&None).unwrap_or_default();
        let with_shared = |positions: &[usize]| -> Arc<[KeyRange]> {
            itertools::merge(positions, &everywhere).map(|&position| ranges[position].clone()).collect()
        };
        let by_group: HashMap<_, _> =
            routed.iter().map(|(group, positions)| (*group, with_shared(positions))).collect();
        let shared = with_shared(&[]);

        let all = ranges.into();
        let ranges_of = |position: usize| match position < stored {
            true => by_group.get(&Some(segments[position].group)).unwrap_or(&shared),
            false => &all,
        };
        (0..segments.len()).filter_map(|position| read(position, ranges_of(position))).collect()
    }
}

fn bucket(hash: u64, count: u32) -> u32 {
    (hash % u64::from(count.max(1))) as u32
}
