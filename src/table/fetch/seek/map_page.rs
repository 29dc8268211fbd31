//! Divides a page's rows into steps, and marks where each starts in the page's streams.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use itertools::Itertools;

use super::deltas::{Deltas, parse_header};
use super::map::{Coding, Leaf, Mark, PageMap, Step, Width, prefixed_end};
use super::page_read::PageBytes;
use super::plain::PlainBytes;
use super::runs::{Runs, level_width};
use super::step::StepReader;
use super::values::ValueReader;

/// A run of six bytes can claim billions of levels.
pub(super) const MAX_LEVELS: usize = 1 << 26;
/// Deltas of zero bits take time but no bytes.
const DELTAS_PER_STEP: usize = 2_048;

/// The plain bytes of a step. It is made longer if it would have under half as many stored bytes, which bounds the
/// map's size.
const STEP_BYTES: usize = 8 << 10;
/// Runs are read a whole step at a time, and through checkpoints that costs more for each byte.
const SHORT_STEP_BYTES: usize = 2 << 10;

/// A page's steps. Its place and storage are not filled in.
pub(super) struct SteppedPage {
    pub map: PageMap,
    /// If the values are PLAIN byte arrays of several lengths: the bytes that each takes, and their number in each step.
    pub lengths: Vec<u32>,
    pub step_values: Vec<usize>,
}

/// Where a page's streams lie in its plain bytes.
struct Layout {
    repetition: Range<usize>,
    definition: Range<usize>,
    values: Range<usize>,
}

impl Layout {
    fn of(page: &Page, leaf: Leaf) -> Option<Self> {
        let plain = page.buffer();
        let (repetition, definition) = match page {
            Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
                let levels = |start: usize, max_level: u8, encoding: &Encoding| match (max_level, encoding) {
                    (0, _) => Some(start..start),
                    (_, Encoding::RLE) => Some(start + 4..prefixed_end(plain, start)?),
                    _ => None,
                };
                let repetition = levels(0, leaf.max_repetition, rep_level_encoding)?;
                (repetition.clone(), levels(repetition.end, leaf.max_definition, def_level_encoding)?)
            }
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                let middle = *rep_levels_byte_len as usize;
                (0..middle, middle..middle + *def_levels_byte_len as usize)
            }
            Page::DictionaryPage { .. } => (0..0, 0..0),
        };
        (definition.end <= plain.len()).then(|| Self { values: definition.end..plain.len(), repetition, definition })
    }
}

/// Maps the steps of `page`, which takes `stored_length` bytes in the file. `None` if it cannot be read through a map.
pub(super) fn map_steps(page: &Page, leaf: Leaf, stored_length: usize, has_checkpoints: bool) -> Option<SteppedPage> {
    let (plain, layout) = (page.buffer(), Layout::of(page, leaf)?);
    let levels = Some(page.num_values() as usize).filter(|levels| *levels <= MAX_LEVELS)?;
    let mut marks = Vec::new();
    let runs = |range: &Range<usize>, max_level| {
        Runs::new(plain.slice(range.clone()), &Mark::over(range.clone()), level_width(max_level))
    };
    let (mut rows, mut continues_row) = (levels, false);
    if leaf.max_repetition > 0 {
        let mut repetition = runs(&layout.repetition, leaf.max_repetition)?;
        repetition.clone().read(levels.min(1), |level, _| continues_row = level > 0)?;
        (_, rows) = repetition.skip_rows(usize::MAX, levels)?;
        marks.push(Mark::over(layout.repetition.clone()));
    }
    let values = match leaf.max_definition {
        0 => levels,
        max_level => runs(&layout.definition, max_level)?.count_equal(levels, max_level)?,
    };
    marks.extend((values < levels).then(|| Mark::over(layout.definition.clone())));
    let level_bytes = marks.iter().map(|mark| mark.length as usize).max();
    let mut lengths = Vec::new();
    let coding = mark_values(page, leaf, layout.values.clone(), values, &mut marks, &mut lengths)?;
    let whole = PageMap {
        plain_length: plain.len().try_into().ok()?,
        continues_row,
        has_definition: values < levels,
        steps: vec![Step { end_row: rows as u32, levels: levels as u32 }],
        coding,
        marks,
        ..PageMap::default()
    };

    let steps_of = |bytes: usize, step: usize| bytes.div_ceil(step.max(step / 2 * plain.len() / stored_length.max(1)));
    let short_step = if has_checkpoints { SHORT_STEP_BYTES } else { STEP_BYTES };
    let for_values = match whole.coding {
        // A row's value can then be found by multiplying.
        _ if level_bytes.is_none() && whole.value_width(leaf).is_some() => 1,
        Coding::Runs(_) => steps_of(layout.values.len(), short_step),
        Coding::Deltas(_) => steps_of(layout.values.len(), short_step).max(values / DELTAS_PER_STEP),
        Coding::DeltaLengths(_) | Coding::DeltaStrings { .. } => {
            steps_of(layout.values.len(), STEP_BYTES).max(values / DELTAS_PER_STEP)
        }
        _ => steps_of(layout.values.len(), STEP_BYTES),
    };
    let steps = for_values.max(steps_of(level_bytes.unwrap_or(0), short_step / 2)).max(1);
    let (map, step_values) = divide(whole, plain, leaf, rows.div_ceil(steps).max(1))?;
    Some(SteppedPage { map, lengths, step_values })
}

