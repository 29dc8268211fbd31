//! Entries that only this process has, for files that a table's stored indexes lack.
//!
//! Each scan of such files earns the index credit. Once that pays for a build, the files become a [`Run`], which
//! `overlay.rs` adds to the table's snapshots. Runs are weighed with the cached snapshot, and are evicted with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::catalog::Session;
use parking_lot::Mutex;

use super::run::Run;
use super::snapshot::{OpenIndex, Snapshot};
use crate::config::IndexConfig;
use crate::definition::Definition;
use crate::store::RandomName;
use crate::table::{DataFile, FileId};

/// Temporary ids start here, far above the stored ones.
const FIRST_TEMPORARY_ID: FileId = 3 << 30;

/// The config extension of a session whose scans run in other processes, which cannot see this one's memory.
pub(crate) struct NoMemoryIndexing;

pub(super) fn is_enabled(session: &dyn Session) -> bool {
    IndexConfig::of(session.config_options()).memory_indexing
        && session.config().get_extension::<NoMemoryIndexing>().is_none()
}

/// The in-memory entries of all the indexes of one table.
#[derive(Debug)]
pub(crate) struct MemoryIndexes {
    basis: Basis,
    next_id: AtomicU32,
    indexes: Mutex<HashMap<String, MemoryIndex>>,
}

/// What must stay the same for any entry to be kept. A full refresh or a purge changes it.
#[derive(Debug, PartialEq)]
struct Basis {
    content_token: RandomName,
    last_purge: Option<RandomName>,
    renaming: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct MemoryIndex {
    definition: Definition,
    /// Oldest first.
    pub runs: Vec<Arc<Run>>,
    /// The cost of the scans that indexing would have saved, since the last build. `None` until there has been one.
    pub credit: Option<f64>,
    /// The most files for the next build. It is halved after a failure, until that has found the file at fault.
    pub max_files: usize,
    /// The files that could not be indexed.
    pub failed: Vec<DataFile>,
}

impl Basis {
    fn of(snapshot: &Snapshot) -> Self {
        let commit = &snapshot.head.commit;
        Self {
            content_token: commit.content_token.clone(),
            last_purge: commit.last_purge.clone(),
            renaming: snapshot.listing.renaming.as_ref().map(|renaming| renaming.fingerprint()),
        }
    }
}

impl MemoryIndexes {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        Self { basis: Basis::of(snapshot), next_id: FIRST_TEMPORARY_ID.into(), indexes: Mutex::default() }
    }

    /// Whether the entries can be used with `snapshot`.
    pub(super) fn fits(&self, snapshot: &Snapshot) -> bool {
        self.basis == Basis::of(snapshot) && snapshot.head.commit.next_file_id <= FIRST_TEMPORARY_ID
    }

    /// `None` once they are used up.
    pub fn new_id(&self) -> Option<FileId> {
        self.next_id.try_update(Ordering::Relaxed, Ordering::Relaxed, |id| id.checked_add(1)).ok()
    }

    /// Gives `visit` the state of `index`, which starts empty for each new definition.
    pub fn with_index<T>(&self, index: &OpenIndex, visit: impl FnOnce(&mut MemoryIndex) -> T) -> T {
        let definition = &index.bound.definition;
        let mut indexes = self.indexes.lock();
        if let Some(known) = indexes.get_mut(definition.name()).filter(|known| known.definition == *definition) {
            return visit(known);
        }
        let empty = MemoryIndex {
            definition: definition.clone(),
            runs: Vec::new(),
            credit: None,
            max_files: usize::MAX,
            failed: Vec::new(),
        };
        visit(indexes.entry(definition.name().into()).insert_entry(empty).get_mut())
    }

    pub(super) fn runs_of(&self, definition: &Definition) -> Vec<Arc<Run>> {
        let indexes = self.indexes.lock();
        let known = indexes.get(definition.name()).filter(|known| known.definition == *definition);
        known.map(|known| known.runs.clone()).unwrap_or_default()
    }

    /// Drops what `snapshot` has no use for: the runs whose files are all gone or stored, and dropped indexes.
    pub(super) fn prune(&self, snapshot: &Snapshot) {
        self.indexes.lock().retain(|name, known| {
            let index = snapshot.slot(name).and_then(|slot| slot.open.as_ref().ok());
            let Some(index) = index.filter(|index| index.bound.definition == known.definition) else {
                return false;
            };
            let is_needed = |file: &DataFile| {
                snapshot.listing.position_of_unchanged(file).is_some_and(|position| snapshot.lacks(index, position))
            };
            known.runs.retain(|run| run.files.iter().any(|(file, _)| is_needed(&file.listed)));
            known.failed.retain(is_needed);
            true
        });
    }

    pub fn bytes(&self) -> usize {
        self.indexes.lock().values().flat_map(|index| &index.runs).map(|run| run.bytes()).sum()
    }
}
