//! What is known of a running statement, and the record that it leaves.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use datafusion::catalog::Session;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::history::{QueryHistory, QueryRecord, session_key};
use super::reads::{Reads, ScanReason};
use crate::batch::Plan;
use crate::config::IndexConfig;
use crate::error::bail;

tokio::task_local! {
    pub(super) static CURRENT: Arc<Monitor>;
}

pub(crate) struct Monitor {
    pub(super) settings: Settings,
    pub(super) started: Instant,
    pub(super) report: Mutex<Report>,
}

/// What a monitor takes from its session.
#[derive(Clone)]
pub(super) struct Settings {
    pub history: Arc<QueryHistory>,
    pub session: u64,
    pub is_recorded: bool,
    pub timeout: Option<Duration>,
    pub log_slower_than: Option<Duration>,
}

/// What is known of the statement so far.
#[derive(Clone, Default)]
pub(super) struct Report {
    /// Without literals. `None` for a `DataFrame` that has no text.
    pub statement: Option<Arc<str>>,
    /// Whether it is a query, or reads a table that can have indexes. DDL and settings are not listed.
    pub is_listed: bool,
    /// Set for a statement that must leave no record.
    pub is_silent: bool,
    pub planning: Option<Duration>,
    /// The latest plan that reads such a table.
    pub plan: Option<Plan>,
    pub plan_reused: bool,
    pub reasons: Vec<ScanReason>,
    pub rows: u64,
    pub failure: Option<&'static str>,
}

impl Settings {
    fn of(session: &dyn Session) -> Self {
        let config = IndexConfig::of(session.config_options());
        Self {
            history: session.config().get_extension().unwrap_or_default(),
            session: session_key(session),
            is_recorded: true,
            timeout: config.statement_timeout,
            log_slower_than: config.log_slower_than,
        }
    }
}

impl Monitor {
    pub fn start(session: &dyn Session) -> Self {
        Self { settings: Settings::of(session), started: Instant::now(), report: Mutex::default() }
    }

    /// A monitor with no timeout and no record.
    pub fn unobserved(session: &dyn Session) -> Arc<Self> {
        let mut monitor = Self::start(session).without_timeout();
        monitor.settings.is_recorded = false;
        Arc::new(monitor)
    }

    /// Counts the time of an earlier step, which [`Self::postpone`] has given.
    pub fn after(mut self, earlier: Duration) -> Self {
        self.started = self.started.checked_sub(earlier).unwrap_or(self.started);
        self
    }

    pub fn without_timeout(mut self) -> Self {
        self.settings.timeout = None;
        self
    }

    pub fn has_statement(&self) -> bool {
        self.report.lock().statement.is_some()
    }

    pub fn set_statement(&self, statement: Arc<str>, is_a_query: bool) {
        let mut report = self.report.lock();
        report.statement = Some(statement);
        report.is_listed |= is_a_query;
    }

    /// Ends with no record, since the query will run later. Returns the time so far.
    pub fn postpone(&self) -> Duration {
        self.report.lock().is_silent = true;
        self.started.elapsed()
    }

    /// Notes that planning has ended, and that the result begins with this many rows.
    pub fn note_first_rows(&self, rows: usize) {
        let mut report = self.report.lock();
        report.planning.get_or_insert_with(|| self.started.elapsed());
        report.rows += rows as u64;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.settings.timeout?)
    }

    pub(super) fn check_timeout(&self) -> Result<()> {
        if let Some(timeout) = self.settings.timeout.filter(|timeout| self.started.elapsed() >= *timeout) {
            let timeout = humantime::format_duration(timeout);
            bail!(
                TimedOut,
                "the statement timed out after {timeout}, and was cancelled: raise index.statement_timeout, or set it to 'off'"
            );
        }
        Ok(())
    }
}

/// Fails if the running statement has timed out. Planning calls this between its steps, since it never yields.
pub(crate) fn check_timeout() -> Result<()> {
    CURRENT.try_with(|monitor| monitor.check_timeout()).unwrap_or(Ok(()))
}

/// Tells the running statement's monitor of a new plan, and why its scans use no index.
pub(in crate::planner) fn note_new_plan(plan: &Plan, reasons: impl FnOnce() -> Vec<ScanReason>) {
    note_plan(plan, false, reasons);
}

pub(in crate::planner) fn note_cached_plan(plan: &Plan) {
    note_plan(plan, true, Vec::new);
}

pub(super) fn note_plan(plan: &Plan, is_reused: bool, reasons: impl FnOnce() -> Vec<ScanReason>) {
    let _unmonitored = CURRENT.try_with(|monitor| {
        let (reasons, planning) = (reasons(), monitor.started.elapsed());
        let mut report = monitor.report.lock();
        (report.plan, report.plan_reused, report.reasons) = (Some(plan.clone()), is_reused, reasons);
        (report.planning, report.is_listed) = (Some(planning), true);
    });
}

/// Keeps the running statement out of the history.
pub(crate) fn leave_no_record() {
    let _unmonitored = CURRENT.try_with(|monitor| monitor.report.lock().is_silent = true);
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let (report, elapsed) = (std::mem::take(self.report.get_mut()), self.started.elapsed());
        let is_slow = self.settings.log_slower_than.is_some_and(|limit| elapsed >= limit);
        if report.is_silent || !self.settings.is_recorded || !(report.is_listed || is_slow) {
            return;
        }
        let reads = report.plan.as_ref().map(Reads::of).unwrap_or_default();
        let record = QueryRecord {
            statement: report.statement,
            started: SystemTime::now() - elapsed,
            elapsed,
            planning: report.planning.unwrap_or(elapsed),
            plan_reused: report.plan_reused,
            rows: report.rows,
            reason: reads.reason(report.failure, &report.reasons),
            indexes: reads.indexes,
            files_scanned: reads.files_scanned,
            bytes_read: reads.bytes,
        };
        if is_slow {
            record.log_as_slow();
        }
        if report.is_listed {
            self.settings.history.push(self.settings.session, record);
        }
    }
}
