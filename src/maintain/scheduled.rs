//! One round of background maintenance of a table: what is due, and when a failure is tried again.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use datafusion::error::Result;
use itertools::Itertools;
use tokio::time::Instant;

use super::optimize::{Urgency, reason_to_optimize};
use super::{IndexChange, Maintainer, Status};
use crate::error::{ErrorKind, cause};
use crate::runtime::{IndexSlot, Snapshot, TableUsage};
use crate::store::CleanMode;

const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// How often the cleaner runs with no commit to trigger it, and the least time between rewrites that could wait.
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(60);
/// An index of so few entries takes a moment to rewrite. A larger one is left until its table has been quiet.
const SMALL_INDEX: u64 = 1 << 18;
const QUIET_FOR: TimeDelta = TimeDelta::minutes(10);

#[derive(Debug, Clone, Copy)]
pub(crate) enum OptimizeWhen {
    Every(Duration),
    /// When the rewrite repays its cost.
    Worthwhile,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Task {
    List,
    Refresh,
    Optimize,
    Clean,
}

/// A task, and its index if it is not for the whole table.
type Subject = (Task, Option<String>);

/// Something that background maintenance has done, or failed to do. It prints as one line.
#[derive(Debug)]
pub struct MaintenanceAction {
    table: String,
    subject: Subject,
    outcome: Result<String, String>,
    /// Whether it has failed just as it did the last time.
    pub(crate) is_repeat: bool,
}

impl MaintenanceAction {
    /// Whether it failed.
    pub fn is_failure(&self) -> bool {
        self.outcome.is_err()
    }
}

impl fmt::Display for MaintenanceAction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { table, subject: (task, index), outcome, .. } = self;
        write!(f, "{table}: {task}{}", index.as_ref().map(|name| format!(" {name}")).unwrap_or_default())?;
        match outcome {
            Ok(summary) => write!(f, ": {summary}"),
            Err(problem) => write!(f, " failed: {problem}"),
        }
    }
}

struct Failure {
    message: String,
    backoff: Duration,
    retry_at: Instant,
}

/// What the earlier rounds on one table have left for the next.
pub(crate) struct TableSchedule {
    optimize_when: OptimizeWhen,
    optimized_at: Option<Instant>,
    cleaned_at: Option<Instant>,
    /// Whether a round has committed since the last clean.
    has_garbage: bool,
    /// The last snapshot that a refresh started from. Some files can never be indexed, so they are not tried again
    /// until the table changes.
    refreshed_from: Weak<Snapshot>,
    failures: HashMap<Subject, Failure>,
    /// Where failures are shown, and the indexes that the table last had.
    status: Option<(TableUsage, Vec<String>)>,
}

/// A round's table, and where its actions go.
struct Round<'a> {
    maintainer: Maintainer,
    pause: Duration,
    report: &'a (dyn Fn(&MaintenanceAction) + Send + Sync),
}

impl TableSchedule {
    pub fn new(optimize_when: OptimizeWhen) -> Self {
        Self {
            optimize_when,
            optimized_at: matches!(optimize_when, OptimizeWhen::Every(_)).then(Instant::now),
            cleaned_at: None,
            has_garbage: false,
            refreshed_from: Weak::new(),
            failures: HashMap::new(),
            status: None,
        }
    }

