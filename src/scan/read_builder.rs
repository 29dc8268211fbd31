//! Compiling an access of a scan plan into an [`IndexRead`].

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use itertools::Itertools;

use super::access::{Access, EstimateKind, RowSource, SizedLookup};
use super::plan::ScanPlan;
use super::read::{EntryOutput, EntrySource, FetchStep, IndexRead, LookupStep, ProbeSlot, Residual, SetOperation};
use crate::definition::BoundIndex;
use crate::lookup::{EntryFinder, EntrySelection, Lookup, Recovery, ResidualCheck, RowFetcher, Trial};
use crate::predicate::{compile, conjoin, guarded};
use crate::table::{DataReader, LineageScan};

/// Pseudo-positions for `file_id` and `row_number` in a list of the table's columns.
const ADDRESS: [usize; 2] = [usize::MAX - 1, usize::MAX];

pub(crate) struct ReadBuilder<'a> {
    plan: &'a ScanPlan,
    props: &'a ExecutionProps,
    /// Leaves out the fields of structs that the query does not use.
    data: Arc<DataReader>,
    recovery: Arc<Recovery>,
}

#[derive(Default)]
pub(crate) struct ReadOptions<'a> {
    pub trial: Option<Arc<Trial>>,
    /// A slot for each branch of a probe whose keys come at run time.
    pub probe_slots: &'a [Option<ProbeSlot>],
    /// Whether a damaged index fails the read, because the caller can start again. The lookup then decodes less.
    pub fails_on_damage: bool,
}

impl<'a> ReadBuilder<'a> {
    pub async fn try_new(plan: &'a ScanPlan, session: &'a dyn Session) -> Result<Self> {
        let props = session.execution_props();
        let whole = plan.snapshot.data_reader(&plan.table).await?;
        let data = whole.only(&plan.request.used_fields()).map_or_else(|| whole.clone(), Arc::new);
        Ok(Self { plan, props, data, recovery: Arc::new(Recovery { data: whole, props: props.clone() }) })
    }

    /// The schema adapter for data files, if only some fields of a struct are read.
    pub fn partial_struct_adapter(&self) -> Option<Arc<dyn PhysicalExprAdapterFactory>> {
        (!Arc::ptr_eq(&self.data, &self.recovery.data)).then(|| self.data.adapter.clone())
    }

    /// The read of the request's columns through `access`. If the plan is in file order or names files, each row is
    /// followed by its file id and row number.
    pub fn build(&self, access: &Access, options: &ReadOptions) -> Result<IndexRead> {
        let request = &self.plan.request;
        let address = &ADDRESS[..if self.plan.in_file_order || request.hints.names_files() { 2 } else { 0 }];
        let returned = [&request.columns[..], address].concat();
        let returned_schema = self.schema_of(&returned);
        let (columns, schema, residual) = match conjoin(access.residual.iter().cloned()) {
            None => (returned, returned_schema, None),
            Some(filter) => {
                let columns = [&request.columns_with(&access.residual)[..], address].concat();
                let schema = self.schema_of(&columns);
                let predicate = guarded(compile(&filter, &schema, self.props)?)?;
                let residual = Residual { predicate, kept: positions_in(&columns, &returned), schema: returned_schema };
                (columns, schema, Some(Arc::new(residual)))
            }
        };
        let slot = options.probe_slots.first().and_then(Option::as_ref);

        if let (RowSource::Lookup(lookup), []) = (&access.source, &access.fetched[..]) {
            let exprs = columns.iter().map(|column| entry_expr(access, *column)).collect_vec();
            let step = self.lookup(lookup, &exprs, (schema, residual), slot, access, options)?;
            return Ok(IndexRead { entries: EntrySource::Lookup(step), fetch: None });
        }
        let carried = access.supplied.keys().copied().collect_vec();
        let fetch = FetchStep {
            fetcher: Arc::new(self.fetcher(&carried, &access.fetched, &columns, schema)),
            residual,
            limit: request.hints.unordered_limit().filter(|_| !self.plan.in_file_order),
            trial: options.trial.clone(),
        };
        Ok(IndexRead { entries: self.entries(&access.source, slot, access, options)?, fetch: Some(fetch) })
    }

