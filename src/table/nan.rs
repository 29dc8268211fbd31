//! Stops a Parquet scan from pruning away rows that hold NaN.
//!
//! Parquet statistics leave NaN out, though it sorts above every number. DataFusion prunes by them,
//! answers `max` from them, and takes a column whose bounds are equal for a constant. A Bloom
//! filter likewise tells apart two zeros that SQL does not.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns, split_conjunction};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use itertools::Itertools;

use super::format::parquet_scan_config;
use crate::batch::Plan;
use crate::key::logical_type;

type Expr = Arc<dyn PhysicalExpr>;

/// Hides the bounds of float columns from `plan`, if it is a Parquet scan that is not yet optimized.
pub(crate) fn disable_float_pruning(plan: Plan, options: &ConfigOptions) -> Transformed<Plan> {
    let Some(config) = parquet_scan_config(&plan) else {
        return Transformed::no(plan);
    };
    let floats = config.file_schema().fields().iter().positions(|field| is_float(field)).collect_vec();
    // Any filter on a column is still above the scan, so the scan must return that column.
    let returns_a_float = config
        .file_source
        .projection()
        .is_none_or(|projection| projection.column_indices().iter().any(|position| floats.contains(position)));
    if floats.is_empty() || !(returns_a_float || config.file_source.filter().is_some()) {
        return Transformed::no(plan);
    }
    let unbounded = |statistics: &Statistics| {
        let mut statistics = statistics.clone();
        for (_, column) in statistics.column_statistics.iter_mut().enumerate().filter(|(at, _)| floats.contains(at)) {
            *column = ColumnStatistics { min_value: Precision::Absent, max_value: Precision::Absent, ..column.clone() };
        }
        statistics
    };
    let has_bounds = |statistics: &Statistics| {
        let mut columns = floats.iter().filter_map(|&position| statistics.column_statistics.get(position));
        columns.any(|column| column.min_value != Precision::Absent || column.max_value != Precision::Absent)
    };
    let strip_file = |file: &PartitionedFile| {
        let mut file = file.clone();
        if let Some(statistics) = file.statistics.as_mut().filter(|known| has_bounds(known)) {
            *statistics = Arc::new(unbounded(statistics));
        }
        file
    };
    let strip_group = |group: &FileGroup| {
        let files = FileGroup::new(group.iter().map(strip_file).collect());
        match group.file_statistics(None) {
            Some(statistics) => files.with_statistics(Arc::new(unbounded(statistics))),
            None => files,
        }
    };
    let source = config.file_source.downcast_ref::<ParquetSource>();
    let adapter = HideFloats {
        inner: config.expr_adapter_factory.clone().unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)),
        scan_filters_rows: options.execution.parquet.pushdown_filters
            || source.is_some_and(|source| source.table_parquet_options().global.pushdown_filters),
    };
    let config = FileScanConfigBuilder::from(config.clone())
        .with_statistics(unbounded(&config.statistics()))
        .with_file_groups(config.file_groups.iter().map(strip_group).collect())
        .with_expr_adapter(Some(Arc::new(adapter)));
    Transformed::yes(DataSourceExec::from_data_source(config.build()))
}

fn is_float(field: &Field) -> bool {
    logical_type(field.data_type()).is_floating()
}

/// An adapter that hides float columns from pruning. Row groups and pages are pruned by the adapted predicate, whatever
/// has been pushed into it by then: a filter, a join's keys, or the threshold of a top-k.
#[derive(Debug)]
struct HideFloats {
    inner: Arc<dyn PhysicalExprAdapterFactory>,
    /// Whether the scan filters rows itself. It may then also conclude that every row of a row group passes.
    scan_filters_rows: bool,
}

impl PhysicalExprAdapterFactory for HideFloats {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let inner = self.inner.create(table, file.clone())?;
        Ok(Arc::new(Adapter { inner, file, scan_filters_rows: self.scan_filters_rows }))
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    file: SchemaRef,
    scan_filters_rows: bool,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let expr = self.inner.rewrite(expr)?;
        // A bare column is being returned, and not tested.
        if expr.is::<Column>() {
            return Ok(expr);
        }
        let is_at_risk = |column: &Column| {
            let field = self.file.field_with_name(column.name()).ok().filter(|field| is_float(field));
            field.is_some_and(|field| self.scan_filters_rows || rejects_nan_and_zero(&expr, field) != Some(true))
        };
        let hidden = collect_columns(&expr).into_iter().filter(is_at_risk).collect_vec();
        let hide = |part: Expr| match part.downcast_ref::<Column>().is_some_and(|column| hidden.contains(column)) {
            true => Ok(Transformed::yes(Arc::new(Opaque([part])) as Expr)),
            false => Ok(Transformed::no(part)),
        };
        expr.transform_up(hide).data()
    }
}

/// Whether the static conditions on `field` alone reject NaN and zero, as `x BETWEEN 1 AND 2` does. Then pruning can
/// lose no wanted row.
fn rejects_nan_and_zero(predicate: &Expr, field: &Field) -> Option<bool> {
    let is_on_field = |condition: &&Expr| {
        let is_dynamic = condition.exists(|part| Ok(part.is::<DynamicFilterPhysicalExpr>()));
        is_dynamic.is_ok_and(|is_dynamic| !is_dynamic)
            && collect_columns(condition).iter().all(|column| column.name() == field.name())
    };
    let test = conjunction_opt(split_conjunction(predicate).into_iter().filter(is_on_field).cloned())?;
    let values = cast(&Float64Array::from(vec![f64::NAN, -f64::NAN, 0.0, -0.0]), field.data_type()).ok()?;
    let batch = RecordBatch::try_new(Arc::new(Schema::new(vec![field.clone()])), vec![values]).ok()?;
    let passes = reassign_expr_columns(test, batch.schema_ref()).ok()?.evaluate(&batch).ok()?;
    Some(passes.into_array(batch.num_rows()).ok()?.as_boolean_opt()?.true_count() == 0)
}

/// An identity expression that pruning cannot see through.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque([Expr; 1]);

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0[0], f)
    }
}

impl PhysicalExpr for Opaque {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.0[0].data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.0[0].nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0[0].evaluate(batch)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.0[0]]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self([children[0].clone()])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0[0].fmt_sql(f)
    }
}
