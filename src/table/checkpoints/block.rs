//! Decodes parts of one block through its record: a group's sequences and anchors, and any of the literals.

use std::ops::Range;

use super::record::{HuffmanMarks, LiteralCoding, Record, SequenceCoding, split_number};
use super::source::StoredBytes;
use super::zstd::{HuffmanTable, MAX_BLOCK_BYTES, RepeatOffsets, SequenceDecoder, SequenceTables};
use super::{Sequence, lz4, snappy};

// Nanoseconds, from which the cost of a read is added up.
const SEQUENCE_TABLES_COST: usize = 2_500;
const HUFFMAN_TABLE_COST: usize = 1_200;
const SEQUENCE_COST: usize = 4;
const LITERAL_COST: usize = 2;

pub(super) struct Block<Stored> {
    pub plain: Range<usize>,
    record: Record,
    body: Vec<u8>,
    pub stored: Stored,
    sequence_tables: Option<SequenceTables>,
    huffman_table: Option<HuffmanTable>,
    /// The Huffman-coded literals that were decoded last, and the number of the first.
    literals: Vec<u8>,
    first_literal: usize,
}

/// Some output that a record holds as it is.
pub(super) struct Anchor {
    pub plain: Range<usize>,
    /// Its offset in the record's body.
    offset: usize,
}

/// The anchors of a group that have yet to be visited, from last to first.
pub(super) struct Anchors {
    notes: Range<usize>,
    /// The start of the anchor that was visited last.
    top: usize,
}

impl<Stored: StoredBytes> Block<Stored> {
    pub fn new(plain: Range<usize>, record: Record, body: Vec<u8>, stored: Stored) -> Option<Self> {
        // A zstd sequence can take no bits at all, so only this bounds the time that a group takes.
        let is_too_long = matches!(record.sequences, SequenceCoding::Zstd { .. }) && plain.len() > MAX_BLOCK_BYTES;
        (record.group_length > 0 && !is_too_long).then(|| Self {
            plain,
            record,
            body,
            stored,
            sequence_tables: None,
            huffman_table: None,
            literals: Vec::new(),
            first_literal: 0,
        })
    }

    /// The number of the group that has the output byte at `offset`.
    #[inline]
    pub fn group_at(&self, offset: usize) -> usize {
        ((offset - self.plain.start) as u32 / self.record.group_length) as usize
    }

    #[inline]
    pub fn group_range(&self, group: usize) -> Range<usize> {
        let start = self.plain.start + group * self.record.group_length as usize;
        start..self.plain.end.min(start + self.record.group_length as usize)
    }

    #[inline]
    pub fn anchors(&self, group: usize) -> Option<Anchors> {
        let (groups, body) = (&self.record.groups, &self.body);
        let start = groups.notes.get(body, group)? + groups.distance_bytes.get(body, group)?;
        Some(Anchors { notes: start..groups.notes.get(body, group + 1)?, top: self.group_range(group).end })
    }

    /// The next of `anchors`. A malformed one ends them, which does no harm: the sequences give the same bytes.
    #[inline]
    pub fn next_anchor(&self, anchors: &mut Anchors) -> Option<Anchor> {
        let mut notes = self.body.get(anchors.notes.clone())?;
        let end = anchors.top.checked_sub(split_number(&mut notes)? as usize)?;
        let length = Some(split_number(&mut notes)? as usize).filter(|length| *length <= notes.len())?;
        let offset = anchors.notes.end - notes.len();
        (anchors.notes.start, anchors.top) = (offset + length, end.checked_sub(length)?);
        Some(Anchor { plain: anchors.top..end, offset })
    }

    pub fn anchor_bytes(&self, anchor: &Anchor) -> &[u8] {
        &self.body[anchor.offset..][..anchor.plain.len()]
    }

    /// Replaces `sequences` with those of `group`, as far as the output offset `until`. Returns the cost.
    pub fn decode(&mut self, group: usize, until: usize, sequences: &mut Vec<Sequence>) -> Option<usize> {
        sequences.clear();
        let Self { record: Record { sequences: coding, groups, .. }, body, .. } = &*self;
        let mut start = self.group_range(group).start.checked_sub(groups.lead.get(body, group)?)?;
        let mut position = groups.position.get(body, group).filter(|_| start >= self.plain.start)?;
        let mut cost = 0;
        match coding {
            SequenceCoding::Zstd { .. } => cost += self.decode_zstd(group, start..until, position, sequences)?,
            SequenceCoding::Snappy | SequenceCoding::Lz4 => {
                let is_snappy = matches!(coding, SequenceCoding::Snappy);
                while start < until {
                    let sequence = match is_snappy {
                        true => snappy::next(&mut self.stored, &mut position, start as u32, until)?,
                        false => lz4::next(&mut self.stored, &mut position, start as u32, until)?,
                    };
                    start = sequence.end();
                    sequences.push(sequence);
                }
            }
        }
        Some(cost + SEQUENCE_COST * sequences.len())
    }

