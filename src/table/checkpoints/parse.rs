//! Parses a whole stream into blocks and sequences, a few megabytes at a time.

use std::ops::Range;

use super::record::SequenceCoding;
use super::zstd::{Frame, StoredLiterals};
use super::{Sequence, lz4, snappy};

/// Snappy and LZ4 have no blocks of their own. Snappy's compressors start afresh at each multiple of this.
const BLOCK_BYTES: usize = 64 << 10;
/// The output of a batch, which bounds the memory that a large page takes.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    Zstd,
    Snappy,
    Lz4,
}

/// A sequence, and the state of the decoder before it.
#[derive(Clone, Copy)]
pub(crate) struct ParsedSequence {
    pub sequence: Sequence,
    /// From the block's start: in bits for zstd, and otherwise in bytes.
    pub(super) position: u32,
    /// Only zstd has these.
    pub(super) states: u32,
    pub(super) offset: u32,
}

pub(super) struct ParsedBlock {
    pub stored_length: usize,
    pub plain_length: usize,
    pub coding: SequenceCoding,
    pub literals: StoredLiterals,
}

/// A block, and where it lies.
pub(crate) struct PlacedBlock {
    pub stored: Range<usize>,
    pub plain: Range<usize>,
    /// Positions in the batch's sequences.
    pub sequences: Range<usize>,
    pub(super) coding: SequenceCoding,
    pub(super) literals: StoredLiterals,
}

/// Some consecutive blocks.
#[derive(Default)]
pub(crate) struct Batch {
    pub blocks: Vec<PlacedBlock>,
    pub sequences: Vec<ParsedSequence>,
}

enum Format {
    Zstd(Frame),
    /// The stream starts with its length, which takes this many bytes.
    Snappy(usize),
    Lz4,
}

pub(crate) struct Parser<'a> {
    stream: &'a [u8],
    format: Format,
    plain: &'a [u8],
    stored_done: usize,
    plain_done: usize,
}

impl<'a> Parser<'a> {
    /// `plain` is the library's output.
    pub fn new(codec: Codec, stream: &'a [u8], plain: &'a [u8]) -> Option<Self> {
        let format = match codec {
            Codec::Zstd => Format::Zstd(Frame::new(stream)?),
            Codec::Snappy => Format::Snappy(stream.len() - postcard::take_from_bytes::<u32>(stream).ok()?.1.len()),
            Codec::Lz4 => Format::Lz4,
        };
        i32::try_from(plain.len()).ok()?;
        Some(Self { stream, format, plain, stored_done: 0, plain_done: 0 })
    }

    pub fn is_done(&self) -> bool {
        self.plain_done == self.plain.len()
    }

    /// Replaces the contents of `batch` with the next blocks.
    pub fn next(&mut self, batch: &mut Batch) -> Option<()> {
        batch.blocks.clear();
        batch.sequences.clear();
        let batch_end = self.plain.len().min(self.plain_done + BATCH_BYTES);
        while self.plain_done < batch_end {
            let (rest, first) = (self.stream.get(self.stored_done..)?, batch.sequences.len());
            let (plain, start, parsed) = (self.plain, self.plain_done, &mut batch.sequences);
            let block = match &mut self.format {
                Format::Zstd(frame) => frame.next_block(rest, start as u32, parsed)?,
                Format::Snappy(header) => byte_block(
                    SequenceCoding::Snappy,
                    snappy::next,
                    rest,
                    std::mem::take(header),
                    plain,
                    start,
                    parsed,
                )?,
                Format::Lz4 => byte_block(SequenceCoding::Lz4, lz4::next, rest, 0, plain, start, parsed)?,
            };
            let stored = self.stored_done..self.stored_done + block.stored_length;
            let plain = self.plain_done..self.plain_done + block.plain_length;
            if stored.end > self.stream.len() || plain.end > self.plain.len() {
                return None;
            }
            (self.stored_done, self.plain_done) = (stored.end, plain.end);
            let ParsedBlock { coding, literals, .. } = block;
            batch.blocks.push(PlacedBlock { stored, plain, sequences: first..batch.sequences.len(), coding, literals });
        }
        Some(())
    }
}

/// Parses a block of Snappy or LZ4 from `position` in `stored`. It must give `plain` from `start` on.
fn byte_block<'a>(
    coding: SequenceCoding,
    next: impl Fn(&mut &'a [u8], &mut usize, u32, usize) -> Option<Sequence>,
    mut stored: &'a [u8],
    mut position: usize,
    plain: &[u8],
    start: usize,
    parsed: &mut Vec<ParsedSequence>,
) -> Option<ParsedBlock> {
    let block_end = plain.len().min((start + 1).next_multiple_of(BLOCK_BYTES));
    // An LZ4 sequence cannot end between its literals and its match, unless it is the last.
    let until = if matches!(coding, SequenceCoding::Lz4) { plain.len() } else { block_end };
    let mut end = start;
    while end < block_end {
        let before = position as u32;
        let sequence = next(&mut stored, &mut position, end as u32, until)?;
        sequence.gives(stored, plain).then_some(())?;
        parsed.push(ParsedSequence { sequence, position: before, states: 0, offset: 0 });
        end = sequence.end();
    }
    let literals = StoredLiterals::Raw { offset: 0 };
    Some(ParsedBlock { stored_length: position, plain_length: end - start, coding, literals })
}
