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

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::IndexedTable;
use crate::definition::BoundIndex;
use crate::lookup::{Lookup, RowFetcher};
use crate::plan::choose::{Access, Choice, Request, RowSource, SizedLookup};
use crate::plan::exec::{
    IndexLookupExec, IndexProbeExec, JoinKeys, LineageJoinExec, ProbeOption, RowSetExec, SetOperation,
};
use crate::predicate::{compile, conjoin};
use crate::runtime::Snapshot;
use crate::table::{DataReader, FileScan, keeping_nan};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct PlanBuilder<'a> {
    provider: &'a IndexedTable,
    snapshot: &'a Arc<Snapshot>,
    request: &'a Request,
    session: &'a dyn Session,
    /// A lookup that recovers from damage needs whatever its index stores.
    whole_rows: Arc<DataReader>,
    data: Arc<DataReader>,
    /// Set if only some fields of a struct are read.
    adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
}

/// What the operators of one access share.
struct Parts<'a> {
    access: &'a Access,
    join_keys: Option<&'a Arc<JoinKeys>>,
}

impl<'a> PlanBuilder<'a> {
    pub async fn try_new(
        provider: &'a IndexedTable,
        snapshot: &'a Arc<Snapshot>,
        request: &'a Request,
        session: &'a dyn Session,
    ) -> Result<Self> {
        let whole = snapshot.data_reader(provider.table(), session).await?;
        let partial = whole.only(&request.used_fields());
        let adapter = partial.as_ref().map(|reader| reader.adapter.clone());
        Ok(Self {
            provider,
            snapshot,
            request,
            session,
            data: partial.map_or(whole.clone(), Arc::new),
            whole_rows: whole,
            adapter,
        })
    }

    pub async fn plan(&self, choice: &Choice) -> Result<Plan> {
        let rows = self.rows(choice).await?;
        if self.request.intent.struct_fields.is_empty() {
            return Ok(rows);
        }
        let schema = self.provider.schema();
        let output = |(expr, &position): (&Expr, &usize)| {
            let expr = compile(expr, &rows.schema(), self.session.execution_props())?;
            Result::<_>::Ok((expr, schema.field(position).name().clone()))
        };
        let outputs: Vec<_> = self.request.outputs().zip(&self.request.projection).map(output).try_collect()?;
        Ok(Arc::new(ProjectionExec::try_new(outputs, rows)?))
    }

    /// The request's columns of the rows that pass.
    async fn rows(&self, choice: &Choice) -> Result<Plan> {
        let plan = match &choice.access {
            Some(access) => self.hybrid(Parts { access, join_keys: None }).await?,
            None => self.scan(FileScan::of(&self.snapshot.listing, self.request.files.positions.to_vec())).await?,
        };
        let table = self.provider.resolved().map(|resolved| resolved.number);
        let mut options = Vec::new();
        for probe in &choice.probes {
            // The join reads the key's columns, so they are among those returned.
            let key =
                compile(&probe.lookup.index.bound.keys()[probe.key], &plan.schema(), self.session.execution_props())?;
            let shared = JoinKeys::new(probe.clone());
            let parts = Parts { access: &probe.access, join_keys: Some(&shared) };
            options.push(ProbeOption { plan: self.hybrid(parts).await?, key, shared, table, value: None });
        }
        Ok(if options.is_empty() { plan } else { Arc::new(IndexProbeExec::new(plan, options, None)) })
    }

    async fn hybrid(&self, parts: Parts<'_>) -> Result<Plan> {
        let indexed = self.indexed(&parts)?;
        let wanted = &self.request.files.positions;
        if parts.access.files.len() as usize == wanted.len() {
            return Ok(indexed);
        }
        let is_served =
            |position: &usize| self.snapshot.file_ids[*position].is_some_and(|id| parts.access.files.contains(id));
        let rest = wanted.iter().copied().filter(|position| !is_served(position)).collect_vec();
        let rest = FileScan { wants_statistics: false, ..FileScan::of(&self.snapshot.listing, rest) };
        UnionExec::try_new(vec![indexed, self.scan(rest).await?])
    }

    async fn scan(&self, files: FileScan<'_>) -> Result<Plan> {
        let filters = self.request.to_apply(&self.request.row_filters);
        let columns = self.columns_for(&filters);
        let scan = FileScan { projection: Some(&columns), adapter: self.adapter.clone(), ..files };
        let scan = keeping_nan(self.provider.table().scan(scan, self.session).await?, self.session.config_options());
        self.filtered(scan.data, &columns, &filters)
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
        // A filter joins small batches, whose narrow dictionaries may not fit into one.
        let is_narrow = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(keys, _) if keys.primitive_width() == Some(1));
        let has_narrow_dictionary = input.schema().flattened_fields().iter().any(is_narrow);
        let filter = FilterExecBuilder::new(compile(&filter, &input.schema(), self.session.execution_props())?, input)
            .apply_projection(Some(positions_in(columns, &self.request.columns)))?
            .with_batch_size(if has_narrow_dictionary { 1 } else { self.session.config().batch_size() })
            .with_default_selectivity(options.optimizer.default_filter_selectivity);
        Ok(Arc::new(filter.build()?))
    }

    fn indexed(&self, parts: &Parts) -> Result<Plan> {
        let access = parts.access;
        let columns = self.columns_for(&access.residual);
        let schema = Arc::new(self.request.schema.as_arrow().project(&columns)?);
        let rows = match &access.source {
            RowSource::Lookup(lookup) if access.fetched.is_empty() => {
                let outputs = columns.iter().map(|column| access.supplied[column].clone()).collect_vec();
                self.lookup(parts, lookup, &outputs, schema)?
            }
            source => {
                let available = access.supplied.keys().chain(&access.fetched).copied().collect_vec();
                let fetcher = RowFetcher {
                    snapshot: self.snapshot.clone(),
                    data: self.data.clone(),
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
            RowSource::Lookup(sized) => {
                let entry = DFSchema::try_from(sized.lookup.index.bound.entry_schema.clone())?;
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
                return self.lookup(parts, sized, &outputs, Arc::new(Schema::new(fields)));
            }
        };
        let inputs = sources.iter().map(|source| self.entries(parts, source)).try_collect()?;
        let table_rows = self.snapshot.average_file.rows * self.request.files.positions.len() as f64;
        Ok(Arc::new(RowSetExec::new(operation, inputs, source.entries(table_rows).ceil() as usize)))
    }

    fn lookup(
        &self,
        parts: &Parts,
        SizedLookup { lookup, size }: &SizedLookup,
        outputs: &[Expr],
        schema: SchemaRef,
    ) -> Result<Plan> {
        // A file that another index of the access lacks is scanned, so its entries must not count.
        let lookup = Lookup { files: parts.access.files.clone(), ..lookup.clone() };
        let exec = IndexLookupExec::try_new(
            lookup,
            outputs,
            schema,
            self.snapshot,
            &self.whole_rows,
            self.session.execution_props(),
        )?;
        Ok(Arc::new(match parts.join_keys {
            Some(join_keys) => exec.with_join_keys(join_keys.clone()),
            None => exec.with_estimated_rows(size.entries),
        }))
    }
}

fn positions_in(available: &[usize], wanted: &[usize]) -> Vec<usize> {
    wanted.iter().filter_map(|column| available.iter().position(|own| own == column)).collect()
}
