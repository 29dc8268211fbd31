//! Plans DataFusion's Parquet scan of the files that the log's statistics leave, without their deleted rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, ScalarValue, Statistics};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ident};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::empty::EmptyExec;
use itertools::Itertools;

use super::adapter::LakeAdapterFactory;
use super::columns::{Columns, UTC};
use super::file_stats::{ColumnFilter, FileStats};
use super::nested_filters::with_nested_filters_above;
use crate::batch::Plan;
use crate::definition::TableColumns;
use crate::key::Value;
use crate::predicate::{Premise, coerced_filter, conjoin, is_row_local};
use crate::table::scan_reader::ScanReaderFactory;
use crate::table::{DataFile, FileScan, disable_float_pruning};

/// Reads INT96 as microseconds, which both formats use. In nanoseconds a distant year would wrap around.
pub(super) fn with_int96_in_microseconds(mut options: TableParquetOptions) -> TableParquetOptions {
    options.global.coerce_int96 = Some("us".into());
    options.global.coerce_int96_tz = Some(UTC.into());
    options
}

pub(super) struct ScanPlanner<'a> {
    pub columns: &'a Arc<Columns>,
    pub folder: &'a ListingTableUrl,
    pub options: &'a TableParquetOptions,
    pub session: &'a dyn Session,
}

impl ScanPlanner<'_> {
    pub fn plan(&self, scan: FileScan) -> Result<Plan> {
        let table = self.columns.table_columns();
        let projection = scan.projection.cloned().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
        let mut files = self.wanted_files(&scan, &table)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(Arc::new(table.schema.project(&projection)?))));
        }
        let counted_limit = scan.limit.filter(|_| scan.filters.iter().all(|filter| table.is_partition_filter(filter)));
        let enough = counted_limit.map_or(files.len(), |limit| files_for_limit(limit, &files));
        let is_truncated = enough < files.len();
        files.truncate(enough);

        // DataFusion wants partition columns last.
        let in_files = table.in_files();
        let order = [&in_files[..], &table.partitions].concat();
        let place = |column: &usize| order.iter().position(|placed| placed == column);
        let schema = TableSchema::builder(Arc::new(table.schema.project(&in_files)?))
            .with_table_partition_cols(table.schema.project(&table.partitions)?.fields().clone())
            .build();

        let describe = |file: &DataFile| {
            let described = partitioned_file(file);
            match scan.wants_statistics {
                true => described.with_statistics(Arc::new(self.statistics(file, schema.file_schema(), &projection))),
                false => described,
            }
        };
        let files = files.into_iter().map(describe).collect_vec();
        let known = files.iter().filter_map(|file| file.statistics.as_deref());
        let statistics = match scan.wants_statistics {
            true => Statistics::try_merge_iter(known, schema.table_schema())?,
            false => Statistics::new_unknown(schema.table_schema()),
        };

        let readers = ScanReaderFactory::new(Some(self.columns.clone()), scan.listing, self.session);
        let mut source = ParquetSource::new(schema)
            .with_table_parquet_options(self.options.clone())
            .with_parquet_file_reader_factory(Arc::new(readers));
        if let Some(bytes) = self.options.global.metadata_size_hint {
            source = source.with_metadata_size_hint(bytes);
        }
        let default_adapter =
            || Arc::new(LakeAdapterFactory { columns: self.columns.clone(), listing: scan.listing.clone() }) as _;
        let config = FileScanConfigBuilder::new(self.folder.object_store(), Arc::new(source))
            .with_file_groups(FileGroup::new(files).split_files(self.session.config().target_partitions().max(1)))
            .with_statistics(if is_truncated { statistics.to_inexact() } else { statistics })
            .with_projection_indices(Some(projection.iter().filter_map(place).collect()))?
            .with_limit(counted_limit)
            .with_expr_adapter(Some(scan.adapter.clone().unwrap_or_else(default_adapter)));
        let settings = self.session.config_options();
        let scan = disable_float_pruning(DataSourceExec::from_data_source(config.build()), settings).data;
        let filters_rows = self.options.global.pushdown_filters || settings.execution.parquet.pushdown_filters;
        Ok(if filters_rows { with_nested_filters_above(scan) } else { scan })
    }

    /// The files that may have a row which passes the filters.
    fn wanted_files<'a>(&self, scan: &FileScan<'a>, table: &TableColumns) -> Result<Vec<&'a DataFile>> {
        let schema = DFSchema::try_from(table.schema.clone())?;
        let (mut by_file, mut by_row) = (Vec::new(), scan.applied_above.to_vec());
        for filter in scan.filters {
            if is_row_local(filter)? {
                let conditions = if table.is_partition_filter(filter) { &mut by_file } else { &mut by_row };
                conditions.push(coerced_filter(filter, &schema)?);
            }
        }
        let positions = match conjoin(by_file) {
            Some(filter) => scan.listing.filter_by_partition(
                scan.positions.clone(),
                &filter,
                table,
                self.session.execution_props(),
            )?,
            None => scan.positions.clone(),
        };

        let names = by_row.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).unique();
        let filtered = names.filter_map(|name| Some((table.schema.index_of(name).ok()?, ident(name)))).collect_vec();
        let mut premise = Premise::new(&by_row, &schema, self.session.execution_props());
        let mut wanted = Vec::new();
        for (position, column) in &filtered {
            let data_type = table.schema.field(*position).data_type();
            let values = premise.values_of(column);
            wanted.extend(ColumnFilter::try_new(&self.columns.all[*position].id, data_type, &values));
        }
        let may_pass = |file: &&DataFile| {
            live_rows(file) != Some(0)
                && FileStats::of(file).is_none_or(|stats| wanted.iter_mut().all(|wanted| wanted.may_match(stats)))
        };
        Ok(positions.into_iter().map(|position| &scan.listing.files[position]).filter(may_pass).collect())
    }

    /// A file's statistics. Only the row count is exact, since DataFusion would answer `min` and `max` from exact
    /// bounds.
    fn statistics(&self, file: &DataFile, schema: &Schema, projection: &[usize]) -> Statistics {
        let mut statistics = Statistics::new_unknown(schema);
        statistics.num_rows = live_rows(file).map_or(Precision::Absent, |rows| Precision::Exact(rows as usize));
        for column in projection.iter().filter(|column| !self.columns.partitions.contains(column)) {
            let position = column - self.columns.partitions.iter().filter(|partition| *partition < column).count();
            let Some(stats) = FileStats::of(file).and_then(|stats| stats.column(&self.columns.all[*column].id)) else {
                continue;
            };
            let target = &mut statistics.column_statistics[position];
            target.null_count = stats.nulls.map_or(Precision::Absent, |nulls| Precision::Inexact(nulls as usize));
            if let Some(limits) = &stats.limits {
                target.min_value = estimate(&limits.min, schema.field(position).data_type());
                target.max_value = estimate(&limits.max, schema.field(position).data_type());
            }
        }
        statistics
    }
}

