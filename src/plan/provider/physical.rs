//! From a choice to a physical plan.
//!
//! ```text
//! UnionExec                    absent when the index covers every file
//!   IndexTrialExec             absent unless the estimate is in doubt
//!     FilterExec               the conditions that entries cannot answer
//!       LineageJoinExec        absent when the index covers the query
//!         IndexLookupExec      or a RowSetExec over several
//!     FilterExec
//!       DataSourceExec         the same files, if the lookup runs over its budget
//!   FilterExec
//!     DataSourceExec           the files that the index does not cover
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::IndexedTable;
use crate::definition::BoundIndex;
use crate::lookup::{Check, Lookup, RowFetcher, Trial};
use crate::plan::choose::{Access, Choice, DecidedScan, Luck, OnTrial, Probe, Request, RowSource, SizedLookup};
use crate::plan::exec::{
    IndexLookupExec, IndexProbeExec, IndexTrialExec, LateLookup, LineageJoinExec, OfferedBranch, ProbeOption,
    RowSetExec, SetOperation,
};
use crate::predicate::{compile, conjoin};
use crate::runtime::Snapshot;
use crate::table::{DataReader, FileScan, keeping_nan};

pub(super) type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct PlanBuilder<'a> {
    provider: &'a IndexedTable,
    pub snapshot: &'a Arc<Snapshot>,
    pub request: &'a Request,
    pub choice: &'a Choice,
    pub session: &'a dyn Session,
    /// A lookup that recovers from damage needs whatever its index stores.
    whole_rows: Arc<DataReader>,
    data: Arc<DataReader>,
    /// Set if only some fields of a struct are read.
    adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
}

/// What the operators of one access share.
pub(super) struct Parts<'a> {
    pub access: &'a Access,
    /// For each source of a probe that gets its keys at run time, where it finds them.
    pub late: &'a [Option<LateLookup>],
    pub trial: Option<Arc<Trial>>,
}

impl<'a> PlanBuilder<'a> {
    pub async fn try_new(
        provider: &'a IndexedTable,
        snapshot: &'a Arc<Snapshot>,
        DecidedScan { request, choice }: &'a DecidedScan,
        session: &'a dyn Session,
    ) -> Result<Self> {
        let whole = snapshot.data_reader(provider.table(), session).await?;
        let partial = whole.only(&request.used_fields());
        let adapter = partial.as_ref().map(|reader| reader.adapter.clone());
        Ok(Self {
            provider,
            snapshot,
            request,
            choice,
            session,
            data: partial.map_or(whole.clone(), Arc::new),
            whole_rows: whole,
            adapter,
        })
    }