/// Finds the coding of the `count` values in `range`, and appends marks for all of them.
fn mark_values(
    page: &Page,
    leaf: Leaf,
    range: Range<usize>,
    count: usize,
    marks: &mut Vec<Mark>,
    lengths: &mut Vec<u32>,
) -> Option<Coding> {
    let (plain, mut start) = (page.buffer(), range.start);
    // Another stream follows a stream of lengths.
    let mut mark_lengths = |start: &mut usize| {
        let (layout, mark) = parse_header(plain, *start, count)?;
        let mut deltas = Deltas::new(plain.slice(mark.range()), &mark, layout)?;
        *start = deltas.skip(count).map(|()| deltas.position().read_end)?;
        marks.push(mark);
        Some(layout)
    };
    let encoding = if count == 0 || page.is_dictionary_page() { Encoding::PLAIN } else { page.encoding() };
    let coding = match (encoding, leaf.width) {
        (Encoding::PLAIN, Width::Prefixed) => {
            let mut end = start;
            for _ in 0..count {
                let before = end;
                end = prefixed_end(plain, before)?;
                lengths.push((end - before) as u32);
            }
            match lengths.iter().copied().all_equal_value() {
                Ok(length) => {
                    lengths.clear();
                    Coding::SameLength(length - 4)
                }
                Err(_) => Coding::Plain,
            }
        }
        (Encoding::PLAIN, _) => Coding::Plain,
        (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Width::Prefixed | Width::Bytes(_)) => {
            start += 1;
            Coding::Runs(*plain.get(range.start)?)
        }
        (Encoding::RLE, Width::Bit) => {
            start += 4;
            Coding::Runs(1)
        }
        (Encoding::BYTE_STREAM_SPLIT, Width::Bytes(width)) if count * width == range.len() => {
            Coding::Split(count as u32)
        }
        (Encoding::DELTA_BINARY_PACKED, _) => {
            let (layout, mark) = parse_header(plain, start, count)?;
            marks.push(mark);
            return Some(Coding::Deltas(layout));
        }
        (Encoding::DELTA_LENGTH_BYTE_ARRAY, _) => Coding::DeltaLengths(mark_lengths(&mut start)?),
        (Encoding::DELTA_BYTE_ARRAY, _) => Coding::DeltaStrings {
            layouts: [mark_lengths(&mut start)?, mark_lengths(&mut start)?],
            first_prefixes: vec![Vec::new()],
        },
        _ => return None,
    };
    marks.push(Mark::over(Some(start).filter(|start| *start <= range.end)?..range.end));
    Some(coding)
}

/// Divides the one step of `page` into steps of `step_rows`. Returns the number of values in each too.
fn divide(mut page: PageMap, plain: &Bytes, leaf: Leaf, step_rows: usize) -> Option<(PageMap, Vec<usize>)> {
    let (rows, decoded) = (page.rows(), PlainBytes::whole(plain.clone()));
    let mut bytes = PageBytes::Decoded(&decoded);
    let mut reader = StepReader::open(&page, 0, leaf, &mut bytes)?;
    page.steps.clear();
    page.marks.clear();
    let (mut step_values, mut prefix_bytes) = (Vec::new(), 0);
    let mut before = reader.positions();
    for first_row in (0..rows).step_by(step_rows) {
        if let (Coding::DeltaStrings { first_prefixes, .. }, ValueReader::DeltaStrings(strings), 1..) =
            (&mut page.coding, &reader.values, first_row)
        {
            // Only NULLs may be left, and then there is no next value.
            let prefix = strings.next_prefix(&mut bytes).unwrap_or_default();
            prefix_bytes = Some(prefix_bytes + prefix.len()).filter(|bytes| *bytes <= plain.len())?;
            first_prefixes.push(prefix);
        }
        let (end_row, levels_left) = (rows.min(first_row + step_rows), reader.levels_left);
        step_values.push(reader.skip(end_row - first_row)?);
        page.steps.push(Step { end_row: end_row as u32, levels: (levels_left - reader.levels_left) as u32 });
        let after =
            Some(reader.positions()).filter(|all| all.iter().all(|position| position.read_end <= plain.len()))?;
        page.marks.extend(before.iter().zip(&after).map(|(before, after)| before.mark_until(*after)));
        before = after;
    }
    Some((page, step_values))
}
