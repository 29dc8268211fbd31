//! `index.auto_refresh`: the maintenance loop of a session's registered tables.
//!
//! DataFusion has no hook for a changed setting. So each statement shows its session to [`follow_settings`], which
//! starts, updates or stops the loop. The loop ends when the session is dropped.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Statement};
use datafusion::prelude::SessionContext;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::api::{Maintenance, Round, TableIndexes, without_staleness};
use crate::config::IndexConfig;
use crate::error::cause;
use crate::maintain::Maintainer;
use crate::runtime::IndexRuntime;
use crate::sql::{RegisteredTable, tables_that_use_indexes};

/// The loop's copy of the session is renewed this often, so that it learns of new functions.
const RENEW_AFTER: TimeDelta = TimeDelta::seconds(1);

/// The config extension that owns the loop. Sessions that are derived from one another share it, and so run one loop.
#[derive(Default)]
pub(super) struct AutoRefresh(Mutex<State>);

#[derive(Default)]
struct State {
    running: Option<Running>,
    /// When the statement began whose settings count. A frame keeps its settings, and may run long after a `SET`.
    as_of: Option<DateTime<Utc>>,
}

struct Running {
    /// The session that turned it on. Only that one can change it.
    owner: String,
    options: Arc<ConfigOptions>,
    session: watch::Sender<(Arc<SessionState>, Duration)>,
    task: SpawnedTask<()>,
}

/// Starts, updates or stops the loop, as the settings of `session` ask.
pub(super) fn follow_settings(session: &SessionState) {
    let Some(auto_refresh) = session.config().get_extension::<AutoRefresh>() else { return };
    let options = session.config_options();
    let began = session.execution_props().query_execution_start_time;
    let mut state = auto_refresh.0.lock();
    if began < state.as_of || state.running.as_ref().is_some_and(|running| running.owner != session.session_id()) {
        return;
    }
    let is_recent = began.zip(state.as_of).is_some_and(|(now, then)| now - then < RENEW_AFTER);
    match (IndexConfig::of(options).auto_refresh, &mut state.running) {
        (None, None) => return,
        (None, running) => *running = None,
        (Some(_), Some(running)) if is_recent && Arc::ptr_eq(&running.options, options) => return,
        (Some(pause), Some(running)) => {
            let has_new_settings = IndexConfig::of(&running.options) != IndexConfig::of(options);
            running.options = options.clone();
            running.session.send_if_modified(|copy| {
                *copy = (copy_for_loop(session), pause);
                has_new_settings
            });
        }
        (Some(pause), running) => *running = Handle::try_current().is_ok().then(|| Running::start(session, pause)),
    }
    state.as_of = began;
}

/// Stops the loop of `index.auto_refresh`, if the session has one. A build that is under way is cancelled.
pub async fn stop_auto_refresh(context: &SessionContext) {
    let auto_refresh = context.state_ref().read().config().get_extension::<AutoRefresh>();
    let running = auto_refresh.and_then(|auto_refresh| auto_refresh.0.lock().running.take());
    if let Some(Running { session, task, .. }) = running {
        drop(session);
        // The only error is that the runtime has already cancelled it.
        let _ = task.join_unwind().await;
    }
}

/// Whether `plan` is a `SET` that would start the loop, and so write to indexes.
pub(super) fn is_turned_on_by(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Statement(Statement::SetVariable(set))
        if set.variable == "index.auto_refresh" && !set.value.trim().eq_ignore_ascii_case("off"))
}

/// The copy must not own the loop, or the session would never be dropped.
fn copy_for_loop(session: &SessionState) -> Arc<SessionState> {
    let mut copy = without_staleness(session.clone());
    copy.config_mut().set_extension(Arc::<AutoRefresh>::default());
    if let Some(config) = copy.config_mut().options_mut().extensions.get_mut::<IndexConfig>() {
        config.auto_refresh = None;
    }
    Arc::new(copy)
}

impl Running {
    fn start(session: &SessionState, pause: Duration) -> Self {
        let (sender, receiver) = watch::channel((copy_for_loop(session), pause));
        let mut closing = receiver.clone();
        let rounds = stream::unfold((receiver, Duration::ZERO), async |(mut receiver, wait)| {
            let _ = tokio::time::timeout(wait, receiver.changed()).await;
            let (session, pause) = receiver.borrow_and_update().clone();
            let tables = current_tables(&session).await.unwrap_or_else(|error| {
                log::warn!("index.auto_refresh cannot look for the session's tables: {}", cause(&error));
                Vec::new()
            });
            Some((Round { tables, pause }, (receiver, pause)))
        });
        let task = SpawnedTask::spawn(async move {
            let closed = async { while closing.changed().await.is_ok() {} };
            futures::future::select(Box::pin(closed), Maintenance::logged().run(rounds.boxed())).await;
        });
        Self { owner: session.session_id().into(), options: session.config_options().clone(), session: sender, task }
    }
}

/// The registered tables, without those that are opened at an earlier version.
async fn current_tables(session: &Arc<SessionState>) -> Result<Vec<TableIndexes>> {
    let Some(runtime) = session.config().get_extension::<IndexRuntime>() else { return Ok(Vec::new()) };
    let mut tables = Vec::new();
    for RegisteredTable { name, table } in tables_that_use_indexes(session, log::Level::Debug).await? {
        let maintainer = Maintainer::new(session.clone(), runtime.clone(), table.table, name.to_quoted_string());
        if maintainer.is_at_the_head().await.unwrap_or(true) {
            tables.push(TableIndexes(maintainer));
        }
    }
    Ok(tables)
}
