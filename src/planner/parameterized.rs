//! A physical plan that runs many times, with new parameter values and the current snapshot.
//!
//! ```text
//! cached                          each run
//! SortExec                        SortExec              a copy, with no state from any other run
//!   ParameterizedScanExec           LineageJoinExec     the operators that a planned query would have
//!                                     IndexLookupExec
//! ```
//!
//! A run returns `None` whenever a small lookup does not serve its values, and the statement is then planned.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ChildrenPropertiesMode, PlanProperties, ReplaceChildrenOptions};
use futures::TryStreamExt;
use futures::future::OptionFuture;
use itertools::Itertools;
use parking_lot::RwLock;

use super::cacheable::{SplitPlan, split_cacheable};
use super::exec::index_read::read_operators;
use super::exec::placeholder::{ParameterizedScanExec, PlaceholderTable};
use super::pushdown::{push_down_to_all_tables, requests_in};
use super::query_planner::IndexPlanner;
use super::table_scans::with_providers;
use crate::batch::Plan;
use crate::error::cause;
use crate::runtime::{IndexRuntime, LastSnapshot, Snapshot};
use crate::scan::{IndexRead, ParameterizedScan, ScanRequest};
use crate::table::Table;

/// A run reads up to this much before it returns, so that most results come whole.
const READ_AHEAD_BYTES: usize = 1 << 20;

/// It holds no snapshot and no state of any run.
#[derive(Debug)]
pub(crate) struct ParameterizedPlan {
    physical: Plan,
    scan: ParameterizedScan,
}

/// A run that has returned its first rows, and so can no longer be given up.
pub(crate) struct StartedRun {
    pub first: Vec<RecordBatch>,
    /// `None` if there are no more.
    pub rest: Option<SendableRecordBatchStream>,
}

