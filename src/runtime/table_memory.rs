//! The handle through which a build adds in-memory entries to a table's cached snapshot.

use std::sync::Arc;

use super::cached_snapshot::CachedSnapshot;
use super::memory_index::MemoryIndexes;
use super::snapshot::{OpenIndex, Snapshot};
use super::view::View;
use crate::cache::{Cache, Name};

/// A table's in-memory entries, and the cached snapshot that they belong to.
pub(crate) struct TableMemory {
    pub indexes: Arc<MemoryIndexes>,
    /// The snapshot that queries had when this was looked up.
    pub snapshot: Arc<Snapshot>,
    cache: Cache,
    cache_key: (String, u64),
}

impl TableMemory {
    pub(super) fn of(view: &View, cache: Cache, key: Name) -> Option<Self> {
        let cache_key = (key.of.into(), key.part);
        Some(Self { indexes: view.memory.clone()?, snapshot: view.snapshot.clone(), cache, cache_key })
    }

    /// Whether the entries can be used with another snapshot of the table, such as a writer's.
    pub fn fits(&self, snapshot: &Snapshot) -> bool {
        self.indexes.fits(snapshot)
    }

    /// How many files that `index` lacks in `snapshot`, which is a writer's, are indexed in memory.
    pub fn files_for(&self, index: &OpenIndex, snapshot: &Snapshot) -> u64 {
        let runs =
            self.indexes.live_runs(&index.bound.definition, snapshot, |position| snapshot.lacks(index, position));
        if self.fits(snapshot) { runs.iter().map(|run| run.files.len() as u64).sum() } else { 0 }
    }

    /// The bytes that new entries may take. All of a table's get half of the cache, which leaves room to read them.
    pub fn room(&self) -> usize {
        (self.cache.shared.capacity() as usize / 2).saturating_sub(self.indexes.bytes())
    }

    /// Whether `index`, which belongs to [`Self::snapshot`], has every run that has been built for it.
    pub fn is_published(&self, index: &OpenIndex) -> bool {
        let built = self.indexes.runs_of(&index.bound.definition);
        built.iter().map(Arc::as_ptr).eq(index.runs.iter().map(|live| Arc::as_ptr(&live.run)))
    }

    /// Makes later queries see the current runs, unless their snapshot has left the cache.
    pub fn publish(&self) {
        let key = Name { of: &self.cache_key.0, part: self.cache_key.1 };
        let Some(cached) = self.cache.get::<CachedSnapshot>(key) else { return };
        let earlier = &cached.view;
        if earlier.memory.as_ref().is_some_and(|memory| Arc::ptr_eq(memory, &self.indexes)) {
            let view = View::with_memory(earlier.stored.clone(), earlier.memory.clone(), Some(earlier));
            self.cache.replace(key, CachedSnapshot { view, ..CachedSnapshot::clone(&cached) });
        }
    }
}
