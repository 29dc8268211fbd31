//! The chunk reader: it decodes column chunks with the parquet crate's own decoder, a batch at a time.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use datafusion::parquet::arrow::push_decoder::ParquetPushDecoderBuilder;

use super::columns::FileColumns;
use crate::error::failure;

/// What to decode of one row group.
pub(super) struct ChunkRead<'a> {
    pub columns: &'a FileColumns,
    pub row_group: usize,
    pub leaves: Vec<usize>,
    /// Strictly ascending row numbers within the row group. `None` for all.
    pub rows: Option<&'a [usize]>,
    pub batch_rows: usize,
}

impl ChunkRead<'_> {
    /// Fetches the column chunks or, if the footer has an offset index, only the pages that hold the rows.
    pub async fn open<F>(self, fetch: impl Fn(Vec<Range<u64>>) -> F) -> Result<ChunkReader>
    where
        F: Future<Output = Result<Vec<Bytes>>>,
    {
        let file = &self.columns.file;
        let total_rows = file.metadata().row_group(self.row_group).num_rows() as usize;
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(file.clone())
            .with_projection(ProjectionMask::leaves(file.parquet_schema(), self.leaves))
            .with_row_groups(vec![self.row_group])
            // The reader allocates room for a whole batch.
            .with_batch_size(self.batch_rows.min(self.rows.map_or(total_rows, <[_]>::len)));
        if let Some(rows) = self.rows {
            let runs = rows.iter().map(|&row| row..row + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(runs, total_rows));
        }
        let mut decoder = builder.build()?;
        loop {
            match decoder.try_next_reader()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), fetch(ranges).await?)?,
                DecodeResult::Data(reader) => return Ok(ChunkReader(reader)),
                DecodeResult::Finished => return Err(too_few_rows()),
            }
        }
    }
}

pub(super) struct ChunkReader(ParquetRecordBatchReader);

impl ChunkReader {
    /// The next batch, which must have `rows` rows.
    pub fn next(&mut self, rows: usize) -> Result<RecordBatch> {
        self.0.next().transpose()?.filter(|batch| batch.num_rows() == rows).ok_or_else(too_few_rows)
    }
}

fn too_few_rows() -> DataFusionError {
    failure!(Damaged, "a row group has fewer rows than the footer says")
}
