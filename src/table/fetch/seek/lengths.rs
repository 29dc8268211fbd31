//! The lengths of a step's PLAIN byte arrays. Without them a value is found only by reading all that come before it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::table::checkpoints::{Extent, Packed, ReadAt};

/// The bytes of a record's header, and of its extent in the directory.
const RECORD_OVERHEAD: usize = 20;
const MAX_VALUES_PER_SUM: usize = 64;

/// A record's header. Where a length for each value would take too many bytes, a few values share their sum.
#[derive(Serialize, Deserialize)]
struct Header {
    values_per_sum: u32,
    /// The values' own four bytes of length are included.
    sums: Packed,
}

/// Appends a record for each of `steps`, in at most `budget` bytes. Returns their extents and the values to a sum.
pub(super) fn write_lengths(steps: &[&[u32]], budget: usize, records: &mut Vec<u8>) -> Option<(Vec<Extent>, usize)> {
    let start = records.len();
    let budget = budget.checked_sub(steps.len() * RECORD_OVERHEAD / 2)?;
    let mut values_per_sum = 1;
    while values_per_sum <= MAX_VALUES_PER_SUM {
        let write = |lengths: &&[u32]| {
            let sums: Vec<u32> = lengths.chunks(values_per_sum).map(|lengths| lengths.iter().sum()).collect();
            let mut body = Vec::new();
            let header = Header { values_per_sum: values_per_sum as u32, sums: Packed::write(&sums, &mut body) };
            Extent::append(&header, &body, records).filter(|_| records.len() - start <= budget)
        };
        if let Some(extents) = steps.iter().map(write).collect() {
            return Some((extents, values_per_sum));
        }
        records.truncate(start);
        values_per_sum *= 2;
    }
    None
}

pub(super) struct Lengths {
    header: Header,
    body: Vec<u8>,
    /// A sum's position, and the plain offset of its first value.
    sum: usize,
    offset: usize,
    end: usize,
}

impl Lengths {
    /// `step` is the plain range of the step's values.
    pub fn read(extent: &Extent, records: &dyn ReadAt, step: Range<usize>) -> Option<Self> {
        let (header, body): (Header, _) = extent.read(records)?;
        (header.values_per_sum > 0).then_some(Self { header, body, sum: 0, offset: step.start, end: step.end })
    }

    pub fn are_exact(&self) -> bool {
        self.header.values_per_sum == 1
    }

    /// The least plain range that is known to hold `values`, and how many other values come first in it. Each call
    /// must ask for later values than the one before.
    pub fn locate(&mut self, values: Range<usize>) -> Option<(Range<usize>, usize)> {
        let each = self.header.values_per_sum as usize;
        let (sums, body, limit) = (self.header.sums, self.body.as_slice(), self.end);
        // A value has at least four bytes, which bounds the time that a damaged record can take.
        let add = |offset: usize, sum| {
            Some(offset + sums.get(body, sum).filter(|sum| *sum >= 4)?).filter(|end| *end <= limit)
        };
        self.offset = (self.sum..values.start / each).try_fold(self.offset, add)?;
        self.sum = values.start / each;
        let end = (self.sum..values.end.div_ceil(each)).try_fold(self.offset, add)?;
        Some((self.offset..end, values.start % each))
    }
}
