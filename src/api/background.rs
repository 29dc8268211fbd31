//! The maintenance loop, which `maintain_in_background`, `index.auto_refresh` and `dfindex maintain` all run.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::oneshot;

use super::TableIndexes;
use crate::config::IndexConfig;
use crate::maintain::{MaintenanceAction, OptimizeWhen, TableSchedule};

/// Keeps the indexes of some tables refreshed, optimized and cleaned. Tables take turns, so one build runs at a time.
pub struct Maintenance {
    optimize_when: OptimizeWhen,
    /// By each table's name and URL.
    schedules: HashMap<(String, String), TableSchedule>,
    report: Box<dyn Fn(&MaintenanceAction) + Send + Sync>,
}

/// The tables to maintain now, and the pause until the next round.
#[derive(Clone)]
pub(crate) struct Round {
    pub tables: Vec<TableIndexes>,
    pub pause: Duration,
}

impl Maintenance {
    /// Maintenance that gives each of its actions to `report`.
    pub fn new(report: impl Fn(&MaintenanceAction) + Send + Sync + 'static) -> Self {
        Self { optimize_when: OptimizeWhen::Worthwhile, schedules: HashMap::new(), report: Box::new(report) }
    }

    /// Maintenance that logs its actions. A failure that goes on is a warning only the first time.
    pub(crate) fn logged() -> Self {
        Self::new(|action| match action.is_failure() && !action.is_repeat {
            true => log::warn!("background maintenance of {action}"),
            false => log::info!("background maintenance of {action}"),
        })
    }

    /// Maintains `tables` once, or for ever with a pause of `every`. Dropping the future is safe at any moment.
    pub fn run_on(&mut self, tables: &[TableIndexes], every: Option<Duration>) -> BoxFuture<'_, ()> {
        let rounds = Round::of(tables, every.unwrap_or_default()).repeated();
        self.run(if every.is_some() { rounds } else { rounds.take(1).boxed() })
    }

    /// Whether the last attempt at some action has failed.
    pub fn is_failing(&self) -> bool {
        self.schedules.values().any(TableSchedule::is_failing)
    }

    pub(crate) fn run(&mut self, mut rounds: BoxStream<'static, Round>) -> BoxFuture<'_, ()> {
        let key = |table: &TableIndexes| (table.0.table_name.clone(), table.0.table.url().to_string());
        Box::pin(async move {
            while let Some(Round { tables, pause }) = rounds.next().await {
                self.schedules.retain(|known, _| tables.iter().any(|table| key(table) == *known));
                for table in &tables {
                    let schedule =
                        self.schedules.entry(key(table)).or_insert_with(|| TableSchedule::new(self.optimize_when));
                    schedule.run_round(&table.0, pause, self.report.as_ref()).await;
                }
            }
        })
    }
}

impl fmt::Debug for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Maintenance").field("tables", &self.schedules.keys()).finish_non_exhaustive()
    }
}

impl Round {
    fn of(tables: &[TableIndexes], pause: Duration) -> Self {
        let mut tables = tables.to_vec();
        for TableIndexes(maintainer) in &mut tables {
            maintainer.session = Arc::new(without_staleness(SessionState::clone(&maintainer.session)));
        }
        Self { tables, pause }
    }

    /// This round at once, and again after each pause.
    fn repeated(self) -> BoxStream<'static, Self> {
        let after_a_pause = async |round: Self| {
            tokio::time::sleep(round.pause).await;
            round
        };
        stream::iter([self.clone()]).chain(stream::repeat(self).then(after_a_pause)).boxed()
    }
}

/// Makes `session` look at a table's files in each round, however long its queries may reuse a listing.
pub(crate) fn without_staleness(mut session: SessionState) -> SessionState {
    if let Some(config) = session.config_mut().options_mut().extensions.get_mut::<IndexConfig>() {
        config.max_staleness = Duration::ZERO;
    }
    session
}

/// The task of [`maintain_in_background`](super::TableIndexes::maintain_in_background).
/// Dropping it cancels the task, which is safe at any moment.
#[derive(Debug)]
#[must_use = "the task is cancelled when this is dropped"]
pub struct MaintenanceTask {
    task: SpawnedTask<()>,
    stop: oneshot::Sender<()>,
}

impl MaintenanceTask {
    pub(super) fn start(table: &TableIndexes, refresh_every: Duration, optimize_every: Duration) -> Self {
        let (stop, stopped) = oneshot::channel();
        let mut rounds = Round::of(std::slice::from_ref(table), refresh_every).repeated();
        let mut maintenance =
            Maintenance { optimize_when: OptimizeWhen::Every(optimize_every), ..Maintenance::logged() };
        let task = SpawnedTask::spawn(async move {
            // The first round runs even if the task is stopped at once.
            let first = rounds.next().await;
            maintenance.run(stream::iter(first).chain(rounds.take_until(stopped)).boxed()).await;
        });
        Self { task, stop }
    }

    /// Lets the round that is under way finish, and ends the task.
    pub async fn stop(self) {
        drop(self.stop);
        // The only error is that the runtime has already cancelled it.
        let _ = self.task.join_unwind().await;
    }
}
