//! Reading rows through a seek map, in at most two rounds of requests: pages, then dictionaries.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;

use super::build::stored_range;
use super::cut::{Cell, Selection, page_of};
use super::map::{ChunkMap, PageMap, Width};
use super::window::{PlainBytes, Window, windows};
use crate::table::fetch::WantedRows;
use crate::table::{OnePage, decode_pages};

/// With more than one row in this many wanted, the chunk reader's bulk decoding wins.
pub(crate) const DENSEST_SEEK: usize = 8;
/// A dictionary of up to this many plain bytes is read whole, and cached.
const SMALL_DICTIONARY: usize = 64 << 10;

/// Reads `rows` of the mapped columns `leaves`. Gives `None` if the file is not as its map describes
/// it, or if the values prove far larger than a batch: the chunk reader need not copy them.
pub(crate) async fn seek_columns(read: &WantedRows, leaves: &[usize], rows: &[usize]) -> Result<Option<RecordBatch>> {
    let group = read.file.columns.file.metadata().row_group(read.row_group);
    let column = |&leaf: &usize| {
        Column::try_new(leaf, group.column(leaf), read.file.seek_map.as_ref()?.chunk(read.row_group, leaf)?, rows)
    };
    let Some(mut columns) = leaves.iter().map(column).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) else {
        return Ok(None);
    };
    let pages = columns.iter().flat_map(|column| &column.pages);
    let mut fetched = read.fetch(pages.flat_map(PageRead::ranges).collect()).await?.into_iter();
    if columns.iter_mut().try_for_each(|column| column.cut_pages(&mut fetched, read)).is_none() {
        return Ok(None);
    }
    let dictionaries = columns.iter().flat_map(|column| &column.dictionary);
    let mut fetched = read.fetch(dictionaries.flat_map(|lookup| lookup.page.ranges()).collect()).await?.into_iter();
    let pages = columns
        .into_iter()
        .map(|column| Some(LeafPage { leaf: column.leaf, page: column.into_page(&mut fetched, read)? }));
    Ok(pages.collect::<Option<Vec<_>>>().and_then(|pages| decode(&pages, read, rows.len())))
}

struct LeafPage {
    leaf: usize,
    page: Page,
}

fn decode(pages: &[LeafPage], read: &WantedRows, rows: usize) -> Option<RecordBatch> {
    let file = &read.file.columns.file;
    let leaves = ProjectionMask::leaves(file.parquet_schema(), pages.iter().map(|page| page.leaf));
    let levels = parquet_to_arrow_field_levels(file.parquet_schema(), leaves, Some(file.schema().fields())).ok()?;
    let page_of = |wanted| pages.iter().find(|own| own.leaf == wanted).map(|own| own.page.clone());
    decode_pages(&levels, file.metadata(), rows, &|leaf| Ok(Box::new(OnePage(page_of(leaf))))).ok()
}

struct PageRead<'a> {
    selection: Selection<'a>,
    windows: Vec<Window>,
}

impl<'a> PageRead<'a> {
    fn try_new(page: &'a PageMap, start: u64, rows: Vec<usize>) -> Option<Self> {
        let selection = Selection::new(page, rows)?;
        Some(Self { windows: windows(page, start, selection.needs())?, selection })
    }

    fn ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        self.windows.iter().map(|window| window.stored.clone())
    }

    fn decode(&self, chunk: &ColumnChunkMetaData, fetched: impl Iterator<Item = Bytes>) -> Option<PlainBytes> {
        PlainBytes::decode(self.selection.page, chunk, &self.windows, fetched)
    }
}

struct DictionaryLookup<'a> {
    /// Ascending and distinct.
    codes: Vec<usize>,
    page: PageRead<'a>,
    /// Set if the whole dictionary belongs in the cache.
    cache_key: Option<String>,
    cached: Option<Arc<PlainBytes>>,
}

struct Column<'a> {
    leaf: usize,
    chunk: &'a ColumnChunkMetaData,
    map: &'a ChunkMap,
    width: Width,
    start: u64,
    pages: Vec<PageRead<'a>>,
    cells: Vec<Cell>,
    dictionary: Option<DictionaryLookup<'a>>,
}

impl<'a> Column<'a> {
    fn try_new(leaf: usize, chunk: &'a ColumnChunkMetaData, map: &'a ChunkMap, mut rows: &[usize]) -> Option<Self> {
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
                pages.push(PageRead::try_new(page, offset, own.iter().map(|row| row - first_row).collect())?);
            }
            offset += page.extent();
            first_row = end_row;
        }
        let width = Width::of(chunk.column_descr()).filter(|_| offset <= stored.end)?;
        Some(Self { leaf, chunk, map, width, start: stored.start, pages, cells: Vec::new(), dictionary: None })
    }

    /// Cuts out the cells, and works out what they need of the dictionary.
    fn cut_pages(&mut self, fetched: &mut impl Iterator<Item = Bytes>, read: &WantedRows) -> Option<()> {
        for page in &self.pages {
            page.selection.cut(&page.decode(self.chunk, &mut *fetched)?, self.width, &mut self.cells)?;
        }
        let codes = self.cells.iter().filter_map(|cell| if let Cell::Code(code) = cell { Some(*code) } else { None });
        let codes = codes.sorted_unstable().dedup().collect_vec();
        if codes.is_empty() {
            return Some(());
        }
        let dictionary = self.map.dictionary.as_ref()?;
        let mut page = PageRead::try_new(dictionary, self.start, codes.clone())?;
        let is_kept = !dictionary.storage.seeks_within_pages() || dictionary.plain_length() <= SMALL_DICTIONARY;
        let cache_key = is_kept.then(|| format!("{} {}", read.file.cache_key, self.start));
        let cached = cache_key.as_ref().and_then(|key| read.file.cache.get(key));
        if is_kept {
            let whole = cached.is_none().then(|| 0..dictionary.plain_length());
            page.windows = windows(dictionary, self.start, whole.into_iter())?;
        }
        self.dictionary = Some(DictionaryLookup { codes, page, cache_key, cached });
        Some(())
    }

    fn into_page(mut self, fetched: &mut impl Iterator<Item = Bytes>, read: &WantedRows) -> Option<Page> {
        if let Some(DictionaryLookup { codes, page, cache_key, cached }) = self.dictionary {
            let plain = match (cached, cache_key) {
                (Some(cached), _) => cached,
                (None, Some(key)) => read.file.cache.insert(&key, page.decode(self.chunk, fetched)?.detached()),
                (None, None) => Arc::new(page.decode(self.chunk, fetched)?),
            };
            let mut entries = Vec::with_capacity(codes.len());
            page.selection.cut(&plain, self.width, &mut entries)?;
            for cell in &mut self.cells {
                if let Cell::Code(code) = cell {
                    *cell = entries[codes.binary_search(code).ok()?].clone();
                }
            }
        }
        let bytes: usize =
            self.cells.iter().map(|cell| if let Cell::Value(value) = cell { value.len() } else { 0 }).sum();
        if self.cells.len() > 1 && bytes > 4 * read.batch.bytes {
            return None;
        }
        page_of(&self.cells, self.chunk.column_descr().max_def_level() > 0)
    }
}