    fn decode_zstd(
        &mut self,
        group: usize,
        plain: Range<usize>,
        position: usize,
        sequences: &mut Vec<Sequence>,
    ) -> Option<usize> {
        let Self { record: Record { sequences: coding, groups, .. }, body, stored, sequence_tables, .. } = self;
        let SequenceCoding::Zstd { tables, last_match_end } = coding else { return None };
        let (mut start, mut literal_start) = (plain.start, groups.literal_start.get(body, group)? as u32);
        let matches_end = plain.end.min(*last_match_end as usize);
        let mut cost = 0;
        if start < matches_end {
            if sequence_tables.is_none() {
                (*sequence_tables, cost) = (SequenceTables::new(tables), SEQUENCE_TABLES_COST);
            }
            // The group's last sequence may be the one at the next checkpoint.
            let first_byte =
                (groups.position.get(body, group + 1)? / 8).saturating_sub(SequenceDecoder::LONGEST_SEQUENCE + 8);
            let bytes = stored.bytes_from(first_byte..position.div_ceil(8))?;
            let (position, states) = (position.checked_sub(8 * first_byte)?, groups.states.get(body, group)?);
            let mut decoder = SequenceDecoder::resume(sequence_tables.as_ref()?, bytes, position, states);
            let mut offsets = RepeatOffsets::default();
            let mut distances = body.get(groups.notes.get(body, group)?..)?;
            while start < matches_end {
                let coded = decoder.next();
                let (literal_length, match_length) = (coded.literal_length, coded.match_length);
                let distance = offsets.next(coded, || split_number(&mut distances))?;
                sequences.push(Sequence { start: start as u32, literal_start, literal_length, match_length, distance });
                start += (literal_length + match_length) as usize;
                literal_start = literal_start.wrapping_add(literal_length);
            }
        }
        if start < plain.end {
            let literal_length = (self.plain.end - start) as u32;
            sequences.push(Sequence { start: start as u32, literal_start, literal_length, ..Sequence::default() });
        }
        Some(cost)
    }

    /// Fills `output` with the literals from number `first` on. Returns the cost.
    #[inline]
    pub fn copy_literals(&mut self, mut first: usize, mut output: &mut [u8]) -> Option<usize> {
        let mut cost = 0;
        match &self.record.literals {
            LiteralCoding::Raw(offset) => {
                let start = *offset as usize + first;
                output.copy_from_slice(self.stored.bytes_from(start..start + output.len())?.get(..output.len())?);
            }
            LiteralCoding::Repeated(byte) => output.fill(*byte),
            LiteralCoding::Huffman(_) => {
                while !output.is_empty() {
                    if first < self.first_literal || first + output.len() > self.first_literal + self.literals.len() {
                        cost += self.decode_literals(first..first + output.len())?;
                    }
                    let decoded = self.literals.get(first - self.first_literal..)?;
                    let part = output.split_off_mut(..decoded.len().min(output.len()))?;
                    part.copy_from_slice(&decoded[..part.len()]);
                    first += part.len();
                }
            }
        }
        Some(cost)
    }

    /// Decodes from the mark before `wanted` to the end of that, or of its stream.
    fn decode_literals(&mut self, wanted: Range<usize>) -> Option<usize> {
        let LiteralCoding::Huffman(HuffmanMarks { description, stream_length, stride, streams }) =
            &self.record.literals
        else {
            return None;
        };
        let mut cost = 0;
        if self.huffman_table.is_none() {
            (self.huffman_table, cost) = (HuffmanTable::new(description), HUFFMAN_TABLE_COST);
        }
        let first = u32::try_from(wanted.start).ok()?;
        let (stream, within) = (first.checked_div(*stream_length)?, first % stream_length);
        let position = streams.get(stream as usize)?.get(&self.body, within.checked_div(*stride)? as usize)?;
        let skipped = Some((within % stride) as usize).filter(|skipped| *skipped < MAX_BLOCK_BYTES)?;
        let count = skipped + wanted.len().min((stream_length - within) as usize);
        let first_byte = (position / 8).saturating_sub(HuffmanTable::most_bytes(count) + 8);
        let (table, bytes) = (self.huffman_table.as_ref()?, self.stored.bytes_from(first_byte..position.div_ceil(8))?);
        self.literals.resize(count, 0);
        self.first_literal = wanted.start - skipped;
        table.decode(bytes, &mut [position - 8 * first_byte], [&mut self.literals]);
        Some(cost + LITERAL_COST * count)
    }
}
