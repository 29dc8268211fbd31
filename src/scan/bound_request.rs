//! A scan request, resolved against a table's columns and files.

use std::collections::BTreeSet;

use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::request::{ScanHints, ScanRequest};
use crate::definition::TableColumns;
use crate::parameter::has_parameter;
use crate::predicate::{Premise, UsedFields, cannot_fail, conjoin, operands, or_splits, unqualified};
use crate::runtime::{FileSet, Snapshot};
use crate::table::{ColumnBound, PartitionFilter};

/// The most ORs of one filter that are tried.
const MAX_OR_SPLITS: usize = 8;

#[derive(Debug)]
pub(crate) struct BoundRequest {
    pub schema: DFSchema,
    /// Each column of the table as an expression, for the prover to borrow.
    pub(super) column_exprs: Vec<Expr>,
    /// Conditions on partition columns alone, which accept or reject whole files.
    pub(super) file_filters: Vec<Expr>,
    /// The other conditions.
    pub row_filters: Vec<Expr>,
    /// The branches of each OR among the row filters.
    pub(super) or_splits: Vec<Vec<Expr>>,
    /// Positions among the table's columns, followed by [`ScanHints::struct_fields`].
    pub projection: Vec<usize>,
    /// The table's columns that the projection reads.
    pub columns: Vec<usize>,
    pub hints: ScanHints,
    /// All files, or those that pass `file_filters`.
    pub files: FileSet,
    /// See [`ScanRequest::sample`].
    pub(super) sample: Vec<ScalarValue>,
}

impl BoundRequest {
    pub fn try_new(
        table: &TableColumns,
        snapshot: &Snapshot,
        ScanRequest { filters, projection, hints, sample, .. }: ScanRequest,
    ) -> Result<Self> {
        let conjuncts = filters.iter().flat_map(|filter| operands(filter, Operator::And));
        let conjuncts: Vec<Expr> = conjuncts.cloned().map(unqualified).try_collect()?;
        let (file_filters, row_filters): (Vec<_>, Vec<_>) =
            conjuncts.into_iter().partition(|filter| table.is_partition_filter(filter));
        let mut request = Self {
            files: snapshot.all_files.clone(),
            schema: DFSchema::try_from(table.schema.clone())?,
            column_exprs: table
                .schema
                .fields()
                .iter()
                .map(|field| Expr::Column(Column::from_name(field.name())))
                .collect(),
            or_splits: row_filters.iter().flat_map(or_splits).take(MAX_OR_SPLITS).collect(),
            file_filters,
            row_filters,
            columns: projection.clone(),
            projection,
            hints,
            sample,
        };
        if !request.hints.struct_fields.is_empty() {
            request.columns = request.columns_in(request.outputs()).into_iter().collect();
        }
        Ok(request)
    }

    /// Drops the files that fail `file_filters`.
    pub fn prune_partitions(self, table: &TableColumns, snapshot: &Snapshot, session: &dyn Session) -> Result<Self> {
        let Some(filter) = self.partition_filter(table, session.execution_props())? else {
            return Ok(self);
        };
        Ok(Self { files: snapshot.files_passing(&filter, &self.sample)?, ..self })
    }

    pub fn partition_filter(&self, table: &TableColumns, props: &ExecutionProps) -> Result<Option<PartitionFilter>> {
        conjoin(self.file_filters.iter().cloned())
            .map(|filter| PartitionFilter::try_new(&filter, table, props))
            .transpose()
    }

    /// Whether a parameter decides which files are wanted.
    pub fn has_variable_files(&self) -> bool {
        self.file_filters.iter().any(has_parameter)
    }

    pub fn filters(&self) -> impl Iterator<Item = &Expr> {
        self.row_filters.iter().chain(&self.file_filters)
    }

    /// What the prover knows of the rows that pass the filters.
    pub(super) fn premise<'a>(&'a self, props: &'a ExecutionProps) -> Premise<'a> {
        Premise::new(self.filters(), &self.schema, props)
    }

    /// The values that `premise` allows for each column of the row filters.
    pub(super) fn bounds<'a>(&'a self, premise: &mut Premise<'a>) -> Vec<ColumnBound> {
        let bound = |column| {
            ColumnBound::try_new(column, self.schema.field(column), premise.values_of(&self.column_exprs[column]))
        };
        self.columns_in(&self.row_filters).into_iter().filter_map(bound).collect()
    }

    /// The `filters` that the scan must evaluate itself.
    pub fn filters_to_apply(&self, filters: &[Expr]) -> Vec<Expr> {
        let is_needed = |filter: &&Expr| !self.hints.is_rechecked || cannot_fail(filter, &self.schema, |_| false);
        filters.iter().filter(is_needed).cloned().collect()
    }

    /// What the scan returns for each position of its projection.
    pub fn outputs(&self) -> impl Iterator<Item = &Expr> {
        let field = |position: usize| &self.hints.struct_fields[position - self.column_exprs.len()];
        self.projection.iter().map(move |&position| self.column_exprs.get(position).unwrap_or_else(|| field(position)))
    }

    pub fn used_fields(&self) -> UsedFields {
        UsedFields::of(self.outputs().chain(&self.row_filters), self.schema.as_arrow())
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
