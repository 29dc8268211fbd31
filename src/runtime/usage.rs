//! How often each index has been read. A query never writes to the store, so this is all in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::TablePlace;
use crate::store::Head;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    pub lookups: u64,
    pub last_used: SystemTime,
}

type UsageByName = HashMap<String, Usage>;

/// By index folder. It is apart from the cache, where an evicted count would pass for an unused index.
#[derive(Debug, Clone, Default)]
pub(super) struct AllUsage(Arc<Mutex<HashMap<Arc<TablePlace>, UsageByName>>>);

/// The counts of one index folder.
#[derive(Debug, Clone)]
pub(crate) struct TableUsage {
    all: AllUsage,
    folder: Arc<TablePlace>,
}

impl AllUsage {
    pub fn of(&self, folder: TablePlace) -> TableUsage {
        TableUsage { all: self.clone(), folder: Arc::new(folder) }
    }
}

impl TableUsage {
    pub fn of(&self, index: &str) -> Option<Usage> {
        self.all.0.lock().get(&self.folder)?.get(index).copied()
    }

    pub fn count_lookup(&self, index: &str) {
        let last_used = SystemTime::now();
        let mut tables = self.all.0.lock();
        if let Some(usage) = tables.get_mut(&self.folder).and_then(|table| table.get_mut(index)) {
            *usage = Usage { lookups: usage.lookups + 1, last_used };
            return;
        }
        tables.retain(|folder, _| !folder.store.is_dropped());
        tables.entry(self.folder.clone()).or_default().insert(index.into(), Usage { lookups: 1, last_used });
    }

    /// So that a new index does not inherit the count of a dropped one's name.
    pub(super) fn forget_dropped(&self, head: &Head) {
        if let Some(table) = self.all.0.lock().get_mut(&self.folder).filter(|_| head.problems.is_empty()) {
            table.retain(|index, _| head.commit.index_state(index).is_some());
        }
    }
}
