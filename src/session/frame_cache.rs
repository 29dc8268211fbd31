//! The plan cache for `DataFrame`s, and so for `ctx.sql` and `EXECUTE`: from the [`Shape`] of an analyzed plan to a plan
//! that needs only its values and the snapshots.
//!
//! DataFusion optimizes a frame before it calls our planner, and that takes most of the time. So two rules lead a known
//! plan around the others:
//!
//! ```text
//! first rule     finds the entry, and swaps the plan for a stand-in that no rule spends time on
//! last rule      swaps in the entry's optimized plan, with this frame's values
//! planner        checks the session, and binds the entry's physical plan
//! ```
//!
//! So `into_optimized_plan` still gives an ordinary plan, and every analyzer rule sees every frame. The three steps run
//! in one call with no `await` between them, and tell each other what they found through [`PROGRESS`].

use std::cell::RefCell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Explain, Expr, Extension, LogicalPlan, PlanType, ToStringifiedPlan, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use futures::FutureExt;

use super::auto_refresh::follow_settings;
use super::builtin_rules::has_only_builtin_optimization;
use super::fingerprint::{Fingerprint, functions_in, has_no_extra_hooks};
use crate::batch::Plan;
use crate::cache::{Cache, CacheKind, Cached, Identity, Name, are};
use crate::error::cause;
use crate::planner::{
    FrameCache, IndexPlanner, ParameterizedPlan, Shape, WeakPlan, check_timeout, pinned_parameters, plan_bytes,
    scans_in, uses_an_index,
};
use crate::runtime::IndexRuntime;

pub(super) const FRAME_CACHE: FrameCache = FrameCache {
    plan: |plan, session, planner| plan_frame(PROGRESS.take(), plan, session, planner).boxed(),
    optimize: |plan, session| without_cache(|| session.optimize(plan)),
};

thread_local! {
    static PROGRESS: RefCell<Progress> = const { RefCell::new(Progress::Idle) };
}

/// What the first rule has found, for the plan that this thread is optimizing.
#[derive(Default)]
enum Progress {
    #[default]
    Idle,
    /// The optimizer's later passes are left alone.
    Skipped,
    Miss(Box<Key>),
    Hit(Box<Hit>),
}

struct Key {
    shape: Shape,
    tables: Vec<Arc<dyn TableProvider>>,
    options: Arc<ConfigOptions>,
    cache: Cache,
    hash: u64,
}

struct Hit {
    key: Key,
    entry: Arc<Entry>,
    plan: Arc<ParameterizedPlan>,
    /// The frame's own values, and then the derived ones.
    values: Vec<ScalarValue>,
    analyzed: LogicalPlan,
    optimized: LogicalPlan,
}

/// Uses weak references to avoid a cycle: session → cache → this entry.
struct Entry {
    shape: WeakPlan,
    tables: Vec<Identity<dyn TableProvider>>,
    fingerprint: Fingerprint,
    /// `None` if the frame has to be planned each time.
    plan: Option<Arc<ParameterizedPlan>>,
}

/// Marks a statement or frame that has come once. Making an entry takes about as long as planning, so that waits for the
/// second.
pub(super) struct SeenOnce;

impl SeenOnce {
    /// Whether `name` has come before. If not, it has now.
    pub fn has_seen(name: Name, cache: &Cache) -> bool {
        let has_seen = cache.remove::<Self>(name).is_some();
        if !has_seen {
            cache.insert(name, Self);
        }
        has_seen
    }
}

impl Cached for SeenOnce {
    const CACHE_KIND: CacheKind = CacheKind::Other;

    fn bytes(&self) -> usize {
        0
    }
}

impl Cached for Entry {
    const CACHE_KIND: CacheKind = CacheKind::Plans;

    fn bytes(&self) -> usize {
        4096 + plan_bytes(self.shape.without_tables())
    }
}

/// Runs the optimizer on an analyzed plan, with no help from the cache.
pub(super) fn run_optimizer(analyzed: LogicalPlan, session: &SessionState) -> Result<LogicalPlan> {
    without_cache(|| session.optimizer().optimize(analyzed, session, |_, _| {}))
}

