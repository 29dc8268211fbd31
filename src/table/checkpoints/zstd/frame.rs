//! Walks the blocks of a zstd frame, carrying over the tables and offsets that a block may reuse.

use zrip_core::block::{BlockType, parse_block_header};
use zrip_core::frame::header::parse_frame_header;

use super::bits::Bits;
use super::sequences::{RepeatOffsets, SequenceDecoder, SequenceTables, TableDescription};
use crate::table::checkpoints::Sequence;
use crate::table::checkpoints::parse::{ParsedBlock, ParsedSequence};
use crate::table::checkpoints::record::SequenceCoding;

const BLOCK_HEADER_BYTES: usize = 3;
/// The most output, and so the most literals, that the format allows a block.
pub(crate) const MAX_BLOCK_BYTES: usize = 128 << 10;

/// How a block stores its literals. Offsets count from the block's start.
pub(crate) enum StoredLiterals {
    Raw {
        offset: usize,
    },
    Repeated {
        byte: u8,
        count: usize,
    },
    /// One stream or four, each as the bit position of its first code.
    Huffman {
        description: Vec<u8>,
        count: usize,
        streams: Vec<usize>,
    },
}

pub(crate) struct Frame {
    /// The length of the frame's header, until the first block has been parsed.
    header_bytes: usize,
    huffman: Option<Vec<u8>>,
    tables: [TableDescription; 3],
    offsets: RepeatOffsets,
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

impl Frame {
    pub fn new(stream: &[u8]) -> Option<Self> {
        let header_bytes = parse_frame_header(stream).ok()?.header_size;
        Some(Self { header_bytes, huffman: None, tables: <_>::default(), offsets: RepeatOffsets::AT_FRAME_START })
    }

    /// Parses the block at the start of `stored`, whose output begins at `start`.
    pub fn next_block(&mut self, stored: &[u8], start: u32, parsed: &mut Vec<ParsedSequence>) -> Option<ParsedBlock> {
        let header_start = std::mem::take(&mut self.header_bytes);
        let header = parse_block_header(stored.get(header_start..)?).ok()?;
        let (body, size) = (header_start + BLOCK_HEADER_BYTES, header.block_size as usize);
        let stored = stored.get(..body + if matches!(header.block_type, BlockType::Rle) { 1 } else { size })?;
        let mut rest = &stored[body..];
        let (literals, literal_count, sequences) = match header.block_type {
            BlockType::Raw => (StoredLiterals::Raw { offset: body }, size, 0),
            BlockType::Rle => (StoredLiterals::Repeated { byte: stored[body], count: size }, size, 0),
            BlockType::Compressed => {
                let (literals, count) = self.split_literals(stored, &mut rest)?;
                (literals, count, self.split_tables(&mut rest)?)
            }
        };
        let mut next = Sequence { start, ..Sequence::default() };
        if sequences > 0 {
            let tables = SequenceTables::new(&self.tables)?;
            let mut decoder = SequenceDecoder::start(&tables, stored)?;
            for _ in 0..sequences {
                let (position, states, coded) = (decoder.position(), decoder.states(), decoder.next());
                let (literal_length, match_length) = (coded.literal_length, coded.match_length);
                let distance = self.offsets.next(coded, || None)?;
                let sequence = Sequence { literal_length, match_length, distance, ..next };
                parsed.push(ParsedSequence { sequence, position, states, offset: coded.offset });
                next.start = sequence.end().try_into().ok()?;
                next.literal_start += literal_length;
            }
        }
        // The literals that are left over come last, with no match.
        next.literal_length = (literal_count as u32).checked_sub(next.literal_start)?;
        let position = if sequences > 0 { parsed.last()?.position } else { 0 };
        parsed.push(ParsedSequence { sequence: next, position, states: 0, offset: 0 });
        let tables = if sequences > 0 { self.tables.clone() } else { <_>::default() };
        let coding = SequenceCoding::Zstd { tables, last_match_end: next.start };
        let block =
            ParsedBlock { stored_length: stored.len(), plain_length: next.end() - start as usize, coding, literals };
        (block.plain_length <= MAX_BLOCK_BYTES).then_some(block)
    }

    /// Takes the literals section from `rest`, which is the end of the block `stored`. Returns their count too.
    fn split_literals(&mut self, stored: &[u8], rest: &mut &[u8]) -> Option<(StoredLiterals, usize)> {
        let first = *rest.first()?;
        let (kind, format) = (first & 3, usize::from(first >> 2 & 3));
        if kind < 2 {
            let (bytes, shift) = [(1, 3), (2, 4), (1, 3), (3, 4)][format];
            let count = little_endian(rest.split_off(..bytes)?) >> shift;
            let offset = stored.len() - rest.len();
            return match kind {
                0 => rest.split_off(..count).map(|_| (StoredLiterals::Raw { offset }, count)),
                _ => Some((StoredLiterals::Repeated { byte: *rest.split_off_first()?, count }, count)),
            };
        }
        let (bytes, bits) = [(3, 10), (3, 10), (4, 14), (5, 18)][format];
        let sizes = little_endian(rest.split_off(..bytes)?) >> 4;
        let count = sizes & ((1 << bits) - 1);
        let mut section = rest.split_off(..sizes >> bits)?;
        let section_end = stored.len() - rest.len();
        if kind == 2 {
            let length = match usize::from(*section.first()?) {
                coded @ ..128 => coded,
                direct => (direct - 127).div_ceil(2),
            };
            self.huffman = Some(section.split_off(..1 + length)?.to_vec());
        }
        let mut streams = Vec::new();
        if format > 0 {
            let lengths = section.split_off(..6)?;
            let mut end = section_end - section.len();
            for length in lengths.chunks(2) {
                end += little_endian(length);
                streams.push(Bits::start(stored, end)?);
            }
        }
        streams.push(Bits::start(stored, section_end)?);
        Some((StoredLiterals::Huffman { description: self.huffman.clone()?, count, streams }, count))
    }

    /// Takes the header of the sequences section from `rest`, and returns the number of sequences.
    fn split_tables(&mut self, rest: &mut &[u8]) -> Option<usize> {
        let count = match usize::from(*rest.split_off_first()?) {
            short @ ..128 => short,
            255 => little_endian(rest.split_off(..2)?) + 0x7f00,
            high => (high - 128) << 8 | usize::from(*rest.split_off_first()?),
        };
        if count > 0 {
            let modes = *rest.split_off_first()?;
            for (at, table) in self.tables.iter_mut().enumerate() {
                match modes >> (6 - 2 * at) & 3 {
                    0 => *table = TableDescription::Predefined,
                    1 => *table = TableDescription::OneSymbol(*rest.split_off_first()?),
                    2 => *table = TableDescription::split_probabilities(at, rest)?,
                    _ => {}
                }
            }
        }
        Some(count)
    }
}
