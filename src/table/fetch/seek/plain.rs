//! Gets the plain (decompressed) bytes of a page's windows, from the file or the cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::cuts;
use super::map::{PageMap, Storage};
use super::window::Window;
use crate::cache::{CacheKind, Cached, Name, with_fragmentation};
use crate::table::fetch::OpenFile;
use crate::table::{decompress_zstd, read_pages};

/// A longer window, as of a page that decodes only from its start, is cached only if its values are narrow.
const MAX_CACHED_WINDOW: usize = 192 << 10;
const NARROW_VALUE: usize = 16;

/// When a page's decompressed windows are cached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CachePolicy {
    Never,
    /// Cache a window when it has to be decompressed again.
    OnSecondRead,
    /// Cache a window at once. This suits a dictionary, which all rows of its chunk share.
    OnFirstRead,
    /// The same, and decode up to the next restart point, since the rest is sure to be needed before it is evicted.
    WidenedAtOnce,
    /// Cache the page's only window, which covers all of it.
    WholePage,
}

/// Cached plain bytes, from the start of a window on. If empty, it only records that the window has been read.
struct Decoded(Bytes);

impl Cached for Decoded {
    const CACHE_KIND: CacheKind = CacheKind::DataPages;

    fn bytes(&self) -> usize {
        with_fragmentation(self.0.len())
    }
}

pub(super) struct WindowReader<'a> {
    /// Whose cache is used, if any.
    file: Option<&'a OpenFile>,
    page: &'a PageMap,
    parts: Vec<Part>,
}

struct Part {
    window: Window,
    is_cacheable: bool,
    cached: Option<Bytes>,
}

fn cache_name<'a>(window: &Window, file: &'a OpenFile) -> Name<'a> {
    Name { of: &file.cache_key, part: window.stored.start }
}

fn is_worth_caching(widened: &Window, page: &PageMap, file: &OpenFile) -> bool {
    let length = widened.plain.len();
    // Data that hardly compresses is as quickly copied from the operating system's cache.
    let is_costly =
        !file.listing.is_local || (widened.stored.end - widened.stored.start) as usize <= length - length / 8;
    is_costly && (length <= MAX_CACHED_WINDOW || page.plain_length as usize <= NARROW_VALUE * page.rows())
}

impl<'a> WindowReader<'a> {
    /// Plans the read of `windows`. `start` is the offset of the page's chunk in the file.
    pub fn new(
        file: Option<&'a OpenFile>,
        page: &'a PageMap,
        start: u64,
        windows: Vec<Window>,
        policy: CachePolicy,
    ) -> Self {
        let may_widen = !matches!(policy, CachePolicy::Never | CachePolicy::WholePage);
        let part = |window: Window| {
            let Some(file) = file else {
                return Part { window, is_cacheable: false, cached: None };
            };
            let widened = (may_widen && !window.is_verbatim).then(|| window.widened(page, start)).flatten();
            let widened = widened.filter(|widened| is_worth_caching(widened, page, file));
            if policy != CachePolicy::WholePage && widened.is_none() {
                return Part { window, is_cacheable: false, cached: None };
            }
            let name = cache_name(&window, file);
            let is_enough = |known: &Decoded| known.0.len() >= window.plain.len();
            match file.cache.get_counting(name, is_enough) {
                Some(known) if is_enough(&known) => Part { window, is_cacheable: true, cached: Some(known.0.clone()) },
                None if policy == CachePolicy::OnSecondRead => {
                    file.cache.insert(name, Decoded(Bytes::new()));
                    Part { window, is_cacheable: false, cached: None }
                }
                // A first read decodes no more than it needs. A second shows that the widened window is worth caching.
                None if policy != CachePolicy::WidenedAtOnce => Part { window, is_cacheable: true, cached: None },
                _ => Part { window: widened.unwrap_or(window), is_cacheable: true, cached: None },
            }
        };
        Self { file, page, parts: windows.into_iter().map(part).collect() }
    }

    /// The file ranges that must be fetched.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().filter(|part| part.cached.is_none()).map(|part| part.window.stored.clone())
    }

    /// Decodes the windows, taking the bytes of each of [`Self::ranges`] from `fetched`.
    pub fn decode(self, chunk: &ColumnChunkMetaData, fetched: &mut impl Iterator<Item = Bytes>) -> Option<PlainBytes> {
        let Self { file, page, parts } = self;
        let decode = |Part { window, is_cacheable, cached }| {
            if let Some(bytes) = cached {
                return Some(PlainPart { start: window.plain.start, bytes });
            }
            let stored = fetched.next()?;
            let bytes = match &page.storage {
                // Copy, so that the cache does not keep a larger read alive.
                _ if window.is_verbatim && is_cacheable => Bytes::copy_from_slice(&stored),
                _ if window.is_verbatim => stored,
                Storage::Snappy(_) => cuts::decode(&stored, window.plain.len())?.into(),
                Storage::Zstd => decompress_zstd(&stored, window.plain.len())?.into(),
                Storage::Whole | Storage::Uncompressed => {
                    let whole = 0..stored.len();
                    let mut pages =
                        read_pages(Arc::new(stored), whole, chunk.column_descr_ptr(), chunk.compression()).ok()?;
                    pages.next()?.ok()?.buffer().clone()
                }
            };
            let bytes = Some(bytes).filter(|bytes| bytes.len() == window.plain.len())?;
            if let (true, Some(file)) = (is_cacheable, file) {
                file.cache.insert(cache_name(&window, file), Decoded(bytes.clone()));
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
    pub fn whole(bytes: Bytes) -> Self {
        Self(vec![PlainPart { start: 0, bytes }])
    }

    /// The part that has all of `range`, and where that lies in it.
    fn find(&self, range: Range<usize>) -> Option<(&Bytes, Range<usize>)> {
        let parts = &self.0[..self.0.partition_point(|part| part.start <= range.start)];
        let PlainPart { start, bytes } = parts.last().filter(|part| part.start <= range.start)?;
        (range.end - start <= bytes.len()).then(|| (bytes, range.start - start..range.end - start))
    }

    pub fn slice(&self, range: Range<usize>) -> Option<&[u8]> {
        self.find(range).map(|(bytes, within)| &bytes[within])
    }

    pub fn get(&self, range: Range<usize>) -> Option<Bytes> {
        if range.is_empty() { Some(Bytes::new()) } else { self.find(range).map(|(bytes, within)| bytes.slice(within)) }
    }
}
