//! Extracts the values of some rows from a page, and builds a new page of them.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;

use super::map::{Coding, Levels, PageMap, Width, prefixed_end};
use super::plain::PlainBytes;
use super::runs::{decode_levels, encode_levels, runs};

#[derive(Debug, Clone)]
pub(super) enum Cell {
    Null,
    Boolean(bool),
    /// A position in the chunk's dictionary.
    Code(usize),
    /// A value as PLAIN encodes it. It is a copy, since slices would keep every decoded page of the chunk.
    Value(Bytes),
}

/// Some ascending rows of one page, and the steps that hold them.
pub(super) struct Selection<'a> {
    pub page: &'a PageMap,
    rows: Vec<usize>,
    steps: Vec<SelectedStep>,
}

struct SelectedStep {
    first_row: usize,
    plain: Range<usize>,
    /// Positions in the selection's rows.
    selected: Range<usize>,
}

impl<'a> Selection<'a> {
    /// `None` if a row lies past the page's end.
    pub fn new(page: &'a PageMap, rows: Vec<usize>) -> Option<Self> {
        let mut steps = Vec::new();
        let mut first_row = 0;
        let mut offset = page.values_start as usize;
        let mut done = 0;
        for step in &page.steps {
            let end_row = first_row + step.rows as usize;
            let end = offset + step.length as usize;
            let until = done + rows[done..].partition_point(|row| *row < end_row);
            if until > done {
                steps.push(SelectedStep { first_row, plain: offset..end, selected: done..until });
            }
            first_row = end_row;
            offset = end;
            done = until;
        }
        (done == rows.len()).then_some(Self { page, rows, steps })
    }

    fn levels(&self) -> Option<Range<usize>> {
        self.page.levels.map(|Levels { start, length }| start as usize..start as usize + length as usize)
    }

    /// The ranges of plain bytes that [`Self::extract`] needs.
    pub fn needed_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.levels().into_iter().chain(self.steps.iter().map(|step| step.plain.clone()))
    }

    /// Appends a cell for each row.
    pub fn extract(&self, plain: &PlainBytes, width: Width, cells: &mut Vec<Cell>) -> Option<()> {
        let present = match self.levels() {
            Some(levels) => Some(decode_levels(&plain.get(levels)?, self.rows.last()? + 1)?),
            None => None,
        };
        for step in &self.steps {
            let bytes = plain.get(step.plain.clone())?;
            let mut values = Values { bytes, width, coding: self.page.coding, position: 0, offset: 0 };
            let mut counted_to = step.first_row;
            let mut position = 0;
            for &row in &self.rows[step.selected.clone()] {
                let passed = row - counted_to;
                position +=
                    present.as_ref().map_or(passed, |present| present.slice(counted_to, passed).count_set_bits());
                counted_to = row;
                let is_null = present.as_ref().is_some_and(|present| !present.value(row));
                cells.push(if is_null { Cell::Null } else { values.get(position)? });
            }
        }
        Some(())
    }
}

/// The values of one step, read in ascending order.
struct Values {
    bytes: Bytes,
    width: Width,
    coding: Coding,
    /// The position of the value that was last read, or of the first value of its run.
    position: usize,
    /// Where that value or run begins in `bytes`.
    offset: usize,
}

impl Values {
    fn get(&mut self, position: usize) -> Option<Cell> {
        let Self { position: first, offset, .. } = self;
        let range = match (self.coding, self.width) {
            (Coding::Runs(bits), width) => {
                for run in runs(&self.bytes[*offset..], bits) {
                    if position < *first + run.count {
                        let number = run.get(position - *first)? as usize;
                        return Some(if width == Width::Bit { Cell::Boolean(number == 1) } else { Cell::Code(number) });
                    }
                    *first += run.count;
                    *offset += run.length;
                }
                return None;
            }
            (Coding::Plain, Width::Bit) => {
                return Some(Cell::Boolean(self.bytes.get(position / 8)? >> (position % 8) & 1 == 1));
            }
            (Coding::Plain, Width::Bytes(width)) => position * width..(position + 1) * width,
            (Coding::Plain, Width::Prefixed) => {
                while *first < position {
                    *offset = prefixed_end(&self.bytes, *offset)?;
                    *first += 1;
                }
                *offset..prefixed_end(&self.bytes, *offset)?
            }
        };
        (range.end <= self.bytes.len()).then(|| Cell::Value(Bytes::copy_from_slice(&self.bytes[range])))
    }
}

/// Builds a PLAIN page of `cells`, whose codes must have been looked up.
pub(super) fn build_page(cells: &[Cell], is_nullable: bool) -> Option<Page> {
    let mut body = match is_nullable {
        true => encode_levels(&cells.iter().map(|cell| !matches!(cell, Cell::Null)).collect())?,
        false => Vec::new(),
    };
    let mut booleans = Vec::new();
    for cell in cells {
        match cell {
            Cell::Null if is_nullable => {}
            Cell::Boolean(value) => booleans.push(*value),
            Cell::Value(value) => body.extend_from_slice(value),
            Cell::Null | Cell::Code(_) => return None,
        }
    }
    if !booleans.is_empty() {
        body.extend_from_slice(BooleanBuffer::from(booleans).values());
    }
    Some(Page::DataPage {
        buf: body.into(),
        num_values: cells.len().try_into().ok()?,
        encoding: Encoding::PLAIN,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })
}