fn without_cache<T>(optimize: impl FnOnce() -> T) -> T {
    PROGRESS.set(Progress::Skipped);
    let optimized = optimize();
    PROGRESS.take();
    optimized
}

/// The first and the last optimizer rule. They have one name, so that they are removed together.
pub(super) enum CachedPlans {
    First(Arc<IndexRuntime>),
    Last,
}

impl OptimizerRule for CachedPlans {
    fn name(&self) -> &str {
        "index_cached_plans"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let Self::First(runtime) = self else {
            return restore(plan);
        };
        let progress = PROGRESS.take();
        check_timeout()?;
        let progress = match progress {
            Progress::Hit(hit) if hit.has_given(&plan, &config.options()) => Progress::Hit(hit),
            Progress::Idle | Progress::Hit(_) => look_up(&plan, config, runtime).unwrap_or(Progress::Skipped),
            earlier_pass => earlier_pass,
        };
        let stand_in = match &progress {
            Progress::Hit(hit) => Some(Arc::new(StandIn(hit.optimized.clone()))),
            _ => None,
        };
        PROGRESS.set(progress);
        Ok(stand_in.map_or(Transformed::no(plan), |node| Transformed::yes(LogicalPlan::Extension(Extension { node }))))
    }
}

impl fmt::Debug for CachedPlans {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CachedPlans")
    }
}

fn restore(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !PROGRESS.with_borrow(|progress| matches!(progress, Progress::Hit(_))) {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up(|node| match &node {
        LogicalPlan::Extension(Extension { node }) if let Some(StandIn(optimized)) = node.as_any().downcast_ref() => {
            Ok(Transformed::yes(optimized.clone()))
        }
        _ => Ok(Transformed::no(node)),
    })
}

fn look_up(analyzed: &LogicalPlan, config: &dyn OptimizerConfig, runtime: &IndexRuntime) -> Option<Progress> {
    // `PREPARE` optimizes with no start time, for a plan that runs later.
    let now = config.query_execution_start_time().filter(|_| runtime.has_seen_an_index())?;
    let (tables, options, shape) = (tables_of(analyzed)?, config.options(), Shape::of(analyzed.clone()).ok()?);
    let mut hasher = DefaultHasher::new();
    (&shape, Arc::as_ptr(&options)).hash(&mut hasher);
    tables.iter().for_each(|table| Identity::of(table).hash(&mut hasher));
    let key = Key { shape, tables, options, cache: runtime.store_independent_cache(), hash: hasher.finish() };

    let Some(entry) = key.cache.get::<Entry>(key.name()).filter(|entry| entry.matches(&key)) else {
        return Some(Progress::Miss(Box::new(key)));
    };
    let plan = entry.plan.clone()?;
    let values = plan.all_values(&key.shape.values, &key.options, || now)?.into_owned();
    let optimized = plan.logical_plan(&values).ok()?;
    Some(Progress::Hit(Box::new(Hit { key, entry, plan, values, analyzed: analyzed.clone(), optimized })))
}

fn tables_of(plan: &LogicalPlan) -> Option<Vec<Arc<dyn TableProvider>>> {
    scans_in(plan, |scan| Some(source_as_provider(&scan.source).ok())).ok()?.into_iter().collect()
}

async fn plan_frame(
    progress: Progress,
    plan: &LogicalPlan,
    session: &SessionState,
    planner: &IndexPlanner,
) -> Result<Plan> {
    follow_settings(session);
    let (explain, query) = match plan {
        LogicalPlan::Explain(explain) => (Some(explain), explain.plan.as_ref()),
        _ => (None, plan),
    };
    let hit = match progress {
        Progress::Hit(hit) if hit.has_given(query, session.config_options()) => hit,
        Progress::Miss(key) => {
            let physical = planner.plan_afresh(plan, session).await?;
            let is_wanted = Arc::ptr_eq(&key.options, session.config_options()) && uses_an_index(&physical)?;
            if is_wanted && SeenOnce::has_seen(key.name(), &key.cache) {
                Entry::new(&key, session, planner).map(|entry| key.cache.insert(key.name(), entry));
            }
            return Ok(physical);
        }
        _ => return planner.plan_afresh(plan, session).await,
    };
    let Hit { key, entry, plan: cached, values, analyzed, .. } = *hit;
    if let Some(explain) = explain {
        return planner.plan_afresh(&explain_afresh(explain, analyzed, session)?, session).await;
    }
    if entry.fingerprint.matches(session) && has_no_extra_hooks(session) {
        let runtime = planner.runtime_in(session);
        let replanner = || {
            let parts = Arc::new((analyzed.clone(), session.clone(), planner.clone()));
            move || {
                let parts = parts.clone();
                async move { parts.2.plan_afresh(&run_optimizer(parts.0.clone(), &parts.1)?, &parts.1).await }.boxed()
            }
        };
        match cached.physical_plan(&values, session, &runtime, replanner).await {
            Ok(Some(physical)) => {
                runtime.note_plan_cache_hit();
                return Ok(physical);
            }
            Ok(None) => {}
            Err(error) => log::debug!("planning a query whose cached plan failed: {}", cause(&error)),
        }
    } else {
        key.cache.remove::<Entry>(key.name());
    }
    planner.plan_afresh(&run_optimizer(analyzed, session)?, session).await
}

/// The optimizer's rules cannot tell that a plan is being explained, so its steps are taken again.
fn explain_afresh(explain: &Explain, analyzed: LogicalPlan, session: &SessionState) -> Result<LogicalPlan> {
    let mut steps = explain.stringified_plans.clone();
    steps.retain(|step| !matches!(step.plan_type, PlanType::OptimizedLogicalPlan { .. }));
    let record = |plan: &LogicalPlan, rule: &dyn OptimizerRule| {
        steps.push(plan.to_stringified(PlanType::OptimizedLogicalPlan { optimizer_name: rule.name().into() }));
    };
    let plan = Arc::new(without_cache(|| session.optimizer().optimize(analyzed, session, record))?);
    Ok(LogicalPlan::Explain(Explain { plan, stringified_plans: steps, ..explain.clone() }))
}

impl Key {
    fn name(&self) -> Name<'static> {
        Name { of: "", part: self.hash }
    }
}