    pub async fn plan(&self) -> Result<Plan> {
        let rows = if self.keeps_table_order() { self.rows_in_table_order().await? } else { self.rows().await? };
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
    async fn rows(&self) -> Result<Plan> {
        let wanted = &self.request.files.positions;
        let plan = match (&self.choice.access, &self.choice.trial) {
            (Some(access), Some(trial)) => {
                self.beside_the_rest(self.on_trial(access, trial).await?, access, wanted).await?
            }
            (access, _) => self.hybrid(access.as_ref(), wanted).await?,
        };
        let mut options = Vec::new();
        for probe in &self.choice.probes {
            options.extend(self.offer(probe, &plan.schema()).await?);
        }
        Ok(if options.is_empty() { plan } else { Arc::new(IndexProbeExec::offering(options, plan)) })
    }

    /// `None` if the scan does not return what the probe compares, so that nothing above can be comparing it.
    async fn offer(&self, probe: &Arc<Probe>, schema: &SchemaRef) -> Result<Option<ProbeOption>> {
        let physical = |expr: &Expr| compile(expr, schema, self.session.execution_props());
        let mut branches = Vec::new();
        for branch in &probe.branches {
            let compared = branch.late_key.as_ref().map(|key| physical(&key.compared)).transpose();
            let (Ok(known), Ok(compared)) = (branch.known.iter().map(physical).try_collect(), compared) else {
                return Ok(None);
            };
            branches.push(OfferedBranch { known, compared, lookup: LateLookup::default() });
        }
        let late = branches.iter().map(|branch| branch.compared.as_ref().map(|_| branch.lookup.clone())).collect_vec();
        let indexed = self.indexed(&Parts { access: &probe.access, late: &late, trial: None })?;
        let plan = self.beside_the_rest(indexed, &probe.access, &self.request.files.positions).await?;
        Ok(Some(ProbeOption { probe: probe.clone(), plan, branches, feeds: Vec::new() }))
    }

    /// The rows of the files that `access` serves.
    async fn on_trial(&self, access: &Access, OnTrial { budget, otherwise }: &OnTrial) -> Result<Plan> {
        let served = self.request.files.positions.iter().copied().filter(|&position| self.serves(access, position));
        let otherwise = otherwise.as_ref().map(|own| own.within(&access.files));
        let otherwise = self.hybrid(otherwise.as_ref(), &served.collect_vec()).await?;
        let trial = Arc::new(Trial::new(*budget));
        let tried = self.indexed(&Parts { access, late: &[], trial: Some(trial.clone()) })?;
        Ok(Arc::new(IndexTrialExec::new(trial, vec![tried], otherwise)))
    }

    /// The rows of the files at `positions`, which include all that `access` serves.
    async fn hybrid(&self, access: Option<&Access>, positions: &[usize]) -> Result<Plan> {
        match access {
            Some(access) => {
                self.beside_the_rest(self.indexed(&Parts { access, late: &[], trial: None })?, access, positions).await
            }
            None => self.scan(FileScan::of(&self.snapshot.listing, positions.to_vec())).await,
        }
    }

    /// `indexed`, and a scan of those of `positions` that its `access` does not serve.
    async fn beside_the_rest(&self, indexed: Plan, access: &Access, positions: &[usize]) -> Result<Plan> {
        if access.files.len() as usize == positions.len() {
            return Ok(indexed);
        }
        let rest = positions.iter().copied().filter(|&position| !self.serves(access, position)).collect_vec();
        let rest = FileScan { wants_statistics: false, ..FileScan::of(&self.snapshot.listing, rest) };
        UnionExec::try_new(vec![indexed, self.scan(rest).await?])
    }

    pub fn serves(&self, access: &Access, position: usize) -> bool {
        self.snapshot.file_ids[position].is_some_and(|id| access.files.contains(id))
    }

    pub async fn scan(&self, files: FileScan<'_>) -> Result<Plan> {
        let filters = self.request.to_apply(&self.request.row_filters);
        let columns = self.columns_for(&filters);
        let scan =
            FileScan { projection: Some(&columns), applied_above: &filters, adapter: self.adapter.clone(), ..files };
        let scan = keeping_nan(self.provider.table().scan(scan, self.session).await?, self.session.config_options());
        self.filtered(scan.data, &columns, &filters)
    }

    /// The columns that `filters` need as their input.
    pub fn columns_for(&self, filters: &[Expr]) -> Vec<usize> {
        if filters.is_empty() { self.request.columns.clone() } else { self.request.columns_with(filters) }
    }

    /// Applies `filters` to an input of the table's `columns`, and keeps the requested ones and any that follow.
    pub fn filtered(&self, input: Plan, columns: &[usize], filters: &[Expr]) -> Result<Plan> {
        let Some(filter) = conjoin(filters.iter().cloned()) else {
            return Ok(input);
        };
        let options = self.session.config_options();
        // A filter joins small batches, whose narrow dictionaries may not fit into one.
        let is_narrow = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(keys, _) if keys.primitive_width() == Some(1));
        let has_narrow_dictionary = input.schema().flattened_fields().iter().any(is_narrow);
        let mut kept = positions_in(columns, &self.request.columns);
        kept.extend(columns.len()..input.schema().fields().len());
        let filter = FilterExecBuilder::new(compile(&filter, &input.schema(), self.session.execution_props())?, input)
            .apply_projection(Some(kept))?
            .with_batch_size(if has_narrow_dictionary { 1 } else { self.session.config().batch_size() })
            .with_default_selectivity(options.optimizer.default_filter_selectivity);
        Ok(Arc::new(filter.build()?))
    }

    fn indexed(&self, parts: &Parts) -> Result<Plan> {
        let source = &parts.access.source;
        let mut plans = vec![self.through(parts, source)?];
        if let RowSource::Lookup(sized) = source
            && parts.access.ends > 1.0
        {
            let reversed = SizedLookup { lookup: sized.lookup.reversed(), sizes: sized.sizes };
            plans.push(self.through(parts, &RowSource::Lookup(reversed.into()))?);
        }
        UnionExec::try_new(plans)
    }

