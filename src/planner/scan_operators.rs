//! From a [`ScanPlan`] to its operators.
//!
//! ```text
//! IndexProbeExec                 absent unless a join or subquery could give keys
//!   UnionExec                    absent when the index covers every file; a TableOrderExec in file order
//!     IndexTrialExec             absent unless the estimate is in doubt
//!       LineageJoinExec          absent when the index covers the query
//!         IndexLookupExec        or a RowSetExec over several
//!       FilterExec
//!         DataSourceExec         the same files, if the lookup runs over its budget
//!     FilterExec
//!       DataSourceExec           the files that the index does not cover
//! ```

use std::slice::from_ref;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;

use super::exec::index_read::read_operators;
use super::exec::probe::{IndexProbeExec, PhysicalBranch, ProbeOption};
use super::exec::table_order::{TableOrder, TableOrderExec};
use super::exec::trial::IndexTrialExec;
use super::file_names::{FILE_NAME, name_files_by_id, name_scanned_files};
use super::rules::guard_filters::with_guarded_filters;
use crate::batch::Plan;
use crate::lookup::Trial;
use crate::predicate::{compile, conjoin};
use crate::scan::{
    Access, ExplainLog, Probe, ReadBuilder, ReadOptions, ScanPlan, TrialPlan, is_file_name, positions_in,
};
use crate::table::{FileScan, disable_float_pruning, name_files_in_scan_errors};

/// Builds the operators of `plan`. `schema` is the provider's: the table's columns, and then the struct fields.
pub(super) async fn scan_operators(plan: &ScanPlan, schema: &Schema, session: &dyn Session) -> Result<Plan> {
    let builder = OperatorBuilder::try_new(plan, Purpose::PlannedQuery, session).await?;
    let rows = match &plan.choice.access {
        Some(access) if plan.in_file_order => builder.in_file_order(access).await?,
        _ => builder.in_any_order().await?,
    };
    builder.with_struct_fields(rows, schema)
}

/// The operators of a scan in a cached plan. They are ready to run, as no optimizer rule will see them.
#[derive(Debug, Clone)]
pub(super) struct CachedOperators {
    /// `None` if the scan has too many rows without a probe.
    pub rows: Option<Plan>,
    pub probes: Vec<ProbeOption>,
}

/// As [`scan_operators`], for a cached plan. Operators that are to be copied for many runs have no scan of files, whose
/// metrics would grow with each.
pub(super) async fn cached_operators(
    plan: &ScanPlan,
    schema: &Schema,
    is_for_one_run: bool,
    session: &dyn Session,
) -> Result<CachedOperators> {
    let builder = OperatorBuilder::try_new(plan, Purpose::CachedPlan, session).await?;
    let has_few_rows = plan.has_few_rows();
    let is_a_small_table = has_few_rows && plan.choice.access.is_none();
    let rows = match has_few_rows && (is_for_one_run || !is_a_small_table) {
        true => Some(builder.with_struct_fields(builder.without_probes().await?, schema)?),
        false => None,
    };
    let mut probes = Vec::new();
    for probe in plan.choice.probes.iter().filter(|probe| plan.covers_nearly_all(&probe.access)) {
        // The whole index of a small table stays in the cache, and planning its scan would take longer than reading that.
        let probe = if is_a_small_table { Arc::new(probe.forced()) } else { probe.clone() };
        if let Some(option) = builder.probe_option(&probe).await? {
            probes.push(ProbeOption { plan: builder.with_struct_fields(option.plan.clone(), schema)?, ..option });
        }
    }
    Ok(CachedOperators { rows, probes })
}

/// Builds subplans that return the request's columns, for the rows that pass its filters.
struct OperatorBuilder<'a> {
    plan: &'a ScanPlan,
    purpose: Purpose,
    reads: ReadBuilder<'a>,
    session: &'a dyn Session,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    PlannedQuery,
    CachedPlan,
}

impl<'a> OperatorBuilder<'a> {
    async fn try_new(plan: &'a ScanPlan, purpose: Purpose, session: &'a dyn Session) -> Result<Self> {
        Ok(Self { plan, purpose, reads: ReadBuilder::try_new(plan, session).await?, session })
    }

