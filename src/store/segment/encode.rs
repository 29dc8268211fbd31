//! Encoding blocks as the row groups of a Parquet file.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::file::metadata::RowGroupMetaDataPtr;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::SchemaDescPtr;
use itertools::Itertools;

use super::compress::{ChunkCompressor, is_compressed};
use crate::definition::BoundIndex;

/// Encodes one column at a time. `ArrowWriter` would hold an encoder for each, and one takes over a megabyte.
pub(super) struct BlockEncoder<W: Write> {
    pub file: SerializedFileWriter<W>,
    columns: Vec<Column>,
    compressor: ChunkCompressor,
}

struct Column {
    field: FieldRef,
    /// The Parquet schema of this column alone.
    schema: SchemaDescPtr,
    /// Makes writers that encode its leaves, and do not compress them.
    writers: ArrowRowGroupWriterFactory,
    is_compressed: bool,
}

impl<W: Write + Send> BlockEncoder<W> {
    pub fn try_new(output: W, index: &BoundIndex) -> Result<Self> {
        let schema = &index.entry_schema;
        let column = |(position, field): (usize, &FieldRef)| {
            let alone = Arc::new(Schema::new([field.clone()]));
            let options = ArrowWriterOptions::new()
                .with_properties(column_properties(&alone, position)?)
                .with_skip_arrow_metadata(true);
            let (file, writers) =
                ArrowWriter::try_new_with_options(std::io::sink(), alone, options)?.into_serialized_writer()?;
            // Only included columns are nested, and they come last, so a column's position does for each of its leaves.
            let is_compressed = is_compressed(position, index.key_types.len());
            let schema = Arc::new(file.schema_descr().clone());
            Result::<_>::Ok(Column { field: field.clone(), schema, writers, is_compressed })
        };
        let columns = schema.fields().iter().enumerate().map(column).try_collect()?;
        let (file, _) =
            ArrowWriter::try_new(output, schema.clone(), Some(properties().build()))?.into_serialized_writer()?;
        Ok(Self { file, columns, compressor: ChunkCompressor::try_new()? })
    }

    /// Writes `parts` as one row group.
    pub fn write_block(&mut self, parts: &[RecordBatch]) -> Result<RowGroupMetaDataPtr> {
        let mut row_group = self.file.next_row_group()?;
        for (position, column) in self.columns.iter().enumerate() {
            let mut writers = column.writers.create_column_writers(0)?;
            for part in parts {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&column.field, part.column(position))?) {
                    writer.write(&leaf)?;
                }
            }
            let chunks: Vec<_> = writers.into_iter().map(|writer| writer.close()).try_collect()?;
            match column.is_compressed {
                true => self.compressor.append(chunks, &column.schema, &mut row_group)?,
                false => chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?,
            }
        }
        Ok(row_group.close()?)
    }
}

/// The directory replaces statistics and page indexes.
fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
}

/// The settings for an entry's column at `position`. Delta encodings suit sorted keys and cost little elsewhere.
fn column_properties(alone: &Schema, position: usize) -> Result<WriterProperties> {
    let mut properties = properties();
    for leaf in ArrowSchemaConverter::new().convert(alone)?.columns() {
        let encoding = match leaf.physical_type() {
            Type::INT32 | Type::INT64 => Encoding::DELTA_BINARY_PACKED,
            Type::BYTE_ARRAY if position == 0 => Encoding::DELTA_BYTE_ARRAY,
            Type::BYTE_ARRAY => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            _ => Encoding::PLAIN,
        };
        properties = properties.set_column_encoding(leaf.path().clone(), encoding);
    }
    Ok(properties.build())
}
