//! Reads some rows of one row group: through the seek map where possible, and the chunk reader elsewhere.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use tokio::sync::Semaphore;

use super::chunks::ChunkReader;
use super::columns::FileColumns;
use super::seek::{ExtractedRows, MIN_ROWS_PER_SEEK, SeekMap};
use crate::batch::BatchSize;
use crate::cache::Cache;
use crate::table::{DataFile, Footer, Listing, PinnedStore};

/// A data file, with all that is needed to read given columns of any of its rows.
pub(crate) struct OpenFile {
    pub listing: Arc<Listing>,
    pub position: usize,
    pub footer: Arc<Footer>,
    pub columns: Arc<FileColumns>,
    pub seek_map: Option<Arc<SeekMap>>,
    pub cache: Cache,
    /// Identifies the file's content in the cache.
    pub cache_key: String,
}

impl OpenFile {
    pub fn data_file(&self) -> &DataFile {
        &self.listing.files[self.position]
    }

    /// The plain bytes of the wanted columns' dictionaries, in the first row group.
    pub(super) fn dictionary_bytes(&self) -> usize {
        let of_map = |map: &Arc<SeekMap>| map.dictionary_bytes(0, &self.columns.all_leaves);
        self.seek_map.as_ref().map_or(0, |map| *self.columns.dictionary_bytes.get_or_init(|| of_map(map)))
    }

    pub fn seeks_within_pages(&self) -> bool {
        self.seek_map.as_ref().is_some_and(|map| map.seeks_within_pages())
    }
}

#[derive(Clone)]
pub(crate) struct FetchMetrics {
    pub bytes_read: Count,
    /// Counts the column chunks that the seek map served.
    pub mapped_chunks_read: Count,
}

/// The wanted rows of one row group.
pub(crate) struct WantedRows {
    pub file: Arc<OpenFile>,
    pub row_group: usize,
    /// Strictly ascending row numbers within the row group.
    pub rows: Vec<usize>,
    /// Every batch but the last has exactly this many rows.
    pub batch: BatchSize,
    /// Whether the whole fetch is so small that what it decodes may be kept in the cache.
    pub is_small_fetch: bool,
    /// Bounds the whole fetch's requests to a remote store.
    pub requests: Arc<Semaphore>,
    pub metrics: FetchMetrics,
}

impl WantedRows {
    /// Whether all of the wanted columns should be read through the seek map.
    pub fn are_all_mapped(&self) -> bool {
        let leaves = &self.file.columns.all_leaves;
        !leaves.is_empty() && leaves.iter().all(|leaf| self.is_mapped(*leaf))
    }

    /// The number of column chunks to read.
    pub fn chunks(&self) -> usize {
        self.file.columns.all_leaves.len()
    }

    /// About how many microseconds they take through the seek map. Adjacent rows take little longer than one.
    pub fn cost(&self) -> usize {
        let seeks = self.rows.chunk_by(|a, b| a + 1 == *b).map(|run| if run.len() > 1 { 3 } else { 1 }).sum::<usize>();
        seeks * self.chunks() * self.file.seek_map.as_ref().map_or(0, |map| map.value_cost())
    }

    fn is_mapped(&self, leaf: usize) -> bool {
        let total_rows = self.file.columns.file.metadata().row_group(self.row_group).num_rows() as usize;
        let is_sparse = self.rows.len() <= (total_rows / MIN_ROWS_PER_SEEK).max(MIN_ROWS_PER_SEEK);
        is_sparse && self.file.seek_map.as_ref().is_some_and(|map| map.has_chunk(self.row_group, leaf))
    }

    pub(super) async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let store = PinnedStore::new(self.file.listing.clone()).within(&self.requests);
        let fetched = store.read(self.file.data_file(), &ranges).await?;
        self.metrics.bytes_read.add(fetched.iter().map(Bytes::len).sum());
        Ok(fetched)
    }

    async fn open_chunks(&self, leaves: Vec<usize>, rows: &[usize]) -> Result<Option<ChunkReader>> {
        if leaves.is_empty() {
            return Ok(None);
        }
        let fetch = |ranges| self.fetch(ranges);
        ChunkReader::open(&self.file.columns.file, self.row_group, leaves, Some(rows), self.batch.rows, fetch)
            .await
            .map(Some)
    }
}

/// Reads some columns of the wanted rows, a batch at a time.
pub(crate) struct RowReader {
    wanted: Arc<WantedRows>,
    /// The columns to read, as positions among the file's wanted columns.
    pub positions: Vec<usize>,
    rows_done: usize,
    /// The leaf columns that are read through the seek map.
    mapped: Vec<usize>,
    /// The other leaf columns, until the first batch opens a reader for them.
    unopened: Vec<usize>,
    readers: Vec<ChunkReader>,
}

impl RowReader {
    pub fn new(wanted: Arc<WantedRows>, positions: Vec<usize>) -> Self {
        let leaves = wanted.file.columns.leaves_of(positions.iter().copied());
        let schema = wanted.file.columns.file.parquet_schema();
        let (mut mapped, mut unopened) = (Vec::new(), Vec::new());
        // The leaves of a nested column are put together by one reader.
        for leaves in leaves.chunk_by(|a, b| schema.get_column_root_idx(*a) == schema.get_column_root_idx(*b)) {
            if leaves.iter().all(|leaf| wanted.is_mapped(*leaf)) { &mut mapped } else { &mut unopened }.extend(leaves);
        }
        Self { wanted, positions, rows_done: 0, mapped, unopened, readers: Vec::new() }
    }

    /// Reads the columns of the next batch.
    pub async fn next(&mut self) -> Result<Vec<ArrayRef>> {
        let wanted = &self.wanted;
        let rows_left = &wanted.rows[self.rows_done..];
        let rows = &rows_left[..wanted.batch.rows.min(rows_left.len())];
        let (mapped, opened) = futures::join!(
            ExtractedRows::of_leaves(wanted, &self.mapped, rows),
            wanted.open_chunks(std::mem::take(&mut self.unopened), rows_left)
        );
        self.readers.extend(opened?);
        let mut parts = Vec::from_iter(mapped?.and_then(|cut| cut.decode()));
        if parts.is_empty() {
            self.readers.extend(wanted.open_chunks(std::mem::take(&mut self.mapped), rows_left).await?);
        }
        if self.rows_done == 0 {
            wanted.metrics.mapped_chunks_read.add(self.mapped.len());
        }
        for reader in &mut self.readers {
            parts.push(reader.next(rows.len())?);
        }
        self.rows_done += rows.len();
        wanted.file.columns.convert(self.positions.iter().copied(), &parts, rows.len())
    }
}
