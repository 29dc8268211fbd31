//! What queries see of a table: its stored snapshot, together with the entries that are only in memory.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;

use super::memory_index::{self, MemoryIndexes};
use super::per_snapshot::ReleaseOnDrop;
use super::readers::note_reader;
use super::snapshot::Snapshot;
use crate::cache::Cached;

#[derive(Clone)]
pub(super) struct View {
    /// `stored` itself, unless it lacks files that are indexed in memory.
    pub snapshot: Arc<Snapshot>,
    pub stored: Arc<Snapshot>,
    /// `None` if the table has no index, or the session indexes nothing in memory.
    pub memory: Option<Arc<MemoryIndexes>>,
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

    pub fn with_memory(stored: Arc<Snapshot>, memory: Option<Arc<MemoryIndexes>>, earlier: Option<&Self>) -> Self {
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
