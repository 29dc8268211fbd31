//! The wrapper around a session's `QueryPlanner`.
//!
//! Optimizer rules cannot do I/O, and other extensions expect to find a table's own provider in the plan. So only here,
//! after every rule has run, does each table get its snapshot and an [`IndexedTable`] in its place. The steps:
//!
//! 1. [`QueryTables::resolve`] takes a snapshot of each table.
//! 2. [`push_down_to_scans`] makes each scan's request, and [`plan_scans`] chooses its indexes.
//! 3. The wrapped planner makes the physical plan, and asks each [`IndexedTable`] for its operators.

use std::any::{Any, TypeId};
use std::pin::pin;
use std::sync::{Arc, LazyLock, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::exec::after_write::after_write;
use super::exec::text_sink::with_text_sink;
use super::hooks::{Distribution, Distributor, with_refresh_hook};
use super::memory_indexing::note_scan;
use super::monitor::frames::monitored_frame;
use super::monitor::statement::{check_timeout, note_new_plan};
use super::partial_listing::tables_to_list_partially;
use super::pushdown::{plan_scans, push_down_to_scans, scan_plans_in};
use super::query_tables::{QueryTables, ReplaceScope, with_fresh_listings};
use super::read_only::ReadOnly;
use super::rerun::{can_rerun, until_files_settle, with_reruns};
use super::rules::index_scans::scan_only_function;
use super::rules::keep_every_row::uses_an_index;
use super::scan_reasons::scan_reasons;
use super::workload::record_query;
use crate::batch::Plan;
use crate::config::{IndexConfig, IndexMode};
use crate::error::failure;
use crate::runtime::IndexRuntime;
use crate::table::{name_files_in_scan_errors, prune_scan_files, reject_null_partitions};
use crate::trace::{in_span, timed_span};

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

/// DataFusion's default planner. Its type is private, so this is the only way to get one.
pub(super) static DEFAULT_PLANNER: LazyLock<Planner> =
    LazyLock::new(|| SessionStateBuilder::new().build().query_planner().clone());

#[derive(Debug, Clone)]
pub(crate) struct IndexPlanner {
    pub(super) inner: Planner,
    runtime: Arc<IndexRuntime>,
}

/// The config extension through which a `DataFrame` reaches the plan cache, which lies in a layer above.
pub(crate) struct FrameCache {
    /// Takes the place of [`IndexPlanner::plan_afresh`].
    pub plan: for<'a> fn(&'a LogicalPlan, &'a SessionState, &'a IndexPlanner) -> BoxFuture<'a, Result<Plan>>,
    /// As `SessionState::optimize`, but never from the cache.
    pub optimize: fn(&LogicalPlan, &SessionState) -> Result<LogicalPlan>,
}

/// Optimizes `plan` for its own values.
pub(crate) fn optimize_afresh(plan: &LogicalPlan, session: &SessionState) -> Result<LogicalPlan> {
    match session.config().get_extension::<FrameCache>() {
        Some(cache) => (cache.optimize)(plan, session),
        None => session.optimize(plan),
    }
}

/// A config extension in which an [`IndexPlanner`] records itself, to show that a session's queries reach it.
#[derive(Default)]
struct PlannerDetector(OnceLock<IndexPlanner>);

impl IndexPlanner {
    /// With no `inner`, it wraps DataFusion's default.
    pub fn new(inner: Option<Planner>, runtime: Arc<IndexRuntime>) -> Self {
        Self { inner: inner.unwrap_or_else(|| DEFAULT_PLANNER.clone()), runtime }
    }

    pub fn downcast(planner: &(dyn QueryPlanner + Send + Sync)) -> Option<&Self> {
        (planner as &dyn Any).downcast_ref()
    }

    /// The session's index planner. Fails if its queries do not reach one, since an index would then be of no use.
    pub async fn of(session: &SessionState) -> Result<Self> {
        if let Some(planner) = Self::downcast(session.query_planner().as_ref()) {
            return Ok(planner.clone());
        }
        let detector = Arc::<PlannerDetector>::default();
        if session.config().get_extension::<IndexRuntime>().is_some() {
            // A later planner may call ours or have displaced it. Only giving it an empty plan shows which.
            let mut test_session = session.clone();
            test_session.config_mut().set_extension(detector.clone());
            let _ = session.query_planner().create_physical_plan(&LogicalPlan::default(), &test_session).await;
        }
        detector.0.get().cloned().ok_or_else(|| {
            failure!(
                Invalid,
                "this session's queries would not use indexes: call with_indexes() on it, after any with_query_planner()"
            )
        })
    }

    /// Whether the inner planner is DataFusion's default. Any other may change a scan after we have planned it.
    pub fn wraps_the_default_planner(&self) -> bool {
        let type_of = |planner: &Planner| -> TypeId { (planner.as_ref() as &dyn Any).type_id() };
        type_of(&self.inner) == type_of(&DEFAULT_PLANNER)
    }

    pub fn runtime_in(&self, session: &dyn Session) -> Arc<IndexRuntime> {
        self.runtime.for_session(session)
    }

    /// Plans the optimized `plan` for its own values.
    pub async fn plan_afresh(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        record_query(plan, &self.runtime_in(session), session);
        let span = timed_span!("planning", step = "physical");
        let physical = in_span(span, pin!(self.plan_on_settled_files(plan, session))).await?;
        let is_one_stream = physical.properties().partitioning.partition_count() == 1;
        let state = session.as_any().downcast_ref::<SessionState>();
        // Another planner may read the operators, or rely on their root.
        let Some(state) = state.filter(|_| is_one_stream && self.wraps_the_default_planner()) else {
            return Ok(physical);
        };
        if !uses_an_index(&physical)? || !can_rerun(plan) {
            return Ok(physical);
        }
        let parts = Arc::new((self.clone(), plan.clone(), state.clone()));
        let replan = move || {
            let parts = parts.clone();
            async move { parts.0.plan_on_settled_files(&parts.1, &parts.2).await }.boxed()
        };
        Ok(with_reruns(physical, Arc::new(replan)))
    }

