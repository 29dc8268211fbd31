//! Writes the records of a stream's blocks within a budget.

use std::ops::Range;

use super::anchors::AnchorChooser;
use super::check::WrittenBlock;
use super::packed::Packed;
use super::parse::{Batch, ParsedSequence, PlacedBlock};
use super::read::CheckpointReader;
use super::record::{Groups, HuffmanMarks, LiteralCoding, Record, SequenceCoding, push_number};
use super::source::Extent;
use super::zstd::{Coded, HuffmanTable, RepeatOffsets, StoredLiterals};
use super::{BlockEntry, Checkpoints, Sequence};

/// With fewer than these, finding the checkpoint or mark takes longer than decoding from it.
const MIN_GROUP_SEQUENCES: usize = 24;
const MIN_LITERAL_STRIDE: usize = 32;
/// The most literals in one of a block's four streams.
const MAX_LITERAL_STRIDE: usize = 32 << 10;

/// Buffers that are reused from one page to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    anchors: AnchorChooser,
    literals: Vec<u8>,
    sequences: Vec<Sequence>,
}

/// How a batch's budget is divided: up to a third for checkpoints, an eighth for marks among Huffman codes, and the rest
/// for anchors.
struct Density {
    group_length: usize,
    literal_stride: usize,
    anchor_bytes: usize,
}

impl Density {
    fn of(batch: &Batch, plain_length: usize, budget: usize) -> Self {
        let is_zstd = |block: &PlacedBlock| matches!(block.coding, SequenceCoding::Zstd { .. });
        let (checkpoint_bytes, header_bytes) = if batch.blocks.iter().any(is_zstd) { (10, 200) } else { (4, 40) };
        let budget = budget.saturating_sub(header_bytes * batch.blocks.len()).max(1);
        let coded_literals = |block: &PlacedBlock| match block.literals {
            StoredLiterals::Huffman { count, .. } => count,
            _ => 0,
        };
        let (sequences, literals) = (batch.sequences.len(), batch.blocks.iter().map(coded_literals).sum::<usize>());
        let group_sequences = (3 * checkpoint_bytes * sequences / budget).max(MIN_GROUP_SEQUENCES);
        let groups = sequences.div_ceil(group_sequences);
        let literal_stride = (8 * literals / budget).clamp(MIN_LITERAL_STRIDE, MAX_LITERAL_STRIDE);
        let anchor_bytes = budget.saturating_sub(groups * checkpoint_bytes + literals / literal_stride);
        Self { group_length: plain_length.div_ceil(groups.max(1)).max(1), literal_stride, anchor_bytes }
    }
}

pub(crate) struct CheckpointWriter<'a> {
    stream: &'a [u8],
    /// The library's output for the stream.
    plain: &'a [u8],
    budget: usize,
    blocks: Vec<BlockEntry>,
    /// The estimated nanoseconds that the library takes for the blocks so far.
    library_cost: usize,
}

impl<'a> CheckpointWriter<'a> {
    /// `budget` is about how many bytes the records may take.
    pub fn new(stream: &'a [u8], plain: &'a [u8], budget: usize) -> Self {
        Self { stream, plain, budget, blocks: Vec::new(), library_cost: 0 }
    }

    /// Appends a record for each block of `batch` to `records`. `None` if one does not give the library's output.
    pub fn write(&mut self, batch: &Batch, scratch: &mut Scratch, records: &mut Vec<u8>) -> Option<()> {
        let plain = batch.blocks.first()?.plain.start..batch.blocks.last()?.plain.end;
        let density = Density::of(batch, plain.len(), self.budget * plain.len() / self.plain.len());
        let mut anchors = scratch.anchors.choose(&batch.sequences, plain, density.group_length, density.anchor_bytes);
        for block in &batch.blocks {
            let (stored, sequences) = (&self.stream[block.stored.clone()], &batch.sequences[block.sequences.clone()]);
            let own_anchors = anchors.split_off(anchors.partition_point(|anchor| anchor.start >= block.plain.end));
            let mut body = Vec::new();
            let record = Record {
                sequences: block.coding.clone(),
                literals: mark_literals(block, stored, density.literal_stride, &mut scratch.literals, &mut body)?,
                group_length: density.group_length as u32,
                groups: self.write_groups(block, sequences, &own_anchors, density.group_length, &mut body)?,
            };
            let record = Extent::append(&record, &body, records)?;
            let written = WrittenBlock { block, sequences, stored, literals: &scratch.literals, plain: self.plain };
            written.check(record.read(&records.as_slice())?, &mut scratch.sequences)?;
            self.blocks.push(BlockEntry {
                plain_end: block.plain.end as u32,
                stored_end: block.stored.end as u32,
                record,
            });
            self.library_cost += library_cost(block);
        }
        Some(())
    }

