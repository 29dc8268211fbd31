//! Parquet's hybrid of run-length and bit-packed encoding, which the parquet crate keeps private.

use bytes::Bytes;

use super::map::Mark;
use super::step::Position;
use crate::table::checkpoints::{push_number, split_number};

/// The `width` bits at `bit` of `bytes`, lowest first.
#[inline]
pub(super) fn unpack(bytes: &[u8], bit: usize, width: usize) -> Option<u64> {
    let rest = bytes.get(bit / 8..)?;
    let word = match rest.first_chunk() {
        Some(word) => u128::from_le_bytes(*word),
        None => {
            rest.get(..(bit % 8 + width).div_ceil(8))?.iter().rev().fold(0, |word, byte| word << 8 | u128::from(*byte))
        }
    };
    Some(((word >> (bit % 8)) & ((1 << width) - 1)) as u64)
}

/// The bits that each level takes, if the highest is `max_level`.
pub(super) fn level_width(max_level: u8) -> u8 {
    (u8::BITS - max_level.leading_zeros()) as u8
}

/// Reads the numbers of a stream in order, from a mark on.
#[derive(Clone)]
pub(super) struct Runs {
    bytes: Bytes,
    /// The plain offset of `bytes`.
    base: usize,
    width: usize,
    /// The current run: where its numbers are, how many it has, and how many of those have been read.
    body: usize,
    count: usize,
    done: usize,
    is_packed: bool,
}

/// Some of one run's numbers.
struct Part {
    first: usize,
    count: usize,
}

impl Runs {
    /// `bytes` are those of `mark`.
    pub fn new(bytes: Bytes, mark: &Mark, width: u8) -> Option<Self> {
        let (count, is_packed) = (usize::try_from(mark.state >> 1).ok()?, mark.state & 1 == 1);
        let (base, width) = (mark.start as usize, usize::from(width));
        // An empty packed run has no bytes, so the first header is read from the start.
        let mut runs = Self { bytes, base, width, body: 0, count, done: 0, is_packed: is_packed || count == 0 };
        (width <= 32 && count <= 8 * u32::MAX as usize).then_some(())?;
        runs.skip(mark.skip as usize).map(|()| runs)
    }

    /// PLAIN booleans, which are like one packed run with no header.
    pub fn of_bits(bytes: Bytes, mark: &Mark) -> Option<Self> {
        Self::new(bytes, &Mark { state: (8 * i64::from(mark.length)) << 1 | 1, ..*mark }, 1)
    }

    fn run_end(&self) -> usize {
        self.body + if self.is_packed { self.count / 8 * self.width } else { self.width.div_ceil(8) }
    }

    pub fn position(&self) -> Position {
        let state = |count: usize| (count << 1 | usize::from(self.is_packed)) as i64;
        // Eight packed numbers always end at a whole byte.
        let (start, skip, state, end) = match self.is_packed {
            _ if self.done == self.count => (self.run_end(), 0, 0, self.run_end()),
            true => {
                let (groups, end) = (self.done / 8, self.body + (self.done * self.width).div_ceil(8));
                (self.body + groups * self.width, self.done % 8, state(self.count - 8 * groups), end)
            }
            false => (self.body, 0, state(self.count - self.done), self.run_end()),
        };
        Position { start: self.base + start, skip, state, read_end: self.base + end.min(self.bytes.len()) }
    }

    /// Takes at least one number and at most `limit`, all from one run.
    #[inline]
    fn next_part(&mut self, limit: usize) -> Option<Part> {
        while self.done == self.count {
            let mut rest = self.bytes.get(self.run_end()..)?;
            let header = split_number(&mut rest)? as usize;
            self.is_packed = header & 1 == 1;
            (self.body, self.done) = (self.bytes.len() - rest.len(), 0);
            self.count = if self.is_packed { header / 2 * 8 } else { header / 2 };
        }
        let part = Part { first: self.done, count: limit.min(self.count - self.done) };
        self.done += part.count;
        Some(part)
    }

    /// The number at `position` in the current run.
    #[inline]
    fn get(&self, position: usize) -> Option<u32> {
        let bit = 8 * self.body + if self.is_packed { position * self.width } else { 0 };
        unpack(&self.bytes, bit, self.width).map(|number| number as u32)
    }

    pub fn skip(&mut self, mut count: usize) -> Option<()> {
        while count > 0 {
            count -= self.next_part(count)?.count;
        }
        Some(())
    }

    /// Reads `count` numbers, and calls `each` with a number and how many times it repeats.
    #[inline]
    pub fn read(&mut self, mut count: usize, mut each: impl FnMut(u32, usize)) -> Option<()> {
        while count > 0 {
            let part = self.next_part(count)?;
            match self.is_packed && self.width > 0 {
                true => (part.first..part.first + part.count).try_for_each(|at| self.get(at).map(|it| each(it, 1)))?,
                false => each(self.get(0)?, part.count),
            }
            count -= part.count;
        }
        Some(())
    }

    /// Skips `count` numbers, and returns how many of them are `wanted`.
    pub fn count_equal(&mut self, mut count: usize, wanted: u8) -> Option<usize> {
        let mut equal = 0;
        if (self.width, wanted) != (1, 1) {
            self.read(count, |number, times| equal += if number == u32::from(wanted) { times } else { 0 })?;
            return Some(equal);
        }
        while count > 0 {
            let part = self.next_part(count)?;
            count -= part.count;
            if !self.is_packed {
                equal += part.count * self.get(0)? as usize;
                continue;
            }
            for done in (0..part.count).step_by(64) {
                let bit = 8 * self.body + part.first + done;
                equal += unpack(&self.bytes, bit, (part.count - done).min(64))?.count_ones() as usize;
            }
        }
        Some(equal)
    }

    /// Skips the repetition levels of at most `rows` rows, and at most `limit` levels. A row ends before the next zero.
    /// Returns how many levels and rows that was.
    pub fn skip_rows(&mut self, rows: usize, limit: usize) -> Option<(usize, usize)> {
        if rows == 0 || limit == 0 {
            return Some((0, 0));
        }
        // The first level is not a zero if the row began in an earlier page.
        self.skip(1)?;
        let (mut levels, mut started) = (1, 1);
        while levels < limit {
            let part = self.next_part(limit - levels)?;
            let mut taken = 0;
            // The levels of a plain list are single bits, so the zeros of many are counted at once.
            while self.is_packed && self.width == 1 && taken < part.count {
                let count = (part.count - taken).min(32);
                let zeros =
                    count - unpack(&self.bytes, 8 * self.body + part.first + taken, count)?.count_ones() as usize;
                if zeros > rows - started {
                    break;
                }
                (started, taken) = (started + zeros, taken + count);
            }
            while taken < part.count {
                let same = if self.is_packed { 1 } else { part.count };
                if self.get(part.first + taken)? == 0 {
                    if same > rows - started {
                        taken += rows - started;
                        self.done = part.first + taken;
                        return Some((levels + taken, rows));
                    }
                    started += same;
                }
                taken += same;
            }
            levels += taken;
        }
        Some((levels, started))
    }
}

/// Appends `levels` as a V1 page holds them: a length, and then their runs.
pub(super) fn encode_levels(levels: &[u8], page: &mut Vec<u8>) {
    let start = page.len();
    page.extend([0; 4]);
    for run in levels.chunk_by(PartialEq::eq) {
        push_number(run.len() << 1, page);
        page.push(run[0]);
    }
    let length = (page.len() - start - 4) as u32;
    page[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
