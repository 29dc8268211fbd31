//! One run of a cached plan: its values and session, and reading ahead until it can no longer be given up.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{PlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;

use crate::batch::{Hook, PassThroughExec, Plan};
use crate::error::{bail, cause};
use crate::planner::exec::index_read::LineageJoinExec;
use crate::planner::exec::merge_partitions::in_one_partition;
use crate::planner::rerun::{READ_AHEAD_BYTES, Replan};
use crate::table::parquet_scan_config;

pub(super) struct Run<'a> {
    /// The given parameters, and then the derived ones.
    pub values: Cow<'a, [ScalarValue]>,
    /// How many rows the query's `OFFSET` and `LIMIT` take together, if either is a parameter.
    pub limit: Option<usize>,
    pub session: &'a RunSession<'a>,
    /// Whether the caller gets the operators, and so can read their metrics.
    pub has_metrics: bool,
}

/// A session that is copied only when something has to be planned, since a copy takes longer than a lookup.
pub(crate) enum RunSession<'a> {
    Shared(&'a RwLock<SessionState>, OnceLock<Box<SessionState>>),
    Copied(&'a SessionState),
}

impl<'a> RunSession<'a> {
    pub fn shared(session: &'a RwLock<SessionState>) -> Self {
        Self::Shared(session, OnceLock::new())
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        match self {
            Self::Shared(session, _) => read(&session.read()),
            Self::Copied(state) => read(state),
        }
    }

    pub(super) fn state(&self) -> &SessionState {
        match self {
            Self::Shared(session, copy) => copy.get_or_init(|| {
                let mut state = Box::new(session.read().clone());
                state.mark_start_execution();
                state
            }),
            Self::Copied(state) => state,
        }
    }

    /// A physical plan calls no function by name, so this has no copy of the session's.
    pub(super) fn task_context(&self) -> Arc<TaskContext> {
        let (id, config, runtime) =
            self.read(|state| (state.session_id().into(), state.config().clone(), state.runtime_env().clone()));
        let (scalar, higher_order, aggregate, window) = Default::default();
        Arc::new(TaskContext::new(None, id, config, scalar, higher_order, aggregate, window, runtime))
    }
}

/// The operators of one run.
pub(super) struct BoundPlan {
    pub root: Plan,
    pub guard: RunGuard,
}

#[derive(Debug, Clone)]
pub(super) struct RunGuard {
    /// Must outlive the operators' streams.
    pub lease: Option<Arc<dyn Any + Send + Sync>>,
    /// A join can find that it has too many keys at any time, so no row may be returned before the last.
    pub has_probes: bool,
}

/// A run that has read its first rows, and so can no longer be given up.
pub(crate) struct StartedRun {
    pub first: Vec<RecordBatch>,
    /// `None` if there are no more.
    pub rest: Option<SendableRecordBatchStream>,
    pub properties: Arc<PlanProperties>,
}

impl BoundPlan {
    /// After an error, plan the query. That gives either its rows or its own error.
    pub async fn start(self, context: Arc<TaskContext>) -> Result<StartedRun> {
        let (mut rows, properties) = (self.root.execute(0, context)?, self.root.properties().clone());
        let (mut first, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            bytes += batch.get_array_memory_size();
            first.push(batch);
            if bytes > READ_AHEAD_BYTES && self.guard.has_probes {
                bail!(Retry, "a join has too many rows for its cached plan");
            } else if bytes > READ_AHEAD_BYTES {
                let lease = self.guard.lease;
                let rest = rows.inspect(move |_| drop(lease.clone()));
                let rest = Some(Box::pin(RecordBatchStreamAdapter::new(self.root.schema(), rest)) as _);
                return Ok(StartedRun { first, rest, properties });
            }
        }
        Ok(StartedRun { first, rest: None, properties })
    }

    /// Whether it can fail where a newly planned query would not. An expression that has a parameter is not simplified,
    /// and a data file may change.
    pub fn can_give_up(&self) -> bool {
        let reads_data_files = |node: &Plan| Ok(node.is::<LineageJoinExec>() || parquet_scan_config(node).is_some());
        self.guard.lease.is_some() || self.guard.has_probes || self.root.exists(reads_data_files).unwrap_or(true)
    }

    pub fn with_fallback(self, replan: Replan, report: Report) -> Plan {
        Arc::new(PassThroughExec { input: self.root, hook: Fallback { guard: self.guard, replan, report } })
    }
}

/// Is told whether the cached plan gave the rows.
type Report = Arc<dyn Fn(bool) + Send + Sync>;

/// Runs a cached plan, or if that gives up, the query as it is planned for its values.
#[derive(Clone)]
struct Fallback {
    guard: RunGuard,
    replan: Replan,
    report: Report,
}

impl Hook for Fallback {
    const NAME: &'static str = "CachedPlanExec";

    fn reset(&self) -> Self {
        self.clone()
    }

    fn passes_filters_on(_: &Field) -> bool {
        false
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A caller may have optimized the plan again, and split it. Its first partition then gives all the rows.
        let (root, Self { guard, replan, report }) = (in_one_partition(input.clone()), self.clone());
        let rows = async move {
            let started = BoundPlan { root, guard }.start(context.clone()).await;
            report(started.is_ok());
            match started {
                Ok(StartedRun { first, rest, .. }) => {
                    Ok(stream::iter(first).map(Ok).chain(stream::iter(rest).flatten()).boxed())
                }
                Err(error) => {
                    log::debug!("planning a query whose cached plan failed: {}", cause(&error));
                    execute_stream(replan().await?, context).map(StreamExt::boxed)
                }
            }
        };
        let rows = stream::once(rows).take(usize::from(partition == 0)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), rows)))
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(Self::NAME).finish_non_exhaustive()
    }
}
