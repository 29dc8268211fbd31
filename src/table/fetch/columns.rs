//! Converts one file's columns to the table's, with the same coercions and adapter as DataFusion's scan.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Schema, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::parquet::{Int96Coercer, apply_file_schema_type_coercions};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::utils::reassign_expr_columns;
use itertools::Itertools;

use crate::batch::batch_of;
use crate::cache::{CacheKind, Cached};
use crate::key::without_dictionaries;
use crate::table::lossless::field_access;
use crate::table::{DataFile, DataReader, Limits, row_group_limits};

#[derive(Debug)]
pub(crate) struct FileColumns {
    pub(super) file: ArrowReaderMetadata,
    /// For each wanted column, its value in terms of the file's own columns.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    /// For each wanted column, the leaf columns that it reads.
    leaves: Vec<Vec<usize>>,
    pub(super) all_leaves: Vec<usize>,
    /// The wanted table columns, and the `DataReader` that this was built for.
    pub(super) wanted: Vec<usize>,
    reader: u64,
    reader_fields: Option<u64>,
    /// For a batch of all the leaves: how to decode it, and `exprs` in terms of its columns. To work these out for each
    /// fetch would take longer than decoding a wide row.
    levels: OnceLock<Option<FieldLevels>>,
    batch_exprs: OnceLock<Vec<Arc<dyn PhysicalExpr>>>,
    pub(super) dictionary_bytes: OnceLock<usize>,
}

impl Cached for FileColumns {
    const CACHE_KIND: CacheKind = CacheKind::Footers;

    /// Includes the footer, which this value can keep alive after its own cache entry is evicted.
    fn bytes(&self) -> usize {
        self.file.metadata().memory_size() + 3 * self.file.schema().fields().size() + 384 * self.exprs.len()
    }
}

