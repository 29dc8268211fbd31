//! Feeds the parquet crate pages that are already in memory, with no footer to describe them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::FieldLevels;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::ColumnDescPtr;

/// Reads the pages, each with its header, that fill `range` of `bytes`.
pub(crate) fn read_pages(
    bytes: Arc<Bytes>,
    range: Range<usize>,
    column: ColumnDescPtr,
    codec: Compression,
) -> Result<SerializedPageReader<Bytes>> {
    let chunk = ColumnChunkMetaData::builder(column)
        .set_compression(codec)
        .set_data_page_offset(range.start as i64)
        .set_total_compressed_size(range.len() as i64)
        .build()?;
    // The row count matters only with an offset index.
    SerializedPageReader::new(bytes, &chunk, 0, None)
}

type PagesOf<'a> = dyn Fn(usize) -> Result<Box<dyn PageReader>> + 'a;

/// Decodes `rows` rows of the columns in `levels`. `pages_of` gives the pages of a leaf column.
pub(crate) fn decode_pages(
    levels: &FieldLevels,
    metadata: &ParquetMetaData,
    rows: usize,
    pages_of: &PagesOf,
) -> Result<RecordBatch> {
    let group = InMemoryRowGroup { metadata, rows, pages_of };
    let mut batches = ParquetRecordBatchReader::try_new_with_row_groups(levels, &group, rows, None)?;
    let batch = batches.next().transpose()?.filter(|batch| batch.num_rows() == rows);
    batch.ok_or_else(|| ParquetError::EOF(format!("the pages hold fewer than {rows} rows")))
}

struct InMemoryRowGroup<'a> {
    metadata: &'a ParquetMetaData,
    rows: usize,
    pages_of: &'a PagesOf<'a>,
}

impl RowGroups for InMemoryRowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some((self.pages_of)(column)?))))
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

/// The pages of a column chunk.
pub(crate) struct Pages(pub VecDeque<Page>);

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.pop_front())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let about = |page: &Page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        };
        Ok(self.0.front().map(about))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.pop_front();
        Ok(())
    }
}
