//! The wrapper around a session's `QueryPlanner`.
//!
//! Optimizer rules cannot do I/O, and other extensions expect to find a table's own provider in the plan. So
//! only here, once every rule has had its say, is each table resolved and an [`IndexedTable`] put in its place.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use itertools::Itertools;

use super::exec::AfterWriteExec;
use super::hooks::{Refresh, refreshing_after};
use super::resolution::{Resolution, Swap, with_fresh_listings};
use super::rules::{absorb_filters, note_intents, reader_function, uses_an_index, with_struct_fields_as_columns};
use super::scans::scans_in;
use super::small_sides::SmallSides;
use super::unserved::Unserved;
use super::workload::note_query;
use super::{Distribution, Distributor, IndexScans, IndexedTable};
use crate::config::{IndexConfig, IndexMode};
use crate::error::failure;
use crate::runtime::IndexRuntime;
use crate::table::{naming_damaged_files, refusing_null_partitions, without_pruned_files};

#[derive(Debug, Clone)]
pub(crate) struct IndexPlanner {
    /// `None` for DataFusion's default, whose type is private.
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
    runtime: Arc<IndexRuntime>,
    pub(super) refresh: Refresh,
}

/// In the config of a session that asks whether its queries reach our planner, which then leaves itself here.
#[derive(Default)]
struct Reached(OnceLock<IndexPlanner>);

/// A plan whose indexed scans have each chosen their way.
pub(super) struct Decided {
    pub plan: LogicalPlan,
    may_use_an_index: bool,
}

impl IndexPlanner {
    pub fn new(
        inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
        runtime: Arc<IndexRuntime>,
        refresh: Refresh,
    ) -> Self {
        Self { inner, runtime, refresh }
    }

    pub fn downcast(planner: &(dyn QueryPlanner + Send + Sync)) -> Option<&Self> {
        (planner as &dyn Any).downcast_ref()
    }

    /// Our planner, if the session's queries reach it.
    pub async fn find(session: &SessionState) -> Option<Self> {
        if let Some(own) = Self::downcast(session.query_planner().as_ref()) {
            return Some(own.clone());
        }
        session.config().get_extension::<IndexRuntime>()?;
        // A later planner may call ours or have displaced it. Only giving it a plan, of nothing, shows which.
        let reached = Arc::<Reached>::default();
        let mut asking = session.clone();
        asking.config_mut().set_extension(reached.clone());
        let _ = session.query_planner().create_physical_plan(&LogicalPlan::default(), &asking).await;
        reached.0.get().cloned()
    }

    /// The same, for an index statement, which would be of no use without it.
    pub async fn of(session: &SessionState) -> Result<Self> {
        Self::find(session).await.ok_or_else(|| {
            failure!(
                Invalid,
                "this session's queries would not use indexes: call with_indexes() on it, after any with_query_planner()"
            )
        })
    }

    pub fn wrapped(&self) -> Option<&Arc<dyn QueryPlanner + Send + Sync>> {
        self.inner.as_ref()
    }

    pub fn runtime_in(&self, session: &dyn Session) -> Arc<IndexRuntime> {
        self.runtime.for_session(session)
    }

    pub(super) async fn delegate(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }

    async fn plan(
        &self,
        plan: &LogicalPlan,
        runtime: &Arc<IndexRuntime>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let tables = Resolution::of(plan, runtime, session).await?;
        let mut physical = if tables.all.is_empty() {
            self.delegate(plan, session).await?
        } else if let Some(cluster) = Distribution::of(session) {
            self.plan_on(cluster.as_ref(), plan, &tables, session).await?
        } else {
            self.plan_here(plan, &tables, session).await?
        };
        if matches!(plan, LogicalPlan::Copy(_) | LogicalPlan::Dml(_)) {
            physical = refusing_null_partitions(physical)?;
        }
        // Any session of the runtime may be reusing a listing of the folder that this adds files to.
        if matches!(plan, LogicalPlan::Copy(_)) {
            let runtime = runtime.clone();
            let note_write = move || {
                runtime.note_write();
                std::future::ready(())
            };
            return Ok(Arc::new(AfterWriteExec::new(physical, note_write)));
        }
        Ok(physical)
    }

