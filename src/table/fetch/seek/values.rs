//! Reads the values of one step in order, in any of Parquet's encodings, and gives them as PLAIN.

use std::ops::Range;

use bytes::Bytes;

use super::deltas::Deltas;
use super::extracted::{Code, Extracted};
use super::lengths::Lengths;
use super::map::{Coding, Leaf, Mark, PageMap, Width, prefixed_end};
use super::page_read::PageBytes;
use super::runs::Runs;
use super::step::Position;

/// An `offset` is that of the next value in the page's plain bytes.
pub(super) enum ValueReader {
    /// If the values are byte arrays, `width` includes the four bytes of their length.
    Fixed {
        offset: usize,
        width: usize,
        is_prefixed: bool,
    },
    /// PLAIN byte arrays, each of which is found from the one before. `bytes` start at the next.
    Prefixed {
        offset: usize,
        bytes: Bytes,
    },
    /// The same, if the map has their lengths.
    Measured {
        lengths: Lengths,
        done: usize,
    },
    Booleans(Runs),
    Codes(Runs),
    /// A value's bytes lie `stride` apart.
    Split {
        offset: usize,
        width: usize,
        stride: usize,
    },
    Integers {
        deltas: Deltas,
        width: usize,
    },
    DeltaStrings(Box<DeltaStrings>),
}

impl ValueReader {
    /// `marks` are those of the step's values.
    pub fn open(page: &PageMap, step: usize, marks: &[Mark], leaf: Leaf, bytes: &mut PageBytes) -> Option<Self> {
        let (mark, offset) = (marks.first()?, marks.last()?.start as usize);
        if let Some(width) = page.value_width(leaf) {
            return Some(Self::Fixed { offset, width, is_prefixed: leaf.width == Width::Prefixed });
        }
        if let (Some(extent), Some(records)) = (page.lengths.get(step), bytes.records()) {
            return Some(Self::Measured { lengths: Lengths::read(extent, records, mark.range())?, done: 0 });
        }
        let mut deltas = |at: usize, layout| Deltas::new(bytes.get(marks[at].range())?, &marks[at], layout);
        let strings = |prefixes, suffixes, earlier: &[u8]| {
            let (width, pieces, earlier) = (leaf.width, Vec::new(), earlier.to_vec());
            let length = earlier.len();
            Self::DeltaStrings(Box::new(DeltaStrings { prefixes, suffixes, offset, width, earlier, pieces, length }))
        };
        Some(match (&page.coding, leaf.width) {
            (Coding::Deltas(layout), Width::Bytes(width @ (4 | 8))) => {
                Self::Integers { deltas: deltas(0, *layout)?, width }
            }
            (Coding::DeltaLengths(layout), Width::Prefixed) => strings(None, deltas(0, *layout)?, &[]),
            (Coding::DeltaStrings { layouts, first_prefixes }, Width::Prefixed | Width::Bytes(_)) => {
                strings(Some(deltas(0, layouts[0])?), deltas(1, layouts[1])?, first_prefixes.get(step)?)
            }
            (Coding::Plain, Width::Prefixed) => Self::Prefixed { offset, bytes: bytes.get(mark.range())? },
            (Coding::Plain, Width::Bit) => Self::Booleans(Runs::of_bits(bytes.get(mark.range())?, mark)?),
            (Coding::Runs(1), Width::Bit) => Self::Booleans(Runs::new(bytes.get(mark.range())?, mark, 1)?),
            (Coding::Runs(bits), Width::Prefixed | Width::Bytes(_)) => {
                Self::Codes(Runs::new(bytes.get(mark.range())?, mark, *bits)?)
            }
            (Coding::Split(values), Width::Bytes(width)) => Self::Split { offset, width, stride: *values as usize },
            _ => return None,
        })
    }

    /// A position for each of the values' marks.
    pub fn positions(&self) -> Vec<Position> {
        match self {
            Self::Fixed { offset, .. } | Self::Prefixed { offset, .. } | Self::Split { offset, .. } => {
                vec![Position::at(*offset)]
            }
            // Lengths are written only after the marks.
            Self::Measured { .. } => Vec::new(),
            Self::Booleans(runs) | Self::Codes(runs) => vec![runs.position()],
            Self::Integers { deltas, .. } => vec![deltas.position()],
            Self::DeltaStrings(strings) => {
                let lengths = strings.prefixes.iter().chain([&strings.suffixes]).map(Deltas::position);
                lengths.chain([Position::at(strings.offset)]).collect()
            }
        }
    }

    pub fn skip(&mut self, count: usize) -> Option<()> {
        match self {
            Self::Fixed { offset, width, .. } => *offset = offset.checked_add(count.checked_mul(*width)?)?,
            Self::Prefixed { offset, bytes } => *offset += bytes.split_to(skip_prefixed(bytes, 0, count)?).len(),
            Self::Measured { done, .. } => *done += count,
            Self::Booleans(runs) | Self::Codes(runs) => runs.skip(count)?,
            Self::Split { offset, .. } => *offset += count,
            Self::Integers { deltas, .. } => deltas.skip(count)?,
            Self::DeltaStrings(strings) => (0..count).try_for_each(|_| strings.advance())?,
        }
        Some(())
    }

