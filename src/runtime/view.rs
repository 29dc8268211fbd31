//! What queries see of a table: its stored snapshot, together with the entries that are only in memory.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;

use super::cached_snapshot::CachedSnapshot;
use super::memory_index::{self, MemoryIndexes};
use super::per_snapshot::ReleaseOnDrop;
use super::readers::note_reader;
use super::snapshot::{OpenIndex, Snapshot};
use crate::cache::{Cache, Cached, Name};

#[derive(Clone)]
pub(super) struct View {
    /// `stored` itself, unless it lacks files that are indexed in memory.
    pub snapshot: Arc<Snapshot>,
    pub stored: Arc<Snapshot>,
    /// `None` if the table has no index, or the session indexes nothing in memory.
    memory: Option<Arc<MemoryIndexes>>,
    _release: Arc<ReleaseOnDrop>,
}

impl View {
    /// The view of a newly loaded snapshot. It takes over the entries of the table's `earlier` one.
    pub fn new(stored: Arc<Snapshot>, earlier: Option<&Self>, session: &dyn Session) -> Self {
        let has_indexes = !stored.indexes.is_empty();
        let token = |snapshot: &Snapshot| snapshot.head.commit.content_token.clone();
        if has_indexes
            && earlier
                .is_none_or(|earlier| earlier.stored.indexes.is_empty() || token(&earlier.stored) != token(&stored))
        {
            note_reader(&stored);
        }
        let kept = earlier.and_then(|earlier| earlier.memory.clone()).filter(|memory| memory.fits(&stored));
        let memory = (has_indexes && memory_index::is_enabled(session))
            .then(|| kept.unwrap_or_else(|| Arc::new(MemoryIndexes::new(&stored))))
            .filter(|memory| memory.fits(&stored));
        Self::with_memory(stored, memory, earlier)
    }

    fn with_memory(stored: Arc<Snapshot>, memory: Option<Arc<MemoryIndexes>>, earlier: Option<&Self>) -> Self {
        let snapshot = memory.as_ref().map_or_else(|| stored.clone(), |memory| memory.overlay(&stored));
        match earlier {
            Some(earlier) if Arc::ptr_eq(&earlier.snapshot, &snapshot) => return earlier.clone(),
            Some(earlier) => evict_replaced_segments(&earlier.snapshot, &snapshot),
            None => {}
        }
        Self { _release: Arc::new(ReleaseOnDrop(snapshot.dependents.clone())), snapshot, stored, memory }
    }

    pub fn bytes(&self) -> usize {
        /// The bytes of a file in the listing, the snapshot and the watch, without the three copies of its path.
        const FILE: usize = 600;
        let Snapshot { listing, indexes, lineage, .. } = self.stored.as_ref();
        let listing: usize = listing.files.iter().map(|file| FILE + 3 * file.meta.location.as_ref().len()).sum();
        let manifests: usize = indexes.iter().flat_map(|slot| &slot.manifest).map(|manifest| manifest.bytes()).sum();
        let copies = if Arc::ptr_eq(&self.snapshot, &self.stored) { 1 } else { 2 };
        listing + copies * (manifests + lineage.bytes()) + self.memory.as_ref().map_or(0, |memory| memory.bytes())
    }
}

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

/// Evicts the directories and blocks of the segments that `earlier` has and `later` does not.
fn evict_replaced_segments(earlier: &Snapshot, later: &Snapshot) {
    if !later.is_fully_loaded() {
        return;
    }
    let segments = later.open_indexes().flat_map(|index| &index.manifest.segments);
    let kept: HashSet<_> = segments.map(|segment| &segment.name).collect();
    for index in earlier.open_indexes() {
        for segment in index.manifest.segments.iter().filter(|segment| !kept.contains(&segment.name)) {
            index.segments.forget(segment);
        }
    }
}
