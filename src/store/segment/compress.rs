//! Compressing and decompressing the pages of a block, with zstd.
//!
//! The parquet crate would create two zstd contexts for each chunk. That takes longer than compressing a block's column,
//! above all in a virtual machine, where zstd's probe of the CPU traps to the host.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::arrow::arrow_writer::ArrowColumnChunk;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::properties::WriterPropertiesPtr;
use datafusion::parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use datafusion::parquet::schema::types::SchemaDescPtr;
use zstd::bulk::Compressor;

use crate::table::{decompress_zstd, read_pages};

/// Whether a leaf column is compressed. `file_id` and `row_number` are as small as they get once they are bit-packed.
pub(super) fn is_compressed(leaf: usize, key_parts: usize) -> bool {
    !(key_parts..key_parts + 2).contains(&leaf)
}

pub(super) fn decompress_page(mut page: Page) -> Result<Page> {
    let body = body_of(&mut page)?;
    let plain = decompress_zstd(body, i32::MAX as usize);
    *body = plain.ok_or_else(|| ParquetError::General("a page cannot be decompressed".into()))?.into();
    Ok(page)
}

/// A block has only version 1 data pages, which are compressed whole.
fn body_of(page: &mut Page) -> Result<&mut Bytes> {
    match page {
        Page::DataPage { buf, .. } => Ok(buf),
        _ => Err(ParquetError::General("a block has a page of another kind".into())),
    }
}

pub(super) struct ChunkCompressor {
    context: Compressor<'static>,
    properties: WriterPropertiesPtr,
}

impl ChunkCompressor {
    pub fn try_new() -> Result<Self> {
        Ok(Self { context: Compressor::new(ZstdLevel::default().compression_level())?, properties: Arc::default() })
    }

    /// Compresses `chunks`, which are the uncompressed leaves of `schema`, and appends them to `row_group`.
    pub fn append<W: Write + Send>(
        &mut self,
        chunks: Vec<ArrowColumnChunk>,
        schema: &SchemaDescPtr,
        row_group: &mut SerializedRowGroupWriter<W>,
    ) -> Result<()> {
        // A chunk gives up its bytes only to a row group.
        let mut plain = TrackedWrite::new(Vec::new());
        let mut scratch = SerializedRowGroupWriter::new(schema.clone(), self.properties.clone(), &mut plain, 0, None);
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut scratch))?;
        let written = scratch.close()?;
        let plain = Arc::new(Bytes::from(plain.into_inner()?));
        for chunk in written.columns() {
            let (bytes, metadata) = self.compress(&plain, chunk)?;
            let closed = ColumnCloseResult {
                bytes_written: bytes.len() as u64,
                rows_written: written.num_rows() as u64,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            row_group.append_column(&bytes, closed)?;
        }
        Ok(())
    }

    fn compress(&mut self, plain: &Arc<Bytes>, chunk: &ColumnChunkMetaData) -> Result<(Bytes, ColumnChunkMetaData)> {
        let (start, length) = chunk.byte_range();
        let range = start as usize..(start + length) as usize;
        let mut output = TrackedWrite::new(Vec::new());
        let mut uncompressed_size = 0;
        for page in read_pages(plain.clone(), range, chunk.column_descr_ptr(), Compression::UNCOMPRESSED)? {
            let mut page = page?;
            let body = body_of(&mut page)?;
            let size = body.len();
            *body = self.context.compress(body)?.into();
            let written = SerializedPageWriter::new(&mut output).write_page(CompressedPage::new(page, size))?;
            uncompressed_size += written.uncompressed_size;
        }
        let bytes = Bytes::from(output.into_inner()?);
        let metadata = chunk
            .clone()
            .into_builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_offset(0)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_size as i64);
        Ok((bytes, metadata.build()?))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
    use datafusion::arrow::datatypes::Int32Type;
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::arrow::arrow_writer::compute_leaves;
    use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};

    use super::*;

    #[test]
    fn the_file_is_the_same_as_when_the_parquet_crate_compresses() {
        let rows = 0..3_000;
        let lists = rows.clone().map(|row| (row % 5 > 0).then(|| (0..row % 4).map(Some)));
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter(rows.clone().map(|row| (row % 3 > 0).then_some(7))));
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(rows.map(|row| format!("text {row}"))));
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
        let fields = StructArray::try_from(vec![("n", numbers), ("t", texts), ("l", lists)]).unwrap();
        let batch = RecordBatch::try_from_iter([("s", Arc::new(fields) as ArrayRef)]).unwrap();
        let writer = |codec| {
            let properties = WriterProperties::builder()
                .set_compression(codec)
                .set_dictionary_enabled(false)
                .set_statistics_enabled(EnabledStatistics::None)
                .set_offset_index_disabled(true)
                .set_data_page_row_count_limit(1_000);
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap()
        };
        let mut expected = writer(Compression::ZSTD(ZstdLevel::default()));
        expected.write(&batch).unwrap();

        let (mut file, factory) = writer(Compression::UNCOMPRESSED).into_serialized_writer().unwrap();
        let leaves = compute_leaves(batch.schema().field(0), batch.column(0)).unwrap();
        let chunks = factory.create_column_writers(0).unwrap().into_iter().zip(leaves).map(|(mut writer, leaf)| {
            writer.write(&leaf).unwrap();
            writer.close().unwrap()
        });
        let schema = Arc::new(file.schema_descr().clone());
        let mut row_group = file.next_row_group().unwrap();
        ChunkCompressor::try_new().unwrap().append(chunks.collect(), &schema, &mut row_group).unwrap();
        row_group.close().unwrap();
        assert!(file.into_inner().unwrap() == expected.into_inner().unwrap());
    }
}