impl ParameterizedPlan {
    /// `None` if `plan` cannot be cached. It is as the SQL planner made it, with `values` for its parameters.
    pub async fn try_new(
        plan: &LogicalPlan,
        values: &[ScalarValue],
        planner: &IndexPlanner,
        mut session: SessionState,
    ) -> Result<Option<Self>> {
        let Some(SplitPlan { filters, plan }) = split_cacheable(plan, values)? else {
            return Ok(None);
        };
        // The operators above a small lookup run on the calling thread.
        session.config_mut().options_mut().execution.target_partitions = 1;
        let plan = push_down_to_all_tables(session.optimize(&plan)?, &planner.runtime_in(&session), &session)?;
        let Ok([(table, request)]) = <[_; 1]>::try_from(requests_in(&plan, &session)?) else {
            return Ok(None);
        };
        let placeholder = Arc::new(PlaceholderTable(table.schema()));
        let plan = with_providers(plan, |_| Some(placeholder.clone())).data()?;
        let physical = planner.inner.create_physical_plan(&plan, &session).await?;

        let mut scan = None;
        physical.apply(|node| {
            if let Some(leaf) = node.downcast_ref::<ParameterizedScanExec>() {
                let request = ScanRequest {
                    filters: filters.clone(),
                    projection: leaf.operator.projection.clone(),
                    ..request.clone()
                };
                scan = Some(ParameterizedScan::new(table.table().clone(), request, node.schema()));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(scan.map(|scan| Self { physical, scan }))
    }

    pub fn table(&self) -> &Arc<dyn Table> {
        &self.scan.table
    }

    pub fn properties(&self) -> &Arc<PlanProperties> {
        self.physical.properties()
    }

    /// Runs it on the table's current files. The caller has checked that `session` would plan the statement as before.
    ///
    /// The session stays behind its lock, because copying it takes longer than a lookup.
    pub async fn start(
        &self,
        values: &[ScalarValue],
        session: &RwLock<SessionState>,
        runtime: &IndexRuntime,
    ) -> Result<Option<StartedRun>> {
        let run = Run { plan: self, values, session };
        let last = runtime.last_snapshot(self.table(), &*session.read())?;
        let started = match last {
            None => None,
            Some(LastSnapshot { snapshot, .. }) if snapshot.indexes.is_empty() => None,
            Some(LastSnapshot { snapshot, is_fresh: true }) => run.start_on(&snapshot).await?,
            Some(LastSnapshot { snapshot, is_fresh: false }) => {
                Box::pin(run.list_and_start(&snapshot, runtime)).await?
            }
        };
        let has_the_same_columns =
            self.table().versioned().is_none_or(|table| table.provider_with_new_schema().is_none());
        Ok(started.filter(|_| has_the_same_columns))
    }
}

struct Run<'a> {
    plan: &'a ParameterizedPlan,
    values: &'a [ScalarValue],
    session: &'a RwLock<SessionState>,
}

impl Run<'_> {
    async fn start_on(&self, snapshot: &Arc<Snapshot>) -> Result<Option<StartedRun>> {
        if let Some(read) = self.plan.scan.reuse(self.values, snapshot) {
            match self.execute(read).await {
                Ok(started) => return Ok(Some(started)),
                Err(error) => log::debug!("choosing an index again: {}", cause(&error)),
            }
        }
        let planned =
            async { OptionFuture::from(self.replan(snapshot).await?.map(|read| self.execute(read))).await.transpose() };
        Box::pin(planned).await
    }

    /// A remote table has seldom changed, so its lookup starts on the `last` snapshot while it is listed.
    async fn list_and_start(&self, last: &Arc<Snapshot>, runtime: &IndexRuntime) -> Result<Option<StartedRun>> {
        // A statement that is to be planned must not list twice.
        if self.plan.scan.reuse(self.values, last).is_none() && self.replan(last).await?.is_none() {
            return Ok(None);
        }
        let session = self.state();
        let is_remote = !last.listing.is_local || !last.log.folder.is_local();
        let ahead = OptionFuture::from(is_remote.then(|| self.start_on(last)));
        match futures::join!(runtime.snapshot_for_query(self.plan.table(), &session), ahead) {
            (Ok(current), Some(started)) if Arc::ptr_eq(&current, last) => started,
            (current, _) => self.start_on(&current?).await,
        }
    }

    async fn replan(&self, snapshot: &Arc<Snapshot>) -> Result<Option<IndexRead>> {
        self.plan.scan.replan(self.values, snapshot, || self.state()).await
    }

    async fn execute(&self, read: IndexRead) -> Result<StartedRun> {
        let trial = read.trial();
        let mut rows = instantiate(&self.plan.physical, &read_operators(read))?.execute(0, self.task_context())?;
        let (mut first, mut bytes) = (Vec::new(), 0);
        while bytes < READ_AHEAD_BYTES {
            let Some(batch) = rows.try_next().await? else {
                return Ok(StartedRun { first, rest: None });
            };
            bytes += batch.get_array_memory_size();
            first.push(batch);
        }
        // Rows are about to be returned, so the budget no longer applies.
        trial.map(|trial| trial.confirm());
        Ok(StartedRun { first, rest: Some(rows) })
    }

    fn state(&self) -> SessionState {
        let mut state = self.session.read().clone();
        state.mark_start_execution();
        state
    }

    /// A physical plan calls no function by name, so this has no copy of the session's.
    fn task_context(&self) -> Arc<TaskContext> {
        let state = self.session.read();
        let (id, config, runtime) = (state.session_id().into(), state.config().clone(), state.runtime_env().clone());
        Arc::new(TaskContext::new(
            None,
            id,
            config,
            <_>::default(),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            runtime,
        ))
    }
}

/// A copy of `cached` with no state, and with `scan` in place of its leaf.
fn instantiate(cached: &Plan, scan: &Plan) -> Result<Plan> {
    if cached.is::<ParameterizedScanExec>() {
        return Ok(scan.clone());
    }
    let children = cached.children().into_iter().map(|child| instantiate(child, scan)).try_collect()?;
    cached.clone().replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?.reset_state()
}
