//! What a query wants of one table.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator, SortExpr};
use itertools::Itertools;

use crate::definition::TableColumns;
use crate::key::Value;
use crate::log::{FileSet, Snapshot};
use crate::predicate::{Premise, compile, conjoin, operands, unqualified};

/// What the plan above a scan does with its rows. Expressions are on the table's own columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Intent {
    pub order: Vec<SortExpr>,
    /// Only this many of the rows that pass the filters are needed: the first in `order`, if there is one.
    pub limit: Option<usize>,
    /// What an equijoin compares with another input, or a filter with a scalar subquery.
    pub join_keys: Vec<Expr>,
    /// A function of the query that only a scan can evaluate.
    pub scan_only: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub schema: DFSchema,
    /// Each column of the table as an expression, for the prover to borrow.
    pub(super) column_exprs: Vec<Expr>,
    /// Conditions that the partition folders decide for whole files.
    pub(super) file_filters: Vec<Expr>,
    /// The other conditions.
    pub row_filters: Vec<Expr>,
    /// The columns to return.
    pub columns: Vec<usize>,
    pub intent: Intent,
    /// The files that pass `file_filters`.
    pub files: FileSet,
}

impl Request {
    pub fn try_new(
        table: &TableColumns,
        snapshot: &Snapshot,
        filters: &[Expr],
        columns: Vec<usize>,
        intent: Intent,
        session: &dyn Session,
    ) -> Result<Self> {
        let is_partition = |column: &&Column| {
            table.schema.index_of(&column.name).is_ok_and(|position| position >= table.first_partition)
        };
        let conjuncts = filters.iter().flat_map(|filter| operands(filter, Operator::And));
        let conjuncts: Vec<Expr> = conjuncts.cloned().map(unqualified).try_collect()?;
        let (file_filters, row_filters): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(|filter| {
            table.first_partition < table.schema.fields().len() && filter.column_refs().iter().all(is_partition)
        });
        Ok(Self {
            files: files_passing(&file_filters, table, snapshot, session)?,
            schema: DFSchema::try_from(table.schema.clone())?,
            column_exprs: table
                .schema
                .fields()
                .iter()
                .map(|field| Expr::Column(Column::from_name(field.name())))
                .collect(),
            file_filters,
            row_filters,
            columns,
            intent,
        })
    }

    pub fn filters(&self) -> impl Iterator<Item = &Expr> {
        self.row_filters.iter().chain(&self.file_filters)
    }

    /// The row filters, for a scan that must agree with an index. Parquet statistics leave NaN out,
    /// so a filter that a NaN can pass is put in a form that DataFusion does not prune by.
    pub fn row_filters_that_keep_nan(&self, props: &ExecutionProps) -> Vec<Expr> {
        let mut premise = Premise::new(self.filters(), &self.schema, props);
        let mut may_be_nan = |column: &usize| {
            let data_type = self.schema.field(*column).data_type();
            let nans = [f64::NAN, -f64::NAN].map(|nan| Value::of(&ScalarValue::from(nan).cast_to(data_type).ok()?));
            data_type.is_floating()
                && nans.iter().flatten().any(|nan| premise.values_of(&self.column_exprs[*column]).contains(nan))
        };
        let keep_nan = |filter: &Expr| {
            if self.columns_in([filter]).iter().any(&mut may_be_nan) {
                filter.clone().is_true()
            } else {
                filter.clone()
            }
        };
        self.row_filters.iter().map(keep_nan).collect()
    }

    /// The positions of the columns that `exprs` read.
    pub fn columns_in<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
        let columns = exprs.into_iter().flat_map(Expr::column_refs);
        columns.filter_map(|column| self.schema.index_of_column_by_name(None, &column.name)).collect()
    }

    /// The columns to return, and those that `filters` read.
    pub fn columns_with(&self, filters: &[Expr]) -> Vec<usize> {
        let mut columns = self.columns_in(filters);
        columns.extend(&self.columns);
        columns.into_iter().collect()
    }
}

fn files_passing(
    filters: &[Expr],
    table: &TableColumns,
    snapshot: &Snapshot,
    session: &dyn Session,
) -> Result<FileSet> {
    let files = &snapshot.listing.files;
    let Some(filter) = conjoin(filters.iter().cloned()).filter(|_| !files.is_empty()) else {
        return Ok(snapshot.all_files.clone());
    };
    let schema = Arc::new(table.schema.project(&(table.first_partition..table.schema.fields().len()).collect_vec())?);
    let values =
        |column: usize| ScalarValue::iter_to_array(files.iter().map(|file| file.partition_values[column].clone()));
    let batch = RecordBatch::try_new(schema.clone(), (0..schema.fields().len()).map(values).try_collect()?)?;
    let passes = compile(&filter, &schema, session.execution_props())?.evaluate(&batch)?.into_array(files.len())?;
    let positions = passes.as_boolean_opt().into_iter().flatten().positions(|passes| passes == Some(true));
    Ok(FileSet::new(positions.collect(), &snapshot.file_ids))
}
