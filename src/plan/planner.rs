//! The wrapper around a session's `QueryPlanner`.
//!
//! Optimizer rules cannot do I/O, and other extensions expect to find a table's own provider in the plan. So
//! only here, once every rule has had its say, is each table resolved and an [`IndexedTable`] put in its place.

use std::any::Any;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use itertools::Itertools;

use super::exec::AfterWriteExec;
use super::hooks::{Refresh, refreshing_after};
use super::resolution::{Resolution, Swap};
use super::rules::{absorb_filters, note_intents, reader_function, uses_an_index, with_struct_fields_as_columns};
use super::{Distribution, Distributor, IndexScans, IndexedTable};
use crate::config::{IndexConfig, IndexMode};
use crate::error::failure;
use crate::runtime::IndexRuntime;
use crate::table::naming_damaged_files;

#[derive(Debug)]
pub(crate) struct IndexPlanner {
    /// `None` for DataFusion's default, whose type is private.
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
    runtime: Arc<IndexRuntime>,
    pub(super) refresh: Refresh,
}

/// In the session's config. A later planner that calls ours keeps it alive, and one that displaces it does not.
struct Installed(Weak<IndexPlanner>);

/// A plan whose indexed scans have each chosen their way.
pub(super) struct Decided {
    pub plan: LogicalPlan,
    may_use_an_index: bool,
}

impl IndexPlanner {
    /// Wraps the builder's planner.
    pub fn install(
        mut builder: SessionStateBuilder,
        runtime: Arc<IndexRuntime>,
        refresh: Refresh,
    ) -> SessionStateBuilder {
        let planner = Arc::new(Self { inner: builder.query_planner().take(), runtime, refresh });
        builder.config().get_or_insert_default().set_extension(Arc::new(Installed(Arc::downgrade(&planner))));
        builder.with_query_planner(planner)
    }

    pub fn is(planner: &(dyn QueryPlanner + Send + Sync)) -> bool {
        (planner as &dyn Any).is::<Self>()
    }

    /// Our planner, if the session's queries reach it.
    pub fn find(session: &dyn Session) -> Option<Arc<Self>> {
        let outermost: Arc<dyn Any + Send + Sync> = session.query_planner();
        outermost.downcast().ok().or_else(|| session.config().get_extension::<Installed>()?.0.upgrade())
    }

    /// The same, for an index statement, which would be of no use without it.
    pub fn of(session: &dyn Session) -> Result<Arc<Self>> {
        Self::find(session).ok_or_else(|| {
            failure!(
                Invalid,
                "this session's queries would not use indexes: call with_indexes() on it, after any with_query_planner()"
            )
        })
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
        // With no index taking part, the plan stays exactly as DataFusion made it.
        naming_damaged_files(self.delegate(&plan, session).await?, &listings)
    }

    async fn plan_on(
        &self,
        cluster: &dyn Distributor,
        plan: &LogicalPlan,
        tables: &Resolution,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = match reader_function(plan)? {
            Some(_) => self.delegate(plan, session).await?,
            None => {
                let decided = decide(tables.swap(plan, Swap::Scans)?, session).await?;
                self.delegate(&cluster.distribute(decided.plan, session)?, session).await?
            }
        };
        // The cluster writes through the table's own provider, which knows of no index.
        let target = if let LogicalPlan::Dml(write) = plan { tables.provider_for(&write.target)? } else { None };
        Ok(target.map_or(physical.clone(), |target| refreshing_after(physical, &target, session)))
    }
}

#[async_trait]
impl QueryPlanner for IndexPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let runtime = self.runtime_in(session);
        let tables = Resolution::of(plan, &runtime, session).await?;
        let physical = if tables.all.is_empty() {
            self.delegate(plan, session).await?
        } else if let Some(cluster) = Distribution::of(session) {
            self.plan_on(cluster.as_ref(), plan, &tables, session).await?
        } else {
            self.plan_here(plan, &tables, session).await?
        };
        // `COPY` may write into a table whose listing is being reused.
        if matches!(plan, LogicalPlan::Copy(_)) && !IndexConfig::of(session.config_options()).max_staleness.is_zero() {
            let note_write = move || {
                runtime.note_write();
                std::future::ready(())
            };
            return Ok(Arc::new(AfterWriteExec::new(physical, note_write)));
        }
        Ok(physical)
    }
}

/// Tells each indexed scan all that the final plan wants of it, and has it choose its way.
pub(super) async fn decide(plan: LogicalPlan, session: &dyn Session) -> Result<Decided> {
    let cluster = Distribution::of(session);
    let context = OptimizerContext::new_with_config_options(session.config().options().clone());
    let plan = absorb_filters(plan, cluster.as_deref())?;
    let plan = note_intents(plan, cluster.is_none())?;
    let plan = OptimizeProjections::new().rewrite(plan, &context)?.data;
    let mut plan = with_struct_fields_as_columns(plan)?;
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
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && IndexedTable::of(scan).is_some()
        {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}
