//! Keeping up with a log that other programs write.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::{Log, Version};
use crate::config::IndexConfig;

/// A `DataFrame` that is run later than this after it was made gets a look of its own.
const PLANNING_TIME: Duration = Duration::from_millis(100);

/// All providers of one registration share it.
#[derive(Debug)]
pub(super) struct Follower {
    log: tokio::sync::Mutex<Box<dyn Log>>,
    seen: Mutex<Seen>,
}

#[derive(Debug)]
struct Seen {
    version: Arc<Version>,
    /// When the look began.
    at: Instant,
    /// The start of the statement whose columns it was for, until that has also taken its files from it.
    made_for: Option<DateTime<Utc>>,
}

impl Follower {
    pub async fn start(mut log: Box<dyn Log>, session: &dyn Session) -> Result<Self> {
        let at = Instant::now();
        let version = log.newer(session).await?.ok_or_else(|| internal_datafusion_err!("a log gave no version"))?;
        Ok(Self { log: log.into(), seen: Seen { version: Arc::new(version), at, made_for: None }.into() })
    }

    pub fn last_seen(&self) -> Arc<Version> {
        self.seen.lock().version.clone()
    }

    /// The version as of now. Callers that wait for the log together share one look.
    pub async fn now(&self, session: &dyn Session) -> Result<Arc<Version>> {
        let asked = Instant::now();
        let mut log = self.log.lock().await;
        if self.seen.lock().at <= asked {
            let at = Instant::now();
            let version = log.newer(session).await?.map_or_else(|| self.last_seen(), Arc::new);
            *self.seen.lock() = Seen { version, at, made_for: None };
        }
        Ok(self.last_seen())
    }

    /// Looks before a statement is planned, so that it has the table's present columns.
    pub async fn catch_up(&self, session: &dyn Session) {
        let max_staleness = IndexConfig::of(session.config_options()).max_staleness;
        let is_due = self.seen.lock().at.elapsed() >= max_staleness;
        if is_due && self.now(session).await.is_ok() {
            self.seen.lock().made_for = session.execution_props().query_execution_start_time;
        }
    }

    /// The version as of the query's start, or later.
    pub async fn for_query(&self, session: &dyn Session) -> Result<Arc<Version>> {
        let start = session.execution_props().query_execution_start_time;
        let has_looked = {
            let mut seen = self.seen.lock();
            seen.made_for.take_if(|own| Some(*own) == start).is_some() && seen.at.elapsed() < PLANNING_TIME
        };
        if has_looked { Ok(self.last_seen()) } else { self.now(session).await }
    }

    pub async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        self.log.lock().await.is_at_the_head(session).await
    }
}
