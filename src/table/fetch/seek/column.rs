//! Reading some rows of one column chunk: its pages, and then what their codes need of its dictionary.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;

use super::build::stored_range;
use super::cut::{Cell, Selection};
use super::map::{ChunkMap, Coding, PageMap, Width};
use super::plain::{Keeping, PlainBytes, Reading};
use super::window::windows;
use crate::cache::{Cached, Name};
use crate::table::fetch::WantedRows;

/// A dictionary of up to this many plain bytes is read whole, and cached.
const SMALL_DICTIONARY: usize = 64 << 10;
/// On a remote store so is a larger one, which saves a round trip, if those of all row groups come to no more.
const REMOTE_DICTIONARIES: usize = 32 << 20;

/// Remembers that a part of a dictionary has been fetched.
struct Consulted;

impl Cached for Consulted {
    fn bytes(&self) -> usize {
        0
    }
}

struct PageRead<'a> {
    selection: Selection<'a>,
    reading: Reading<'a>,
}

enum Dictionary<'a> {
    /// Not read, unless codes turn up.
    Unread,
    /// To be read whole, along with the pages.
    Early(Reading<'a>),
    /// To be read after them, as far as their codes need.
    Late(Reading<'a>),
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
    /// Those among the cells, ascending and distinct.
    codes: Vec<usize>,
}

impl<'a> Column<'a> {
    pub fn try_new(read: &'a WantedRows, leaf: usize, mut rows: &[usize]) -> Option<Self> {
        let chunk = read.file.columns.file.metadata().row_group(read.row_group).column(leaf);
        let map = read.file.seek_map.as_ref()?.chunk(read.row_group, leaf)?;
        let stored = stored_range(chunk)?;
        let mut offset = stored.start + map.dictionary.as_ref().map_or(0, PageMap::extent);
        let mut pages = Vec::new();
        let mut first_row = 0;
        let mut mapped = map.pages.iter();
        while !rows.is_empty() {
            let page = mapped.next()?;
            let end_row = first_row + page.rows();
            let own = rows.split_off(..rows.partition_point(|row| *row < end_row))?;
            if !own.is_empty() {
                let selection = Selection::new(page, own.iter().map(|row| row - first_row).collect())?;
                // A stretch of plain values holds too few rows to be needed again soon, and costs little to read.
                let is_cheap =
                    read.file.listing.is_local && page.storage.seeks_within_pages() && page.coding == Coding::Plain;
                let keeping = if is_cheap { Keeping::Nothing } else { Keeping::Repeats };
                pages.push(PageRead { reading: reading_of(&selection, offset, read, keeping)?, selection });
            }
            offset += page.extent();
            first_row = end_row;
        }
        let has_codes = pages.iter().any(|own| own.selection.page.coding != Coding::Plain);
        let dictionary = match map.dictionary.as_ref().filter(|own| has_codes && is_read_whole(own, stored.start, read))
        {
            Some(page) => {
                let whole = windows(page, stored.start, std::iter::once(0..page.plain_length()))?;
                Dictionary::Early(Reading::new(&read.file, page, stored.start, whole, Keeping::Whole))
            }
            None => Dictionary::Unread,
        };
        let width = Width::of(chunk.column_descr()).filter(|_| offset <= stored.end)?;
        Some(Self {
            read,
            chunk,
            map,
            width,
            start: stored.start,
            pages,
            dictionary,
            cells: Vec::new(),
            codes: Vec::new(),
        })
    }

    /// What its next step needs of the file.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let dictionary = match &self.dictionary {
            Dictionary::Early(reading) | Dictionary::Late(reading) => Some(reading),
            Dictionary::Unread | Dictionary::Read(_) => None,
        };
        dictionary.into_iter().chain(self.pages.iter().map(|page| &page.reading)).flat_map(Reading::ranges)
    }

    /// The first step: it cuts out the cells, and works out what they need of the dictionary.
    pub fn cut_pages(&mut self, fetched: &mut impl Iterator<Item = Bytes>) -> Option<()> {
        self.read_dictionary(fetched)?;
        for PageRead { selection, reading } in std::mem::take(&mut self.pages) {
            selection.cut(&reading.decode(self.chunk, fetched)?, self.width, &mut self.cells)?;
        }
        let codes = self.cells.iter().filter_map(|cell| if let Cell::Code(code) = cell { Some(*code) } else { None });
        self.codes = codes.sorted_unstable().dedup().collect();
        if !self.codes.is_empty() && matches!(self.dictionary, Dictionary::Unread) {
            self.dictionary =
                Dictionary::Late(reading_of(&self.entries_wanted()?, self.start, self.read, Keeping::Stretches)?);
        }
        Some(())
    }

    /// The second: it looks the codes up.
    pub fn into_cells(mut self, fetched: &mut impl Iterator<Item = Bytes>) -> Option<Vec<Cell>> {
        self.read_dictionary(fetched)?;
        if let Dictionary::Read(plain) = &self.dictionary
            && !self.codes.is_empty()
        {
            let mut entries = Vec::with_capacity(self.codes.len());
            self.entries_wanted()?.cut(plain, self.width, &mut entries)?;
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
            Dictionary::Early(reading) | Dictionary::Late(reading) => {
                Dictionary::Read(reading.decode(self.chunk, fetched)?)
            }
            other => other,
        };
        Some(())
    }
}

/// Of the page at the file offset `start`.
fn reading_of<'a>(selection: &Selection<'a>, start: u64, read: &'a WantedRows, if_few: Keeping) -> Option<Reading<'a>> {
    let keeping = if read.are_few { if_few } else { Keeping::Nothing };
    Some(Reading::new(&read.file, selection.page, start, windows(selection.page, start, selection.needs())?, keeping))
}

/// A large one only once it is needed a second time, so that a single query fetches no more than it must.
fn is_read_whole(dictionary: &PageMap, start: u64, read: &WantedRows) -> bool {
    let length = dictionary.plain_length();
    if !dictionary.storage.seeks_within_pages() || length <= SMALL_DICTIONARY {
        return true;
    }
    let file = &read.file;
    let row_groups = file.listing.files.len() * file.footer.metadata.num_row_groups();
    if file.listing.is_local || !read.are_few || length.saturating_mul(row_groups) > REMOTE_DICTIONARIES {
        return false;
    }
    let name = Name { of: &file.cache_key, part: start };
    let was_consulted = file.cache.get::<Consulted>(name).is_some();
    if !was_consulted {
        file.cache.insert(name, Consulted);
    }
    was_consulted
}
