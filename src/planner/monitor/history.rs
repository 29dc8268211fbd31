//! The latest queries of a session, for `index_queries()`.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use datafusion::catalog::Session;
use parking_lot::Mutex;
use twox_hash::XxHash64;

use super::clock::Clock;
use super::reads::IndexNames;
use crate::trace::{SLOW_LOG, milliseconds};

const MAX_RECORDS: usize = 1_000;
/// The oldest records have left the CPU's cache, and several load about as fast as one.
const EVICTED_AT_ONCE: usize = 24;

/// One run of a query. It holds none of the query's values.
#[derive(Debug, Clone)]
pub(crate) struct QueryRecord {
    pub statement: Option<Arc<str>>,
    pub started: SystemTime,
    pub elapsed: Duration,
    pub planning: Duration,
    pub plan_reused: bool,
    pub rows: u64,
    pub indexes: IndexNames,
    pub files_scanned: u64,
    pub bytes_read: u64,
    /// Why it failed or scanned.
    pub reason: Option<String>,
}

/// A config extension. Sessions that are made from one config share it, so each record has its session's key.
#[derive(Default)]
pub(crate) struct QueryHistory {
    records: Mutex<VecDeque<(u64, QueryRecord)>>,
    /// Started by the first statement that has to wait under a timeout.
    pub(super) clock: OnceLock<Clock>,
}

pub(super) fn session_key(session: &dyn Session) -> u64 {
    XxHash64::oneshot(0, session.session_id().as_bytes())
}

impl QueryHistory {
    pub(super) fn push(&self, session: u64, record: QueryRecord) {
        let mut records = self.records.lock();
        if records.len() == MAX_RECORDS + EVICTED_AT_ONCE {
            records.drain(..EVICTED_AT_ONCE);
        }
        records.push_back((session, record));
    }

    /// The records of `session`, in the order in which they ended.
    pub fn of(session: &dyn Session) -> Vec<QueryRecord> {
        let (history, key) = (session.config().get_extension::<Self>().unwrap_or_default(), session_key(session));
        let records = history.records.lock();
        let latest = records.iter().skip(records.len().saturating_sub(MAX_RECORDS));
        latest.filter(|(owner, _)| *owner == key).map(|(_, record)| record.clone()).collect()
    }
}

impl QueryRecord {
    pub(super) fn log_as_slow(&self) {
        log::warn!(
            target: SLOW_LOG,
            "slow statement: {} [elapsed_ms={:.3} planning_ms={:.3} rows={} indexes={} files_scanned={} bytes_read={}]{}",
            self.statement.as_deref().unwrap_or("a DataFrame"),
            milliseconds(self.elapsed),
            milliseconds(self.planning),
            self.rows,
            self.indexes.join(","),
            self.files_scanned,
            self.bytes_read,
            self.reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default(),
        );
    }
}
