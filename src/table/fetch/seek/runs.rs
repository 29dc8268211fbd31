//! Parquet's hybrid of run-length and bit-packed encoding, which the parquet crate keeps private.

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;

/// The most levels that are decoded for a page, which take 8 MiB. A run of six bytes can claim billions.
pub(super) const MAX_LEVELS: usize = 1 << 26;

pub(super) struct Run<'a> {
    /// The number of values. The last run of a page may count padding too.
    pub count: usize,
    /// The encoded size in bytes.
    pub length: usize,
    is_packed: bool,
    width: usize,
    body: &'a [u8],
}

impl Run<'_> {
    pub fn get(&self, position: usize) -> Option<u32> {
        let bit = if self.is_packed { position * self.width } else { 0 };
        let bytes = self.body.get(bit / 8..(bit + self.width).div_ceil(8))?;
        Some(((little_endian(bytes) >> (bit % 8)) & ((1 << self.width) - 1)) as u32)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Iterates over the runs of `width`-bit numbers in `bytes`, up to the first that is malformed.
pub(super) fn runs(mut bytes: &[u8], width: u8) -> impl Iterator<Item = Run<'_>> {
    let width = usize::from(width);
    std::iter::from_fn(move || {
        let (header, rest) = postcard::take_from_bytes::<u32>(bytes).ok().filter(|_| width <= 32)?;
        let is_packed = header & 1 == 1;
        let number = (header >> 1) as usize;
        let (count, size) = if is_packed { (number * 8, number * width) } else { (number, width.div_ceil(8)) };
        // Some writers leave out the padding of the last run.
        let (body, rest) = rest.split_at(size.min(rest.len()));
        let length = bytes.len() - rest.len();
        bytes = rest;
        Some(Run { count, length, is_packed, width, body })
    })
}

/// Decodes a flat column's definition levels into a bitmap of which of the first `rows` rows are not NULL.
pub(super) fn decode_levels(levels: &[u8], rows: usize) -> Option<BooleanBuffer> {
    if rows > MAX_LEVELS {
        return None;
    }
    let mut present = BooleanBufferBuilder::new(rows.min(1 << 20));
    let mut runs = runs(levels, 1);
    while present.len() < rows {
        let run = runs.next()?;
        let count = run.count.min(rows - present.len());
        match run.is_packed {
            true => present.append_packed_range(0..count, run.body.get(..count.div_ceil(8))?),
            false => present.append_n(count, run.get(0)? == 1),
        }
    }
    Some(present.finish())
}

/// Encodes `bits` as a V1 page's levels: a length, and then one bit-packed run.
pub(super) fn encode_levels(bits: &BooleanBuffer) -> Option<Vec<u8>> {
    let groups = bits.len().div_ceil(8);
    let mut run = postcard::to_allocvec(&u32::try_from(groups << 1 | 1).ok()?).ok()?;
    run.extend(&bits.values()[..groups]);
    Some([&(run.len() as u32).to_le_bytes(), run.as_slice()].concat())
}
