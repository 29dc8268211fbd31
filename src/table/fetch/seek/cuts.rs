//! Cuts, at which Snappy's library can start and stop in the middle of a stream.
//!
//! Common compressors work on 64 KiB of input at a time, and never refer back across that boundary.
//! The format does not promise this, so each stream is checked.

use super::map::Cut;
use crate::table::checkpoints::Batch;

/// The plain bytes from one cut to the next. A read stops at a cut, so it decodes half of this in vain.
const CUT_BYTES: usize = 8 << 10;
/// Cuts are spaced to have about this many stored bytes between them, which bounds the map's size.
const MIN_STORED_BYTES: usize = 4 << 10;
/// A literal of this length has a cut after it, so that its bytes can be read alone.
const LONG_LITERAL: u32 = 4 << 10;
/// No element gives more plain bytes than this for each stored one.
const MAX_EXPANSION: usize = 22;

/// Finds the cuts of a stream from its sequences.
pub(super) struct CutFinder {
    /// The offset of the stream in its page, both stored and plain.
    prefix: u32,
    cuts: Vec<Cut>,
    /// The positions of the restart points that no copy has yet reached across.
    restarts: Vec<usize>,
}

impl CutFinder {
    pub fn new(stream: &[u8], prefix: u32) -> Option<Self> {
        let (_, elements) = postcard::take_from_bytes::<u32>(stream).ok()?;
        let stored = prefix + (stream.len() - elements.len()) as u32;
        Some(Self {
            prefix,
            cuts: vec![Cut { stored, plain: prefix, literal: 0, is_restart: true }],
            restarts: vec![0],
        })
    }

    pub fn add(&mut self, batch: &Batch) {
        let Self { prefix, cuts, restarts } = self;
        let cut = |stored: usize, plain: usize, literal, is_restart| Cut {
            stored: *prefix + stored as u32,
            plain: *prefix + plain as u32,
            literal,
            is_restart,
        };
        for block in &batch.blocks {
            let spacing = CUT_BYTES.max(MIN_STORED_BYTES * block.plain.len() / block.stored.len().max(1));
            let mut next_cut = block.plain.start + spacing;
            let mut first_source = block.plain.start;
            let mut last_literal = 0;
            for sequence in batch.sequences[block.sequences.clone()].iter().map(|parsed| &parsed.sequence) {
                // This is the boundary between a sequence's literal and its copy.
                let plain = sequence.match_start();
                first_source = first_source.min(plain.saturating_sub(sequence.distance as usize));
                last_literal = if sequence.match_length == 0 { sequence.literal_length } else { 0 };
                if (plain >= next_cut || sequence.literal_length >= LONG_LITERAL) && plain < block.plain.end {
                    let stored =
                        block.stored.start + sequence.literal_start as usize + sequence.literal_length as usize;
                    cuts.push(cut(stored, plain, sequence.literal_length, false));
                    next_cut = plain + spacing;
                }
            }
            while let Some(crossed) = restarts.pop_if(|at| first_source < (cuts[*at].plain - *prefix) as usize) {
                cuts[crossed].is_restart = false;
            }
            restarts.push(cuts.len());
            cuts.push(cut(block.stored.end, block.plain.end, last_literal, true));
        }
    }

    pub fn finish(self) -> Vec<Cut> {
        self.cuts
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