    fn write_groups(
        &self,
        block: &PlacedBlock,
        sequences: &[ParsedSequence],
        mut anchors: &[Range<usize>],
        group_length: usize,
        body: &mut Vec<u8>,
    ) -> Option<Groups> {
        let is_zstd = matches!(block.coding, SequenceCoding::Zstd { .. });
        let [mut lead, mut position, mut literal_start, mut states, mut notes, mut distance_bytes] =
            [(); 6].map(|()| Vec::with_capacity(block.plain.len() / group_length + 2));
        let mut rest = sequences;
        for start in block.plain.clone().step_by(group_length) {
            let end = block.plain.end.min(start + group_length);
            rest = &rest[rest.iter().position(|parsed| parsed.sequence.end() > start)?..];
            lead.push(start as u32 - rest[0].sequence.start);
            position.push(rest[0].position);
            notes.push(body.len() as u32);
            if is_zstd {
                literal_start.push(rest[0].sequence.literal_start);
                states.push(rest[0].states);
                write_distances(rest.iter().take_while(|parsed| (parsed.sequence.start as usize) < end), body);
            }
            distance_bytes.push(body.len() as u32 - notes.last()?);

            while anchors.last().is_some_and(|anchor| anchor.end <= start) {
                anchors.split_off_last();
            }
            let count = anchors.iter().rev().take_while(|anchor| anchor.start < end).count();
            let mut top = end;
            for anchor in &anchors[anchors.len() - count..] {
                let part = anchor.start.max(start)..anchor.end.min(end);
                push_number(top - part.end, body);
                push_number(part.len(), body);
                top = part.start;
                body.extend_from_slice(&self.plain[part]);
            }
        }
        position.push(sequences.last()?.position);
        notes.push(body.len() as u32);
        let [lead, position, literal_start, states, notes, distance_bytes] =
            [lead, position, literal_start, states, notes, distance_bytes].map(|list| Packed::write(&list, body));
        Some(Groups { lead, position, literal_start, states, notes, distance_bytes })
    }

    /// Reads a few ranges of `value_length` bytes, to check the reader and to find what a value costs.
    pub fn finish(self, value_length: usize, records: &[u8]) -> Option<Checkpoints> {
        let stream_cost = self.library_cost.try_into().unwrap_or(u32::MAX);
        let mut checkpoints = Checkpoints { blocks: self.blocks, first_cost: 0, next_cost: 0, stream_cost };
        let mut costs = [0; 2];
        // A short value's cost depends more on where it lies, and its samples take less time.
        let samples = if value_length < 256 { 4 } else { 1 };
        for sample in 0..samples {
            let start = self.plain.len().saturating_sub(value_length) * (2 * sample + 1) / (2 * samples);
            let range = start..self.plain.len().min(start + value_length);
            let mut reader = CheckpointReader::new(&checkpoints, &self.stream, self.stream.len(), &records);
            // The second read finds its blocks open.
            for cost in &mut costs {
                let mut bytes = Vec::new();
                reader.read(range.clone(), &mut bytes).filter(|()| bytes == self.plain[range.clone()])?;
                *cost += reader.take_cost();
            }
        }
        [checkpoints.first_cost, checkpoints.next_cost] = costs.map(|cost| (cost / samples) as u32);
        Some(checkpoints)
    }
}

/// The estimated nanoseconds that the library takes to read and decode `block`.
fn library_cost(block: &PlacedBlock) -> usize {
    let tables = match (&block.coding, &block.literals) {
        (_, StoredLiterals::Huffman { count, .. }) => 3_000 + count / 2,
        (SequenceCoding::Zstd { .. }, _) => 2_000,
        _ => 0,
    };
    (block.stored.len() + block.plain.len()) / 8 + tables + 6 * block.sequences.len()
}

/// Writes the distances that a zstd decoder which starts at the first of `sequences` cannot know.
fn write_distances<'a>(sequences: impl Iterator<Item = &'a ParsedSequence>, body: &mut Vec<u8>) {
    let mut offsets = RepeatOffsets::default();
    for ParsedSequence { sequence, offset, .. } in sequences.filter(|parsed| parsed.sequence.match_length > 0) {
        let coded =
            Coded { literal_length: sequence.literal_length, match_length: sequence.match_length, offset: *offset };
        offsets.next(coded, || {
            push_number(sequence.distance as usize, body);
            Some(sequence.distance)
        });
        if offsets.are_all_known() {
            return;
        }
    }
}

/// Says how a block's literals are found. Unless they are raw, it also decodes them all into `literals`.
fn mark_literals(
    block: &PlacedBlock,
    stored: &[u8],
    stride: usize,
    literals: &mut Vec<u8>,
    body: &mut Vec<u8>,
) -> Option<LiteralCoding> {
    fn mark<const N: usize>(
        table: &HuffmanTable,
        stored: &[u8],
        starts: &[usize],
        stride: usize,
        literals: &mut [u8],
    ) -> Option<Vec<Vec<u32>>> {
        let mut positions: [usize; N] = starts.try_into().ok()?;
        let mut streams = literals.chunks_mut((literals.len() / N).max(1));
        let mut outputs = [(); N].map(|()| streams.next().unwrap_or_default().chunks_mut(stride));
        let mut marks = vec![Vec::new(); N];
        while outputs[0].len() > 0 {
            marks.iter_mut().zip(positions).for_each(|(marks, position)| marks.push(position as u32));
            table.decode(stored, &mut positions, outputs.each_mut().map(|output| output.next().unwrap_or_default()));
        }
        Some(marks)
    }
    literals.clear();
    Some(match &block.literals {
        StoredLiterals::Raw { offset } => LiteralCoding::Raw(*offset as u32),
        StoredLiterals::Repeated { byte, count } => {
            literals.resize(*count, *byte);
            LiteralCoding::Repeated(*byte)
        }
        StoredLiterals::Huffman { description, count, streams } => {
            // The last stream may be up to three literals shorter. What is decoded past its end is never used.
            let stream_length = count.div_ceil(streams.len());
            literals.resize(stream_length * streams.len(), 0);
            let mark = if streams.len() == 1 { mark::<1> } else { mark::<4> };
            let marks = mark(&HuffmanTable::new(description)?, stored, streams, stride, literals)?;
            LiteralCoding::Huffman(HuffmanMarks {
                description: description.clone(),
                stream_length: stream_length as u32,
                stride: stride as u32,
                streams: marks.iter().map(|marks| Packed::write(marks, body)).collect(),
            })
        }
    })
}
