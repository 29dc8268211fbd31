//! Storing the entries, seek maps and hashes that this process has already made in memory.

use std::collections::HashMap;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::{Maintainer, Source};
use crate::definition::BoundIndex;
use crate::runtime::{LiveRun, MemoryFile, Snapshot};
use crate::table::FileId;

/// What a build takes from memory, and so need not read from the data files.
#[derive(Default)]
pub(crate) struct Reused {
    runs: Vec<LiveRun>,
    /// By stored id.
    pub(super) files: HashMap<FileId, Arc<MemoryFile>>,
}

impl Reused {
    pub(super) fn source(&self, snapshot: &Snapshot) -> Option<Source> {
        let segments: Vec<_> = self.runs.iter().filter_map(|run| run.segment_in(snapshot)).collect();
        (!segments.is_empty()).then(|| Source::Segments { segments, ids: self.files.keys().copied().collect() })
    }
}

impl Maintainer {
    /// Divides the files of `source` into those that must be read, and those whose entries are in memory.
    pub(super) fn split_off_reusable(
        &self,
        snapshot: &Snapshot,
        index: &BoundIndex,
        source: Source,
    ) -> (Source, Reused) {
        let memory = self.runtime.memory_of(&self.table, self.session.as_ref()).filter(|memory| memory.fits(snapshot));
        let (Source::Files { ids }, Some(memory)) = (&source, memory) else {
            return (source, Reused::default());
        };
        let wanted = RoaringBitmap::from_iter(ids);
        // Entries in memory include the deleted rows that a purge has erased.
        let is_reusable = |position| {
            snapshot.source(position).is_some_and(|file| wanted.contains(file.id) && file.erased_rows.is_none())
        };
        let runs = memory.indexes.live_runs(&index.definition, snapshot, is_reusable);
        let live = runs.iter().flat_map(|run| &run.files);
        let files: HashMap<_, _> =
            live.filter_map(|live| Some((snapshot.file_ids[live.position]?, live.file.clone()))).collect();
        let ids = ids.iter().copied().filter(|id| !files.contains_key(id)).collect();
        (Source::Files { ids }, Reused { runs, files })
    }
}