    /// Builds the source of `(file_id, row_number)` and of the columns that entries supply.
    fn entries(
        &self,
        source: &RowSource,
        slot: Option<&ProbeSlot>,
        access: &Access,
        options: &ReadOptions,
    ) -> Result<EntrySource> {
        let (operation, sources) = match source {
            RowSource::Union(sources) => (SetOperation::Union, sources),
            RowSource::Intersection(sources) => (SetOperation::Intersection, sources),
            RowSource::Lookup(sized) => {
                let entry = DFSchema::try_from(sized.lookup.index.bound.entry_schema.clone())?;
                let exprs = access.carried_exprs();
                let mut fields = BoundIndex::lineage_fields().to_vec();
                for (&column, expr) in access.supplied.keys().zip(&exprs[2..]) {
                    fields.push(Field::new(
                        self.plan.request.schema.field(column).name(),
                        expr.get_type(&entry)?,
                        true,
                    ));
                }
                let output = (Arc::new(Schema::new(fields)), None);
                return self.lookup(sized, &exprs, output, slot, access, options).map(EntrySource::Lookup);
            }
        };
        // Only the branches of a probe's own union get keys at run time.
        let is_union = matches!(operation, SetOperation::Union);
        let slot_of = |branch: usize| options.probe_slots.get(branch)?.as_ref().filter(|_| is_union);
        let inputs = sources.iter().enumerate().map(|(at, source)| self.entries(source, slot_of(at), access, options));
        let table_rows = self.plan.snapshot.average_file.rows * self.plan.request.files.positions.len() as f64;
        let estimated_rows = source.entries(table_rows, EstimateKind::Expected).ceil() as usize;
        Ok(EntrySource::Combined { operation, inputs: inputs.try_collect()?, estimated_rows })
    }

    /// Builds a lookup step that returns `exprs`, which read an entry's columns, one for each field of `schema`.
    fn lookup(
        &self,
        SizedLookup { lookup, sizes }: &SizedLookup,
        exprs: &[Expr],
        (schema, residual): (SchemaRef, Option<Arc<Residual>>),
        slot: Option<&ProbeSlot>,
        access: &Access,
        options: &ReadOptions,
    ) -> Result<LookupStep> {
        let snapshot = &self.plan.snapshot;
        // A file that another index of the access lacks is scanned, so its entries must not count.
        let lookup = Lookup { files: access.files.clone(), ..lookup.clone() };
        let selection = EntrySelection::try_new(&lookup, exprs, !options.fails_on_damage, snapshot, self.props)?;
        let exprs = exprs.iter().map(|expr| compile(expr, &selection.columns.schema, self.props)).try_collect()?;
        Ok(LookupStep {
            lookup: Arc::new(lookup),
            probe_slot: slot.cloned(),
            finder: EntryFinder {
                selection: Arc::new(selection),
                snapshot: snapshot.clone(),
                check: self.check(access)?.map(Arc::new),
                trial: options.trial.clone(),
                recovery: (!options.fails_on_damage).then(|| self.recovery.clone()),
            },
            output: Arc::new(EntryOutput { exprs, schema, residual }),
            estimated_rows: slot.is_none().then(|| sizes.expected.entries.ceil() as usize),
        })
    }

    fn check(&self, Access { checked, residual, .. }: &Access) -> Result<Option<ResidualCheck>> {
        let residual = (!checked.is_empty()).then(|| conjoin(residual.iter().cloned())).flatten();
        let fetcher = || self.fetcher(&[], checked, checked, self.schema_of(checked));
        residual.map(|residual| ResidualCheck::try_new(fetcher(), &residual, self.props)).transpose()
    }

    /// Returns `columns`, from those that entries have `carried` and those that are `fetched`.
    fn fetcher(&self, carried: &[usize], fetched: &[usize], columns: &[usize], schema: SchemaRef) -> RowFetcher {
        let choice = &self.plan.choice;
        RowFetcher {
            snapshot: self.plan.snapshot.clone(),
            data: self.data.clone(),
            fetched: fetched.to_vec(),
            outputs: positions_in(&[&ADDRESS[..], carried, fetched].concat(), columns),
            schema,
            bounds: choice.bounds.iter().filter(|bound| fetched.contains(&bound.column)).cloned().collect(),
            granule_rows: choice.access.as_ref().map_or(1, |access| access.source.granule_rows()),
        }
    }

    fn schema_of(&self, columns: &[usize]) -> SchemaRef {
        let table = self.plan.request.schema.as_arrow();
        let [file_id, row_number] = BoundIndex::lineage_fields();
        let address = [file_id.with_name(LineageScan::FILE_ID), row_number.with_name(LineageScan::ROW_NUMBER)];
        let field = |&column: &usize| match column.checked_sub(ADDRESS[0]) {
            Some(part) => Arc::new(address[part].clone()),
            None => table.fields()[column].clone(),
        };
        Arc::new(Schema::new_with_metadata(columns.iter().map(field).collect_vec(), table.metadata().clone()))
    }
}

/// A column of the table, or a part of the address, as an expression on an entry's columns.
fn entry_expr(access: &Access, column: usize) -> Expr {
    match column.checked_sub(ADDRESS[0]) {
        Some(part) => ident([BoundIndex::FILE_ID, BoundIndex::ROW_NUMBER][part]),
        None => access.supplied[&column].clone(),
    }
}

/// The position in `available` of each of `wanted`.
pub(crate) fn positions_in(available: &[usize], wanted: &[usize]) -> Vec<usize> {
    wanted.iter().filter_map(|column| available.iter().position(|candidate| candidate == column)).collect()
}
