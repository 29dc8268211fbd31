//! Parses Snappy's elements. A literal and the copy after it make one sequence.

use super::Sequence;
use super::source::StoredBytes;

/// A tag and its longest operand.
const HEADER_BYTES: usize = 5;

/// An element's tag, and the four bytes after it.
#[inline(always)]
fn header(stored: &mut impl StoredBytes, position: usize) -> Option<(u32, u32)> {
    match stored.bytes_from(position..position + HEADER_BYTES)? {
        [tag, a, b, c, d, ..] => Some((u32::from(*tag), u32::from_le_bytes([*a, *b, *c, *d]))),
        [tag, rest @ ..] => Some((u32::from(*tag), rest.iter().rev().fold(0, |sum, byte| sum << 8 | u32::from(*byte)))),
        [] => None,
    }
}

/// Parses the sequence at `position`, and moves that past it. The copy is left out if the literal reaches `until`.
#[inline(always)]
pub(super) fn next(stored: &mut impl StoredBytes, position: &mut usize, start: u32, until: usize) -> Option<Sequence> {
    let mut sequence = Sequence { start, literal_start: *position as u32, ..Sequence::default() };
    let (mut tag, mut operand) = header(stored, *position)?;
    if tag & 3 == 0 {
        let (length, operand_bytes) = match tag >> 2 {
            short @ ..60 => (short, 0),
            long => (operand & (u32::MAX >> (8 * (63 - long))), long as usize - 59),
        };
        sequence.literal_start = (*position + 1 + operand_bytes) as u32;
        sequence.literal_length = length.checked_add(1)?;
        *position += 1 + operand_bytes + sequence.literal_length as usize;
        if sequence.match_start() >= until {
            return Some(sequence);
        }
        (tag, operand) = header(stored, *position)?;
        if tag & 3 == 0 {
            return Some(sequence);
        }
    }
    // The two short forms alternate at random, so a branch between them would often be mispredicted.
    let is_short = tag & 3 == 1;
    let long_distance = if tag & 3 == 2 { operand & 0xffff } else { operand };
    sequence.match_length = std::hint::select_unpredictable(is_short, 4 + (tag >> 2 & 7), 1 + (tag >> 2));
    sequence.distance = std::hint::select_unpredictable(is_short, (tag >> 5) << 8 | operand & 0xff, long_distance);
    *position += 1 + (1 << ((tag & 3) - 1));
    Some(sequence)
}
