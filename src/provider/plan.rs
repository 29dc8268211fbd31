//! From a choice to a physical plan.
//!
//! ```text
//! UnionExec                  absent when the index covers every file
//!   FilterExec               the conditions that entries cannot answer
//!     LineageJoinExec        absent when the index covers the query
//!       IndexLookupExec      or a RowSetExec over several
//!   FilterExec
//!     DataSourceExec         the files that the index does not cover
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::IndexedTable;
use crate::choose::{Access, Choice, Lookup, Request, RowSource};
use crate::definition::BoundIndex;
use crate::exec::{
    IndexLookupExec, IndexProbeExec, JoinKeys, LineageJoinExec, ProbeOption, RowFetcher, RowSetExec, SetOperation,
};
use crate::predicate::{compile, conjoin};
use crate::source::{DataReader, StockScan};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct Planner<'a> {
    provider: &'a IndexedTable,
    request: &'a Request,
    session: &'a dyn Session,
}

/// What the operators of one access share.
struct Parts<'a> {
    access: &'a Access,
    data: &'a Arc<DataReader>,
    join_keys: Option<&'a Arc<JoinKeys>>,
}

impl<'a> Planner<'a> {
    pub fn new(provider: &'a IndexedTable, request: &'a Request, session: &'a dyn Session) -> Self {
        Self { provider, request, session }
    }

    pub async fn plan(&self, choice: &Choice) -> Result<Plan> {
        let data = &self.provider.snapshot.data_reader(&self.provider.table, self.session).await?;
        let plan = match &choice.access {
            Some(access) => self.hybrid(Parts { access, data, join_keys: None }).await?,
            None => {
                self.scan(self.stock_scan(self.request.files.positions.to_vec())?, &self.request.row_filters).await?
            }
        };
        let mut options = Vec::new();
        for probe in &choice.probes {
            // The join reads the key's columns, so they are among those returned.
            let key =
                compile(&probe.lookup.index.bound.keys()[probe.key], &plan.schema(), self.session.execution_props())?;
            let shared = JoinKeys::new(probe.clone());
            let parts = Parts { access: &probe.access, data, join_keys: Some(&shared) };
            options.push(ProbeOption { plan: self.hybrid(parts).await?, key, shared, value: None });
        }
        Ok(if options.is_empty() { plan } else { Arc::new(IndexProbeExec::new(plan, options, None)) })
    }

    async fn hybrid(&self, parts: Parts<'_>) -> Result<Plan> {
        let indexed = self.indexed(&parts)?;
        let wanted = &self.request.files.positions;
        if parts.access.files.len() as usize == wanted.len() {
            return Ok(indexed);
        }
        let is_served = |position: &usize| {
            self.provider.snapshot.file_ids[*position].is_some_and(|id| parts.access.files.contains(id))
        };
        let rest = wanted.iter().copied().filter(|position| !is_served(position)).collect_vec();
        let filters = self.request.row_filters_that_keep_nan(self.session.execution_props());
        UnionExec::try_new(vec![indexed, self.scan(self.stock_scan(rest)?.without_statistics(), &filters).await?])
    }

