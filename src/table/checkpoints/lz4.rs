//! Parses the sequences of an LZ4 block.

use super::Sequence;
use super::source::StoredBytes;

const SHORTEST_MATCH: u32 = 4;

#[inline(always)]
fn byte(stored: &mut impl StoredBytes, position: &mut usize) -> Option<u32> {
    *position += 1;
    stored.bytes_from(*position - 1..*position)?.first().map(|byte| u32::from(*byte))
}

/// A length that starts in half of the token, and goes on in later bytes if that half is full.
#[inline(always)]
fn length(stored: &mut impl StoredBytes, position: &mut usize, mut length: u32) -> Option<u32> {
    let mut goes_on = length == 15;
    while goes_on {
        let more = byte(stored, position)?;
        (length, goes_on) = (length.checked_add(more)?, more == 255);
    }
    Some(length)
}

/// Parses the sequence at `position`, and moves that past it. The match is left out if the literals reach `until`.
#[inline(always)]
pub(super) fn next(stored: &mut impl StoredBytes, position: &mut usize, start: u32, until: usize) -> Option<Sequence> {
    let token = byte(stored, position)?;
    let literal_length = length(stored, position, token >> 4)?;
    let mut sequence = Sequence { start, literal_start: *position as u32, literal_length, ..Sequence::default() };
    *position += literal_length as usize;
    if sequence.match_start() < until {
        sequence.distance = byte(stored, position)? | byte(stored, position)? << 8;
        sequence.match_length = length(stored, position, token & 15)?.checked_add(SHORTEST_MATCH)?;
    }
    Some(sequence)
}
