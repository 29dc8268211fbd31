//! Some rows of one page: the plain bytes that they need, and their extraction from those.

use std::ops::Range;

use super::extracted::Extracted;
use super::map::{Coding, Leaf, PageMap, Width};
use super::page_read::PageBytes;
use super::step::StepReader;

pub(super) struct Selection<'a> {
    pub page: &'a PageMap,
    pub leaf: Leaf,
    /// The wanted rows in ascending order, divided where they are not adjacent or a step ends.
    runs: Vec<RowRun>,
}

struct RowRun {
    step: usize,
    /// Counted from the step's first row.
    rows: Range<usize>,
}

impl<'a> Selection<'a> {
    /// The ascending `rows` count from the page's first. `None` if one lies past its end.
    pub fn new(page: &'a PageMap, leaf: Leaf, rows: impl Iterator<Item = usize>) -> Option<Self> {
        let mut runs: Vec<RowRun> = Vec::new();
        for row in rows {
            let step = Some(page.steps.partition_point(|step| step.end_row as usize <= row));
            let step = step.filter(|step| *step < page.steps.len())?;
            let row = row.checked_sub(page.steps[..step].last().map_or(0, |before| before.end_row as usize))?;
            match runs.last_mut().filter(|last| (last.step, last.rows.end) == (step, row)) {
                Some(last) => last.rows.end += 1,
                None => runs.push(RowRun { step, rows: row..row + 1 }),
            }
        }
        Some(Self { page, leaf, runs })
    }

    fn by_step(&self) -> impl Iterator<Item = &[RowRun]> {
        self.runs.chunk_by(|a, b| a.step == b.step)
    }

    /// About how many separate reads of the page's plain bytes the rows take. Adjacent narrow values share one.
    pub fn reads(&self) -> usize {
        const BYTES_PER_READ: usize = 64;
        let row_bytes = (self.page.plain_length as usize / self.page.rows().max(1)).min(BYTES_PER_READ);
        match self.page.reads_single_values(self.leaf) {
            true => self.runs.iter().map(|run| 1 + (run.rows.len() - 1) * row_bytes / BYTES_PER_READ).sum(),
            false => self.by_step().count(),
        }
    }

    /// The plain ranges within which [`Self::extract`] reads, by their starts.
    pub fn needed_ranges(&self) -> Option<Vec<Range<usize>>> {
        let Self { page, leaf, .. } = *self;
        let mut ranges = Vec::new();
        for runs in self.by_step() {
            let marks = page.marks_of(runs[0].step, leaf)?;
            if let ([values], Some(width)) = (marks, page.value_width(leaf)) {
                let offset = |row: usize| values.start as usize + row * width;
                ranges.extend(runs.iter().map(|run| offset(run.rows.start)..offset(run.rows.end)));
                continue;
            }
            ranges.extend(marks.iter().map(|mark| mark.range()));
            if let (Coding::Split(stride), Width::Bytes(width)) = (&page.coding, leaf.width) {
                let (first, stride) = (marks.last()?.range(), *stride as usize);
                (width * stride.max(1) <= page.plain_length as usize).then_some(())?;
                ranges.extend((1..width).map(|byte| first.start + byte * stride..first.end + byte * stride));
            }
        }
        ranges.sort_unstable_by_key(|range| range.start);
        Some(ranges)
    }

    pub fn extract(&self, bytes: &mut PageBytes, output: &mut Extracted) -> Option<()> {
        for runs in self.by_step() {
            let mut reader = StepReader::open(self.page, runs[0].step, self.leaf, bytes)?;
            let mut done = 0;
            for RowRun { rows, .. } in runs {
                reader.skip(rows.start.checked_sub(done)?)?;
                reader.read(rows.len(), bytes, output)?;
                done = rows.end;
            }
        }
        Some(())
    }
}
