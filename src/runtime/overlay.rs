//! Adding in-memory entries to a snapshot, so that lookups read them as they read any segment.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::memory_index::MemoryIndexes;
use super::run::{LiveFile, LiveRun, MemoryFile};
use super::snapshot::{OpenIndex, Snapshot};
use crate::definition::Definition;
use crate::store::{CoveredFile, Lineage, Manifest, Segment};

impl LiveRun {
    /// The run's segment, whose live entries have the ids that `snapshot` gives their files.
    pub fn segment_in(&self, snapshot: &Snapshot) -> Option<Segment> {
        let stored_id = |live: &LiveFile| {
            let temporary = live.file.source.id;
            Some((temporary, snapshot.file_ids[live.position].filter(|id| *id != temporary)?))
        };
        Some(self.run.segment.as_ref()?.with_stored_ids(self.files.iter().filter_map(stored_id).collect()))
    }
}

impl MemoryIndexes {
    /// The runs of an index that hold listed files of `snapshot` at wanted positions.
    pub fn live_runs(
        &self,
        definition: &Definition,
        snapshot: &Snapshot,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Vec<LiveRun> {
        let live_file = |(file, entries): &(Arc<MemoryFile>, u64)| {
            let position = snapshot.listing.position_of_unchanged(&file.listed)?;
            is_wanted(position).then(|| LiveFile { position, file: file.clone(), entries: *entries })
        };
        let runs = self.runs_of(definition).into_iter();
        let runs = runs.map(|run| LiveRun { files: run.files.iter().filter_map(live_file).collect(), run });
        runs.filter(|run| !run.files.is_empty()).collect()
    }

    /// Returns `stored` with the entries that it lacks, or itself if there are none.
    pub(super) fn overlay(&self, stored: &Arc<Snapshot>) -> Arc<Snapshot> {
        // An index that failed to load may well load next time.
        if stored.is_fully_loaded() {
            self.prune(stored);
        }
        let runs_of = |index: &Arc<OpenIndex>| {
            self.live_runs(&index.bound.definition, stored, |position| stored.lacks(index, position))
        };
        let runs = stored.open_indexes().map(runs_of).collect_vec();
        let live_files = runs.iter().flatten().flat_map(|run| &run.files);
        let in_memory: HashMap<_, _> = live_files.map(|live| (live.position, live.file.clone())).collect();
        if in_memory.is_empty() {
            return stored.clone();
        }

        let (mut file_ids, mut lineage) = (stored.file_ids.clone(), Lineage::clone(&stored.lineage));
        for (&position, file) in in_memory.iter().sorted_by_key(|(_, file)| file.source.id) {
            if file_ids[position].is_none() {
                file_ids[position] = Some(file.source.id);
                lineage.files.push(file.source.clone());
            }
        }
        let (log, head, listing) = (stored.log.clone(), stored.head.clone(), stored.listing.clone());
        let mut snapshot = Snapshot::new(log, head, listing, Arc::new(lineage), file_ids, stored.usage.clone());
        snapshot.in_memory = in_memory;
        let mut slots = stored.indexes.clone();
        for (index, runs) in slots.iter_mut().flat_map(|slot| &mut slot.open).zip(runs) {
            if !runs.is_empty() {
                *index = Arc::new(with_runs(index, runs, &snapshot));
            }
        }
        snapshot.indexes = slots;
        Arc::new(snapshot)
    }
}

fn with_runs(stored: &OpenIndex, runs: Vec<LiveRun>, snapshot: &Snapshot) -> OpenIndex {
    let mut manifest = Manifest::clone(&stored.manifest);
    let covered = |live: &LiveFile| {
        Some(CoveredFile { id: snapshot.file_ids[live.position]?, entries: live.entries, hash: None })
    };
    manifest.files.extend(runs.iter().flat_map(|run| &run.files).filter_map(covered));
    manifest.append(runs.iter().filter_map(|run| run.segment_in(snapshot)).collect());
    OpenIndex { runs, ..OpenIndex::new(stored.kind, stored.bound.clone(), Arc::new(manifest), snapshot) }
}
