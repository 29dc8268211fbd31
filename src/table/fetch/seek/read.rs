//! Reads rows through a seek map, in at most two rounds of requests: pages, then dictionaries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::error::Result;

use super::build::stored_range;
use super::column::{Chunk, Column};
use super::extracted::Extracted;
use super::files::{DataReads, RecordReads, Sources};
use crate::table::fetch::{OpenFile, WantedRows};
use crate::table::{Pages, decode_pages};

/// The most bytes that are extracted for a single row. The chunk reader would need at least as many.
pub(super) const MAX_ROW_BYTES: usize = 256 << 20;
/// If more than one row in this many is wanted, the chunk reader's bulk decoding is faster.
pub(crate) const MIN_ROWS_PER_SEEK: usize = 8;

/// Some rows' values, extracted from their pages and not yet decoded.
pub(crate) struct ExtractedRows {
    /// The file of the first row. The other rows' files decode in the same way.
    file: Arc<OpenFile>,
    pub count: usize,
    /// In ascending order, and what was extracted from each.
    leaves: Vec<usize>,
    columns: Vec<Extracted>,
}

impl ExtractedRows {
    /// Extracts all of the wanted rows from some of their [`chunks`](WantedRows::chunks).
    pub async fn of(read: &WantedRows, chunks: Range<usize>) -> Result<Option<Self>> {
        Self::of_leaves(read, &read.file.columns.all_leaves[chunks], &read.rows).await
    }

    /// Extracts `rows` of the columns `leaves`. Gives `None` if the file does not match its map, or if the values are
    /// far larger than a batch, since the chunk reader need not copy them.
    pub(in crate::table::fetch) async fn of_leaves(
        read: &WantedRows,
        leaves: &[usize],
        rows: &[usize],
    ) -> Result<Option<Self>> {
        let Some(map) = read.file.seek_map.as_ref().filter(|_| !leaves.is_empty()) else {
            return Ok(None);
        };
        let (data, records) = (DataReads::new(read), RecordReads::new(&map.records));
        let has_checkpoints = data.is_on_disk() && map.records.are_readable();
        // Checkpoints can fail where the library does not: a record may be damaged, or a read take too long.
        for uses_checkpoints in [true, false].into_iter().skip(usize::from(!has_checkpoints)) {
            let column = |&leaf: &usize| {
                let metadata = read.file.columns.file.metadata().row_group(read.row_group).column(leaf);
                let (stored, start) = (map.stored_chunk(read.row_group, leaf)?, stored_range(metadata)?.start);
                let (map, records_start) = (stored.map()?, stored.records_start);
                let max_bytes = if rows.len() == 1 { MAX_ROW_BYTES } else { 4 * read.batch.bytes };
                Column::try_new(
                    Chunk { metadata, map, start, records_start, fetch: Some(read), uses_checkpoints, max_bytes },
                    rows,
                )
            };
            let Some(columns) = leaves.iter().map(column).collect() else { break };
            let extracted = extract(columns, &data, &records).await?;
            data.check_unchanged()?;
            if let Some(columns) = extracted {
                return Ok(Some(Self { file: read.file.clone(), count: rows.len(), leaves: leaves.to_vec(), columns }));
            }
        }
        Ok(None)
    }

    /// Appends later column chunks of the same rows.
    pub fn beside(mut self, later: Self) -> Self {
        self.leaves.extend(later.leaves);
        self.columns.extend(later.columns);
        self
    }

    /// Concatenates neighbouring parts that decode in the same way, keeping the rows in order.
    pub fn joined(parts: Vec<Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for part in parts {
            match joined.last_mut().filter(|last| last.file.columns.decodes_like(&part.file.columns)) {
                Some(last) => {
                    last.count += part.count;
                    last.columns.iter_mut().zip(&part.columns).for_each(|(column, more)| column.extend(more));
                }
                None => joined.push(part),
            }
        }
        joined
    }

    /// Decodes all of the wanted columns, with the table's types.
    pub fn into_columns(self) -> Option<Vec<ArrayRef>> {
        self.file.columns.convert_all(&self.decode()?).ok()
    }

    /// Decodes the leaf columns, with the file's types.
    pub(in crate::table::fetch) fn decode(&self) -> Option<RecordBatch> {
        let columns = &self.file.columns;
        let pages = |leaf: usize| {
            let page = self.leaves.binary_search(&leaf).ok().and_then(|position| self.columns[position].page());
            Ok(Box::new(Pages(page.into_iter().collect())) as _)
        };
        decode_pages(columns.field_levels(&self.leaves)?.as_ref(), columns.file.metadata(), self.count, &pages).ok()
    }
}

async fn extract(
    mut columns: Vec<Column<'_>>,
    data: &DataReads<'_>,
    records: &RecordReads<'_>,
) -> Result<Option<Vec<Extracted>>> {
    let ranges = |columns: &[Column]| {
        let mut ranges = Vec::new();
        columns.iter().for_each(|column| column.add_ranges(&mut ranges));
        ranges
    };
    let mut fetched = data.fetch(ranges(&columns)).await?.into_iter();
    if columns.iter_mut().try_for_each(|column| column.read_pages(&mut fetched, Sources { data, records })).is_none() {
        return Ok(None);
    }
    let mut fetched = data.fetch(ranges(&columns)).await?.into_iter();
    Ok(columns.into_iter().map(|column| column.finish(&mut fetched, Sources { data, records })).collect())
}