    fn with_struct_fields(&self, rows: Plan, schema: &Schema) -> Result<Plan> {
        let request = &self.plan.request;
        if request.hints.struct_fields.is_empty() {
            return Ok(rows);
        }
        let output = |(expr, &position): (&Expr, &usize)| {
            let expr = if is_file_name(expr) { &ident(FILE_NAME) } else { expr };
            let expr = compile(expr, &rows.schema(), self.session.execution_props())?;
            Result::<_>::Ok((expr, schema.field(position).name().clone()))
        };
        let outputs: Vec<_> = request.outputs().zip(&request.projection).map(output).try_collect()?;
        Ok(Arc::new(ProjectionExec::try_new(outputs, rows)?))
    }

    async fn in_any_order(&self) -> Result<Plan> {
        let rows = self.without_probes().await?;
        let mut options = Vec::new();
        for probe in &self.plan.choice.probes {
            options.extend(self.probe_option(probe).await?);
        }
        Ok(if options.is_empty() { rows } else { Arc::new(IndexProbeExec::pending(options, rows)) })
    }

    async fn without_probes(&self) -> Result<Plan> {
        let ScanPlan { request, choice, .. } = self.plan;
        let files = &request.files.positions;
        match (&choice.access, &choice.trial) {
            (Some(access), Some(trial)) => {
                self.union_with_unindexed_files(self.trial(access, trial).await?, access, files).await
            }
            (access, _) => self.index_and_scan(access.as_ref(), files).await,
        }
    }

    async fn in_file_order(&self, access: &Access) -> Result<Plan> {
        let ScanPlan { request, snapshot, .. } = self.plan;
        let mut inputs = vec![self.index_read(access, &ReadOptions::default())?];
        let mut run_starts = Vec::new();
        if !access.covers_all_files(request) {
            let path = |position: usize| &snapshot.file(position).meta.location;
            let by_path = request.files.positions.iter().copied().sorted_by_key(|file| path(*file)).collect_vec();
            let is_indexed = |position: &usize| self.plan.is_indexed(access, *position);
            for files in by_path.chunk_by(|a, b| is_indexed(a) == is_indexed(b)) {
                if !is_indexed(&files[0]) {
                    run_starts.push(path(files[0]).clone());
                    inputs.push(self.scan(files.into(), false).await?);
                }
            }
        }
        let schema = Arc::new(request.schema.as_arrow().project(&request.columns)?);
        Ok(TableOrderExec::plan(TableOrder { schema, run_starts, snapshot: snapshot.clone() }, inputs))
    }

    async fn probe_option(&self, probe: &Arc<Probe>) -> Result<Option<ProbeOption>> {
        let request = &self.plan.request;
        let schema = Arc::new(request.schema.as_arrow().project(&request.columns)?);
        let Some(branches) = PhysicalBranch::all(probe, &schema, self.session.execution_props()) else {
            return Ok(None);
        };
        let slots = branches.iter().map(|branch| branch.compared.as_ref().map(|_| branch.slot.clone())).collect_vec();
        // A cached plan that has a probe returns no row until it has them all.
        let fails_on_damage = self.purpose == Purpose::CachedPlan;
        let indexed =
            self.index_read(&probe.access, &ReadOptions { probe_slots: &slots, fails_on_damage, trial: None })?;
        let plan = self.union_with_unindexed_files(indexed, &probe.access, &self.plan.request.files.positions).await?;
        let explain = ExplainLog::of(self.session);
        Ok(Some(ProbeOption { probe: probe.clone(), plan, branches, conditions: Vec::new(), explain }))
    }

    /// Plans a trial of `access`, over only the files that it covers.
    async fn trial(&self, access: &Access, TrialPlan { budget, fallback }: &TrialPlan) -> Result<Plan> {
        let files = self.plan.split_files(Some(access), &self.plan.request.files.positions).indexed;
        let fallback = fallback.as_ref().map(|other| other.within(&access.files));
        let fallback = self.index_and_scan(fallback.as_ref(), &files).await?;
        let trial = Arc::new(Trial::new(*budget));
        let tried = self.index_read(access, &ReadOptions { trial: Some(trial.clone()), ..ReadOptions::default() })?;
        Ok(Arc::new(IndexTrialExec::new(trial, vec![tried], fallback)))
    }