fn live_rows(file: &DataFile) -> Option<u64> {
    Some(FileStats::of(file)?.rows?.saturating_sub(file.deleted_rows.as_ref().map_or(0, |deleted| deleted.len())))
}

/// How many of the first `files` are needed to be sure of `limit` rows. All of them if that is unknown.
fn files_for_limit(limit: usize, files: &[&DataFile]) -> usize {
    let mut rows = 0;
    let last = files.iter().position(|file| {
        rows += live_rows(file).unwrap_or(0);
        rows >= limit as u64
    });
    last.map_or(files.len(), |last| last + 1)
}

fn partitioned_file(file: &DataFile) -> PartitionedFile {
    let whole = PartitionedFile::new_from_meta(file.meta.clone()).with_partition_values(file.partition_values.clone());
    let Some(deleted) = &file.deleted_rows else {
        return whole;
    };
    // A log with deleted rows must give the count. A wrong one fails the scan.
    let rows = FileStats::of(file).and_then(|stats| stats.rows).unwrap_or(0) as usize;
    let mut start = 0;
    let kept = deleted.iter().map(|row| row as usize).take_while(|row| *row < rows).chain([rows]);
    let kept = kept.map(|end| std::mem::replace(&mut start, end + 1)..end).filter(|run| !run.is_empty());
    whole.with_extension(ParquetRowSelection::new(RowSelection::from_consecutive_ranges(kept, rows)))
}

/// Converts a bound, for the types that joins and top-k scans usually use. It runs for each file, so builds no array.
fn estimate(limit: &Value, data_type: &DataType) -> Precision<ScalarValue> {
    let Value::Int(number) = limit else {
        return Precision::Absent;
    };
    let number = number.as_i128();
    Precision::Inexact(match data_type {
        DataType::Int32 => ScalarValue::Int32(Some(number as i32)),
        DataType::Int64 => ScalarValue::Int64(Some(number as i64)),
        DataType::Date32 => ScalarValue::Date32(Some(number as i32)),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(Some(number as i64), zone.clone())
        }
        _ => return Precision::Absent,
    })
}
