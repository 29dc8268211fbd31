//! Which commits and files a clean policy keeps. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

use crate::store::{CleanPolicy, Commit, Manifest, Operation, RandomName};

/// A commit with the manifests that can still be read.
pub(super) struct CommitState {
    pub commit: Arc<Commit>,
    /// The manifests, by index name.
    pub manifests: BTreeMap<String, Arc<Manifest>>,
}

impl CommitState {
    /// The names of the manifest and lineage files that the commit needs.
    fn documents(&self) -> impl Iterator<Item = RandomName> {
        let manifests = self.commit.readable_indexes().map(|record| record.manifest);
        manifests.chain(self.commit.lineage.clone()).flat_map(|document| document.names().cloned().collect::<Vec<_>>())
    }

    pub fn files(&self) -> impl Iterator<Item = RandomName> {
        let segments = self.manifests.values().flat_map(|manifest| &manifest.segments);
        self.documents().chain(segments.map(|segment| segment.name.clone()))
    }
}

#[derive(Default)]
pub(super) struct Kept {
    pub commits: BTreeSet<u64>,
    pub files: HashSet<RandomName>,
}

/// Applies `policy` to `history`, which is newest first.
pub(super) fn kept(history: &[CommitState], policy: CleanPolicy, now: DateTime<Utc>) -> Kept {
    let mut kept = Kept::default();
    let Some(head) = history.first() else {
        return kept;
    };
    let retain = policy.retain() as usize;
    let is_write = |state: &&CommitState| state.commit.operation != Operation::Clean.name();
    let oldest_kept = match policy {
        CleanPolicy::KeepLatestCommits(_) => history.iter().filter(is_write).nth(retain),
        CleanPolicy::KeepLatestByHours(hours) => {
            let cutoff = now.checked_sub_signed(TimeDelta::hours(hours.into())).unwrap_or(DateTime::<Utc>::MIN_UTC);
            history.iter().filter(is_write).find(|state| state.commit.time <= cutoff)
        }
        CleanPolicy::KeepLatestFileVersions(_) => {
            keep_slices(history, retain, &mut kept);
            history.iter().find(is_write).or(Some(head))
        }
    };
    let is_savepoint = |id| head.commit.savepoints.values().any(|saved| *saved == id);
    for state in history {
        if oldest_kept.is_none_or(|oldest| state.commit.id >= oldest.commit.id) || is_savepoint(state.commit.id) {
            kept.commits.insert(state.commit.id);
            kept.files.extend(state.files());
        }
    }
    kept
}

/// Keeps the last `retain` slices of each group that the head still has. A slice is identified by its base, and is kept
/// with its latest deltas and the last commit that named it.
fn keep_slices(history: &[CommitState], retain: usize, kept: &mut Kept) {
    let mut bases: HashMap<(&str, u32), Vec<&RandomName>> = HashMap::new();
    for (age, state) in history.iter().enumerate() {
        for (index, manifest) in &state.manifests {
            for slice in manifest.slices() {
                let group = (index.as_str(), slice[0].group);
                if age == 0 {
                    bases.insert(group, Vec::new());
                }
                if let Some(seen) =
                    bases.get_mut(&group).filter(|seen| seen.len() < retain && !seen.contains(&&slice[0].name))
                {
                    seen.push(&slice[0].name);
                    kept.files.extend(slice.iter().map(|segment| segment.name.clone()));
                    if kept.commits.insert(state.commit.id) {
                        kept.files.extend(state.documents());
                    }
                }
            }
        }
    }
}
