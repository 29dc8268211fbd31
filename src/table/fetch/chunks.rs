//! The chunk reader: it decodes column chunks with the parquet crate's own decoder, a batch at a time.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelection};
use datafusion::parquet::arrow::push_decoder::ParquetPushDecoderBuilder;

use crate::error::failure;

pub(super) struct ChunkReader(ParquetRecordBatchReader);

impl ChunkReader {
    /// Fetches the column chunks or, if the footer has an offset index, only the pages that hold the `rows`. Those are
    /// strictly ascending row numbers within the row group, or `None` for all.
    pub async fn open<F: Future<Output = Result<Vec<Bytes>>>>(
        file: &ArrowReaderMetadata,
        row_group: usize,
        leaves: Vec<usize>,
        rows: Option<&[usize]>,
        batch_rows: usize,
        fetch: impl Fn(Vec<Range<u64>>) -> F,
    ) -> Result<Self> {
        let total_rows = file.metadata().row_group(row_group).num_rows() as usize;
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(file.clone())
            .with_projection(ProjectionMask::leaves(file.parquet_schema(), leaves))
            .with_row_groups(vec![row_group])
            // The reader allocates room for a whole batch.
            .with_batch_size(batch_rows.min(rows.map_or(total_rows, <[_]>::len)));
        if let Some(rows) = rows {
            let runs = rows.iter().map(|&row| row..row + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(runs, total_rows));
        }
        let mut decoder = builder.build()?;
        loop {
            match decoder.try_next_reader()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), fetch(ranges).await?)?,
                DecodeResult::Data(reader) => return Ok(Self(reader)),
                DecodeResult::Finished => return Err(too_few_rows()),
            }
        }
    }

    /// The next batch, which must have `rows` rows.
    pub fn next(&mut self, rows: usize) -> Result<RecordBatch> {
        self.0.next().transpose()?.filter(|batch| batch.num_rows() == rows).ok_or_else(too_few_rows)
    }
}

fn too_few_rows() -> DataFusionError {
    failure!(Damaged, "a row group has fewer rows than the footer says")
}
