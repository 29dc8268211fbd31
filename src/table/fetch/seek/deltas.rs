//! Parquet's DELTA_BINARY_PACKED integers, which the parquet crate can decode only from a page's start.

use bytes::Bytes;

use super::map::{DeltaLayout, Mark};
use super::runs::unpack;
use super::step::Position;

/// A miniblock of zero bits has no bytes, so its length is all that bounds the time that a byte can take.
const MAX_MINIBLOCK_VALUES: u32 = 1 << 14;

/// Reads the numbers of a stream in order. A mark is at a block's start, and its first number is the one before that.
#[derive(Clone)]
pub(super) struct Deltas {
    bytes: Bytes,
    /// The plain offset of `bytes`.
    base: usize,
    layout: DeltaLayout,
    number: i64,
    /// Where the current block starts, the number before it, and how many numbers have been read, counting that one.
    block_start: usize,
    before_block: i64,
    done: usize,
    min_delta: i64,
    /// Where the bit widths of the block's later miniblocks are.
    widths: std::ops::Range<usize>,
    /// The current miniblock: its bit width, its next bit, its deltas that are left, and its end.
    width: usize,
    bit: usize,
    left: u32,
    end: usize,
}

/// Parses the header of the stream of `count` numbers at `start` of `page`. The mark reaches to the page's end.
pub(super) fn parse_header(page: &[u8], start: usize, count: usize) -> Option<(DeltaLayout, Mark)> {
    let ((block_values, miniblocks, total, first), rest): ((u32, u32, u64, i64), _) =
        postcard::take_from_bytes(page.get(start..)?).ok()?;
    let layout = DeltaLayout { miniblocks, miniblock_values: block_values.checked_div(miniblocks)? };
    let is_valid = total == count as u64 && block_values.is_multiple_of(miniblocks);
    is_valid.then_some((layout, Mark { state: first, ..Mark::over(page.len() - rest.len()..page.len()) }))
}

impl Deltas {
    /// `bytes` are those of `mark`.
    pub fn new(bytes: Bytes, mark: &Mark, layout: DeltaLayout) -> Option<Self> {
        let values = layout.miniblock_values;
        ((8..=MAX_MINIBLOCK_VALUES).contains(&values) && values.is_multiple_of(8) && layout.miniblocks > 0)
            .then_some(())?;
        let mut deltas = Self {
            bytes,
            base: mark.start as usize,
            layout,
            number: mark.state,
            block_start: 0,
            before_block: mark.state,
            done: 0,
            min_delta: 0,
            widths: 0..0,
            width: 0,
            bit: 0,
            left: 0,
            end: 0,
        };
        deltas.skip(mark.skip as usize).map(|()| deltas)
    }

    pub fn position(&self) -> Position {
        let read_end = self.base + self.end.min(self.bytes.len());
        Position { start: self.base + self.block_start, skip: self.done, state: self.before_block, read_end }
    }

    pub fn skip(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.next().map(drop))
    }

    #[inline]
    pub fn next(&mut self) -> Option<i64> {
        if self.done > 0 {
            if self.left == 0 {
                self.next_miniblock()?;
            }
            let delta = self.min_delta.wrapping_add(unpack(&self.bytes, self.bit, self.width)? as i64);
            self.number = self.number.wrapping_add(delta);
            self.bit += self.width;
            self.left -= 1;
        }
        self.done += 1;
        Some(self.number)
    }

    /// The next number of a stream of 32-bit lengths.
    #[inline]
    pub fn next_length(&mut self) -> Option<usize> {
        (self.next()? as i32).try_into().ok()
    }

    fn next_miniblock(&mut self) -> Option<()> {
        if self.widths.is_empty() {
            let (min_delta, rest) = postcard::take_from_bytes(self.bytes.get(self.end..)?).ok()?;
            (self.block_start, self.before_block, self.done, self.min_delta) = (self.end, self.number, 1, min_delta);
            let widths_start = self.bytes.len() - rest.len();
            self.widths = widths_start..widths_start + self.layout.miniblocks as usize;
            self.end = self.widths.end;
        }
        self.width = Some(usize::from(*self.bytes.get(self.widths.next()?)?)).filter(|width| *width <= 64)?;
        (self.bit, self.left) = (8 * self.end, self.layout.miniblock_values);
        self.end += self.left as usize / 8 * self.width;
        Some(())
    }
}