    fn plan_on_settled_files<'a>(
        &'a self,
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
    ) -> BoxFuture<'a, Result<Plan>> {
        until_files_settle(move || self.plan_once(plan, session)).boxed()
    }

    async fn plan_once(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        check_timeout()?;
        ReadOnly::check_plan(plan, session)?;
        let runtime = self.runtime_in(session);
        let fresh = with_fresh_listings(plan)?;
        let plan = fresh.as_ref().unwrap_or(plan);
        let cluster = Distribution::of(session);
        let partial = match cluster.is_none() && self.wraps_the_default_planner() {
            true => tables_to_list_partially(plan, &runtime, session)?,
            false => Vec::new(),
        };
        let tables = QueryTables::resolve(plan, &partial, &runtime, session).await?;
        let physical = match cluster {
            _ if tables.all.is_empty() => self.inner.create_physical_plan(plan, session).await?,
            Some(cluster) => self.plan_on_cluster(cluster.as_ref(), plan, &tables, session).await?,
            None => self.plan_locally(plan, &tables, session).await?,
        };
        match plan {
            // Any session of the runtime may be reusing a listing of the folder that this adds files to.
            LogicalPlan::Copy(_) => {
                let note_write = move || {
                    runtime.note_write();
                    std::future::ready(())
                };
                Ok(after_write(with_text_sink(reject_null_partitions(physical)?)?, note_write))
            }
            LogicalPlan::Dml(_) => reject_null_partitions(physical),
            _ => Ok(physical),
        }
    }

    async fn plan_locally(&self, plan: &LogicalPlan, tables: &QueryTables, session: &dyn Session) -> Result<Plan> {
        let plan = tables.replace_providers(plan, ReplaceScope::ScansAndTargets)?;
        let is_explained = matches!(plan, LogicalPlan::Explain(_));
        let is_enabled = IndexConfig::of(session.config_options()).mode != IndexMode::Off;
        let (mut scans, mut indexed) = (Vec::new(), None);
        if is_enabled && tables.all.iter().any(|table| !table.snapshot.indexes.is_empty()) {
            let planned = plan_scans(push_down_to_scans(plan.clone(), session)?, session).await?;
            scans = scan_plans_in(&planned)?;
            if !is_explained {
                for scan in &scans {
                    note_scan(scan, &self.runtime_in(session), session).await;
                }
            }
            if scans.iter().any(|scan| scan.may_use_an_index()) {
                let physical = self.inner.create_physical_plan(&planned, session).await?;
                // A probe may have found no join to drive it. An `EXPLAIN` keeps its plan only as text.
                indexed = (uses_an_index(&physical)? || is_explained).then_some(physical);
            }
        }
        let physical = match indexed {
            Some(physical) => physical,
            // With no index taking part, the plan is DataFusion's own, over our listings.
            None if is_enabled => prune_scan_files(self.inner.create_physical_plan(&plan, session).await?)?,
            None => self.inner.create_physical_plan(&plan, session).await?,
        };
        let listings = tables.all.iter().map(|table| table.snapshot.listing.clone()).collect_vec();
        let physical = name_files_in_scan_errors(physical, &listings)?;
        if !is_explained {
            note_new_plan(&physical, || scan_reasons(&plan, tables, &scans, session));
        }
        Ok(physical)
    }

    async fn plan_on_cluster(
        &self,
        cluster: &dyn Distributor,
        plan: &LogicalPlan,
        tables: &QueryTables,
        session: &dyn Session,
    ) -> Result<Plan> {
        let mut rewritten = tables.replace_providers(plan, ReplaceScope::Scans)?;
        // Cluster tasks cannot report a row's file, so a query that needs it is read locally.
        if scan_only_function(plan, false)?.is_none() {
            rewritten = cluster.read_small_sides(rewritten, self.inner.as_ref(), session).await?;
            rewritten =
                cluster.distribute(plan_scans(push_down_to_scans(rewritten, session)?, session).await?, session)?;
        }
        let physical = self.inner.create_physical_plan(&rewritten, session).await?;
        // The cluster writes through the table's own provider, which knows of no index.
        let target = if let LogicalPlan::Dml(write) = plan { tables.provider_for(&write.target)? } else { None };
        Ok(match target {
            Some(target) => with_refresh_hook(physical, &target, session),
            None => physical,
        })
    }
}

#[async_trait]
impl QueryPlanner for IndexPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        if let Some(detector) = session.config().get_extension::<PlannerDetector>() {
            detector.0.get_or_init(|| self.clone());
        }
        let state = session.as_any().downcast_ref::<SessionState>();
        let planning = match session.config().get_extension::<FrameCache>().zip(state) {
            Some((cache, session)) => (cache.plan)(plan, session, self),
            None => self.plan_afresh(plan, session).boxed(),
        };
        // Another planner may rely on the plan's root, or run it elsewhere.
        let is_alone = self.wraps_the_default_planner()
            && state.is_some_and(|state| Self::downcast(state.query_planner().as_ref()).is_some());
        if is_alone { monitored_frame(session, planning).await } else { planning.await }
    }
}
