//! One table scan of a cached plan, and its operators for each run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableScan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};

use super::limit::UNKNOWN_LIMIT;
use super::run::{Run, RunSession};
use crate::batch::Plan;
use crate::lookup::{Bindings, Lookup};
use crate::planner::exec::index_read::{IndexLookupExec, LineageJoinExec};
use crate::planner::exec::probe::ProbeOption;
use crate::planner::indexed_table::IndexedTable;
use crate::planner::memory_indexing::note_scan;
use crate::planner::pushdown::request_of;
use crate::planner::scan_operators::{CachedOperators, cached_operators};
use crate::runtime::{IndexRuntime, PerSnapshot, Snapshot};
use crate::scan::{GenericPlan, MAX_ROWS, ParameterizedRequest, ProbeSlot};
use crate::table::Table;

/// How many generic plans a scan keeps. It has several only if a partial index needs some parameter's value.
const MAX_VARIANTS: usize = 4;

#[derive(Debug)]
pub(super) enum CachedScan {
    Files(Box<FileScan>),
    /// A `MemTable`, which is asked for its rows in each run.
    Memory {
        provider: Weak<dyn TableProvider>,
        projection: Option<Vec<usize>>,
    },
}

#[derive(Debug)]
pub(super) struct FileScan {
    /// The position among the plan's tables.
    table: usize,
    request: ParameterizedRequest,
    /// The table's columns, and then the request's struct fields.
    schema: SchemaRef,
    /// Whether its limit is the query's, and that is a parameter.
    has_variable_limit: bool,
    /// Whether a join or a subquery gives it keys, in the newest template.
    is_probed: AtomicBool,
    variants: PerSnapshot<Variants>,
}

#[derive(Debug, Default)]
pub(super) struct Variants {
    /// Newest first.
    plans: Vec<Arc<Variant>>,
    /// How many runs have had none, so that ever fewer of them look for one.
    misses: AtomicUsize,
}

#[derive(Debug)]
struct Variant {
    generic: GenericPlan,
    operators: CachedOperators,
}

/// A scan's operators for one run.
pub(super) struct BoundScan {
    pub operators: CachedOperators,
    /// With no probe.
    pub estimated_rows: f64,
    pub is_lookup: bool,
}

impl CachedScan {
    /// `None` for a table that is neither in memory nor can have indexes. Adds any new one to `tables`.
    pub fn try_new(
        scan: &TableScan,
        has_unknown_limit: bool,
        tables: &mut Vec<Arc<dyn Table>>,
        session: &SessionState,
    ) -> Result<Option<Self>> {
        let Some(indexed) = IndexedTable::of(scan) else {
            let provider = source_as_provider(&scan.source)?;
            let memory = Self::Memory { provider: Arc::downgrade(&provider), projection: scan.projection.clone() };
            return Ok(provider.is::<MemTable>().then_some(memory));
        };
        let (_, mut request) = request_of(scan, indexed, session)?;
        let is_unknown = |limit: &mut usize| has_unknown_limit && *limit == UNKNOWN_LIMIT;
        request.hints.soft_limit.take_if(is_unknown);
        let table = indexed.table();
        let position = tables.iter().position(|known| known.is(table.as_ref())).unwrap_or_else(|| {
            tables.push(table.clone());
            tables.len() - 1
        });
        Ok(Some(Self::Files(Box::new(FileScan {
            table: position,
            has_variable_limit: request.hints.limit.as_mut().is_some_and(is_unknown),
            request: ParameterizedRequest::try_new(table.clone(), request)?,
            schema: scan.source.schema(),
            is_probed: false.into(),
            variants: <_>::default(),
        }))))
    }

    pub fn set_probed(&self, is_probed: bool) {
        if let Self::Files(scan) = self {
            scan.is_probed.store(is_probed, Ordering::Relaxed);
        }
    }

    /// `None` if the scan has too many rows, or needs planning and `may_plan` is false.
    pub async fn bind(&self, run: &Run<'_>, snapshots: &[Arc<Snapshot>], may_plan: bool) -> Result<Option<BoundScan>> {
        match self {
            Self::Files(scan) => {
                let snapshot = &snapshots[scan.table];
                let limit = run.limit.filter(|_| scan.has_variable_limit);
                let bindings = Bindings { values: &run.values, limit, ..<_>::default() };
                let variants = scan.variants.get(&snapshot.dependents);
                let variant = variants.iter().flat_map(|all| &all.plans).find(|own| own.generic.holds_for(&run.values));
                if let Some(variant) = variant
                    && (variant.operators.rows.is_some() || scan.is_probed.load(Ordering::Relaxed))
                    && let Some(bound) = variant.bind(bindings, run.has_metrics).await?
                {
                    return Ok(Some(bound));
                }
                match may_plan {
                    true => Box::pin(scan.plan(bindings, variant.map(Arc::as_ref), snapshot, run.session)).await,
                    false => Ok(None),
                }
            }
            Self::Memory { provider, projection } => {
                let Some(provider) = provider.upgrade().filter(|_| may_plan) else {
                    return Ok(None);
                };
                let rows = provider.scan(run.session.state(), projection.as_ref(), &[], None).await?;
                let count = StatisticsContext::new().compute(rows.as_ref(), &StatisticsArgs::new())?.num_rows;
                let count = count.get_value().map(|count| *count as f64).filter(|count| *count <= MAX_ROWS);
                let operators = CachedOperators { rows: Some(rows), probes: Vec::new() };
                Ok(count.map(|estimated_rows| BoundScan { operators, estimated_rows, is_lookup: false }))
            }
        }
    }
}

