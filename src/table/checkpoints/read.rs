//! Reads any range of a stream's output, by following its matches back to literals and anchors.

use std::collections::BinaryHeap;
use std::ops::Range;

use super::block::Block;
use super::source::{LazyBytes, ReadAt, read_cost};
use super::{BlockEntry, Checkpoints, Sequence};

/// The nanoseconds of parsing a block's record, and of visiting a group.
const RECORD_COST: usize = 400;
const VISIT_COST: usize = 40;
/// The most blocks that are kept open. Matches seldom reach further back.
const OPEN_BLOCKS: usize = 64;

/// Some of the stream's output that is still to be found, and where it goes in the caller's buffer. The fields are
/// in this order so that the heap gives the last range first, and each group is then decoded only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wanted {
    end: u32,
    start: u32,
    target: u32,
}

impl Wanted {
    fn target_of(&self, range: &Range<usize>) -> Range<usize> {
        let start = self.target as usize + range.start - self.start as usize;
        start..start + range.len()
    }
}

/// A part of the caller's buffer that repeats an earlier part.
struct Repeat {
    target: Range<usize>,
    distance: usize,
}

pub(crate) struct CheckpointReader<'a> {
    entries: &'a [BlockEntry],
    stream: &'a dyn ReadAt,
    /// No block ends later.
    stream_length: usize,
    records: &'a dyn ReadAt,
    open: Vec<Block<LazyBytes<'a>>>,
    /// The position in `open` of the block that was used last.
    current: usize,
    /// The sequences that were decoded last, and the part of their group that they cover.
    sequences: Vec<Sequence>,
    decoded: Range<usize>,
    wanted: BinaryHeap<Wanted>,
    repeats: Vec<Repeat>,
    /// The estimated nanoseconds so far, apart from those of reading the open blocks' stored bytes.
    cost: usize,
    max_cost: usize,
}

impl<'a> CheckpointReader<'a> {
    pub fn new(
        checkpoints: &'a Checkpoints,
        stream: &'a dyn ReadAt,
        stream_length: usize,
        records: &'a dyn ReadAt,
    ) -> Self {
        /// A reader gives up once it has taken far longer than the library would.
        const PATIENCE: usize = 4;
        const MAX_COST: Range<usize> = 1_000_000..1_000_000_000;
        Self {
            entries: &checkpoints.blocks,
            stream,
            stream_length,
            records,
            open: Vec::new(),
            current: 0,
            sequences: Vec::with_capacity(128),
            decoded: 0..0,
            wanted: BinaryHeap::with_capacity(32),
            repeats: Vec::new(),
            cost: 0,
            max_cost: (PATIENCE * checkpoints.stream_cost as usize).clamp(MAX_COST.start, MAX_COST.end),
        }
    }

    /// The estimated nanoseconds of the reads since the last call. What was decoded for them is forgotten.
    pub(super) fn take_cost(&mut self) -> usize {
        self.decoded = 0..0;
        let reading = self.open.iter_mut().map(|block| std::mem::take(&mut block.stored.cost));
        std::mem::take(&mut self.cost) + reading.sum::<usize>()
    }

    /// Appends `range` of the stream's output to `output`.
    pub fn read(&mut self, range: Range<usize>, output: &mut Vec<u8>) -> Option<()> {
        if range.is_empty() {
            return Some(());
        }
        let end = u32::try_from(range.end)
            .ok()
            .filter(|end| self.entries.last().is_some_and(|last| *end <= last.plain_end))?;
        // Even a run of one byte takes the library this long, so a damaged map cannot ask for gigabytes.
        let first = Some(output.len()).filter(|_| range.len() / 16 <= self.max_cost)?;
        output.resize(first + range.len(), 0);
        let output = &mut output[first..];
        self.wanted.clear();
        self.repeats.clear();
        self.wanted.push(Wanted { end, start: range.start as u32, target: 0 });
        while let Some(wanted) = self.wanted.pop() {
            self.visit(wanted, output).filter(|()| self.cost <= self.max_cost)?;
        }
        // What a repeat copies was found after it.
        for Repeat { mut target, distance } in self.repeats.drain(..).rev() {
            let source = target.start - distance;
            while !target.is_empty() {
                let length = target.len().min(target.start - source);
                output.copy_within(source..source + length, target.start);
                target.start += length;
            }
        }
        Some(())
    }

