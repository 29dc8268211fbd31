//! Follows a log that other programs write.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::version::{Log, Version};
use crate::config::IndexConfig;

/// A `DataFrame` that is run more than this long after it was planned checks the log again.
const PLANNING_TIME: Duration = Duration::from_millis(100);

/// Tracks the latest version of a log. All providers of one registration share it.
#[derive(Debug)]
pub(super) struct LogFollower {
    log: tokio::sync::Mutex<Box<dyn Log>>,
    seen: Mutex<LastCheck>,
}

#[derive(Debug)]
struct LastCheck {
    version: Arc<Version>,
    /// When the check began.
    at: Instant,
    /// The start time of the statement that this check gave columns to, until that statement has also taken its files.
    checked_for: Option<DateTime<Utc>>,
}

impl LogFollower {
    pub async fn start(mut log: Box<dyn Log>, session: &dyn Session) -> Result<Self> {
        let at = Instant::now();
        let version =
            log.read_if_changed(session).await?.ok_or_else(|| internal_datafusion_err!("a log gave no version"))?;
        Ok(Self { log: log.into(), seen: LastCheck { version: Arc::new(version), at, checked_for: None }.into() })
    }

    pub fn last_seen(&self) -> Arc<Version> {
        self.seen.lock().version.clone()
    }

    /// Checks the log for the current version. Callers that wait for the log together share one check.
    pub async fn latest(&self, session: &dyn Session) -> Result<Arc<Version>> {
        let asked = Instant::now();
        let mut log = self.log.lock().await;
        if self.seen.lock().at <= asked {
            let at = Instant::now();
            let version = log.read_if_changed(session).await?.map_or_else(|| self.last_seen(), Arc::new);
            *self.seen.lock() = LastCheck { version, at, checked_for: None };
        }
        Ok(self.last_seen())
    }

    /// Checks the log before a statement is planned, so that the statement sees the current columns.
    pub async fn catch_up(&self, session: &dyn Session) {
        let max_staleness = IndexConfig::of(session.config_options()).max_staleness;
        let is_due = self.seen.lock().at.elapsed() >= max_staleness;
        if is_due && self.latest(session).await.is_ok() {
            self.seen.lock().checked_for = session.execution_props().query_execution_start_time;
        }
    }

    /// The version as of the query's start, or later.
    pub async fn for_query(&self, session: &dyn Session) -> Result<Arc<Version>> {
        let start = session.execution_props().query_execution_start_time;
        let has_checked = {
            let mut seen = self.seen.lock();
            seen.checked_for.take_if(|time| Some(*time) == start).is_some() && seen.at.elapsed() < PLANNING_TIME
        };
        if has_checked { Ok(self.last_seen()) } else { self.latest(session).await }
    }

    pub async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        self.log.lock().await.is_at_the_head(session).await
    }
}
