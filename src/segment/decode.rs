//! Decoding one block from its bytes, without the file's footer.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::directory::Block;

#[derive(Debug)]
pub(super) struct BlockDecoder {
    /// The entries' schema, and no row groups.
    metadata: Arc<ParquetMetaData>,
    levels: FieldLevels,
}

impl BlockDecoder {
    pub fn try_new(empty_file: Bytes) -> Result<Self> {
        let file = ArrowReaderMetadata::load(&empty_file, Default::default())?;
        Ok(Self {
            levels: parquet_to_arrow_field_levels(
                file.parquet_schema(),
                ProjectionMask::all(),
                Some(file.schema().fields()),
            )?,
            metadata: file.metadata().clone(),
        })
    }

    pub fn decode(&self, block: &Block, bytes: Bytes) -> Result<RecordBatch> {
        let row_group = LoadedBlock { metadata: &self.metadata, block, bytes: Arc::new(bytes) };
        let entries = block.entries as usize;
        let mut batches = ParquetRecordBatchReader::try_new_with_row_groups(&self.levels, &row_group, entries, None)?;
        let batch = batches.next().transpose()?.filter(|batch| batch.num_rows() == entries);
        batch.ok_or_else(|| ParquetError::EOF("a block has fewer entries than its directory says".into()))
    }
}

struct LoadedBlock<'a> {
    metadata: &'a ParquetMetaData,
    block: &'a Block,
    bytes: Arc<Bytes>,
}

impl RowGroups for LoadedBlock<'_> {
    fn num_rows(&self) -> usize {
        self.block.entries as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        let lengths =
            self.block.chunks.get(..=column).ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))?;
        let chunk = ColumnChunkMetaData::builder(self.metadata.file_metadata().schema_descr().column(column))
            .set_compression(Compression::ZSTD(Default::default()))
            .set_data_page_offset(lengths[..column].iter().copied().map(i64::from).sum())
            .set_total_compressed_size(lengths[column].into())
            .build()?;
        let pages = SerializedPageReader::new(self.bytes.clone(), &chunk, self.num_rows(), None)?;
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
