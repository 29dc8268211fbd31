//! From ranges of a page's plain bytes to the ranges of the file that hold them, and back.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::map::{Cut, PageMap, Storage};
use super::snappy;
use crate::cache::Cached;
use crate::table::pages_in;

/// A range of the file that decodes alone.
#[derive(Debug)]
pub(super) struct Window {
    pub stored: Range<u64>,
    plain: Range<usize>,
}

/// The windows of the page at the file offset `start` that hold the ascending `wanted` ranges.
pub(super) fn windows(page: &PageMap, start: u64, wanted: impl Iterator<Item = Range<usize>>) -> Option<Vec<Window>> {
    let body = start + u64::from(page.header_length);
    let mut windows: Vec<Window> = Vec::new();
    for plain in wanted.filter(|plain| !plain.is_empty()) {
        if windows.last().is_some_and(|last| plain.end <= last.plain.end) {
            continue;
        }
        let is_verbatim = page.storage.is_verbatim(plain.start);
        let end = start + page.extent();
        let window = match &page.storage {
            Storage::Whole => Window { stored: start..end, plain: 0..page.plain_length() },
            Storage::Snappy { prefix, cuts } if !is_verbatim => {
                between_cuts(cuts, body + u64::from(*prefix), *prefix as usize, plain)?
            }
            Storage::Zstd { prefix } if !is_verbatim => {
                Window { stored: body + u64::from(*prefix)..end, plain: *prefix as usize..plain.end }
            }
            _ => Window { stored: body + plain.start as u64..body + plain.end as u64, plain },
        };
        let is_continued = |last: &&mut Window| {
            window.stored.start <= last.stored.end && page.storage.is_verbatim(last.plain.start) == is_verbatim
        };
        match windows.last_mut().filter(is_continued) {
            Some(last) => {
                last.stored.end = window.stored.end;
                last.plain.end = window.plain.end;
            }
            None => windows.push(window),
        }
    }
    let is_inside =
        |window: &Window| window.stored.start < window.stored.end && window.stored.end <= start + page.extent();
    windows.iter().all(is_inside).then_some(windows)
}

/// From the last restart before `wanted` to the first cut after it.
fn between_cuts(cuts: &[Cut], mut stored: u64, mut plain: usize, wanted: Range<usize>) -> Option<Window> {
    let mut restart = None;
    for cut in cuts {
        stored += u64::from(cut.stored);
        plain += cut.plain as usize;
        if plain >= wanted.end {
            return restart
                .map(|from: Window| Window { stored: from.stored.start..stored, plain: from.plain.start..plain });
        }
        if cut.is_restart && plain <= wanted.start {
            restart = Some(Window { stored: stored..stored, plain: plain..plain });
        }
    }
    None
}

/// The first `length` plain bytes of a zstd stream.
fn zstd_start(stream: &[u8], length: usize) -> Option<Vec<u8>> {
    const LARGEST_RESERVED: usize = 4 << 20;
    let mut plain = Vec::with_capacity(length.min(LARGEST_RESERVED));
    zstd::Decoder::with_buffer(stream).ok()?.take(length as u64).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// The parts of a page's plain bytes that were read.
#[derive(Debug)]
pub(super) struct PlainBytes(Vec<PlainPart>);

#[derive(Debug)]
struct PlainPart {
    start: usize,
    bytes: Bytes,
}

impl PlainBytes {
    /// Takes the stored bytes of each window from `fetched`.
    pub fn decode(
        page: &PageMap,
        chunk: &ColumnChunkMetaData,
        windows: &[Window],
        fetched: impl Iterator<Item = Bytes>,
    ) -> Option<Self> {
        let decode = |(window, stored): (&Window, Bytes)| {
            let plain = match &page.storage {
                Storage::Whole => {
                    let whole = 0..stored.len();
                    let mut pages =
                        pages_in(Arc::new(stored), whole, chunk.column_descr_ptr(), chunk.compression()).ok()?;
                    pages.next()?.ok()?.buffer().clone()
                }
                storage if storage.is_verbatim(window.plain.start) => stored,
                Storage::Zstd { .. } => zstd_start(&stored, window.plain.len())?.into(),
                _ => snappy::decode(&stored, window.plain.len())?.into(),
            };
            (plain.len() == window.plain.len()).then_some(PlainPart { start: window.plain.start, bytes: plain })
        };
        windows.iter().zip(fetched).map(decode).collect::<Option<_>>().map(Self)
    }

    pub fn get(&self, range: Range<usize>) -> Option<Bytes> {
        if range.is_empty() {
            return Some(Bytes::new());
        }
        let PlainPart { start, bytes } = self.0[..self.0.partition_point(|part| part.start <= range.start)].last()?;
        (range.end - start <= bytes.len()).then(|| bytes.slice(range.start - start..range.end - start))
    }

    /// A copy that keeps no larger read alive.
    pub fn detached(&self) -> Self {
        Self(self.0.iter().map(|part| PlainPart { bytes: Bytes::copy_from_slice(&part.bytes), ..*part }).collect())
    }
}

impl Cached for PlainBytes {
    fn bytes(&self) -> usize {
        self.0.iter().map(|part| part.bytes.len()).sum()
    }
}
