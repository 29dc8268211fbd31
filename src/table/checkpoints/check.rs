//! Checks a block's new record against the library's output.

use super::Sequence;
use super::block::Block;
use super::parse::{ParsedSequence, PlacedBlock};
use super::record::{LiteralCoding, Record, SequenceCoding};
use super::zstd::StoredLiterals;

pub(super) struct WrittenBlock<'a> {
    pub block: &'a PlacedBlock,
    pub sequences: &'a [ParsedSequence],
    pub stored: &'a [u8],
    /// Its literals as we decoded them, unless they are raw.
    pub literals: &'a [u8],
    /// The library's output for the whole stream.
    pub plain: &'a [u8],
}

impl WrittenBlock<'_> {
    /// `None` unless the sequences give the library's bytes, and the record gives those sequences and literals.
    pub fn check(&self, (record, body): (Record, Vec<u8>), decoded: &mut Vec<Sequence>) -> Option<()> {
        let marks = match &record.literals {
            LiteralCoding::Huffman(marks) => Some((marks.stream_length as usize, marks.stride as usize)),
            _ => None,
        };
        let mut reader = Block::new(self.block.plain.clone(), record, body, self.stored)?;
        self.check_sequences()?;
        self.check_groups(&mut reader, decoded)?;
        marks.map_or(Some(()), |(stream_length, stride)| self.check_marks(&mut reader, stream_length, stride))
    }

    fn check_sequences(&self) -> Option<()> {
        let literals = match (&self.block.coding, &self.block.literals) {
            // Their literals need no decoding, so the parser has checked each sequence as it went.
            (SequenceCoding::Snappy | SequenceCoding::Lz4, _) => return Some(()),
            (_, StoredLiterals::Raw { offset }) => &self.stored[*offset..],
            _ => self.literals,
        };
        self.sequences.iter().all(|parsed| parsed.sequence.gives(literals, self.plain)).then_some(())
    }

    fn check_groups(&self, reader: &mut Block<&[u8]>, decoded: &mut Vec<Sequence>) -> Option<()> {
        let mut sequences = self.sequences;
        for group in 0.. {
            let range = reader.group_range(group);
            if range.is_empty() {
                break;
            }
            sequences = &sequences[sequences.iter().position(|parsed| parsed.sequence.end() > range.start)?..];
            // A Snappy or LZ4 decoder has no state but its position, so its first sequence vouches for the rest.
            let until = match self.block.coding {
                SequenceCoding::Zstd { .. } => range.end,
                _ => sequences[0].sequence.end(),
            };
            reader.decode(group, until, decoded)?;
            decoded.iter().zip(sequences).all(|(found, parsed)| *found == parsed.sequence).then_some(())?;
            let mut anchors = reader.anchors(group)?;
            while let Some(anchor) = reader.next_anchor(&mut anchors) {
                (self.plain.get(anchor.plain.clone())? == reader.anchor_bytes(&anchor)).then_some(())?;
            }
        }
        Some(())
    }

    /// Decodes a few literals from each mark among the Huffman codes.
    fn check_marks(&self, reader: &mut Block<&[u8]>, stream_length: usize, stride: usize) -> Option<()> {
        let mut found = [0; 4];
        for (stream, literals) in self.literals.chunks(stream_length.max(1)).enumerate() {
            for (mark, literals) in literals.chunks(stride).enumerate() {
                let found = &mut found[..literals.len().min(4)];
                reader.copy_literals(stream * stream_length + mark * stride, found)?;
                literals.starts_with(found).then_some(())?;
            }
        }
        Some(())
    }
}