    /// Finds the part of `wanted` that lies in its last group, and queues the rest.
    fn visit(&mut self, wanted: Wanted, output: &mut [u8]) -> Option<()> {
        self.cost += VISIT_COST;
        let mut top = wanted.end as usize;
        self.select_block(top - 1)?;
        let block = &self.open[self.current];
        let group = block.group_at(top - 1);
        let floor = block.group_range(group).start.max(wanted.start as usize);
        if floor > wanted.start as usize {
            self.wanted.push(Wanted { end: floor as u32, ..wanted });
        }
        let mut anchors = block.anchors(group)?;
        while let Some(anchor) = self.open[self.current].next_anchor(&mut anchors).filter(|it| it.plain.end > floor) {
            self.cost += 1;
            let part = anchor.plain.start.max(floor)..anchor.plain.end.min(top);
            if !part.is_empty() {
                self.follow(group, part.end..top, wanted, output)?;
                let bytes = &self.open[self.current].anchor_bytes(&anchor)[part.start - anchor.plain.start..];
                output[wanted.target_of(&part)].copy_from_slice(&bytes[..part.len()]);
                top = part.start;
            }
        }
        self.follow(group, floor..top, wanted, output)
    }

    /// Copies the literals in `part` of `wanted`, and queues the sources of its matches.
    fn follow(&mut self, group: usize, part: Range<usize>, wanted: Wanted, output: &mut [u8]) -> Option<()> {
        if part.is_empty() {
            return Some(());
        }
        let block = &mut self.open[self.current];
        if part.start < self.decoded.start || part.end > self.decoded.end {
            self.decoded = 0..0;
            self.cost += block.decode(group, part.end, &mut self.sequences)?;
            self.decoded = block.group_range(group).start..part.end;
        }
        let count = self.sequences.partition_point(|sequence| (sequence.start as usize) < part.end);
        for sequence in self.sequences[..count].iter().rev().take_while(|sequence| sequence.end() > part.start) {
            self.cost += 4;
            let (match_start, distance) = (sequence.match_start(), sequence.distance as usize);
            let matched = match_start.max(part.start)..sequence.end().min(part.end);
            if !matched.is_empty() {
                // From here on, the match's source is itself wanted, so it can be copied once that is found.
                let repeated = (wanted.start as usize + distance).clamp(matched.start, matched.end);
                let source = match_start.checked_sub(distance).filter(|_| distance > 0)?;
                if repeated < matched.end {
                    self.repeats.push(Repeat { target: wanted.target_of(&(repeated..matched.end)), distance });
                }
                if repeated > matched.start {
                    // A match that overlaps its source is periodic.
                    let within = matched.start - match_start;
                    let start = source + if within < distance { within } else { within % distance };
                    let (end, target) = (start + repeated - matched.start, wanted.target_of(&matched).start);
                    self.wanted.push(Wanted { end: end as u32, start: start as u32, target: target as u32 });
                }
            }
            let literals = (sequence.start as usize).max(part.start)..match_start.min(part.end);
            if !literals.is_empty() {
                let first = sequence.literal_start as usize + literals.start - sequence.start as usize;
                self.cost += block.copy_literals(first, &mut output[wanted.target_of(&literals)])?;
            }
        }
        Some(())
    }

    /// Makes the block that has the output byte at `offset` the current one.
    #[inline]
    fn select_block(&mut self, offset: usize) -> Option<()> {
        if !self.open.get(self.current).is_some_and(|block| block.plain.contains(&offset)) {
            self.current = match self.open.iter().position(|block| block.plain.contains(&offset)) {
                Some(position) => position,
                None => self.open_block(offset)?,
            };
        }
        Some(())
    }

    fn open_block(&mut self, offset: usize) -> Option<usize> {
        let number = self.entries.partition_point(|entry| entry.plain_end as usize <= offset);
        let (before, entry) = (self.entries[..number].last().copied().unwrap_or_default(), self.entries.get(number)?);
        let plain =
            Some(before.plain_end as usize..entry.plain_end as usize).filter(|plain| plain.contains(&offset))?;
        let stored = Some(before.stored_end as usize..entry.stored_end as usize);
        let stored = LazyBytes::new(self.stream, stored.filter(|stored| stored.end <= self.stream_length)?);
        let (record, body) = entry.record.read(self.records)?;
        self.cost += RECORD_COST + read_cost(entry.record.length());
        if self.open.len() == OPEN_BLOCKS {
            self.cost += self.open.remove(0).stored.cost;
        }
        self.open.push(Block::new(plain, record, body, stored)?);
        Some(self.open.len() - 1)
    }
}
