//! Reads rows through a seek map, in at most two rounds of requests: pages, then dictionaries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::error::Result;
use datafusion::parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};

use super::column::Column;
use super::extract::{Cell, build_page};
use crate::table::fetch::{OpenFile, WantedRows};
use crate::table::{Pages, decode_pages};

/// If more than one row in this many is wanted, the chunk reader's bulk decoding is faster.
pub(crate) const MIN_ROWS_PER_SEEK: usize = 8;

/// Some rows' values, extracted from their pages and not yet decoded.
pub(crate) struct ExtractedRows {
    /// The file of the first row. The other rows' files decode in the same way.
    file: Arc<OpenFile>,
    pub count: usize,
    leaves: Vec<LeafCells>,
}

struct LeafCells {
    leaf: usize,
    cells: Vec<Cell>,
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
        let columns: Option<Vec<_>> = leaves.iter().map(|&leaf| Column::try_new(read, leaf, rows)).collect();
        let Some(mut columns) = columns.filter(|all| !all.is_empty()) else {
            return Ok(None);
        };
        let mut fetched = read.fetch(columns.iter().flat_map(Column::ranges).collect()).await?.into_iter();
        if columns.iter_mut().try_for_each(|column| column.extract_cells(&mut fetched)).is_none() {
            return Ok(None);
        }
        let mut fetched = read.fetch(columns.iter().flat_map(Column::ranges).collect()).await?.into_iter();
        let finish =
            |(&leaf, column): (&usize, Column)| Some(LeafCells { leaf, cells: column.into_cells(&mut fetched)? });
        let leaves = leaves.iter().zip(columns).map(finish).collect::<Option<_>>();
        Ok(leaves.map(|leaves| Self { file: read.file.clone(), count: rows.len(), leaves }))
    }

    /// Appends later column chunks of the same rows.
    pub fn beside(mut self, later: Self) -> Self {
        self.leaves.extend(later.leaves);
        self
    }

    /// Concatenates neighbouring parts that decode in the same way, keeping the rows in order.
    pub fn joined(parts: Vec<Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for part in parts {
            match joined.last_mut().filter(|last| last.file.columns.decodes_like(&part.file.columns)) {
                Some(last) => {
                    last.count += part.count;
                    last.leaves.iter_mut().zip(part.leaves).for_each(|(column, more)| column.cells.extend(more.cells));
                }
                None => joined.push(part),
            }
        }
        joined
    }

    /// Decodes all of the wanted columns, with the table's types.
    pub fn into_columns(self) -> Option<Vec<ArrayRef>> {
        let columns = &self.file.columns;
        columns.convert(0..columns.wanted.len(), &[self.decode()?], self.count).ok()
    }

    /// Decodes the leaf columns, with the file's types.
    pub(in crate::table::fetch) fn decode(&self) -> Option<RecordBatch> {
        let file = &self.file.columns.file;
        let schema = file.parquet_schema();
        let mask = ProjectionMask::leaves(schema, self.leaves.iter().map(|column| column.leaf));
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(file.schema().fields())).ok()?;
        let pages = |leaf: usize| {
            let column = self.leaves.iter().find(|column| column.leaf == leaf);
            let page = column.and_then(|column| build_page(&column.cells, schema.column(leaf).max_def_level() > 0));
            Ok(Box::new(Pages(page.into_iter().collect())) as _)
        };
        decode_pages(&levels, file.metadata(), self.count, &pages).ok()
    }
}
