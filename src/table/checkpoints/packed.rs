//! Lists of numbers that are stored in few bits each, and read by position.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A list as a straight line, plus a bit-packed remainder for each number. The bits lie in a record's body.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Packed {
    /// The offset of the bits in the body.
    start: u32,
    width: u8,
    base: i64,
    /// In 256ths.
    slope: i64,
}

impl Packed {
    /// Appends `numbers` to `body`.
    pub fn write(numbers: &[u32], body: &mut Vec<u8>) -> Self {
        let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) else {
            return Self::default();
        };
        let remainders =
            |slope: i64| (0..).zip(numbers).map(move |(at, &number)| i64::from(number) - ((at * slope) >> 8));
        let fit = |slope| {
            let (low, high) =
                remainders(slope).fold((i64::MAX, i64::MIN), |(low, high), it| (low.min(it), high.max(it)));
            Self { start: body.len() as u32, width: (64 - (high - low).leading_zeros()) as u8, base: low, slope }
        };
        let rise = ((i64::from(last) - i64::from(first)) << 8) / (numbers.len() as i64 - 1).max(1);
        let packed = [0, rise].into_iter().dedup().map(fit).min_by_key(|packed| packed.width).unwrap_or_default();
        let (mut pending, mut bits) = (0_u64, 0);
        for remainder in remainders(packed.slope) {
            pending |= ((remainder - packed.base) as u64) << bits;
            bits += packed.width;
            while bits >= 8 {
                body.push(pending as u8);
                (pending, bits) = (pending >> 8, bits - 8);
            }
        }
        body.extend((bits > 0).then_some(pending as u8));
        packed
    }

    /// The number at `position`. `body` must be padded.
    #[inline]
    pub fn get(&self, body: &[u8], position: usize) -> Option<usize> {
        let bit = position * usize::from(self.width);
        let word = u64::from_le_bytes(*body.get(self.start as usize + bit / 8..)?.first_chunk()?);
        let remainder = (word >> (bit % 8)) & ((1 << (self.width & 63)) - 1);
        let line = self.base.wrapping_add((position as i64).wrapping_mul(self.slope) >> 8);
        Some(line.wrapping_add(remainder as i64) as u32 as usize)
    }
}
