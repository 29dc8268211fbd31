//! Reads some rows of one column chunk: first its data pages, and then the dictionary entries that they refer to.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;

use super::build::stored_range;
use super::extract::{Cell, Selection};
use super::map::{ChunkMap, Coding, PageMap, Width};
use super::plain::{CachePolicy, PlainBytes, WindowReader};
use super::window::windows;
use crate::cache::{Cached, Name};
use crate::table::fetch::WantedRows;

/// A dictionary of up to this many plain bytes is read whole, and cached.
const SMALL_DICTIONARY: usize = 64 << 10;
/// On a remote store a larger one is too, to save a round trip, if all row groups' dictionaries fit in this size.
const REMOTE_DICTIONARIES: usize = 32 << 20;

/// A cache marker: part of this dictionary has been fetched before.
struct SeenBefore;

impl Cached for SeenBefore {
    fn bytes(&self) -> usize {
        0
    }
}

struct PageRead<'a> {
    selection: Selection<'a>,
    reader: WindowReader<'a>,
}

enum Dictionary<'a> {
    /// Not read, unless codes turn up.
    Unread,
    /// To be read in the next round: whole along with the pages, or after them and only where their codes point.
    Planned(WindowReader<'a>),
    Read(PlainBytes),
}

pub(super) struct Column<'a> {
    read: &'a WantedRows,
    chunk: &'a ColumnChunkMetaData,
    map: &'a ChunkMap,
    width: Width,
    start: u64,
    pages: Vec<PageRead<'a>>,
    dictionary: Dictionary<'a>,
    cells: Vec<Cell>,
    /// The dictionary codes among the cells, ascending and distinct.
    codes: Vec<usize>,
}

impl<'a> Column<'a> {
    pub fn try_new(read: &'a WantedRows, leaf: usize, mut rows: &[usize]) -> Option<Self> {
        let chunk = read.file.columns.file.metadata().row_group(read.row_group).column(leaf);
        let map = read.file.seek_map.as_ref()?.chunk(read.row_group, leaf)?;
        let Range { start, end } = stored_range(chunk)?;
        let mut offset = start + map.dictionary.as_ref().map_or(0, PageMap::extent);
        let mut pages = Vec::new();
        let mut first_row = 0;
        let mut mapped = map.pages.iter();
        while !rows.is_empty() {
            let page = mapped.next()?;
            let end_row = first_row + page.rows();
            let page_rows = rows.split_off(..rows.partition_point(|row| *row < end_row))?;
            if !page_rows.is_empty() {
                let selection = Selection::new(page, page_rows.iter().map(|row| row - first_row).collect())?;
                // A window of PLAIN values holds too few rows to be needed again soon, and costs little to read.
                let is_cheap =
                    read.file.listing.is_local && page.storage.seeks_within_pages() && page.coding == Coding::Plain;
                let policy = if is_cheap { CachePolicy::Never } else { CachePolicy::OnSecondRead };
                pages.push(PageRead { reader: plan_read(&selection, offset, read, policy)?, selection });
            }
            offset += page.extent();
            first_row = end_row;
        }
        let has_codes = pages.iter().any(|read| read.selection.page.coding != Coding::Plain);
        let dictionary = match map.dictionary.as_ref().filter(|page| has_codes && should_read_whole(page, start, read))
        {
            Some(page) => {
                let whole = windows(page, start, std::iter::once(0..page.plain_length()))?;
                Dictionary::Planned(WindowReader::new(&read.file, page, start, whole, CachePolicy::WholePage))
            }
            None => Dictionary::Unread,
        };
        let width = Width::of(chunk.column_descr()).filter(|_| offset <= end)?;
        Some(Self { read, chunk, map, width, start, pages, dictionary, cells: Vec::new(), codes: Vec::new() })
    }

