//! A query that is optimized once, and bound to values and snapshots for each run.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;
use futures::future::{BoxFuture, OptionFuture, try_join_all};
use itertools::Itertools;

use super::constants::hoist_constants;
use super::derived::{DerivedParameter, Evaluator};
use super::limit::VariableLimit;
use super::misses::Misses;
use super::pool::{Lease, Templates};
use super::run::{BoundPlan, Run, RunGuard, RunSession, StartedRun};
use super::scan::{BoundScan, CachedScan};
use super::template::Template;
use super::weak_tables::WeakPlan;
use crate::batch::Plan;
use crate::config::{IndexConfig, IndexMode};
use crate::parameter::bind_plan;
use crate::planner::monitor::statement::note_cached_plan;
use crate::planner::pushdown::push_down_to_all_tables;
use crate::planner::table_scans::scans_in;
use crate::runtime::{IndexRuntime, Snapshot};
use crate::table::Table;
use crate::trace::{in_span, timed_span};

/// The most pairs of rows that a nested-loop join may compare on one core.
const MAX_PAIRS: f64 = 1e6;

/// It holds no snapshot beyond that snapshot's time in the cache, and no state of any run.
#[derive(Debug)]
pub(crate) struct ParameterizedPlan {
    derived: Vec<DerivedParameter>,
    optimized: WeakPlan,
    /// The query's own limit, if it has a parameter. It is applied last, and `above_scans` lacks it.
    limit: Option<VariableLimit>,
    /// `optimized`, without the filters that its scans apply.
    above_scans: WeakPlan,
    tables: Vec<Arc<dyn Table>>,
    scans: Vec<CachedScan>,
    templates: Arc<Templates>,
    misses: Misses,
}

impl ParameterizedPlan {
    /// Takes an analyzed plan with `given` parameters, none of them [pinned](super::pinned_parameters). `None` unless
    /// each of its tables is in memory or can have indexes.
    pub fn try_new(
        analyzed: LogicalPlan,
        given: usize,
        optimize: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
        runtime: &Arc<IndexRuntime>,
        session: &SessionState,
    ) -> Result<Option<Self>> {
        if IndexConfig::of(session.config_options()).mode == IndexMode::Off {
            return Ok(None);
        }
        let (plan, derived) = hoist_constants(analyzed, given)?;
        let optimized = optimize(plan)?;
        let mut plan = optimized.clone();
        let limit = VariableLimit::take_from(&mut plan);
        let plan = match push_down_to_all_tables(plan, runtime, session)? {
            LogicalPlan::Limit(unknown) if limit.is_some() => Arc::unwrap_or_clone(unknown.input),
            _ if limit.is_some() => return Ok(None),
            plan => plan,
        };
        let (mut tables, mut scans) = (Vec::new(), Vec::new());
        for scan in scans_in(&plan, |scan| Some(scan.clone()))? {
            let Some(scan) = CachedScan::try_new(&scan, limit.is_some(), &mut tables, session)? else {
                return Ok(None);
            };
            scans.push(scan);
        }
        let (optimized, above_scans) = (WeakPlan::of(optimized)?, WeakPlan::of(plan)?);
        let (templates, misses) = Default::default();
        Ok((!tables.is_empty()).then_some(Self {
            derived,
            optimized,
            limit,
            above_scans,
            tables,
            scans,
            templates,
            misses,
        }))
    }

    pub fn tables(&self) -> &[Arc<dyn Table>] {
        &self.tables
    }

    pub fn optimized(&self) -> &LogicalPlan {
        self.optimized.without_tables()
    }

