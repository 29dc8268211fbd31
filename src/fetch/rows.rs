//! Reading some rows of one row group.

use std::sync::Arc;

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
use itertools::Itertools;
use object_store::ObjectStore;

use super::FileColumns;
use crate::error::bail;
use crate::source::{DataFile, PinnedStore};

/// Reads the wanted columns at `positions`, for `rows`, which count from the row group's start and
/// strictly ascend. Where the file has an offset index, only the pages that hold them are fetched.
pub(crate) async fn read_rows(
    store: &PinnedStore,
    file: &DataFile,
    columns: &FileColumns,
    positions: &[usize],
    row_group: usize,
    rows: &[usize],
    bytes_read: &Count,
) -> Result<Vec<ArrayRef>> {
    let roots = positions.iter().flat_map(|&position| columns.roots(position)).collect_vec();
    let stored = if roots.is_empty() {
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?
    } else {
        let total_rows = columns.file.metadata().row_group(row_group).num_rows() as usize;
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(columns.file.clone())
            .with_projection(ProjectionMask::roots(columns.file.parquet_schema(), roots))
            .with_row_groups(vec![row_group])
            .with_row_selection(RowSelection::from_consecutive_ranges(rows.iter().map(|&row| row..row + 1), total_rows))
            .with_batch_size(rows.len())
            .build()?;
        let mut batches = Vec::new();
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let data = store.get_ranges(&file.meta.location, &ranges).await?;
                    bytes_read.add(data.iter().map(|bytes| bytes.len()).sum());
                    decoder.push_ranges(ranges, data)?;
                }
                DecodeResult::Data(batch) => batches.push(batch),
                DecodeResult::Finished => break,
            }
        }
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != rows.len() {
            bail!(Damaged, "row group {row_group} has fewer rows than the footer says");
        }
        concat_batches(&batches[0].schema(), &batches)?
    };
    let column = |&position: &usize| {
        let expr = reassign_expr_columns(columns.exprs[position].clone(), stored.schema_ref())?;
        Ok(release_pages(expr.evaluate(&stored)?.into_array(rows.len())?))
    };
    positions.iter().map(column).collect()
}

/// A view array points into whole decompressed pages, a megabyte for each short string.
fn release_pages(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}
