//! Reads the rows of one step in order. Repetition levels say where a row ends, and definition levels which of its
//! values are present.
//!
//! A map is built with the same reader: it skips through a whole page, and its positions become the marks.

use super::extracted::Extracted;
use super::map::{Leaf, Mark, PageMap};
use super::page_read::PageBytes;
use super::runs::{Runs, level_width};
use super::values::ValueReader;

/// Where a reader stands in one stream.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// These three make the [`Mark`] from which another reader would go on.
    pub start: usize,
    pub skip: usize,
    pub state: i64,
    /// The end of the plain bytes that it has needed so far.
    pub read_end: usize,
}

impl Position {
    /// The position in a stream whose values can be read from any one's first byte.
    pub fn at(offset: usize) -> Self {
        Self { start: offset, skip: 0, state: 0, read_end: offset }
    }

    /// The mark for what lies between this position and a `later` one.
    pub fn mark_until(self, later: Self) -> Mark {
        Mark { skip: self.skip as u32, state: self.state, ..Mark::over(self.start..later.read_end) }
    }
}

pub(super) struct StepReader {
    max_definition: u8,
    repetition: Option<Runs>,
    /// The repetition levels that the step has left.
    pub levels_left: usize,
    definition: Option<Runs>,
    pub values: ValueReader,
}

impl StepReader {
    pub fn open(page: &PageMap, step: usize, leaf: Leaf, bytes: &mut PageBytes) -> Option<Self> {
        let mut marks = page.marks_of(step, leaf)?;
        let mut levels = |is_stored: bool, max_level: u8| match is_stored {
            true => {
                let mark = marks.split_off_first().filter(|_| max_level > 0)?;
                Runs::new(bytes.get(mark.range())?, mark, level_width(max_level)).map(Some)
            }
            false => Some(None),
        };
        Some(Self {
            max_definition: leaf.max_definition,
            repetition: levels(leaf.max_repetition > 0, leaf.max_repetition)?,
            levels_left: page.steps.get(step)?.levels as usize,
            definition: levels(page.has_definition, leaf.max_definition)?,
            values: ValueReader::open(page, step, marks, leaf, bytes)?,
        })
    }

    /// A position for each of the step's marks.
    pub fn positions(&self) -> Vec<Position> {
        let levels = self.repetition.iter().chain(&self.definition).map(Runs::position);
        levels.chain(self.values.positions()).collect()
    }

    /// Passes over the repetition levels of `rows` rows, and returns how many those are.
    fn pass_rows(&mut self, rows: usize) -> Option<usize> {
        let Some(repetition) = &mut self.repetition else {
            return Some(rows);
        };
        let (levels, _) = repetition.skip_rows(rows, self.levels_left).filter(|(_, found)| *found == rows)?;
        self.levels_left -= levels;
        Some(levels)
    }

    /// Skips `rows` rows, and returns how many values they have.
    pub fn skip(&mut self, rows: usize) -> Option<usize> {
        let levels = self.pass_rows(rows)?;
        let values = match &mut self.definition {
            Some(definition) => definition.count_equal(levels, self.max_definition)?,
            None => levels,
        };
        self.values.skip(values).map(|()| values)
    }

    /// Appends the next `rows` rows to `output`.
    pub fn read(&mut self, rows: usize, bytes: &mut PageBytes, output: &mut Extracted) -> Option<()> {
        let repetition = self.repetition.clone();
        let levels = self.pass_rows(rows)?;
        output.has_room(levels)?;
        output.levels += levels;
        let append_to = |all: &mut Vec<u8>, level: u32, times: usize| all.resize(all.len() + times, level as u8);
        if let Some(mut repetition) = repetition {
            repetition.read(levels, |level, times| append_to(&mut output.repetition, level, times))?;
        }
        let mut values = levels;
        match &mut self.definition {
            Some(definition) => definition.read(levels, |level, times| {
                append_to(&mut output.definition, level, times);
                values -= if level == u32::from(self.max_definition) { 0 } else { times };
            })?,
            None if self.max_definition > 0 => append_to(&mut output.definition, self.max_definition.into(), levels),
            None => {}
        }
        if values > 0 { self.values.read(values, bytes, output) } else { Some(()) }
    }
}
