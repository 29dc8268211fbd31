//! Decoding one block from its bytes, without the file's footer.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::{Compression, ConvertedType};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::{Block, column_codec};
use crate::table::{Pages, decode_pages, decompress_zstd, pages_in};

#[derive(Debug)]
pub(super) struct BlockDecoder {
    /// Parquet metadata with the entries' schema and no row groups.
    file: ArrowReaderMetadata,
    schema: SchemaDescriptor,
    levels: FieldLevels,
    /// The levels of each single column, computed on first use.
    column_levels: Vec<OnceLock<FieldLevels>>,
}

impl BlockDecoder {
    pub fn try_new(empty_file: Bytes) -> Result<Self> {
        let file = ArrowReaderMetadata::load(&empty_file, Default::default())?;
        let schema = strip_utf8_annotations(file.parquet_schema())?;
        Ok(Self {
            levels: parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(file.schema().fields()))?,
            column_levels: vec![OnceLock::new(); file.schema().fields().len()],
            schema,
            file,
        })
    }

    pub fn columns(&self) -> usize {
        self.column_levels.len()
    }

    pub fn decode(&self, block: &Block, bytes: &Bytes) -> Result<RecordBatch> {
        self.decode_levels(&self.levels, block, bytes)
    }

    pub fn decode_column(&self, column: usize, block: &Block, bytes: &Bytes) -> Result<ArrayRef> {
        let known = &self.column_levels[column];
        let levels = match known.get() {
            Some(levels) => levels,
            None => {
                let alone = ProjectionMask::roots(&self.schema, [column]);
                let levels = parquet_to_arrow_field_levels(&self.schema, alone, Some(self.file.schema().fields()))?;
                known.get_or_init(|| levels)
            }
        };
        let alone = self.decode_levels(levels, block, bytes)?;
        alone.columns().first().cloned().ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))
    }

    fn decode_levels(&self, levels: &FieldLevels, block: &Block, bytes: &Bytes) -> Result<RecordBatch> {
        let bytes = Arc::new(bytes.clone());
        decode_pages(levels, self.file.metadata(), block.entries as usize, &|leaf| {
            let length = block.chunks.get(leaf).ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))?;
            let start: usize = block.chunks[..leaf].iter().map(|length| *length as usize).sum();
            let column = self.file.parquet_schema().column(leaf);
            // The parquet crate would make a new compressor and decompressor for each column.
            let stored = pages_in(bytes.clone(), start..start + *length as usize, column, Compression::UNCOMPRESSED)?;
            let pages = match column_codec(leaf, block.first.len()) {
                Compression::UNCOMPRESSED => stored.collect::<Result<_>>()?,
                _ => stored.map(|page| decompress_page(page?)).collect::<Result<_>>()?,
            };
            Ok(Box::new(Pages(pages)))
        })
    }
}

fn decompress_page(mut page: Page) -> Result<Page> {
    let Page::DataPage { buf, .. } = &mut page else {
        return Err(ParquetError::General("a block has a page of another kind".into()));
    };
    let plain = decompress_zstd(buf, i32::MAX as usize);
    *buf = plain.ok_or_else(|| ParquetError::General("a page cannot be decompressed".into()))?.into();
    Ok(page)
}

/// Removes the UTF-8 annotation from text columns, so that the Parquet reader does not validate them. DataFusion reads
/// a binary column as text without checking it, under `binary_as_string` or a declared type, and entries must give back
/// the same bytes.
fn strip_utf8_annotations(schema: &SchemaDescriptor) -> Result<SchemaDescriptor> {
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
