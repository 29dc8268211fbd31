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
use itertools::Itertools;

use super::column_codec;
use crate::definition::BoundIndex;

/// Encodes one column at a time. `ArrowWriter` would hold an encoder for each, and one takes over a megabyte.
pub(super) struct BlockEncoder<W: Write> {
    pub file: SerializedFileWriter<W>,
    columns: Vec<(FieldRef, ArrowRowGroupWriterFactory)>,
}

impl<W: Write + Send> BlockEncoder<W> {
    pub fn try_new(output: W, index: &BoundIndex) -> Result<Self> {
        let schema = &index.entry_schema;
        let column = |(position, field): (usize, &FieldRef)| {
            let alone = Arc::new(Schema::new([field.clone()]));
            let options = ArrowWriterOptions::new()
                .with_properties(column_properties(&alone, position, index)?)
                .with_skip_arrow_metadata(true);
            let (_, factory) =
                ArrowWriter::try_new_with_options(std::io::sink(), alone, options)?.into_serialized_writer()?;
            Result::<_>::Ok((field.clone(), factory))
        };
        let (file, _) =
            ArrowWriter::try_new(output, schema.clone(), Some(properties().build()))?.into_serialized_writer()?;
        Ok(Self { file, columns: schema.fields().iter().enumerate().map(column).try_collect()? })
    }

    /// Writes `parts` as one row group.
    pub fn write_block(&mut self, parts: &[RecordBatch]) -> Result<RowGroupMetaDataPtr> {
        let mut row_group = self.file.next_row_group()?;
        for (position, (field, factory)) in self.columns.iter().enumerate() {
            let mut writers = factory.create_column_writers(0)?;
            for part in parts {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, part.column(position))?) {
                    writer.write(&leaf)?;
                }
            }
            for writer in writers {
                writer.close()?.append_to_row_group(&mut row_group)?;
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
fn column_properties(alone: &Schema, position: usize, index: &BoundIndex) -> Result<WriterProperties> {
    // Only included columns are nested, and they come last, so a column's position does for each of its leaves.
    let mut properties = properties().set_compression(column_codec(position, index.key_types.len()));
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