    pub fn is_failing(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Refreshes, optimizes and cleans whatever is due. `pause` is the time between rounds.
    pub async fn run_round(
        &mut self,
        table: &Maintainer,
        pause: Duration,
        report: &(dyn Fn(&MaintenanceAction) + Send + Sync),
    ) {
        let mut round = Round {
            maintainer: Maintainer { cleans: false, keeps_others_files: true, ..table.clone() },
            pause,
            report,
        };
        if self.is_due(&(Task::List, None)) {
            let listed = self.run_tasks(&mut round).await;
            self.record((Task::List, None), listed.map(|()| None), &round);
        }
        self.show_failures();
    }

    async fn run_tasks(&mut self, round: &mut Round<'_>) -> Result<()> {
        let mut snapshot = round.snapshot().await?;
        let names = snapshot.indexes.iter().map(|slot| slot.name.clone()).collect_vec();
        self.failures.retain(|(_, index), _| index.as_ref().is_none_or(|name| names.contains(name)));
        self.status = Some((snapshot.usage.clone(), names));
        if snapshot.head.listed.is_empty() {
            return Ok(());
        }
        if self.refresh(&snapshot, round).await {
            snapshot = round.snapshot().await?;
        }
        self.optimize(&snapshot, round).await;
        self.clean(&snapshot, round).await;
        Ok(())
    }

    /// Returns whether it has committed.
    async fn refresh(&mut self, snapshot: &Arc<Snapshot>, round: &Round<'_>) -> bool {
        let is_behind = |slot: &IndexSlot| {
            slot.open.as_ref().map_or(true, |index| {
                [index.live_files.len() as usize, index.manifest.files.len()] != [snapshot.file_ids.len(); 2]
            })
        };
        let is_new = self.refreshed_from.as_ptr() != Arc::as_ptr(snapshot);
        let mut names = self.due(Task::Refresh, snapshot, is_behind);
        names.retain(|name| is_new || self.failures.contains_key(&(Task::Refresh, Some(name.clone()))));
        self.refreshed_from = Arc::downgrade(snapshot);
        let outcomes = round.maintainer.refresh_named(&names, false).await;
        self.record_changes(Task::Refresh, names, outcomes, round)
    }

    async fn optimize(&mut self, snapshot: &Snapshot, round: &Round<'_>) {
        let has_waited = |time| self.optimized_at.is_none_or(|at| at.elapsed() >= time);
        let (when, is_time) = match self.optimize_when {
            when @ OptimizeWhen::Every(time) => (when, has_waited(time)),
            when => (when, has_waited(HOUSEKEEPING_EVERY)),
        };
        let is_wanted = |slot: &IndexSlot| {
            let (Ok(index), Some(record)) = (&slot.open, &slot.record) else { return false };
            let is_quiet = record.refreshed_at.is_none_or(|time| Utc::now() - time >= QUIET_FOR);
            match (when, reason_to_optimize(index, false)) {
                (OptimizeWhen::Every(_), _) => is_time,
                (_, Some((_, Urgency::High))) => true,
                (_, Some((_, Urgency::Low))) => is_time && (index.stored_entries <= SMALL_INDEX || is_quiet),
                (_, None) => false,
            }
        };
        let is_failing = |slot: &IndexSlot| self.failures.contains_key(&(Task::Optimize, Some(slot.name.clone())));
        let wanted = snapshot
            .indexes
            .iter()
            .filter(|slot| is_wanted(slot) || is_failing(slot))
            .map(|slot| &slot.name)
            .collect_vec();
        let names = self.due(Task::Optimize, snapshot, |slot| wanted.contains(&&slot.name));
        if !names.is_empty() {
            let outcomes = round.maintainer.optimize_named(&names).await;
            self.record_changes(Task::Optimize, names, outcomes, round);
            self.optimized_at = Some(Instant::now());
        }
    }

    /// Files also expire by age, with no commit to trigger the cleaner.
    async fn clean(&mut self, snapshot: &Snapshot, round: &Round<'_>) {
        let subject = (Task::Clean, None);
        let is_wanted = self.has_garbage
            || self.failures.contains_key(&subject)
            || self.cleaned_at.is_none_or(|at| at.elapsed() >= HOUSEKEEPING_EVERY);
        if snapshot.head.commit.clean_mode == CleanMode::Off {
            self.failures.remove(&subject);
        } else if is_wanted && self.is_due(&subject) {
            let summary = round.maintainer.clean(None, false).await.map(|report| {
                let bytes: u64 = report.files.iter().map(|(_, bytes)| bytes).sum();
                report
                    .commit_id
                    .map(|commit| format!("files_deleted={} bytes={bytes} commit={commit}", report.files.len()))
            });
            self.record(subject, summary, round);
            (self.cleaned_at, self.has_garbage) = (Some(Instant::now()), false);
        }
    }

    fn is_due(&self, subject: &Subject) -> bool {
        self.failures.get(subject).is_none_or(|failure| failure.retry_at <= Instant::now())
    }

    /// The indexes that need `task` and are not backing off. One that no longer needs it has been mended.
    fn due(&mut self, task: Task, snapshot: &Snapshot, needs_it: impl Fn(&IndexSlot) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for slot in &snapshot.indexes {
            let subject = (task, Some(slot.name.clone()));
            if !needs_it(slot) {
                self.failures.remove(&subject);
            } else if self.is_due(&subject) {
                names.push(slot.name.clone());
            }
        }
        names
    }

    /// Returns whether any of them has committed.
    fn record_changes(
        &mut self,
        task: Task,
        names: Vec<String>,
        outcomes: Vec<Result<IndexChange>>,
        round: &Round,
    ) -> bool {
        let has_committed = outcomes.iter().flatten().any(|change| change.commit_id.is_some());
        self.has_garbage |= has_committed;
        for (name, outcome) in names.into_iter().zip(outcomes) {
            self.record((task, Some(name)), outcome.map(|change| summarize(&change)), round);
        }
        has_committed
    }

    /// Reports an outcome. `None` means that there was nothing to do.
    fn record(&mut self, subject: Subject, outcome: Result<Option<String>>, round: &Round) {
        let earlier = self.failures.remove(&subject);
        let Some(outcome) = outcome.map_err(|error| cause(&error)).transpose() else { return };
        let mut is_repeat = false;
        if let Err(message) = &outcome {
            is_repeat = earlier.as_ref().is_some_and(|earlier| earlier.message == *message);
            let backoff = earlier.map_or(round.pause, |earlier| earlier.backoff.saturating_mul(2)).min(MAX_BACKOFF);
            let failure = Failure { message: message.clone(), backoff, retry_at: Instant::now() + backoff };
            self.failures.insert(subject.clone(), failure);
        }
        (round.report)(&MaintenanceAction { table: round.maintainer.table_name.clone(), subject, outcome, is_repeat });
    }

    /// Puts each index's failures, and those of the whole table, where `index_status` finds them.
    fn show_failures(&self) {
        let Some((usage, names)) = &self.status else { return };
        for name in names {
            let own = self.failures.iter().filter(|((_, index), _)| index.as_ref().is_none_or(|index| index == name));
            let messages = own.sorted_by_key(|(subject, _)| *subject).map(|(_, failure)| &failure.message).join("; ");
            usage.of(name).set_maintenance_error(Some(messages).filter(|messages| !messages.is_empty()));
        }
    }
}

impl Round<'_> {
    /// The snapshot that queries share, which costs nothing while a watched table is unchanged.
    async fn snapshot(&mut self) -> Result<Arc<Snapshot>> {
        let Maintainer { runtime, table, session, .. } = &mut self.maintainer;
        *table = table.successor().unwrap_or(table.clone());
        let mut snapshot = runtime.stored_snapshot(table, session.as_ref()).await;
        if let Some(successor) = table.successor() {
            *table = successor;
            snapshot = runtime.stored_snapshot(table, session.as_ref()).await;
        }
        let snapshot = snapshot?;
        // A query reads around a log that it cannot read, which would look like a table with no indexes.
        snapshot.head.check_format()?;
        match snapshot.head.problems.iter().find(|problem| problem.kind() == ErrorKind::Retry) {
            Some(problem) => Err(problem.clone().into()),
            None => Ok(snapshot),
        }
    }
}

fn summarize(change: &IndexChange) -> Option<String> {
    let IndexChange { files_indexed, files_removed, entries_added, index_files_replaced, bytes_written, .. } = change;
    let counts = match change.status {
        Status::Refreshed => {
            format!("files_indexed={files_indexed} files_removed={files_removed} entries_added={entries_added}")
        }
        _ => format!("index_files_replaced={index_files_replaced}"),
    };
    Some(format!("{counts} bytes_written={bytes_written} commit={}", change.commit_id?))
}