    async fn plan_here(
        &self,
        plan: &LogicalPlan,
        tables: &Resolution,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = tables.swap(plan, Swap::ScansAndTargets)?;
        let listings = tables.all.iter().map(|table| table.snapshot.listing.clone()).collect_vec();
        let is_on = IndexConfig::of(session.config_options()).mode != IndexMode::Off;
        if is_on && tables.all.iter().any(|table| !table.snapshot.indexes.is_empty()) {
            let decided = decide(plan.clone(), session).await?;
            if decided.may_use_an_index {
                let physical = self.delegate(&decided.plan, session).await?;
                // A probe may have found no join to take it up. An `EXPLAIN` keeps its plan only as text.
                if uses_an_index(&physical)? || matches!(plan, LogicalPlan::Explain(_)) {
                    return naming_damaged_files(physical, &listings);
                }
            }
        }
        // With no index taking part, the plan is DataFusion's own, over our listings.
        let physical = self.delegate(&plan, session).await?;
        naming_damaged_files(if is_on { without_pruned_files(physical)? } else { physical }, &listings)
    }

    async fn plan_on(
        &self,
        cluster: &dyn Distributor,
        plan: &LogicalPlan,
        tables: &Resolution,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = match reader_function(plan)? {
            // No task can say which file a row is from, so this is read here.
            Some(_) => self.delegate(&tables.swap(plan, Swap::Scans)?, session).await?,
            None => {
                let plan = SmallSides::new(self, cluster, session).read_in(tables.swap(plan, Swap::Scans)?).await?;
                self.delegate(&cluster.distribute(decide(plan, session).await?.plan, session)?, session).await?
            }
        };
        // The cluster writes through the table's own provider, which knows of no index.
        let target = if let LogicalPlan::Dml(write) = plan { tables.provider_for(&write.target)? } else { None };
        Ok(match target {
            Some(target) => refreshing_after(physical, &target, session).await,
            None => physical,
        })
    }
}

#[async_trait]
impl QueryPlanner for IndexPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(reached) = session.config().get_extension::<Reached>() {
            reached.0.get_or_init(|| self.clone());
        }
        let runtime = self.runtime_in(session);
        note_query(plan, &runtime, session);
        let fresh = with_fresh_listings(plan)?;
        let plan = fresh.as_ref().unwrap_or(plan);
        if Distribution::of(session).is_none()
            && let Some(unserved) = Unserved::of(plan, &runtime, session)?
            && let (true, physical) =
                futures::join!(unserved.still_holds(), self.plan(&unserved.plan, &runtime, session))
        {
            return unserved.finish(physical?);
        }
        self.plan(plan, &runtime, session).await
    }
}

/// Tells each indexed scan all that the final plan wants of it.
pub(super) fn with_intents(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let cluster = Distribution::of(session);
    let context = OptimizerContext::new_with_config_options(session.config().options().clone());
    let plan = absorb_filters(plan, cluster.as_deref())?;
    let plan = note_intents(plan, cluster.is_none())?;
    with_struct_fields_as_columns(OptimizeProjections::new().rewrite(plan, &context)?.data)
}

/// Has each indexed scan choose its way.
pub(super) async fn decide(plan: LogicalPlan, session: &dyn Session) -> Result<Decided> {
    let mut plan = with_intents(plan, session)?;
    let mut may_use_an_index = false;
    for scan in indexed_scans(&plan)? {
        if let Some(table) = IndexedTable::undecided(&scan) {
            may_use_an_index |= table.decide(&scan, session).await?.may_use_an_index();
        }
    }
    // For `EXPLAIN VERBOSE`, since the registered rule has left plain tables as they were.
    if let LogicalPlan::Explain(explain) = &mut plan {
        let step = PlanType::OptimizedLogicalPlan { optimizer_name: IndexScans.name().into() };
        explain.stringified_plans.push(explain.plan.to_stringified(step));
    }
    Ok(Decided { plan, may_use_an_index })
}

pub(super) fn indexed_scans(plan: &LogicalPlan) -> Result<Vec<TableScan>> {
    scans_in(plan, |scan| IndexedTable::of(scan).map(|_| scan.clone()))
}