impl FileColumns {
    /// Fails if the file cannot supply one of the table's `columns`.
    pub fn try_new(
        reader: &DataReader,
        file: &DataFile,
        metadata: &Arc<ParquetMetaData>,
        columns: &[usize],
    ) -> Result<Self> {
        let as_written = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
        let mut coerced = apply_file_schema_type_coercions(&reader.file_schema, as_written.schema());
        let options = &reader.table.parquet_options().global;
        if let Some(unit) = options.coerce_int96.as_deref().and_then(time_unit) {
            let schema = coerced.as_ref().unwrap_or(as_written.schema());
            let zone = options.coerce_int96_tz.as_deref().map(Arc::from);
            coerced =
                Int96Coercer::new(as_written.parquet_schema(), schema, &unit).with_timezone(zone).coerce().or(coerced);
        }
        let metadata = match coerced {
            Some(schema) => {
                ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))?
            }
            None => as_written,
        };

        let adapter = reader.adapter.create(reader.file_schema.clone(), metadata.schema().clone())?;
        let expr = |&column: &usize| match reader.partitions.iter().position(|partition| *partition == column) {
            Some(partition) => Ok(lit(file.partition_values[partition].clone())),
            None => {
                let position = column - reader.partitions.iter().filter(|partition| **partition < column).count();
                adapter.rewrite(Arc::new(Column::new(reader.file_schema.field(position).name(), position)))
            }
        };
        let exprs: Vec<_> = columns.iter().map(expr).try_collect()?;
        let schema = metadata.parquet_schema();
        let by_root = (0..schema.num_columns()).into_group_map_by(|&leaf| schema.get_column_root(leaf).name());
        let leaves: Vec<_> = exprs.iter().map(|expr| leaves_read(expr, schema, &by_root)).try_collect()?;
        let all_leaves = leaves.iter().flatten().copied().sorted_unstable().dedup().collect_vec();
        Ok(Self {
            wanted: columns.to_vec(),
            reader: reader.id,
            reader_fields: reader.fields,
            exprs,
            leaves,
            all_leaves,
            file: metadata,
            levels: OnceLock::new(),
            batch_exprs: OnceLock::new(),
            dictionary_bytes: OnceLock::new(),
        })
    }

    pub fn is_for(&self, reader: &DataReader, columns: &[usize]) -> bool {
        (self.reader, self.reader_fields) == (reader.id, reader.fields) && self.wanted == columns
    }

    /// Whether values extracted from the other file can be decoded together with this file's.
    pub(super) fn decodes_like(&self, other: &Self) -> bool {
        self.all_leaves == other.all_leaves
            && self.exprs == other.exprs
            && leaves_decode_alike(&self.file, &other.file, &self.all_leaves)
    }

    /// The file's leaf columns that the wanted columns at `positions` read, in order.
    pub(super) fn leaves_of(&self, positions: impl Iterator<Item = usize>) -> Vec<usize> {
        positions.flat_map(|position| &self.leaves[position]).copied().sorted_unstable().dedup().collect()
    }

    /// What the parquet crate needs in order to decode `leaves`.
    pub(super) fn field_levels(&self, leaves: &[usize]) -> Option<Cow<'_, FieldLevels>> {
        let schema = self.file.parquet_schema();
        let levels = || {
            let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
            parquet_to_arrow_field_levels(schema, mask, Some(self.file.schema().fields())).ok()
        };
        match leaves == self.all_leaves {
            true => self.levels.get_or_init(levels).as_ref().map(Cow::Borrowed),
            false => levels().map(Cow::Owned),
        }
    }

    /// Computes all of the wanted columns from a batch of all their leaves.
    pub(super) fn convert_all(&self, stored: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let exprs = match self.batch_exprs.get() {
            Some(exprs) => exprs,
            None => {
                let exprs = self.exprs.iter().map(|expr| reassign_expr_columns(expr.clone(), stored.schema_ref()));
                let exprs = exprs.try_collect()?;
                self.batch_exprs.get_or_init(|| exprs)
            }
        };
        exprs.iter().map(|expr| expr.evaluate(stored)?.into_array(stored.num_rows())).collect()
    }

    /// Computes the wanted columns at `positions` from `parts`, which between them hold the leaf columns.
    pub(super) fn convert(
        &self,
        positions: impl Iterator<Item = usize>,
        parts: &[RecordBatch],
        rows: usize,
    ) -> Result<Vec<ArrayRef>> {
        let fields = parts.iter().flat_map(|part| part.schema_ref().fields().iter().cloned()).collect_vec();
        let columns = parts.iter().flat_map(RecordBatch::columns).cloned().collect();
        let stored = batch_of(Arc::new(Schema::new(fields)), columns, rows)?;
        let column = |position: usize| {
            reassign_expr_columns(self.exprs[position].clone(), stored.schema_ref())?
                .evaluate(&stored)?
                .into_array(rows)
        };
        positions.map(column).collect()
    }

    /// The min and max of the wanted column at `position` in each of `row_groups`, if the column needs no conversion.
    pub fn limits(&self, position: usize, row_groups: impl Iterator<Item = usize>) -> Option<Vec<Option<Limits>>> {
        let schema = self.file.schema();
        let field = schema.field_with_name(self.exprs[position].downcast_ref::<Column>()?.name()).ok()?;
        let metadata = self.file.metadata();
        row_group_limits(field, schema, metadata, &row_groups.map(|group| metadata.row_group(group)).collect_vec())
    }

    fn chunks(&self, row_group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.leaves.iter().flatten().map(move |&leaf| self.file.metadata().row_group(row_group).column(leaf))
    }

    /// About how many bytes a row of the wanted columns takes once it is decoded.
    pub fn row_width(&self, row_group: usize) -> usize {
        let decoded = |chunk: &ColumnChunkMetaData| {
            chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)).max(0) as usize
        };
        let rows = self.file.metadata().row_group(row_group).num_rows().max(1) as usize;
        self.chunks(row_group).map(decoded).fold(0, usize::saturating_add) / rows
    }

    /// The most bytes that reading the wanted columns can fetch.
    pub fn stored_bytes(&self, row_group: usize) -> usize {
        self.chunks(row_group).map(|chunk| chunk.compressed_size().max(0) as usize).fold(0, usize::saturating_add)
    }

    /// Divides the wanted columns into at most `count` sets that take about equally long to decode.
    pub fn partition(&self, row_group: usize, count: usize) -> Vec<Vec<usize>> {
        #[derive(Clone, Default)]
        struct ColumnSet {
            bytes: i64,
            positions: Vec<usize>,
        }
        if count <= 1 {
            return vec![(0..self.exprs.len()).collect()];
        }
        let chunks = self.file.metadata().row_group(row_group).columns();
        let bytes =
            |position: usize| self.leaves[position].iter().map(|&leaf| chunks[leaf].compressed_size()).sum::<i64>();
        let mut sets = vec![ColumnSet::default(); count];
        // The largest column goes first, each into the lightest set so far.
        for position in (0..self.exprs.len()).sorted_by_key(|&position| bytes(position)).rev() {
            if let Some(lightest) = sets.iter_mut().min_by_key(|set| set.bytes) {
                lightest.bytes += bytes(position);
                lightest.positions.push(position);
            }
        }
        sets.into_iter().map(|set| set.positions).filter(|positions| !positions.is_empty()).collect()
    }
}

