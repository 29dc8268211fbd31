//! Reads some rows of one column chunk: first its data pages, and then the dictionary entries that they refer to.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::extracted::Extracted;
use super::files::Sources;
use super::map::{ChunkMap, Coding, Leaf, PageMap};
use super::page_read::{PageBytes, PageRead};
use super::plain::{CachePolicy, PlainBytes, WindowReader};
use super::selection::Selection;
use super::window::windows;
use crate::cache::{CacheKind, Cached, Name, with_fragmentation};
use crate::table::fetch::{OpenFile, WantedRows};

/// A dictionary of up to this many plain bytes is read whole, and cached.
pub(super) const SMALL_DICTIONARY: usize = 64 << 10;
/// On a remote store a larger one is too, to save a round trip, if all row groups' dictionaries fit in this size.
const REMOTE_DICTIONARIES: usize = 32 << 20;

/// A cache marker: part of this dictionary has been fetched before.
struct SeenBefore;

impl Cached for SeenBefore {
    const CACHE_KIND: CacheKind = CacheKind::Other;

    fn bytes(&self) -> usize {
        0
    }
}

/// A column chunk, and how it is to be read.
pub(super) struct Chunk<'a> {
    pub metadata: &'a ColumnChunkMetaData,
    pub map: &'a ChunkMap,
    /// Its offset in the file, and that of its records among the map's.
    pub start: u64,
    pub records_start: u64,
    /// The fetch, whose cache is used. `None` while a new map is checked.
    pub fetch: Option<&'a WantedRows>,
    pub uses_checkpoints: bool,
    /// The most bytes that are extracted.
    pub max_bytes: usize,
}

impl<'a> Chunk<'a> {
    pub fn open_file(&self) -> Option<&'a OpenFile> {
        self.fetch.map(|fetch| fetch.file.as_ref())
    }

    fn holds(&self, page: &PageMap) -> bool {
        page.body().end <= self.metadata.compressed_size() as u64
    }

    /// Whether the cache could hold the dictionaries of the fetch's columns, in all of the table's row groups.
    fn dictionaries_fit(&self) -> bool {
        self.open_file().is_some_and(|file| {
            let row_groups = file.listing.files.len() * file.footer.metadata.num_row_groups();
            let bytes = with_fragmentation(file.dictionary_bytes()).saturating_mul(row_groups);
            bytes as u64 <= file.cache.shared.capacity()
        })
    }

    /// A larger fetch caches no windows, since it would only evict everything else.
    fn policy(&self, if_small: CachePolicy) -> CachePolicy {
        if self.fetch.is_some_and(|fetch| fetch.is_small_fetch) { if_small } else { CachePolicy::Never }
    }
}

enum Dictionary<'a> {
    /// Not read, unless codes turn up.
    Unread,
    /// To be read whole, along with the pages.
    Whole(WindowReader<'a>),
    Read(PlainBytes),
    /// To be read after the pages, and only where their codes point.
    Entries(PageRead<'a>),
}

pub(super) struct Column<'a> {
    chunk: Chunk<'a>,
    leaf: Leaf,
    pages: Vec<PageRead<'a>>,
    dictionary: Dictionary<'a>,
    /// The dictionary entries that the rows refer to.
    entries: Vec<usize>,
    output: Extracted,
}

impl<'a> Column<'a> {
    pub fn try_new(chunk: Chunk<'a>, mut rows: &[usize]) -> Option<Self> {
        let leaf = Leaf::of(chunk.metadata.column_descr())?;
        let is_local = chunk.open_file().is_some_and(|file| file.listing.is_local);
        let (mut pages, mut has_codes) = (Vec::new(), false);
        let mut later = chunk.map.pages.as_slice();
        while let Some(&row) = rows.first() {
            let mut at = later.partition_point(|page| page.first_row as usize <= row).checked_sub(1)?;
            while at > 0 && later[at].continues_row && later[at].first_row as usize == row {
                at -= 1;
            }
            later = &later[at..];
            let page = later.split_off_first().filter(|page| chunk.holds(page) && page.first_row as usize <= row)?;
            let (first_row, end_row) = (page.first_row as usize, page.first_row as usize + page.rows());
            (row < end_row).then_some(())?;
            let own_rows = rows.iter().take_while(|row| **row < end_row).map(|row| row - first_row);
            // A window of PLAIN values holds too few rows to be needed again soon, and costs little to read.
            let is_cheap = is_local && page.has_short_windows() && !matches!(page.coding, Coding::Runs(_));
            let policy = chunk.policy(if is_cheap { CachePolicy::Never } else { CachePolicy::OnSecondRead });
            pages.push(PageRead::plan(Selection::new(page, leaf, own_rows)?, &chunk, policy, chunk.uses_checkpoints)?);
            has_codes |= matches!(page.coding, Coding::Runs(_));
            // The last row is wanted again if it goes on in the next page.
            let next_row = later.first().map_or(end_row, |next| end_row.min(next.first_row as usize));
            rows = &rows[rows.partition_point(|row| *row < next_row)..];
        }
        let dictionary = match &chunk.map.dictionary {
            Some(page) if !chunk.holds(page) => return None,
            Some(page) if has_codes && should_read_whole(page, &chunk) => {
                let whole = windows(page, chunk.start, std::iter::once(0..page.plain_length as usize))?;
                Dictionary::Whole(WindowReader::new(
                    chunk.open_file(),
                    page,
                    chunk.start,
                    whole,
                    CachePolicy::WholePage,
                ))
            }
            _ => Dictionary::Unread,
        };
        Some(Self {
            output: Extracted::new(leaf, chunk.max_bytes),
            chunk,
            leaf,
            pages,
            dictionary,
            entries: Vec::new(),
        })
    }

