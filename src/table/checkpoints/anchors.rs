//! Chooses the matches whose bytes are kept as anchors.
//!
//! Going from the last sequence to the first, each byte is given a *load*: how many later bytes are copies of it,
//! directly or not. A match whose load passes a threshold becomes an anchor, and passes none of it on to its source.
//! The threshold follows the budget.

use std::ops::Range;

use super::parse::ParsedSequence;
use super::sequence::{LANES, MASKS};

/// The stored bytes of an anchor, besides its own.
const ANCHOR_OVERHEAD: usize = 2;
const LONGEST_ANCHOR: usize = 512;
/// An anchor under a lighter load saves too little to be worth reading along with its record.
const MIN_THRESHOLD: u8 = 12;
/// What a copy adds to the load of a source in another group, which must be decoded too. A near one adds 1.
const FAR_WEIGHT: u8 = 4;
/// How many sequences go by between two changes of the threshold.
const SEQUENCES_PER_ADJUSTMENT: usize = 128;

#[derive(Default)]
pub(super) struct AnchorChooser {
    loads: Vec<u8>,
    /// Kept from one page to the next, which is usually much the same.
    spacing: Spacing,
}

/// How far apart the anchors of a chain are.
#[derive(Clone, Copy)]
struct Spacing {
    threshold: u8,
    /// A load is only a byte. To space anchors further than that allows, this many copies in 256 add nothing to it.
    uncounted: u8,
}

impl Default for Spacing {
    fn default() -> Self {
        Self { threshold: 64, uncounted: 0 }
    }
}

impl Spacing {
    fn widen(&mut self) {
        match self.threshold {
            u8::MAX => {
                self.uncounted = self.uncounted.saturating_add((u8::MAX - self.uncounted) / 16 + 1).min(u8::MAX - 1)
            }
            threshold => self.threshold = threshold.saturating_add(threshold / 32 + 1),
        }
    }

    fn narrow(&mut self) {
        match self.uncounted {
            0 => self.threshold = (self.threshold - self.threshold / 32 - 1).max(MIN_THRESHOLD),
            uncounted => self.uncounted = uncounted.saturating_sub((u8::MAX - uncounted) / 16 + 1),
        }
    }

    /// What the copy at `offset` adds to the load of its source.
    #[inline(always)]
    fn weight(self, offset: usize, is_near: bool) -> u8 {
        let is_counted = ((offset as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8 >= self.uncounted;
        u8::from(is_counted) * if is_near { 1 } else { FAR_WEIGHT }
    }
}

#[inline(always)]
fn lanes(loads: &[u8], start: usize, length: usize) -> ([u8; LANES], &'static [u8; LANES]) {
    let (all, mask) = (loads[start..].first_chunk::<LANES>().unwrap_or(&[0; LANES]), &MASKS[length.min(LANES)]);
    (std::array::from_fn(|lane| all[lane] & mask[lane]), mask)
}

impl AnchorChooser {
    /// Returns anchors of at most `budget` bytes for the `sequences` that give `plain`, from last to first. A match from
    /// within `near` bytes is cheap to follow, since its source is likely to be in the same group.
    pub fn choose(
        &mut self,
        sequences: &[ParsedSequence],
        plain: Range<usize>,
        near: usize,
        budget: usize,
    ) -> Vec<Range<usize>> {
        self.loads.clear();
        self.loads.resize(plain.len() + LANES, 0);
        let loads = self.loads.as_mut_slice();
        let mut anchors = Vec::new();
        let mut spent = 0;
        let mut spacing = self.spacing;
        for some in sequences.rchunks(SEQUENCES_PER_ADJUSTMENT) {
            let spent_before = spent;
            for ParsedSequence { sequence, .. } in some.iter().rev() {
                let (start, length) = (sequence.match_start() - plain.start, sequence.match_length as usize);
                let mut heaviest = lanes(loads, start, length).0;
                for at in (LANES..length).step_by(LANES) {
                    let more = lanes(loads, start + at, length - at).0;
                    heaviest = std::array::from_fn(|lane| heaviest[lane].max(more[lane]));
                }
                if heaviest.iter().fold(false, |is_over, load| is_over | (*load >= spacing.threshold))
                    && length <= LONGEST_ANCHOR
                    && spent + length + ANCHOR_OVERHEAD <= budget
                {
                    spent += length + ANCHOR_OVERHEAD;
                    anchors.push(sequence.match_start()..sequence.end());
                    continue;
                }
                let distance = sequence.distance as usize;
                let Some(source) = start.checked_sub(distance) else { continue };
                let weight = spacing.weight(start, distance < near);
                let mut at = 0;
                while at < length.min(distance) {
                    let (own, mask) = lanes(loads, start + at, length.min(distance) - at);
                    if let Some(sources) = loads[source + at..].first_chunk_mut::<LANES>() {
                        let add =
                            |lane: usize| sources[lane].saturating_add(own[lane].saturating_add(weight & mask[lane]));
                        *sources = std::array::from_fn(add);
                    }
                    at += LANES;
                }
            }
            // Spend what is left evenly over the output that is left.
            let (first, last) = (some[0].sequence.start as usize, some[some.len() - 1].sequence.end());
            let is_too_fast = (spent - spent_before) * (last - plain.start) > (budget - spent_before) * (last - first);
            if is_too_fast {
                spacing.widen()
            } else {
                spacing.narrow()
            }
            if 2 * (first - plain.start) >= plain.len() {
                self.spacing = spacing;
            }
        }
        anchors
    }
}