    /// Reads `files`, which include all that `access` covers.
    async fn index_and_scan(&self, access: Option<&Access>, files: &[usize]) -> Result<Plan> {
        let Some(access) = access else {
            return self.scan(files.to_vec(), true).await;
        };
        self.union_with_unindexed_files(self.index_read(access, &ReadOptions::default())?, access, files).await
    }

    async fn union_with_unindexed_files(&self, indexed: Plan, access: &Access, files: &[usize]) -> Result<Plan> {
        if access.files.len() as usize == files.len() {
            return Ok(indexed);
        }
        let unindexed = self.plan.split_files(Some(access), files).unindexed;
        UnionExec::try_new(vec![indexed, self.scan(unindexed, false).await?])
    }

    /// Plans the read of `access`. A query for both `min` and `max` reads the index from both ends.
    fn index_read(&self, access: &Access, options: &ReadOptions) -> Result<Plan> {
        let reversed = access.reverse_direction();
        let reads = [access].into_iter().chain(&reversed).map(|access| self.reads.build(access, options));
        let rows = UnionExec::try_new(reads.map_ok(read_operators).try_collect()?)?;
        if self.plan.request.hints.names_files() {
            name_files_by_id(rows, self.plan.snapshot.clone())
        } else {
            Ok(rows)
        }
    }

    /// Plans a filtered scan of `files`. Without `wants_statistics`, planning reads no footer.
    async fn scan(&self, files: Vec<usize>, wants_statistics: bool) -> Result<Plan> {
        if self.purpose == Purpose::PlannedQuery {
            return self.filtered_scan(files, wants_statistics).await;
        }
        // The rules push the filter into the files and spread them over the cores.
        let (mut scan, options) = (self.filtered_scan(files, false).await?, self.session.config_options());
        for rule in self.session.physical_optimizers() {
            scan = rule.optimize(scan, options)?;
        }
        let scan = name_files_in_scan_errors(with_guarded_filters(scan)?, from_ref(&self.plan.snapshot.listing))?;
        Ok(if scan.output_partitioning().partition_count() == 1 {
            scan
        } else {
            Arc::new(CoalescePartitionsExec::new(scan))
        })
    }

    async fn filtered_scan(&self, files: Vec<usize>, wants_statistics: bool) -> Result<Plan> {
        let ScanPlan { table, snapshot, request, .. } = self.plan;
        let options = self.session.config_options();
        let filters = request.filters_to_apply(&request.row_filters);
        let columns = if filters.is_empty() { request.columns.clone() } else { request.columns_with(&filters) };
        let scan = FileScan {
            projection: Some(&columns),
            applied_above: &filters,
            adapter: self.reads.partial_struct_adapter(),
            wants_statistics,
            ..FileScan::of(&snapshot.listing, files)
        };
        let mut scan = disable_float_pruning(table.scan(scan, self.session).await?, options).data;
        let mut returned = positions_in(&columns, &request.columns);
        if request.hints.names_files() {
            scan = name_scanned_files(scan, self.session.execution_props())?;
            returned.push(columns.len());
        }
        let Some(filter) = conjoin(filters) else {
            return Ok(scan);
        };
        // `FilterExec` coalesces small batches, whose merged dictionary could overflow 8-bit keys.
        let is_narrow = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(keys, _) if keys.primitive_width() == Some(1));
        let has_narrow_dictionary = scan.schema().flattened_fields().iter().any(is_narrow);
        let filter = FilterExecBuilder::new(compile(&filter, &scan.schema(), self.session.execution_props())?, scan)
            .apply_projection(Some(returned))?
            .with_batch_size(if has_narrow_dictionary { 1 } else { self.session.config().batch_size() })
            .with_default_selectivity(options.optimizer.default_filter_selectivity);
        Ok(Arc::new(filter.build()?))
    }
}