    /// Appends the next `count` values to `output`.
    pub fn read(&mut self, count: usize, page: &mut PageBytes, output: &mut Extracted) -> Option<()> {
        match self {
            Self::Fixed { offset, width, is_prefixed } => {
                let range = *offset..offset.checked_add(count.checked_mul(*width)?)?;
                *offset = range.end;
                append(range, *is_prefixed && count == 1, page, output)
            }
            Self::Prefixed { offset, bytes } => {
                let values = bytes.split_to(skip_prefixed(bytes, 0, count)?);
                *offset += values.len();
                output.has_room(values.len()).map(|()| output.values.extend_from_slice(&values))
            }
            Self::Measured { lengths, done } => {
                let (range, before) = lengths.locate(*done..*done + count)?;
                *done += count;
                if lengths.are_exact() {
                    return append(range, count == 1, page, output);
                }
                let bytes = page.get(range)?;
                let start = skip_prefixed(&bytes, 0, before)?;
                let values = &bytes[start..skip_prefixed(&bytes, start, count)?];
                output.has_room(values.len()).map(|()| output.values.extend_from_slice(values))
            }
            Self::Booleans(runs) => {
                runs.read(count, |bit, times| output.values.extend(std::iter::repeat_n(bit as u8, times)))
            }
            Self::Codes(runs) => {
                output.has_room(count * size_of::<Code>())?;
                let offset = output.values.len();
                runs.read(count, |entry, times| output.codes.extend(std::iter::repeat_n(Code { offset, entry }, times)))
            }
            Self::Split { offset, width, stride } => {
                output.has_room(count.checked_mul(*width)?)?;
                let mut streams = Vec::with_capacity(count * *width);
                for start in (0..*width).map(|byte| *offset + byte * *stride) {
                    page.append(start..start + count, &mut streams)?;
                }
                *offset += count;
                output.values.extend((0..count).flat_map(|value| streams[value..].iter().step_by(count)));
                Some(())
            }
            Self::Integers { deltas, width } => {
                output.has_room(count * *width)?;
                (0..count)
                    .try_for_each(|_| deltas.next().map(|number| output.values.extend(&number.to_le_bytes()[..*width])))
            }
            Self::DeltaStrings(strings) => (0..count).try_for_each(|_| strings.read(page, output)),
        }
    }
}

fn skip_prefixed(bytes: &[u8], start: usize, count: usize) -> Option<usize> {
    (0..count).try_fold(start, |start, _| prefixed_end(bytes, start))
}

/// Appends the PLAIN values in `range`. The length of a single byte array is known, so it is not read.
fn append(mut range: Range<usize>, is_one_array: bool, page: &mut PageBytes, output: &mut Extracted) -> Option<()> {
    output.has_room(range.len())?;
    if is_one_array {
        range.start += 4;
        output.values.extend((range.len() as u32).to_le_bytes());
    }
    page.append(range, &mut output.values)
}

/// Byte arrays whose lengths are stored apart, and which may each start with a prefix of the one before.
pub(super) struct DeltaStrings {
    prefixes: Option<Deltas>,
    suffixes: Deltas,
    /// The plain offset of the next suffix.
    offset: usize,
    width: Width,
    /// The current value starts with these bytes from before the step, as far as its first piece.
    earlier: Vec<u8>,
    /// The suffixes that make up the rest of it. Their bytes are read only if the value is wanted.
    pieces: Vec<Piece>,
    length: usize,
}

struct Piece {
    in_value: usize,
    in_page: usize,
}

impl DeltaStrings {
    /// Makes the next value the current one.
    fn advance(&mut self) -> Option<()> {
        let prefix = self.prefixes.as_mut().map_or(Some(0), Deltas::next_length).filter(|it| *it <= self.length)?;
        let suffix = self.suffixes.next_length()?;
        while self.pieces.pop_if(|piece| piece.in_value >= prefix).is_some() {}
        self.pieces.push(Piece { in_value: prefix, in_page: self.offset });
        self.offset += suffix;
        self.length = prefix + suffix;
        Some(())
    }

    /// Appends the first `length` bytes of the current value.
    fn append_start(&self, length: usize, page: &mut PageBytes, bytes: &mut Vec<u8>) -> Option<()> {
        let mut ends = self.pieces.iter().map(|piece| piece.in_value.min(length)).chain([length]);
        bytes.extend(self.earlier.get(..ends.next()?)?);
        let mut pieces = self.pieces.iter().zip(ends);
        pieces.try_for_each(|(piece, end)| {
            page.append(piece.in_page..piece.in_page + end.saturating_sub(piece.in_value), bytes)
        })
    }

    fn read(&mut self, page: &mut PageBytes, output: &mut Extracted) -> Option<()> {
        self.advance()?;
        output.has_room(4 + self.length)?;
        match self.width {
            Width::Prefixed => output.values.extend((self.length as u32).to_le_bytes()),
            width => (width == Width::Bytes(self.length)).then_some(())?,
        }
        self.append_start(self.length, page, &mut output.values)
    }

    /// The bytes that the next value shares with the current one.
    pub fn next_prefix(&self, page: &mut PageBytes) -> Option<Vec<u8>> {
        let length = self.prefixes.clone()?.next_length().filter(|length| *length <= self.length)?;
        let mut prefix = Vec::new();
        self.append_start(length, page, &mut prefix).map(|()| prefix)
    }
}