/// Whether `leaves` have the same Parquet and Arrow types in both files. An Arrow dictionary never counts, since the
/// values of several row groups could overflow its keys.
fn leaves_decode_alike(a: &ArrowReaderMetadata, b: &ArrowReaderMetadata, leaves: &[usize]) -> bool {
    fn types(file: &ArrowReaderMetadata, leaf: usize) -> Option<(&FieldRef, &ColumnDescPtr)> {
        let schema = file.parquet_schema();
        let field = file.schema().fields().get(schema.get_column_root_idx(leaf))?;
        (without_dictionaries(field.data_type()) == *field.data_type()).then_some((field, &schema.columns()[leaf]))
    }
    leaves.iter().all(|&leaf| types(a, leaf).is_some_and(|first| Some(first) == types(b, leaf)))
}

/// The leaf columns that `expr` reads: of a struct, only the accessed fields. `by_root` has each column's leaves.
fn leaves_read(
    expr: &Arc<dyn PhysicalExpr>,
    schema: &SchemaDescriptor,
    by_root: &HashMap<&str, Vec<usize>>,
) -> Result<Vec<usize>> {
    let mut leaves = Vec::new();
    expr.apply(|part| {
        let (base, names) = field_access(part).unwrap_or((part, Vec::new()));
        let Some(all) = base.downcast_ref::<Column>().and_then(|column| by_root.get(column.name())) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let is_named = |leaf: &&usize| schema.column(**leaf).path().parts()[1..].iter().take(names.len()).eq(&names);
        let named = all.iter().filter(is_named).copied().collect_vec();
        leaves.extend(if named.is_empty() { all } else { &named });
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(leaves)
}

fn time_unit(name: &str) -> Option<TimeUnit> {
    let units = [
        ("s", TimeUnit::Second),
        ("ms", TimeUnit::Millisecond),
        ("us", TimeUnit::Microsecond),
        ("ns", TimeUnit::Nanosecond),
    ];
    units.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, unit)| unit)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{DataType, Field};
    use datafusion::parquet::file::metadata::FileMetaData;
    use datafusion::parquet::schema::parser::parse_message_type;

    use super::*;

    fn file(columns: &str, options: ArrowReaderOptions) -> ArrowReaderMetadata {
        let schema = SchemaDescriptor::new(parse_message_type(&format!("message m {{ {columns} }}")).unwrap().into());
        let footer = ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema.into(), None), Vec::new());
        ArrowReaderMetadata::try_new(footer.into(), options).unwrap()
    }

    #[test]
    fn leaves_decode_alike_only_with_the_same_parquet_and_arrow_types() {
        let plain = |columns| file(columns, ArrowReaderOptions::new());
        let narrow = plain("optional int32 a (DECIMAL(9,2)); optional int64 b;");
        let wide = plain("optional int64 a (DECIMAL(9,2)); optional int64 b;");
        assert_eq!(narrow.schema(), wide.schema());
        assert!(!leaves_decode_alike(&narrow, &wide, &[0, 1]));
        assert!(leaves_decode_alike(&narrow, &wide, &[1]));

        let text = |data_type| {
            let schema = Schema::new(vec![Field::new("a", data_type, true)]);
            file("optional binary a (UTF8);", ArrowReaderOptions::new().with_schema(schema.into()))
        };
        let codes = text(DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()));
        assert!(leaves_decode_alike(&text(DataType::Utf8), &text(DataType::Utf8), &[0]));
        assert!(!leaves_decode_alike(&text(DataType::Utf8), &text(DataType::Utf8View), &[0]));
        assert!(!leaves_decode_alike(&codes, &codes, &[0]));
    }
}
