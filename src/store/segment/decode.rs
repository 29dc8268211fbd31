//! Decoding one block from its bytes, without the file's footer.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::ConvertedType;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::codec_of;
use super::directory::Block;
use crate::table::{decode_pages, pages_in};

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
                &with_text_as_bytes(file.parquet_schema())?,
                ProjectionMask::all(),
                Some(file.schema().fields()),
            )?,
            metadata: file.metadata().clone(),
        })
    }

    pub fn decode(&self, block: &Block, bytes: Bytes) -> Result<RecordBatch> {
        let bytes = Arc::new(bytes);
        let schema = self.metadata.file_metadata().schema_descr();
        decode_pages(&self.levels, &self.metadata, block.entries as usize, &|leaf| {
            let length = block.chunks.get(leaf).ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))?;
            let start: usize = block.chunks[..leaf].iter().map(|length| *length as usize).sum();
            let codec = codec_of(leaf, block.first.len());
            Ok(Box::new(pages_in(bytes.clone(), start..start + *length as usize, schema.column(leaf), codec)?))
        })
    }
}

/// DataFusion reads a binary column as text without checking it, under `binary_as_string` or a
/// declared type. Entries must give back the same bytes, and the reader checks a column marked as text.
fn with_text_as_bytes(schema: &SchemaDescriptor) -> Result<SchemaDescriptor> {
    let unmarked = |field: &TypePtr| {
        let about = field.get_basic_info();
        if about.converted_type() != ConvertedType::UTF8 {
            return Ok(field.clone());
        }
        let bytes = Type::primitive_type_builder(about.name(), field.get_physical_type());
        bytes.with_repetition(about.repetition()).build().map(Arc::new)
    };
    let fields = schema.root_schema().get_fields().iter().map(unmarked).collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Arc::new(Type::group_type_builder(schema.name()).with_fields(fields).build()?)))
}