    fn stock_scan(&self, files: Vec<usize>) -> Result<StockScan<'a>> {
        StockScan::try_new(&self.provider.table, &self.provider.snapshot.listing, files, self.session)
    }

    async fn scan(&self, scan: StockScan<'_>, filters: &[Expr]) -> Result<Plan> {
        let columns = self.columns_for(filters);
        self.filtered(scan.plan(Some(&columns), &[], None).await?, &columns, filters)
    }

    /// The columns that `filters` need as their input.
    fn columns_for(&self, filters: &[Expr]) -> Vec<usize> {
        if filters.is_empty() { self.request.columns.clone() } else { self.request.columns_with(filters) }
    }

    /// Applies `filters` to an input of the table's `columns`, and keeps the requested ones.
    fn filtered(&self, input: Plan, columns: &[usize], filters: &[Expr]) -> Result<Plan> {
        let Some(filter) = conjoin(filters.iter().cloned()) else {
            return Ok(input);
        };
        let options = self.session.config_options();
        let filter = FilterExecBuilder::new(compile(&filter, &input.schema(), self.session.execution_props())?, input)
            .apply_projection(Some(positions_in(columns, &self.request.columns)))?
            .with_batch_size(self.session.config().batch_size())
            .with_default_selectivity(options.optimizer.default_filter_selectivity);
        Ok(Arc::new(filter.build()?))
    }

    fn indexed(&self, parts: &Parts) -> Result<Plan> {
        let access = parts.access;
        let columns = self.columns_for(&access.residual);
        let schema = Arc::new(self.request.schema.as_arrow().project(&columns)?);
        let rows = match &access.source {
            RowSource::Lookup(lookup, size) if access.fetched.is_empty() => {
                let outputs = columns.iter().map(|column| access.supplied[column].clone()).collect_vec();
                self.lookup(parts, lookup, size.entries, &outputs, schema)?
            }
            source => {
                let available = access.supplied.keys().chain(&access.fetched).copied().collect_vec();
                let fetcher = RowFetcher {
                    snapshot: self.provider.snapshot.clone(),
                    data: parts.data.clone(),
                    fetched: access.fetched.clone(),
                    outputs: positions_in(&available, &columns),
                    schema,
                };
                let limit = self.request.intent.limit.filter(|_| self.request.intent.order.is_empty());
                Arc::new(LineageJoinExec::new(self.entries(parts, source)?, Arc::new(fetcher), limit))
            }
        };
        self.filtered(rows, &columns, &access.residual)
    }

    /// `(file_id, row_number)`, and the columns that entries supply.
    fn entries(&self, parts: &Parts, source: &RowSource) -> Result<Plan> {
        let (operation, sources) = match source {
            RowSource::Union(sources) => (SetOperation::Union, sources),
            RowSource::Intersection(sources) => (SetOperation::Intersection, sources),
            RowSource::Lookup(lookup, size) => {
                let entry = DFSchema::try_from(lookup.index.bound.entry_schema.clone())?;
                // The join encodes dictionaries itself, a row group at a time.
                let carried = parts
                    .access
                    .supplied
                    .values()
                    .map(|expr| if let Expr::Cast(cast) = expr { &cast.expr } else { expr });
                let outputs = [BoundIndex::FILE_ID, BoundIndex::ROW_NUMBER]
                    .map(ident)
                    .into_iter()
                    .chain(carried.cloned())
                    .collect_vec();
                let mut fields = BoundIndex::lineage_fields().to_vec();
                for (&column, expr) in parts.access.supplied.keys().zip(&outputs[2..]) {
                    fields.push(Field::new(self.request.schema.field(column).name(), expr.get_type(&entry)?, true));
                }
                return self.lookup(parts, lookup, size.entries, &outputs, Arc::new(Schema::new(fields)));
            }
        };
        let inputs = sources.iter().map(|source| self.entries(parts, source)).try_collect()?;
        let table_rows = self.provider.snapshot.average_file.0 * self.request.files.positions.len() as f64;
        Ok(Arc::new(RowSetExec::new(operation, inputs, source.entries(table_rows).ceil() as usize)))
    }

    fn lookup(
        &self,
        parts: &Parts,
        lookup: &Lookup,
        entries: f64,
        outputs: &[Expr],
        schema: SchemaRef,
    ) -> Result<Plan> {
        // A file that another index of the access lacks is scanned, so its entries must not count.
        let lookup = Lookup { files: parts.access.files.clone(), ..lookup.clone() };
        let exec = IndexLookupExec::try_new(
            lookup,
            outputs,
            schema,
            &self.provider.snapshot,
            parts.data,
            self.session.execution_props(),
        )?;
        Ok(Arc::new(match parts.join_keys {
            Some(join_keys) => exec.with_join_keys(join_keys.clone()),
            None => exec.with_estimated_rows(entries),
        }))
    }
}

fn positions_in(available: &[usize], wanted: &[usize]) -> Vec<usize> {
    wanted.iter().filter_map(|column| available.iter().position(|own| own == column)).collect()
}
