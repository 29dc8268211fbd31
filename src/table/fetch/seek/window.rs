//! Translates ranges of a page's plain bytes to the ranges of the file that hold them.

use std::ops::Range;

use super::map::{Cut, PageMap, Storage};
use super::snappy::LONGEST_COPY;

/// A range of the file that can be decoded by itself.
#[derive(Debug)]
pub(super) struct Window {
    pub stored: Range<u64>,
    pub plain: Range<usize>,
    /// Whether the plain bytes are stored as they are.
    pub is_verbatim: bool,
}

/// A cut of a Snappy stream, at its offsets in the file and in the page's plain bytes.
#[derive(Clone, Copy)]
struct Boundary {
    stored: u64,
    plain: usize,
    is_restart: bool,
}

/// Finds the windows that hold the ascending `wanted` ranges of the page at the file offset `start`. Each range is a
/// step, the levels, or the whole page.
pub(super) fn windows(page: &PageMap, start: u64, wanted: impl Iterator<Item = Range<usize>>) -> Option<Vec<Window>> {
    let body = start + u64::from(page.header_length);
    let end = start + page.extent();
    let compressed = |stored, plain| Window { stored, plain, is_verbatim: false };
    let mut windows: Vec<Window> = Vec::new();
    for plain in wanted.filter(|plain| !plain.is_empty()) {
        if windows.last().is_some_and(|last| plain.end <= last.plain.end) {
            continue;
        }
        let window = match &page.storage {
            storage if storage.is_verbatim(plain.start) => {
                Window { stored: body + plain.start as u64..body + plain.end as u64, plain, is_verbatim: true }
            }
            Storage::Snappy { .. } => snappy_window(page, start, plain)?,
            Storage::Zstd { prefix } => compressed(body + u64::from(*prefix)..end, *prefix as usize..plain.end),
            Storage::Whole | Storage::Uncompressed => compressed(start..end, 0..page.plain_length()),
        };
        // A window that goes back to a restart point may cover parts of literals that were to be read alone.
        while windows.pop_if(|last| last.is_verbatim && last.plain.start >= window.plain.start).is_some() {}
        let is_continued =
            |last: &&mut Window| window.stored.start <= last.stored.end && last.is_verbatim == window.is_verbatim;
        match windows.last_mut().filter(is_continued) {
            Some(last) => {
                last.stored.end = window.stored.end;
                last.plain.end = window.plain.end;
            }
            None => windows.push(window),
        }
    }
    let is_in_page = |Window { stored, .. }: &Window| start <= stored.start && !stored.is_empty() && stored.end <= end;
    windows.iter().all(is_in_page).then_some(windows)
}

/// The page's cuts at absolute offsets. Empty unless the page is in Snappy.
fn boundaries(page: &PageMap, start: u64) -> impl Iterator<Item = Boundary> {
    let (prefix, cuts) = match &page.storage {
        Storage::Snappy { prefix, cuts } => (*prefix, cuts.as_slice()),
        _ => (0, [].as_slice()),
    };
    let stored = start + u64::from(page.header_length) + u64::from(prefix);
    cuts.iter().scan(Boundary { stored, plain: prefix as usize, is_restart: false }, |at, cut: &Cut| {
        at.stored += u64::from(cut.stored);
        at.plain += cut.plain as usize;
        Some(Boundary { is_restart: cut.is_restart, ..*at })
    })
}

/// The window from the last restart point before `wanted` to the first cut after it, or just its part of a literal.
fn snappy_window(page: &PageMap, start: u64, wanted: Range<usize>) -> Option<Window> {
    let starts_a_later_step = wanted.start >= page.values_start as usize + page.steps.first()?.length as usize;
    let mut restart = None;
    let mut last_cut = 0;
    for cut in boundaries(page, start) {
        if cut.plain < wanted.end {
            restart = if cut.is_restart && cut.plain <= wanted.start { Some(cut) } else { restart };
            last_cut = cut.plain;
            continue;
        }
        // The first boundary at or after a step's end is a cut. So one element runs from before this step to
        // `cut`, and only a literal is that long. Data that does not compress is all such literals.
        let rest = cut.plain - wanted.start;
        if starts_a_later_step && last_cut < wanted.start && rest > LONGEST_COPY {
            let stored = cut.stored.checked_sub(rest as u64)?;
            return Some(Window { stored: stored..stored + wanted.len() as u64, plain: wanted, is_verbatim: true });
        }
        let from = restart?;
        return Some(Window { stored: from.stored..cut.stored, plain: from.plain..cut.plain, is_verbatim: false });
    }
    None
}

impl Window {
    /// Extends a compressed window to the next restart point or the page's end. `None` if the map is inconsistent.
    pub fn widened(&self, page: &PageMap, start: u64) -> Option<Self> {
        let next = boundaries(page, start).find(|cut| cut.is_restart && cut.plain >= self.plain.end);
        let end =
            next.unwrap_or(Boundary { stored: start + page.extent(), plain: page.plain_length(), is_restart: true });
        let is_consistent =
            (self.stored.end..=start + page.extent()).contains(&end.stored) && end.plain >= self.plain.end;
        is_consistent.then_some(Self {
            stored: self.stored.start..end.stored,
            plain: self.plain.start..end.plain,
            is_verbatim: false,
        })
    }
}
