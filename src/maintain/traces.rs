//! Finding what an index folder still holds of rows that its table no longer has.

use std::collections::HashSet;

use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectMeta;
use roaring::RoaringBitmap;

use super::clean::{load_state, none_if_damaged};
use super::retention::CommitState;
use crate::runtime::Snapshot;
use crate::store::{Grouping, Head, Lineage, Log, Manifest, RandomName, StagedFile, seek_map_name};

pub(super) struct Traces {
    /// The indexes that must be rewritten.
    pub indexes: Vec<String>,
    /// The savepoints that must be dropped.
    pub savepoints: Vec<String>,
    /// The commits of the other savepoints.
    kept_commits: Vec<u64>,
    /// The files that those commits and the other indexes need, and the seek maps of live data files.
    kept_files: HashSet<RandomName>,
}

/// The files that a purge deletes.
pub(super) struct Garbage {
    pub commits: Vec<ObjectMeta>,
    pub others: Vec<ObjectMeta>,
    pub staged: Vec<StagedFile>,
    /// Files that we did not write. They are not deleted.
    pub foreign: Vec<ObjectMeta>,
}

impl Garbage {
    pub fn sizes(&self) -> Vec<u64> {
        let stored = self.commits.iter().chain(&self.others).map(|file| file.size);
        stored.chain(self.staged.iter().map(|file| file.size)).collect()
    }
}

/// Whether a range bound is the key of a dropped entry. A bound starts as the first key of its range, and a merge keeps
/// it even if it drops that entry.
pub(super) fn has_dead_bound(manifest: &Manifest) -> bool {
    let Grouping::KeyRange(bounds) = &manifest.grouping else {
        return false;
    };
    let first_keys = manifest.segments.iter().filter_map(|segment| segment.first.first()).sorted().collect_vec();
    bounds.iter().any(|bound| first_keys.binary_search(&bound).is_err())
}

fn holds_only(manifest: &Manifest, ids: &RoaringBitmap) -> bool {
    let wanted: u64 = manifest.files.iter().filter(|file| ids.contains(file.id)).map(|file| file.entries).sum();
    manifest.stored_entries() == wanted && !has_dead_bound(manifest)
}

pub(super) fn indexes_with_traces(snapshot: &Snapshot, ids: &RoaringBitmap) -> Vec<String> {
    let with_traces = snapshot.open_indexes().filter(|index| !holds_only(&index.manifest, ids));
    with_traces.map(|index| index.bound.name().into()).collect()
}

impl Traces {
    /// Finds the traces of every file whose id is not in `ids`. Every index of the snapshot must be open.
    pub async fn find(snapshot: &Snapshot, ids: &RoaringBitmap) -> Result<Self> {
        let maps = ids.iter().filter_map(|id| snapshot.lineage.get(id)).map(seek_map_name);
        let mut traces = Self {
            indexes: indexes_with_traces(snapshot, ids),
            savepoints: Vec::new(),
            kept_commits: Vec::new(),
            kept_files: maps.collect(),
        };
        let manifests =
            snapshot.indexes.iter().filter(|slot| !traces.indexes.contains(&slot.name)).flat_map(|slot| &slot.manifest);
        traces.kept_files.extend(manifests.flat_map(|manifest| &manifest.segments).map(|segment| segment.name.clone()));
        for (name, &id) in &snapshot.head.commit.savepoints {
            match load_state_if_clean(&snapshot.log, &snapshot.head, id, ids).await? {
                Some(state) => {
                    traces.kept_commits.push(id);
                    traces.kept_files.extend(state.files());
                }
                None => traces.savepoints.push(name.clone()),
            }
        }
        Ok(traces)
    }

    /// Lists every file of the folder that is not kept. That includes the head's, since a purge rewrites its documents.
    pub async fn find_garbage(&self, snapshot: &Snapshot) -> Result<Garbage> {
        let folder = &snapshot.log.folder;
        let commits = snapshot.head.listed.commits_and_copies().filter(|file| !self.kept_commits.contains(&file.id));
        let mut garbage = Garbage {
            commits: commits.map(|file| file.meta.clone()).collect(),
            others: Vec::new(),
            staged: folder.staged_files(),
            foreign: Vec::new(),
        };
        for file in folder.list_all().await? {
            match folder.name_of_any_kind(&file.location) {
                Some(name) if self.kept_files.contains(&name) => {}
                Some(_) => garbage.others.push(file),
                // Other tables have their index folders there.
                None if file.location.prefix_matches(&folder.log_folder())
                    || folder.relative(&file.location).starts_with("tables/") => {}
                None => garbage.foreign.push(file),
            }
        }
        Ok(garbage)
    }
}

/// Loads commit `id`, if all of it can be read and it refers to no file outside `ids`.
pub(super) async fn load_state_if_clean(
    log: &Log,
    head: &Head,
    id: u64,
    ids: &RoaringBitmap,
) -> Result<Option<CommitState>> {
    let Some(file) = head.file_of(id) else {
        return Ok(None);
    };
    let Some(commit) = none_if_damaged(log.read(file).await)? else {
        return Ok(None);
    };
    let state = load_state(log, commit).await?;
    let commit = &state.commit;
    let mut is_clean = state.manifests.len() == commit.index_names().count();
    // The whole file and earlier patches still hold what a later patch removed, so check each state.
    for document in commit.lineage.iter().flat_map(|lineage| lineage.history()) {
        let lineage = none_if_damaged(log.folder.read_uncached::<Lineage>(&document).await)?;
        is_clean &= lineage.is_some_and(|lineage| lineage.files.iter().all(|file| ids.contains(file.id)));
    }
    for document in commit.readable_indexes().flat_map(|record| record.manifest.history()).collect_vec() {
        let manifest = none_if_damaged(log.folder.read_uncached::<Manifest>(&document).await)?;
        is_clean &= manifest.is_some_and(|manifest| holds_only(&manifest, ids));
    }
    Ok(is_clean.then_some(state))
}
