//! Reading some rows of one row group: through the seek map where it can, and the stock reader elsewhere.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_plan::metrics::Count;
use futures::future::OptionFuture;
use itertools::Itertools;
use object_store::ObjectStore;

use super::seek::seek_columns;
use super::{FileColumns, SeekMap};
use crate::cache::Cache;
use crate::error::bail;
use crate::source::{DataFile, Listing, PinnedStore};

/// A data file, with all that is needed to read given columns of any of its rows.
pub(crate) struct OpenFile {
    pub listing: Arc<Listing>,
    pub position: usize,
    pub columns: Arc<FileColumns>,
    pub seek_map: Option<Arc<SeekMap>>,
    pub cache: Arc<Cache>,
    /// Stands for the file's content.
    pub cache_key: String,
}

impl OpenFile {
    pub fn data_file(&self) -> &DataFile {
        &self.listing.files[self.position]
    }

    pub fn seeks_within_pages(&self) -> bool {
        self.seek_map.as_ref().is_some_and(|map| map.seeks_within_pages())
    }
}

pub(crate) struct RowGroupRead<'a> {
    pub file: &'a OpenFile,
    pub row_group: usize,
    /// They count from the row group's start, and strictly ascend.
    pub rows: &'a [usize],
    pub bytes_read: &'a Count,
    /// Counts the column chunks that the seek map served.
    pub chunks_sought: &'a Count,
}

impl RowGroupRead<'_> {
    /// Reads the wanted columns at `positions`.
    pub async fn columns(&self, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        let columns = &self.file.columns;
        let mut roots = positions.iter().flat_map(|&position| columns.roots(position)).sorted().dedup().collect_vec();
        let (sought_roots, seek) =
            self.file.seek_map.as_ref().and_then(|map| seek_columns(self, map, &mut roots)).unzip();
        let (sought, stock) = futures::join!(OptionFuture::from(seek), self.read_stock(roots));
        let sought = match sought.transpose()?.flatten() {
            Some(batch) => {
                self.chunks_sought.add(batch.num_columns());
                Some(batch)
            }
            None => self.read_stock(sought_roots.unwrap_or_default()).await?,
        };
        let batches = [sought, stock?];
        let fields = batches.iter().flatten().flat_map(|batch| batch.schema_ref().fields().iter().cloned());
        let stored = RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields.collect_vec())),
            batches.iter().flatten().flat_map(RecordBatch::columns).cloned().collect(),
            &RecordBatchOptions::new().with_row_count(Some(self.rows.len())),
        )?;
        let column = |&position: &usize| {
            let expr = reassign_expr_columns(columns.exprs[position].clone(), stored.schema_ref())?;
            Ok(release_pages(expr.evaluate(&stored)?.into_array(self.rows.len())?))
        };
        positions.iter().map(column).collect()
    }

    pub(super) async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let store = PinnedStore::new(self.file.listing.clone(), Vec::new());
        let fetched = store.get_ranges(&self.file.data_file().meta.location, &ranges).await?;
        self.bytes_read.add(fetched.iter().map(Bytes::len).sum());
        Ok(fetched)
    }

    /// Where the file has an offset index, only the pages that hold the rows are fetched.
    async fn read_stock(&self, roots: Vec<usize>) -> Result<Option<RecordBatch>> {
        if roots.is_empty() {
            return Ok(None);
        }
        let (file, rows) = (&self.file.columns.file, self.rows);
        let total_rows = file.metadata().row_group(self.row_group).num_rows() as usize;
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(file.clone())
            .with_projection(ProjectionMask::roots(file.parquet_schema(), roots))
            .with_row_groups(vec![self.row_group])
            .with_row_selection(RowSelection::from_consecutive_ranges(rows.iter().map(|&row| row..row + 1), total_rows))
            .with_batch_size(rows.len())
            .build()?;
        let mut batches = Vec::new();
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), self.fetch(ranges).await?)?,
                DecodeResult::Data(batch) => batches.push(batch),
                DecodeResult::Finished => break,
            }
        }
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != rows.len() {
            bail!(Damaged, "row group {} has fewer rows than the footer says", self.row_group);
        }
        Ok(Some(concat_batches(&batches[0].schema(), &batches)?))
    }
}

/// A view array points into whole decompressed pages, a megabyte for each short string.
fn release_pages(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}