impl FileScan {
    /// Proves and costs the indexes for these values. `variant` holds for them, but was costed for fewer rows.
    async fn plan(
        &self,
        bindings: Bindings<'_>,
        variant: Option<&Variant>,
        snapshot: &Arc<Snapshot>,
        session: &RunSession<'_>,
    ) -> Result<Option<BoundScan>> {
        let session = session.state();
        let custom = Arc::new(self.request.custom_plan(bindings, snapshot, session).await?);
        if !custom.has_few_rows() && custom.choice.probes.is_empty() {
            return Ok(None);
        }
        if let Some(runtime) = session.config().get_extension::<IndexRuntime>() {
            note_scan(&custom, &runtime, session).await;
        }
        let variants = self.variants.get(&snapshot.dependents);
        if let Some(variant) = variant.filter(|_| custom.has_few_rows()) {
            variant.generic.allow(&custom);
        }
        let misses = variants.as_ref().map_or(0, |known| known.misses.fetch_add(1, Ordering::Relaxed)) + 1;
        // A variant that keeps failing its budget may have the wrong index.
        if misses.is_power_of_two() && (variant.is_none() || misses >= 16) {
            let mut plans = variants.map(|known| known.plans.clone()).unwrap_or_default();
            let generic = self.request.generic_plan(&custom, bindings, session).await?;
            let misses = if generic.is_some() && plans.len() < MAX_VARIANTS && variant.is_none() { 0 } else { misses };
            if let Some(generic) = generic {
                let operators = cached_operators(&generic.plan, &self.schema, false, session).await?;
                plans.insert(0, Arc::new(Variant { generic, operators }));
                plans.truncate(MAX_VARIANTS);
            }
            self.variants.set(&snapshot.dependents, Variants { plans, misses: misses.into() });
        }
        Ok(Some(BoundScan {
            operators: cached_operators(&custom, &self.schema, true, session).await?,
            estimated_rows: custom.estimated_rows(),
            is_lookup: custom.choice.access.is_some(),
        }))
    }
}

impl Variant {
    /// `None` if these values have to be costed.
    async fn bind(&self, bindings: Bindings<'_>, has_metrics: bool) -> Result<Option<BoundScan>> {
        let files = self.generic.files_for(bindings.values)?;
        if files.as_ref().is_some_and(|files| !self.generic.covers(files)) {
            return Ok(None);
        }
        let bounds = self.generic.bounds_for(bindings.values)?;
        let bindings =
            Bindings { files: files.as_ref().map(|files| &files.ids), bounds: bounds.as_deref(), ..bindings };
        let mut copier = ReadCopier { bindings, has_metrics, lookup: None, slot: None };
        let (rows, estimated_rows) = match &self.operators.rows {
            None => (None, self.generic.plan.estimated_rows()),
            Some(planned) => {
                let Some((lookup, estimated_rows)) = self.generic.lookup_within_budget(bindings).await? else {
                    return Ok(None);
                };
                copier.lookup = Some(lookup);
                let Some(rows) = copier.copy(planned) else {
                    return Ok(None);
                };
                (Some(rows), estimated_rows)
            }
        };
        let probes: Option<_> = self.operators.probes.iter().map(|option| copier.copy_probe(option)).collect();
        let is_lookup = self.generic.plan.choice.access.is_some();
        Ok(probes.map(|probes| BoundScan { operators: CachedOperators { rows, probes }, estimated_rows, is_lookup }))
    }
}

/// Copies the operators of a generic plan for one run.
struct ReadCopier<'a> {
    bindings: Bindings<'a>,
    has_metrics: bool,
    /// That of the next step, if it is bound already.
    lookup: Option<Lookup>,
    /// That of the probe which is being copied.
    slot: Option<ProbeSlot>,
}

impl ReadCopier<'_> {
    fn copy_probe(&mut self, option: &ProbeOption) -> Option<ProbeOption> {
        let mut branches = option.branches.clone();
        let [branch] = &mut branches[..] else {
            return None;
        };
        branch.slot = self.slot.insert(ProbeSlot::default()).clone();
        let (probe, plan) = (option.probe.bind(self.bindings)?, self.copy(&option.plan)?);
        Some(ProbeOption { probe, plan, branches, conditions: Vec::new(), explain: None })
    }

    fn copy(&mut self, plan: &Plan) -> Option<Plan> {
        let Bindings { values, limit, bounds, .. } = self.bindings;
        if let Some(exec) = plan.downcast_ref::<IndexLookupExec>() {
            let mut step = exec.operator.clone();
            step.lookup = Arc::new(self.lookup.take().or_else(|| step.lookup.bind(self.bindings))?);
            step.probe_slot = step.probe_slot.and(self.slot.clone());
            step.bind_filters(values).ok()?;
            return Some(exec.replaced(step, Vec::new(), self.has_metrics));
        }
        let inputs = plan.children().into_iter().map(|input| self.copy(input)).collect::<Option<_>>()?;
        let Some(exec) = plan.downcast_ref::<LineageJoinExec>() else {
            return plan
                .clone()
                .replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
                .ok();
        };
        let mut step = exec.operator.clone();
        step.limit = step.limit.map(|planned| limit.unwrap_or(planned));
        if let Some(bounds) = bounds {
            Arc::make_mut(&mut step.fetcher).bounds = bounds.to_vec();
        }
        step.residual = step.residual.map(|residual| residual.bind(values)).transpose().ok()?;
        Some(exec.replaced(step, inputs, self.has_metrics))
    }
}