impl Hit {
    /// Whether `plan` is the one that the last rule gave. Plans that differ only in their tables are equal.
    fn has_given(&self, plan: &LogicalPlan, options: &Arc<ConfigOptions>) -> bool {
        let identities = |plan| tables_of(plan).map(|tables| tables.iter().map(Identity::of).collect::<Vec<_>>());
        Arc::ptr_eq(&self.key.options, options)
            && *plan == self.optimized
            && identities(plan) == identities(&self.optimized)
    }
}

impl Entry {
    fn new(key: &Key, session: &SessionState, planner: &IndexPlanner) -> Option<Self> {
        let Shape { plan, values } = &key.shape;
        let is_cacheable = has_no_extra_hooks(session)
            && has_only_builtin_optimization(session)
            && pinned_parameters(plan, values).is_ok_and(|pinned| pinned.is_some_and(|pinned| pinned.is_empty()));
        let parameterize = || {
            let optimize = |plan| run_optimizer(plan, session);
            ParameterizedPlan::try_new(plan.clone(), values.len(), optimize, &planner.runtime_in(session), session)
                .ok()?
        };
        let parameterized = is_cacheable.then(parameterize).flatten();
        Some(Self {
            shape: WeakPlan::of(plan.clone()).ok()?,
            tables: key.tables.iter().map(Identity::of).collect(),
            fingerprint: Fingerprint::of(session, parameterized.iter().flat_map(|plan| functions_in(plan.optimized()))),
            plan: parameterized.map(Arc::new),
        })
    }

    fn matches(&self, key: &Key) -> bool {
        self.fingerprint.has_options(&key.options)
            && are(&self.tables, &key.tables)
            && *self.shape.without_tables() == key.shape.plan
    }
}

/// Hides an optimized plan from the rules.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct StandIn(LogicalPlan);

impl UserDefinedLogicalNodeCore for StandIn {
    fn name(&self) -> &str {
        "CachedPlan"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CachedPlan")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self(self.0.clone()))
    }
}
