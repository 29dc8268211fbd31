//! The plain bytes of a page's windows: decoded from the file, or found in the cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::map::{PageMap, Storage};
use super::snappy;
use super::window::Window;
use crate::cache::{Cached, Name, with_fragmentation};
use crate::table::fetch::OpenFile;
use crate::table::{decompress_zstd, pages_in};

/// A page that decodes only from its start may be far longer. It is then worth its room only if its values are narrow.
const LONGEST_STRETCH: usize = 192 << 10;
const NARROW_VALUE: usize = 16;

/// What of a page belongs in the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeping {
    Nothing,
    /// Whatever has had to be decompressed twice.
    Repeats,
    /// Whatever has been decompressed. This suits a dictionary, which all rows of its chunk share.
    Stretches,
    /// Its one window, which is all of it.
    Whole,
}

/// The plain bytes from the start of a window on. With none, it only says that the window has been read.
struct Decoded(Bytes);

impl Cached for Decoded {
    fn bytes(&self) -> usize {
        with_fragmentation(self.0.len())
    }
}

pub(super) struct Reading<'a> {
    file: &'a OpenFile,
    page: &'a PageMap,
    parts: Vec<Part>,
}

struct Part {
    window: Window,
    is_kept: bool,
    cached: Option<Bytes>,
}

fn name_of<'a>(window: &Window, file: &'a OpenFile) -> Name<'a> {
    Name { of: &file.cache_key, part: window.stored.start }
}

fn is_worth_its_room(stretch: &Window, page: &PageMap, file: &OpenFile) -> bool {
    let length = stretch.plain.len();
    // What hardly compresses is as quickly copied from the disk's own cache.
    let is_costly =
        !file.listing.is_local || (stretch.stored.end - stretch.stored.start) as usize <= length - length / 8;
    is_costly && (length <= LONGEST_STRETCH || page.plain_length() <= NARROW_VALUE * page.rows())
}

impl<'a> Reading<'a> {
    /// `start` is the page's offset in the file.
    pub fn new(file: &'a OpenFile, page: &'a PageMap, start: u64, windows: Vec<Window>, keeping: Keeping) -> Self {
        let goes_by_stretch = matches!(keeping, Keeping::Repeats | Keeping::Stretches);
        let part = |window: Window| {
            let stretch = (goes_by_stretch && !window.is_verbatim).then(|| window.widened(page, start));
            let stretch = stretch.filter(|own| is_worth_its_room(own, page, file));
            if keeping != Keeping::Whole && stretch.is_none() {
                return Part { window, is_kept: false, cached: None };
            }
            let name = name_of(&window, file);
            match file.cache.get::<Decoded>(name) {
                Some(known) if known.0.len() >= window.plain.len() => {
                    Part { window, is_kept: true, cached: Some(known.0.clone()) }
                }
                None if keeping == Keeping::Repeats => {
                    file.cache.insert(name, Decoded(Bytes::new()));
                    Part { window, is_kept: false, cached: None }
                }
                // A first read decodes no more than it needs. A second shows the stretch to be worth having whole.
                None => Part { window, is_kept: true, cached: None },
                Some(_) => Part { window: stretch.unwrap_or(window), is_kept: true, cached: None },
            }
        };
        Self { file, page, parts: windows.into_iter().map(part).collect() }
    }

    /// What it needs of the file.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().filter(|part| part.cached.is_none()).map(|part| part.window.stored.clone())
    }

    /// Takes the bytes of each of its ranges from `fetched`.
    pub fn decode(self, chunk: &ColumnChunkMetaData, fetched: &mut impl Iterator<Item = Bytes>) -> Option<PlainBytes> {
        let Self { file, page, parts } = self;
        let decode = |Part { window, is_kept, cached }| {
            if let Some(bytes) = cached {
                return Some(PlainPart { start: window.plain.start, bytes });
            }
            let stored = fetched.next()?;
            let bytes = match &page.storage {
                // A copy keeps no larger read alive.
                _ if window.is_verbatim && is_kept => Bytes::copy_from_slice(&stored),
                _ if window.is_verbatim => stored,
                Storage::Snappy { .. } => snappy::decode(&stored, window.plain.len())?.into(),
                Storage::Zstd { .. } => decompress_zstd(&stored, window.plain.len())?.into(),
                Storage::Whole | Storage::Uncompressed => {
                    let whole = 0..stored.len();
                    let mut pages =
                        pages_in(Arc::new(stored), whole, chunk.column_descr_ptr(), chunk.compression()).ok()?;
                    pages.next()?.ok()?.buffer().clone()
                }
            };
            let bytes = Some(bytes).filter(|bytes| bytes.len() == window.plain.len())?;
            if is_kept {
                file.cache.insert(name_of(&window, file), Decoded(bytes.clone()));
            }
            Some(PlainPart { start: window.plain.start, bytes })
        };
        parts.into_iter().map(decode).collect::<Option<_>>().map(PlainBytes)
    }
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
    pub fn get(&self, range: Range<usize>) -> Option<Bytes> {
        if range.is_empty() {
            return Some(Bytes::new());
        }
        let PlainPart { start, bytes } = self.0[..self.0.partition_point(|part| part.start <= range.start)].last()?;
        (range.end - start <= bytes.len()).then(|| bytes.slice(range.start - start..range.end - start))
    }
}