    /// The file ranges that the next round needs.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let dictionary = match &self.dictionary {
            Dictionary::Planned(reader) => Some(reader),
            Dictionary::Unread | Dictionary::Read(_) => None,
        };
        dictionary.into_iter().chain(self.pages.iter().map(|page| &page.reader)).flat_map(WindowReader::ranges)
    }

    /// Round one: extracts the cells from the data pages, and plans the dictionary read.
    pub fn extract_cells(&mut self, fetched: &mut impl Iterator<Item = Bytes>) -> Option<()> {
        self.read_dictionary(fetched)?;
        for PageRead { selection, reader } in std::mem::take(&mut self.pages) {
            selection.extract(&reader.decode(self.chunk, fetched)?, self.width, &mut self.cells)?;
        }
        let codes = self.cells.iter().filter_map(|cell| if let Cell::Code(code) = cell { Some(*code) } else { None });
        self.codes = codes.sorted_unstable().dedup().collect();
        if !self.codes.is_empty() && matches!(self.dictionary, Dictionary::Unread) {
            let reader = plan_read(&self.entries_wanted()?, self.start, self.read, CachePolicy::OnFirstRead)?;
            self.dictionary = Dictionary::Planned(reader);
        }
        Some(())
    }

    /// Round two: replaces each code with its dictionary entry.
    pub fn into_cells(mut self, fetched: &mut impl Iterator<Item = Bytes>) -> Option<Vec<Cell>> {
        self.read_dictionary(fetched)?;
        if let Dictionary::Read(plain) = &self.dictionary
            && !self.codes.is_empty()
        {
            let mut entries = Vec::with_capacity(self.codes.len());
            self.entries_wanted()?.extract(plain, self.width, &mut entries)?;
            for cell in &mut self.cells {
                if let Cell::Code(code) = cell {
                    *cell = entries[self.codes.binary_search(code).ok()?].clone();
                }
            }
        }
        let bytes: usize =
            self.cells.iter().map(|cell| if let Cell::Value(value) = cell { value.len() } else { 0 }).sum();
        (self.cells.len() <= 1 || bytes <= 4 * self.read.batch.bytes).then_some(self.cells)
    }

    fn entries_wanted(&self) -> Option<Selection<'a>> {
        Selection::new(self.map.dictionary.as_ref()?, self.codes.clone())
    }

    fn read_dictionary(&mut self, fetched: &mut impl Iterator<Item = Bytes>) -> Option<()> {
        self.dictionary = match std::mem::replace(&mut self.dictionary, Dictionary::Unread) {
            Dictionary::Planned(reader) => Dictionary::Read(reader.decode(self.chunk, fetched)?),
            other => other,
        };
        Some(())
    }
}

/// Plans the read of `selection` from the page at the file offset `start`.
fn plan_read<'a>(
    selection: &Selection<'a>,
    start: u64,
    read: &'a WantedRows,
    small_fetch_policy: CachePolicy,
) -> Option<WindowReader<'a>> {
    let policy = if read.is_small_fetch { small_fetch_policy } else { CachePolicy::Never };
    let windows = windows(selection.page, start, selection.needed_ranges())?;
    Some(WindowReader::new(&read.file, selection.page, start, windows, policy))
}

/// Whether to read a whole dictionary. A large one must have been needed before, so one query fetches no extra bytes.
fn should_read_whole(dictionary: &PageMap, start: u64, read: &WantedRows) -> bool {
    let length = dictionary.plain_length();
    if !dictionary.storage.seeks_within_pages() || length <= SMALL_DICTIONARY {
        return true;
    }
    let file = &read.file;
    let row_groups = file.listing.files.len() * file.footer.metadata.num_row_groups();
    if file.listing.is_local || !read.is_small_fetch || length.saturating_mul(row_groups) > REMOTE_DICTIONARIES {
        return false;
    }
    let name = Name { of: &file.cache_key, part: start };
    let was_seen = file.cache.get::<SeenBefore>(name).is_some();
    if !was_seen {
        file.cache.insert(name, SeenBefore);
    }
    was_seen
}
