//! Finding what an index folder still holds of rows that its table no longer has.

use std::collections::HashSet;

use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectMeta;
use roaring::RoaringBitmap;

use super::clean::{state_of, unless_damaged};
use super::retention::State;
use crate::runtime::Snapshot;
use crate::store::{FileKind, Grouping, Head, Lineage, Log, Manifest, RandomName, StagedFile, seek_map_name};

pub(super) struct Traces {
    /// Those that must be rewritten.
    pub indexes: Vec<String>,
    /// Those that must go.
    pub savepoints: Vec<String>,
    /// The commits of the other savepoints.
    kept_commits: Vec<u64>,
    /// What those and the other indexes need, and the maps of the files that are still there.
    kept_files: HashSet<RandomName>,
}

/// The files that a purge deletes.
pub(super) struct Doomed {
    pub commits: Vec<ObjectMeta>,
    pub others: Vec<ObjectMeta>,
    pub staged: Vec<StagedFile>,
    /// These are not ours, and stay.
    pub foreign: Vec<ObjectMeta>,
}

impl Doomed {
    pub fn sizes(&self) -> Vec<u64> {
        let stored = self.commits.iter().chain(&self.others).map(|file| file.size);
        stored.chain(self.staged.iter().map(|file| file.size)).collect()
    }
}

/// A range's bound is the key of its first entry. A merge keeps the bound, even if it drops that entry.
pub(super) fn has_a_dead_bound(manifest: &Manifest) -> bool {
    let Grouping::KeyRange(bounds) = &manifest.grouping else {
        return false;
    };
    let first_keys = manifest.segments.iter().filter_map(|segment| segment.first.first()).sorted().collect_vec();
    bounds.iter().any(|bound| first_keys.binary_search(&bound).is_err())
}

fn holds_only(manifest: &Manifest, ids: &RoaringBitmap) -> bool {
    let wanted: u64 = manifest.files.iter().filter(|file| ids.contains(file.id)).map(|file| file.entries).sum();
    manifest.stored_entries() == wanted && !has_a_dead_bound(manifest)
}

pub(super) fn indexes_with_traces(snapshot: &Snapshot, ids: &RoaringBitmap) -> Vec<String> {
    let indexes = snapshot.indexes.iter().flat_map(|slot| &slot.open);
    indexes.filter(|index| !holds_only(&index.manifest, ids)).map(|index| index.bound.name().into()).collect()
}

impl Traces {
    /// Of any file whose id is not among `ids`. Every index of the snapshot must be open.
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
        traces.kept_files.extend(manifests.flat_map(|own| &own.segments).map(|segment| segment.name.clone()));
        for (name, &id) in &snapshot.head.commit.savepoints {
            match state_with_only(&snapshot.log, &snapshot.head, id, ids).await? {
                Some(state) => {
                    traces.kept_commits.push(id);
                    traces.kept_files.extend(state.files());
                }
                None => traces.savepoints.push(name.clone()),
            }
        }
        Ok(traces)
    }

    /// All of the folder that is not kept. The head goes too, since a purge writes each of its documents anew.
    pub async fn doomed(&self, snapshot: &Snapshot) -> Result<Doomed> {
        let folder = &snapshot.log.folder;
        let commits = snapshot.head.listed.with_copies().filter(|file| !self.kept_commits.contains(&file.id));
        let mut doomed = Doomed {
            commits: commits.map(|file| file.meta.clone()).collect(),
            others: Vec::new(),
            staged: folder.staged_files(),
            foreign: Vec::new(),
        };
        for file in folder.list_all().await? {
            match FileKind::ALL.into_iter().find_map(|kind| folder.name_of(kind, &file.location)) {
                Some(name) if self.kept_files.contains(&name) => {}
                Some(_) => doomed.others.push(file),
                // Other tables have their index folders there.
                None if file.location.prefix_matches(&folder.log_folder())
                    || folder.relative(&file.location).starts_with("tables/") => {}
                None => doomed.foreign.push(file),
            }
        }
        Ok(doomed)
    }
}

/// Commit `id`, if all of it can be read, and it knows of no file but `ids`.
pub(super) async fn state_with_only(log: &Log, head: &Head, id: u64, ids: &RoaringBitmap) -> Result<Option<State>> {
    let Some(file) = head.file_of(id) else {
        return Ok(None);
    };
    let Some(commit) = unless_damaged(log.read(file).await)? else {
        return Ok(None);
    };
    let state = state_of(log, commit).await?;
    let commit = &state.commit;
    let mut is_clean = state.manifests.len() == commit.index_names().count();
    // The file under a patch has what the patch removed, and so has each earlier patch.
    for document in commit.lineage.iter().flat_map(|lineage| lineage.history()) {
        let lineage = unless_damaged(log.folder.read_afresh::<Lineage>(&document).await)?;
        is_clean &= lineage.is_some_and(|lineage| lineage.files.iter().all(|file| ids.contains(file.id)));
    }
    let records = commit.index_names().filter_map(|name| commit.index(name)?.ok());
    for document in records.flat_map(|record| record.manifest.history()).collect_vec() {
        let manifest = unless_damaged(log.folder.read_afresh::<Manifest>(&document).await)?;
        is_clean &= manifest.is_some_and(|manifest| holds_only(&manifest, ids));
    }
    Ok(is_clean.then_some(state))
}