    /// The `given` parameters, and then the derived ones. `None` if the query has to be planned for them.
    pub fn all_values<'a>(
        &self,
        given: &'a [ScalarValue],
        options: &Arc<ConfigOptions>,
        now: impl FnOnce() -> DateTime<Utc>,
    ) -> Option<Cow<'a, [ScalarValue]>> {
        if self.derived.is_empty() {
            return Some(given.into());
        }
        let evaluator = Evaluator { given, options, now: now() };
        let derived = self.derived.iter().map(|parameter| parameter.evaluate(&evaluator));
        given.iter().cloned().map(Some).chain(derived).collect::<Option<Vec<_>>>().map(Cow::Owned)
    }

    /// The optimized plan with [all its values](Self::all_values), which any planner can run.
    pub fn logical_plan(&self, values: &[ScalarValue]) -> Result<LogicalPlan> {
        bind_plan(self.optimized.upgrade()?, &|position| values.get(position))
    }

    /// Runs it on the tables' current files. The caller has checked that `session` would plan the statement as before.
    pub async fn start(
        &self,
        values: Cow<'_, [ScalarValue]>,
        session: &RunSession<'_>,
        runtime: &IndexRuntime,
    ) -> Result<Option<StartedRun>> {
        let run = Run { limit: None, values, session, has_metrics: false };
        let start = |bound: BoundPlan, _: &[_]| {
            note_cached_plan(&bound.root);
            bound.start(session.task_context())
        };
        let started = self.on_current_snapshots(run, runtime, start).await?;
        Ok(started.inspect(|_| self.misses.note_hit()))
    }

    /// As [`Self::start`], but returns the operators. They call `replan` if they have to give up.
    pub async fn physical_plan<Replan>(
        self: &Arc<Self>,
        values: &[ScalarValue],
        session: &SessionState,
        runtime: &IndexRuntime,
        replanner: impl FnOnce() -> Replan,
    ) -> Result<Option<Plan>>
    where
        Replan: Fn() -> BoxFuture<'static, Result<Plan>> + Send + Sync + 'static,
    {
        let run = Run { limit: None, values: values.into(), session: &RunSession::Copied(session), has_metrics: true };
        let keep = |bound, snapshots: &[Arc<Snapshot>]| std::future::ready(Ok((bound, snapshots.to_vec())));
        let Some((bound, snapshots)) = self.on_current_snapshots(run, runtime, keep).await? else {
            return Ok(None);
        };
        note_cached_plan(&bound.root);
        if !bound.can_give_up() {
            self.misses.note_hit();
            return Ok(Some(bound.root));
        }
        let this = self.clone();
        let report = move |is_hit| if is_hit { this.misses.note_hit() } else { this.note_miss(&snapshots) };
        Ok(Some(bound.with_fallback(Arc::new(replanner()), Arc::new(report))))
    }

    /// Binds the plan to the current snapshots, and hands it to `then`.
    async fn on_current_snapshots<T, Then: Future<Output = Result<T>>>(
        &self,
        mut run: Run<'_>,
        runtime: &IndexRuntime,
        then: impl Fn(BoundPlan, &[Arc<Snapshot>]) -> Then,
    ) -> Result<Option<T>> {
        let Some((skip, fetch)) =
            self.limit.as_ref().map_or(Some((0, None)), |limit| limit.skip_and_fetch(&run.values))
        else {
            return Ok(None);
        };
        run.limit = fetch.map(|fetch| fetch.saturating_add(skip));
        let (mut snapshots, mut are_fresh) = (Vec::with_capacity(self.tables.len()), true);
        for table in &self.tables {
            let Some(last) = run.session.read(|session| runtime.last_snapshot(table, session))? else {
                return Ok(None);
            };
            are_fresh &= last.is_fresh;
            snapshots.push(last.snapshot);
        }
        let bind = async |snapshots: &[Arc<Snapshot>]| {
            let mut bound = in_span(timed_span!("planning", step = "cached"), pin!(self.bind(&run, snapshots))).await?;
            if let Some(BoundPlan { root, .. }) = bound.as_mut().filter(|_| self.limit.is_some()) {
                *root = Arc::new(GlobalLimitExec::new(root.clone(), skip, fetch));
            }
            Result::<_>::Ok(bound)
        };
        // A statement that is to be planned must not list its tables twice, so it is bound before they are listed.
        let bound = bind(&snapshots).await;
        let outcome = match bound {
            Ok(Some(bound)) if are_fresh => then(bound, &snapshots).await.map(Some),
            Ok(Some(bound)) => {
                let listed = async {
                    // A remote table has seldom changed, so the run starts while it is listed.
                    let is_remote = snapshots.iter().any(|last| !last.listing.is_local || !last.log.folder.is_local());
                    let mut bound = Some(bound);
                    let ahead = OptionFuture::from(bound.take_if(|_| is_remote).map(|bound| then(bound, &snapshots)));
                    let current =
                        self.tables.iter().map(|table| runtime.snapshot_for_query(table, run.session.state()));
                    let (current, ahead) = futures::join!(try_join_all(current.collect_vec()), ahead);
                    let current = current?;
                    if !current.iter().zip(&snapshots).all(|(current, last)| Arc::ptr_eq(current, last)) {
                        snapshots = current;
                        bound = bind(&snapshots).await?;
                    } else if let Some(ahead) = ahead {
                        return ahead.map(Some);
                    }
                    OptionFuture::from(bound.map(|bound| then(bound, &snapshots))).await.transpose()
                };
                Box::pin(listed).await
            }
            other => other.map(|_| None),
        };
        if !matches!(outcome, Ok(Some(_))) {
            self.note_miss(&snapshots);
        }
        Ok(outcome?.filter(|_| !self.tables.iter().any(|table| table.has_new_columns())))
    }

    fn note_miss(&self, snapshots: &[Arc<Snapshot>]) {
        // The joins may have been tuned to tables of other sizes, or to other indexes.
        if self.misses.note_miss(snapshots) {
            self.templates.clear();
        }
    }

    async fn bind(&self, run: &Run<'_>, snapshots: &[Arc<Snapshot>]) -> Result<Option<BoundPlan>> {
        if snapshots.iter().all(|snapshot| snapshot.indexes.is_empty()) {
            return Ok(None);
        }
        let may_plan = self.misses.should_try(snapshots);
        let mut scans = Vec::with_capacity(self.scans.len());
        for scan in &self.scans {
            let Some(bound) = scan.bind(run, snapshots, may_plan).await? else {
                return Ok(None);
            };
            scans.push(bound);
        }
        let needs_a_probe = scans.iter().any(|scan| scan.operators.rows.is_none());
        if needs_a_probe && !may_plan {
            return Ok(None);
        }
        let template = match self.templates.take().filter(|template| template.can_run(&scans)) {
            Some(template) => template,
            None if may_plan => match Box::pin(self.new_template(&scans, run.session.state())).await? {
                Some(template) => template,
                None => return Ok(None),
            },
            None => return Ok(None),
        };
        let lease = Lease::new(&template, &run.values, &self.templates).map(|lease| lease as _);
        let pairs: f64 =
            scans.iter().filter(|scan| scan.operators.rows.is_some()).map(|scan| scan.estimated_rows).product();
        if template.has_nested_loop && pairs > MAX_PAIRS {
            return Ok(None);
        }
        let root = template.instantiate(scans, lease.clone(), run.has_metrics)?;
        Ok(Some(BoundPlan { root, guard: RunGuard { lease, has_probes: template.has_probes() } }))
    }

    async fn new_template(&self, scans: &[BoundScan], session: &SessionState) -> Result<Option<Arc<Template>>> {
        if !scans.iter().any(|scan| scan.is_lookup || !scan.operators.probes.is_empty()) {
            return Ok(None);
        }
        let template = Template::build(self.above_scans.without_tables().clone(), scans, session).await?;
        self.scans.iter().enumerate().for_each(|(at, scan)| scan.set_probed(template.probed_scans.contains(&at)));
        let template = Some(Arc::new(template)).filter(|template| template.can_run(scans));
        if let Some(shared) = template.as_ref().filter(|template| template.can_be_shared()) {
            self.templates.clear();
            self.templates.keep(shared.clone());
        }
        Ok(template)
    }
}