    /// Appends the file ranges that the next round needs.
    pub fn add_ranges(&self, ranges: &mut Vec<Range<u64>>) {
        match &self.dictionary {
            Dictionary::Whole(reader) => ranges.extend(reader.ranges()),
            Dictionary::Entries(read) => ranges.extend(read.ranges()),
            Dictionary::Unread | Dictionary::Read(_) => {}
        }
        ranges.extend(self.pages.iter().flat_map(PageRead::ranges));
    }

    /// Round one: extracts the rows from the data pages, and plans the dictionary read.
    pub fn read_pages(&mut self, fetched: &mut impl Iterator<Item = Bytes>, sources: Sources) -> Option<()> {
        if let Dictionary::Whole(reader) = std::mem::replace(&mut self.dictionary, Dictionary::Unread) {
            self.dictionary = Dictionary::Read(reader.decode(self.chunk.metadata, fetched)?);
        }
        for page in std::mem::take(&mut self.pages) {
            page.extract(&self.chunk, fetched, sources, &mut self.output)?;
        }
        self.entries = self.output.wanted_entries();
        if !self.entries.is_empty() && matches!(self.dictionary, Dictionary::Unread) {
            let policy = self.chunk.policy(CachePolicy::OnFirstRead);
            let entries = self.select_entries()?;
            // A cached window is faster still, and a short one has repaid its decoding after a few reads.
            let will_be_cached =
                policy != CachePolicy::Never && entries.page.has_short_windows() && self.chunk.dictionaries_fit();
            let policy =
                if will_be_cached && self.chunk.uses_checkpoints { CachePolicy::WidenedAtOnce } else { policy };
            let uses_checkpoints = self.chunk.uses_checkpoints && !will_be_cached;
            self.dictionary = Dictionary::Entries(PageRead::plan(entries, &self.chunk, policy, uses_checkpoints)?);
        }
        Some(())
    }

    /// Round two: replaces each code with its dictionary entry.
    pub fn finish(mut self, fetched: &mut impl Iterator<Item = Bytes>, sources: Sources) -> Option<Extracted> {
        if !self.entries.is_empty() {
            let mut dictionary = Extracted::new(self.leaf.in_dictionary(), self.chunk.max_bytes);
            match std::mem::replace(&mut self.dictionary, Dictionary::Unread) {
                Dictionary::Read(plain) => {
                    self.select_entries()?.extract(&mut PageBytes::Decoded(&plain), &mut dictionary)?
                }
                Dictionary::Entries(read) => read.extract(&self.chunk, fetched, sources, &mut dictionary)?,
                Dictionary::Unread | Dictionary::Whole(_) => return None,
            }
            self.output.look_up(&self.entries, &dictionary.values)?;
        }
        Some(self.output)
    }

    fn select_entries(&self) -> Option<Selection<'a>> {
        Selection::new(self.chunk.map.dictionary.as_ref()?, self.leaf.in_dictionary(), self.entries.iter().copied())
    }
}

/// Whether to read a whole dictionary. A large one must have been needed before, so one query fetches no extra bytes.
fn should_read_whole(dictionary: &PageMap, chunk: &Chunk) -> bool {
    let length = dictionary.plain_length as usize;
    let can_seek = dictionary.has_short_windows() || (chunk.uses_checkpoints && dictionary.checkpoints.is_some());
    if !can_seek || length <= SMALL_DICTIONARY {
        return true;
    }
    let Some(WantedRows { file, is_small_fetch: true, .. }) = chunk.fetch else {
        return false;
    };
    let row_groups = file.listing.files.len() * file.footer.metadata.num_row_groups();
    if file.listing.is_local || length.saturating_mul(row_groups) > REMOTE_DICTIONARIES {
        return false;
    }
    let name = Name { of: &file.cache_key, part: chunk.start };
    let was_seen = file.cache.get::<SeenBefore>(name).is_some();
    if !was_seen {
        file.cache.insert(name, SeenBefore);
    }
    was_seen
}
