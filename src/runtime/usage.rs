//! How often each index has been read, and how its maintenance fares. A query never writes to the store, so this is all in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::table_key::TableKey;
use crate::store::Head;

/// The usage count of one index. Each open state of the index shares it, so that counting takes no lock.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    lookups: AtomicU64,
    /// Microseconds since the Unix epoch.
    last_used_micros: AtomicU64,
    /// Why background maintenance of the index is failing.
    maintenance_error: Mutex<Option<String>>,
}

impl Usage {
    pub fn count_lookup(&self) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        self.last_used_micros.store(now.as_micros() as u64, Ordering::Relaxed);
        self.lookups.fetch_add(1, Ordering::Release);
    }

    pub fn maintenance_error(&self) -> Option<String> {
        self.maintenance_error.lock().clone()
    }

    pub fn set_maintenance_error(&self, error: Option<String>) {
        *self.maintenance_error.lock() = error;
    }

    pub fn lookups(&self) -> u64 {
        self.lookups.load(Ordering::Acquire)
    }

    pub fn last_used(&self) -> Option<SystemTime> {
        (self.lookups() > 0).then(|| UNIX_EPOCH + Duration::from_micros(self.last_used_micros.load(Ordering::Relaxed)))
    }
}

type UsageByName = HashMap<String, Arc<Usage>>;

/// The usage counts of every index folder. They are not in the cache, where eviction would make an index look unused.
#[derive(Debug, Clone, Default)]
pub(super) struct AllUsage(Arc<Mutex<HashMap<Arc<TableKey>, UsageByName>>>);

/// The counts of one index folder.
#[derive(Debug, Clone)]
pub(crate) struct TableUsage {
    all: AllUsage,
    folder: Arc<TableKey>,
}

impl AllUsage {
    pub fn of(&self, folder: TableKey) -> TableUsage {
        TableUsage { all: self.clone(), folder: Arc::new(folder) }
    }
}

impl TableUsage {
    pub fn of(&self, index: &str) -> Arc<Usage> {
        let mut tables = self.all.0.lock();
        if !tables.contains_key(&self.folder) {
            tables.retain(|folder, _| !folder.store.is_dropped());
        }
        tables.entry(self.folder.clone()).or_default().entry(index.into()).or_default().clone()
    }

    /// Removes the counts of dropped indexes, so that a new index of the same name starts at zero.
    pub(super) fn forget_dropped(&self, head: &Head) {
        if let Some(table) = self.all.0.lock().get_mut(&self.folder).filter(|_| head.problems.is_empty()) {
            table.retain(|index, _| head.commit.index_state(index).is_some());
        }
    }
}
