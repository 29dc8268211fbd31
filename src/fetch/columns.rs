//! How one file's columns become the table's: the same coercions and adapter as DataFusion's scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::TimeUnit;
use datafusion::datasource::physical_plan::parquet::{Int96Coercer, apply_file_schema_type_coercions};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use crate::cache::Cached;
use crate::source::{DataFile, DataReader};

#[derive(Debug)]
pub(crate) struct FileColumns {
    pub(super) file: ArrowReaderMetadata,
    /// For each wanted column, its value in terms of the file's own columns.
    pub(super) exprs: Vec<Arc<dyn PhysicalExpr>>,
}

impl Cached for FileColumns {
    /// The footer is counted, since this can outlast its own entry.
    fn bytes(&self) -> usize {
        self.file.metadata().memory_size() + 2 * self.file.schema().fields().size() + 256 * self.exprs.len()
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
        let in_files = reader.file_schema.fields();
        let expr = |&column: &usize| match in_files.get(column) {
            Some(field) => adapter.rewrite(Arc::new(Column::new(field.name(), column))),
            None => Ok(lit(file.partition_values[column - in_files.len()].clone())),
        };
        Ok(Self { exprs: columns.iter().map(expr).try_collect()?, file: metadata })
    }

    /// The file's own top-level columns that the wanted column at `position` reads.
    pub(super) fn roots(&self, position: usize) -> impl Iterator<Item = usize> {
        let columns = collect_columns(&self.exprs[position]).into_iter();
        columns.filter_map(|column| self.file.schema().index_of(column.name()).ok())
    }

    /// Deals the wanted columns into at most `shares` sets that take about equally long to decode.
    pub fn deal(&self, row_group: usize, shares: usize) -> Vec<Vec<usize>> {
        let (schema, chunks) = (self.file.parquet_schema(), self.file.metadata().row_group(row_group).columns());
        let bytes = |position: usize| -> i64 {
            let roots = self.roots(position).collect_vec();
            let leaves = (0..chunks.len()).filter(|&leaf| roots.contains(&schema.get_column_root_idx(leaf)));
            leaves.map(|leaf| chunks[leaf].compressed_size()).sum()
        };
        if shares <= 1 {
            return vec![(0..self.exprs.len()).collect()];
        }
        let mut sets = vec![(0, Vec::new()); shares];
        for (bytes, position) in (0..self.exprs.len()).map(|position| (bytes(position), position)).sorted().rev() {
            if let Some((total, set)) = sets.iter_mut().min_by_key(|(total, _)| *total) {
                *total += bytes;
                set.push(position);
            }
        }
        sets.into_iter().map(|(_, set)| set).filter(|set| !set.is_empty()).collect()
    }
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
