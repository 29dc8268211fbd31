//! Entering and leaving a Snappy stream in the middle.
//!
//! Common compressors work on 64 KiB of input at a time, and never refer back across that boundary.
//! The format does not promise this, so each stream is checked.

use super::map::Cut;
use super::runs::little_endian;

const STRETCH: usize = 64 << 10;
/// No element gives more plain bytes than this for each stored one.
const MAX_EXPANSION: usize = 22;

/// The start and end of `stream`, each stretch boundary, and the first element boundary at or after
/// each of the ascending plain offsets `stops`.
pub(super) fn cuts(stream: &[u8], stops: impl Iterator<Item = usize>) -> Option<Vec<Cut>> {
    let (_, elements) = postcard::take_from_bytes::<u32>(stream).ok()?;
    let (mut stored, mut plain) = (stream.len() - elements.len(), 0);
    let mut stops = stops.peekable();
    let mut cuts = Vec::new();
    let (mut last_cut, mut next_look) = ((0, 0), 0);
    // The plain offset and position in `cuts` of each restart that nothing has yet reached across.
    let mut restarts: Vec<(usize, usize)> = Vec::new();
    loop {
        if plain >= next_look || stored == stream.len() {
            let is_restart = plain % STRETCH == 0;
            if is_restart {
                restarts.push((plain, cuts.len()));
            }
            cuts.push(Cut {
                stored: (stored - last_cut.0).try_into().ok()?,
                plain: (plain - last_cut.1).try_into().ok()?,
                is_restart,
            });
            last_cut = (stored, plain);
            while stops.next_if(|stop| *stop <= plain).is_some() {}
            next_look = (plain + 1).next_multiple_of(STRETCH).min(stops.peek().copied().unwrap_or(usize::MAX));
        }
        if stored == stream.len() {
            return Some(cuts);
        }
        let (size, length, distance) = element(stream.get(stored..)?)?;
        let source = plain.checked_sub(distance)?;
        while let Some((_, crossed)) = restarts.pop_if(|(restart, _)| source < *restart) {
            cuts[crossed].is_restart = false;
        }
        (stored, plain) = (stored + size, plain + length);
    }
}

/// The first element's stored size, its plain length, and how far back it copies from.
fn element(bytes: &[u8]) -> Option<(usize, usize, usize)> {
    let tag = usize::from(*bytes.first()?);
    let operand = |size: usize| Some(little_endian(bytes.get(1..1 + size)?) as usize);
    Some(match (tag & 3, tag >> 2) {
        (0, short @ ..60) => (short + 2, short + 1, 0),
        (0, long) => {
            let length = operand(long - 59)? + 1;
            (long - 58 + length, length, 0)
        }
        (1, bits) => (2, 4 + (bits & 7), (bits >> 3) << 8 | operand(1)?),
        (2, length) => (3, length + 1, operand(2)?),
        (_, length) => (5, length + 1, operand(4)?),
    })
}

/// Decodes `elements`, which run from a restart to a cut and give `length` bytes.
pub(super) fn decode(elements: &[u8], length: usize) -> Option<Vec<u8>> {
    if length > elements.len() * MAX_EXPANSION {
        return None;
    }
    let mut stream = postcard::to_allocvec(&u32::try_from(length).ok()?).ok()?;
    stream.extend_from_slice(elements);
    snap::raw::Decoder::new().decompress_vec(&stream).ok()
}