    fn through(&self, parts: &Parts, source: &RowSource) -> Result<Plan> {
        let access = parts.access;
        let columns = self.columns_for(&access.residual);
        let late = parts.late.first().and_then(Option::as_ref);
        let rows = match source {
            RowSource::Lookup(lookup) if access.fetched.is_empty() => {
                let outputs = columns.iter().map(|column| access.supplied[column].clone()).collect_vec();
                self.lookup(parts, lookup, late, &outputs, Arc::new(self.request.schema.as_arrow().project(&columns)?))?
            }
            source => {
                let carried = access.supplied.keys().copied().collect_vec();
                let fetcher = Arc::new(self.fetcher(&carried, &access.fetched, &columns)?);
                let limit = self.request.intent.unordered_limit();
                Arc::new(LineageJoinExec::new(self.entries(parts, source, late)?, fetcher, limit, parts.trial.clone()))
            }
        };
        self.filtered(rows, &columns, &access.residual)
    }

    /// Gives the table's `columns`, from those that entries have `carried` and those that are `fetched`.
    fn fetcher(&self, carried: &[usize], fetched: &[usize], columns: &[usize]) -> Result<RowFetcher> {
        Ok(self.fetcher_of(carried, fetched, columns, Arc::new(self.request.schema.as_arrow().project(columns)?)))
    }

    pub fn fetcher_of(&self, carried: &[usize], fetched: &[usize], columns: &[usize], schema: SchemaRef) -> RowFetcher {
        RowFetcher {
            snapshot: self.snapshot.clone(),
            data: self.data.clone(),
            fetched: fetched.to_vec(),
            outputs: positions_in(&[carried, fetched].concat(), columns),
            schema,
            bounds: self.choice.bounds.iter().filter(|bound| fetched.contains(&bound.column)).cloned().collect(),
            granule_rows: self.choice.access.as_ref().map_or(1, |access| access.source.granule_rows()),
        }
    }

    /// `(file_id, row_number)`, and the columns that entries supply.
    pub fn entries(&self, parts: &Parts, source: &RowSource, late: Option<&LateLookup>) -> Result<Plan> {
        let (operation, sources) = match source {
            RowSource::Union(sources) => (SetOperation::Union, sources),
            RowSource::Intersection(sources) => (SetOperation::Intersection, sources),
            RowSource::Lookup(sized) => {
                let entry = DFSchema::try_from(sized.lookup.index.bound.entry_schema.clone())?;
                let outputs = parts.access.to_carry();
                let mut fields = BoundIndex::lineage_fields().to_vec();
                for (&column, expr) in parts.access.supplied.keys().zip(&outputs[2..]) {
                    fields.push(Field::new(self.request.schema.field(column).name(), expr.get_type(&entry)?, true));
                }
                return self.lookup(parts, sized, late, &outputs, Arc::new(Schema::new(fields)));
            }
        };
        // Only a probe's own union has late keys, and its branches that are row sets have none.
        let late = |at: usize| parts.late.get(at)?.as_ref().filter(|_| matches!(operation, SetOperation::Union));
        let inputs =
            sources.iter().enumerate().map(|(at, source)| self.entries(parts, source, late(at))).try_collect()?;
        let table_rows = self.snapshot.average_file.rows * self.request.files.positions.len() as f64;
        Ok(Arc::new(RowSetExec::new(operation, inputs, source.entries(table_rows, Luck::Expected).ceil() as usize)))
    }

    pub fn lookup(
        &self,
        parts: &Parts,
        SizedLookup { lookup, sizes }: &SizedLookup,
        late: Option<&LateLookup>,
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
        let exec = exec.with_check(self.check(parts.access)?).with_trial(parts.trial.clone());
        Ok(Arc::new(match late {
            Some(late) => exec.with_late_keys(late.clone()),
            None => exec.with_estimated_rows(sizes.expected.entries),
        }))
    }

    fn check(&self, Access { checked, residual, .. }: &Access) -> Result<Option<Check>> {
        let residual = (!checked.is_empty()).then(|| conjoin(residual.iter().cloned())).flatten();
        let check =
            |residual| Check::try_new(self.fetcher(&[], checked, checked)?, &residual, self.session.execution_props());
        residual.map(check).transpose()
    }
}

pub(crate) fn positions_in(available: &[usize], wanted: &[usize]) -> Vec<usize> {
    wanted.iter().filter_map(|column| available.iter().position(|own| own == column)).collect()
}
