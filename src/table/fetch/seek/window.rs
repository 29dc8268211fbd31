//! Translates ranges of a page's plain bytes to the ranges of the file from which a codec's library can decode them.

use std::ops::Range;

use super::map::{Cut, PageMap, Storage};

/// Bytes that are stored as they are, and lie this close together, are read as one window.
const VERBATIM_GAP: usize = 4 << 10;

/// A range of the file that can be decoded by itself.
#[derive(Debug)]
pub(super) struct Window {
    pub stored: Range<u64>,
    pub plain: Range<usize>,
    /// Whether the plain bytes are stored as they are.
    pub is_verbatim: bool,
}

/// Finds the windows that hold the `wanted` ranges, which are ordered by their starts. `chunk` is the offset of the
/// page's chunk in the file.
pub(super) fn windows(
    page: &PageMap,
    chunk: u64,
    wanted: impl IntoIterator<Item = Range<usize>>,
) -> Option<Vec<Window>> {
    let (start, body, end) = (chunk + u64::from(page.offset), chunk + page.body().start, chunk + page.body().end);
    let (prefix, length) = (page.prefix as usize, page.plain_length as usize);
    let compressed = |stored, plain| Window { stored, plain, is_verbatim: false };
    let mut windows: Vec<Window> = Vec::new();
    for plain in wanted.into_iter().filter(|plain| !plain.is_empty()) {
        if windows.last().is_some_and(|last| plain.end <= last.plain.end) {
            continue;
        }
        (plain.end <= length).then_some(())?;
        let mut window = match &page.storage {
            Storage::Whole => compressed(start..end, 0..length),
            Storage::Snappy(cuts) if plain.start >= prefix => snappy_window(cuts, body, plain)?,
            Storage::Zstd if plain.start >= prefix => compressed(body + prefix as u64..end, prefix..plain.end),
            _ => Window::verbatim(body + plain.start as u64, plain),
        };
        // A window that goes back to a restart point may cover parts of literals that were to be read alone.
        while windows.pop_if(|last| last.is_verbatim && last.plain.start >= window.plain.start).is_some() {}
        if let Some(last) = windows.pop_if(|last| last.is_continued_by(&window)) {
            (window.stored.start, window.plain.start) = (last.stored.start, last.plain.start);
        }
        windows.push(window);
    }
    let is_in_page = |Window { stored, .. }: &Window| start <= stored.start && !stored.is_empty() && stored.end <= end;
    windows.iter().all(is_in_page).then_some(windows)
}

/// The window from the last restart point before `wanted` to the first cut after it, or just its part of a literal.
fn snappy_window(cuts: &[Cut], body: u64, wanted: Range<usize>) -> Option<Window> {
    let (before, after) = cuts.split_at(cuts.partition_point(|cut| (cut.plain as usize) < wanted.end));
    let (end, stored_end) = after.first().map(|cut| (cut, body + u64::from(cut.stored)))?;
    let rest = (end.plain as usize).checked_sub(wanted.start)?;
    if rest <= end.literal as usize {
        return Some(Window::verbatim(stored_end.checked_sub(rest as u64)?, wanted));
    }
    let from = before.iter().rfind(|cut| cut.is_restart && cut.plain as usize <= wanted.start)?;
    let plain = from.plain as usize..end.plain as usize;
    Some(Window { stored: body + u64::from(from.stored)..stored_end, plain, is_verbatim: false })
}

impl Window {
    fn verbatim(stored_start: u64, plain: Range<usize>) -> Self {
        Self { stored: stored_start..stored_start + plain.len() as u64, plain, is_verbatim: true }
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        match (self.is_verbatim, next.is_verbatim) {
            // Between two literals lies a tag, which is stored but not plain.
            (true, true) => {
                next.plain.start <= self.plain.end + VERBATIM_GAP
                    && next.stored.start.wrapping_sub(self.stored.start) == (next.plain.start - self.plain.start) as u64
            }
            (false, false) => (self.stored.start..=self.stored.end).contains(&next.stored.start),
            _ => false,
        }
    }

    /// Extends a compressed window to the next restart point or the page's end. `None` if the map is inconsistent.
    pub fn widened(&self, page: &PageMap, chunk: u64) -> Option<Self> {
        let cuts = if let Storage::Snappy(cuts) = &page.storage { cuts.as_slice() } else { &[] };
        let later = &cuts[cuts.partition_point(|cut| (cut.plain as usize) < self.plain.end)..];
        let next = later.iter().find(|cut| cut.is_restart).map(|cut| (cut.stored, cut.plain));
        let (stored, plain) = next.unwrap_or((page.stored_length, page.plain_length));
        let stored_end = chunk + page.body().start + u64::from(stored);
        let is_consistent =
            stored <= page.stored_length && stored_end >= self.stored.end && plain as usize >= self.plain.end;
        is_consistent.then_some(Self {
            stored: self.stored.start..stored_end,
            plain: self.plain.start..plain as usize,
            is_verbatim: false,
        })
    }
}
