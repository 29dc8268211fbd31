//! Decodes part of a Snappy stream, starting and stopping in the middle.
//!
//! Common compressors work on 64 KiB of input at a time, and never refer back across that boundary.
//! The format does not promise this, so each stream is checked.

use super::map::Cut;
use super::runs::little_endian;

pub(super) const LONGEST_COPY: usize = 64;
const BLOCK_BYTES: usize = 64 << 10;
/// No element gives more plain bytes than this for each stored one.
const MAX_EXPANSION: usize = 22;

/// Finds the cuts of `stream`: its start and end, each block boundary, and the first element boundary at or after each
/// of the ascending plain offsets `stops`.
pub(super) fn cuts(stream: &[u8], stops: impl Iterator<Item = usize>) -> Option<Vec<Cut>> {
    let (_, elements) = postcard::take_from_bytes::<u32>(stream).ok()?;
    let mut at = Offsets { stored: stream.len() - elements.len(), plain: 0 };
    let mut last_cut = Offsets { stored: 0, plain: 0 };
    let mut next_cut = 0;
    let mut stops = stops.peekable();
    let mut cuts = Vec::new();
    // The restart points that no copy has yet reached across.
    let mut restarts: Vec<Restart> = Vec::new();
    loop {
        if at.plain >= next_cut || at.stored == stream.len() {
            let is_restart = at.plain.is_multiple_of(BLOCK_BYTES);
            if is_restart {
                restarts.push(Restart { plain: at.plain, cut: cuts.len() });
            }
            cuts.push(Cut {
                stored: (at.stored - last_cut.stored).try_into().ok()?,
                plain: (at.plain - last_cut.plain).try_into().ok()?,
                is_restart,
            });
            last_cut = at;
            while stops.next_if(|stop| *stop <= at.plain).is_some() {}
            next_cut = (at.plain + 1).next_multiple_of(BLOCK_BYTES).min(stops.peek().copied().unwrap_or(usize::MAX));
        }
        if at.stored == stream.len() {
            return Some(cuts);
        }
        let element = Element::first_of(stream.get(at.stored..)?)?;
        let source = at.plain.checked_sub(element.distance)?;
        while let Some(crossed) = restarts.pop_if(|restart| source < restart.plain) {
            cuts[crossed.cut].is_restart = false;
        }
        at.stored += element.stored;
        at.plain += element.plain;
    }
}

#[derive(Clone, Copy)]
struct Offsets {
    stored: usize,
    plain: usize,
}

struct Restart {
    plain: usize,
    /// The restart point's position among the cuts.
    cut: usize,
}

/// The lengths of a literal or a copy.
struct Element {
    stored: usize,
    plain: usize,
    /// How far back a copy's source is. Zero for a literal.
    distance: usize,
}

impl Element {
    fn first_of(bytes: &[u8]) -> Option<Self> {
        let tag = usize::from(*bytes.first()?);
        let operand = |size: usize| Some(little_endian(bytes.get(1..1 + size)?) as usize);
        Some(match (tag & 3, tag >> 2) {
            (0, short @ ..60) => Self { stored: short + 2, plain: short + 1, distance: 0 },
            (0, long) => {
                let plain = operand(long - 59)? + 1;
                Self { stored: long - 58 + plain, plain, distance: 0 }
            }
            (1, bits) => Self { stored: 2, plain: 4 + (bits & 7), distance: (bits >> 3) << 8 | operand(1)? },
            (2, length) => Self { stored: 3, plain: length + 1, distance: operand(2)? },
            (_, length) => Self { stored: 5, plain: length + 1, distance: operand(4)? },
        })
    }
}

/// Decodes `elements`, which run from a restart point to a cut and must give `length` bytes.
pub(super) fn decode(elements: &[u8], length: usize) -> Option<Vec<u8>> {
    if length > elements.len() * MAX_EXPANSION {
        return None;
    }
    let mut stream = postcard::to_allocvec(&u32::try_from(length).ok()?).ok()?;
    stream.extend_from_slice(elements);
    snap::raw::Decoder::new().decompress_vec(&stream).ok()
}
