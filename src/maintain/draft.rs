//! Committing new states of indexes.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::Utc;
use datafusion::error::Result;
use futures::future::join_all;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::attempts::Attempts;
use super::clean::none_if_damaged;
use super::{IndexChange, Maintainer};
use crate::definition::Definition;
use crate::error::{ErrorKind, bail};
use crate::runtime::Snapshot;
use crate::store::{Commit, FileKind, IndexRecord, Lineage, Log, Manifest, NewFiles, Operation, RandomName, join_task};

/// A new state of an index, whose segments are written.
pub(super) struct Draft {
    pub definition: Definition,
    pub manifest: Manifest,
    pub change: IndexChange,
    /// Whether every data file was read again, so that cached data of those files must be dropped.
    pub is_rebuild: bool,
    /// Whether it is brought up to date, and not made again, if the index is refreshed meanwhile.
    pub may_catch_up: bool,
    /// Owns its new segments.
    pub files: Arc<NewFiles>,
}

/// A draft whose manifest is written too.
pub(super) struct Staged {
    pub draft: Draft,
    /// The draft's change, with its differences from the state that it follows.
    pub change: IndexChange,
    record: IndexRecord,
    /// Owns the manifest.
    document: Arc<NewFiles>,
}

/// What became of some drafts.
#[derive(Default)]
pub(super) struct CommitOutcome {
    pub committed: Vec<IndexChange>,
    /// Those that another writer has made out of date (rule 2).
    pub outdated: Vec<Draft>,
}

impl Draft {
    pub fn name(&self) -> &str {
        self.definition.name()
    }

    /// The names of its segments: those that it keeps from `snapshot`, and those that were written for it.
    pub fn kept_and_written(&self, snapshot: &Snapshot) -> (Vec<&RandomName>, Vec<&RandomName>) {
        let earlier = segment_names(snapshot, self.name());
        self.manifest.segments.iter().map(|segment| &segment.name).partition(|name| earlier.contains(name))
    }

    /// Whether its entries, which were made from `snapshot`, still stand for the same rows at `head`.
    pub async fn is_valid_at(&self, head: &Commit, snapshot: &Snapshot) -> Result<bool> {
        // Check the ids that it drops too, since a copy may have taken over the id of a file that was absent.
        let manifests = snapshot.manifest_of(self.name()).into_iter().chain([&self.manifest]);
        let ids = manifests.flat_map(Manifest::file_ids).collect();
        Ok(!was_purged_since(snapshot, head) && ids_are_unchanged(snapshot, head, &ids).await?)
    }
}

pub(super) fn segment_names<'a>(snapshot: &'a Snapshot, index: &str) -> HashSet<&'a RandomName> {
    snapshot
        .manifest_of(index)
        .into_iter()
        .flat_map(|manifest| &manifest.segments)
        .map(|segment| &segment.name)
        .collect()
}

impl Maintainer {
    /// Tries to commit `commit`, which names `files`. The files are kept unless the commit is known to have failed. The
    /// attempt finishes even if the statement is cancelled, since only then is its outcome known.
    pub(super) async fn try_commit_with(&self, log: &Log, commit: &Commit, files: Vec<Arc<NewFiles>>) -> Result<bool> {
        let this = self.clone();
        let log = log.clone();
        let commit = commit.clone();
        let attempt = async move {
            let paths = files.iter().map(|files| files.release()).collect_vec();
            let outcome = this.try_commit(&log, &commit).await;
            let was_refused = outcome.as_ref().is_err_and(|error| ErrorKind::Invalid.caused(error));
            if was_refused || matches!(outcome, Ok(false)) {
                files.iter().zip(paths).for_each(|(files, paths)| files.track(paths));
            }
            if was_refused {
                discard(&files).await;
            }
            outcome
        };
        join_task(&mut tokio::spawn(attempt)).await
    }

    /// Writes the manifest of a draft that follows the index's state in `snapshot`.
    pub(super) async fn stage(&self, draft: Draft, snapshot: &Snapshot, operation: Operation) -> Result<Staged> {
        let mut change = draft.change.clone();
        change.count_differences(snapshot.manifest_of(draft.name()), &draft.manifest);
        let earlier = snapshot.slot(draft.name()).and_then(|slot| slot.record.as_ref());
        let refreshed_at = match operation {
            Operation::Create | Operation::Refresh => Some(Utc::now()),
            _ => earlier.and_then(|record| record.refreshed_at),
        };
        let document = self.new_files(snapshot);
        let manifest = document.document(&draft.manifest, earlier.map(|record| &record.manifest)).await;
        if manifest.is_err() {
            document.discard().await;
        }
        let record = IndexRecord { definition: draft.definition.clone(), manifest: manifest?, refreshed_at };
        Ok(Staged { draft, change, record, document })
    }

    /// Commits drafts that were staged on `snapshot`, all in one commit. Only outdated ones keep uncommitted files.
    pub(super) async fn commit_drafts(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        drafts: Vec<Staged>,
    ) -> Result<CommitOutcome> {
        let mut files = drafts.iter().map(|staged| staged.document.clone()).collect_vec();
        let segments = drafts.iter().map(|staged| staged.draft.files.clone()).collect_vec();
        let outcome = self.rebase_and_commit(snapshot, operation, drafts).await;
        files.extend(segments.into_iter().filter(|_| outcome.is_err()));
        discard(&files).await;
        outcome
    }

    async fn rebase_and_commit(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        mut drafts: Vec<Staged>,
    ) -> Result<CommitOutcome> {
        let mut outcome = CommitOutcome::default();
        let mut attempts = Attempts::new();
        while !drafts.is_empty() {
            let head = snapshot.log.head().await?;
            for staged in std::mem::take(&mut drafts) {
                let name = staged.draft.name();
                let has_same_state = head.commit.index_state(name) == snapshot.head.commit.index_state(name);
                match has_same_state && staged.draft.is_valid_at(&head.commit, snapshot).await? {
                    true => drafts.push(staged),
                    false => outcome.outdated.push(staged.draft),
                }
            }
            if drafts.is_empty() {
                break;
            }
            if head.commit.id != snapshot.head.commit.id
                && !still_have_their_segments(drafts.iter().map(|staged| &staged.draft).collect(), snapshot).await?
            {
                continue;
            }
            let mut commit = head.next(operation, drafts.iter().map(|staged| staged.draft.name()).join(", "))?;
            drafts.iter().try_for_each(|staged| commit.set_index(&staged.record))?;
            if drafts.iter().any(|staged| staged.draft.is_rebuild) {
                commit.content_token = RandomName::new();
                commit.old_seek_maps_below = None;
            }
            let files = drafts.iter().flat_map(|staged| [&staged.draft.files, &staged.document]).cloned().collect();
            if !self.try_commit_with(&snapshot.log, &commit, files).await? {
                attempts.wait().await?;
                continue;
            }
            for Staged { change, .. } in drafts.drain(..) {
                snapshot.usage.of(&change.index).set_maintenance_error(None);
                outcome.committed.push(IndexChange { commit_id: Some(commit.id), ..change });
            }
        }
        Ok(outcome)
    }
}

async fn discard(files: &[Arc<NewFiles>]) {
    join_all(files.iter().map(|files| files.discard())).await;
}

/// Checks that no segment has been deleted that was written for `drafts` since `snapshot` (rule 6). Returns false if a
/// purge has deleted it, and fails if the cleaner has.
pub(super) async fn still_have_their_segments(drafts: Vec<&Draft>, snapshot: &Snapshot) -> Result<bool> {
    let stored = snapshot.log.folder.names(FileKind::Segment).await?;
    let has_lost_one = |draft: &&Draft| draft.kept_and_written(snapshot).1.iter().any(|name| !stored.contains(name));
    let Some(name) = drafts.into_iter().find(has_lost_one).map(Draft::name) else {
        return Ok(true);
    };
    if was_purged_since(snapshot, &snapshot.log.head().await?.commit) {
        return Ok(false);
    }
    bail!(
        Retry,
        "a new file of {name} was deleted before its commit, as the cleaner does after a day: retry the statement, and \
         if it takes that long, first CALL set_clean_policy with mode => 'off'"
    );
}

/// Whether a purge has committed since `snapshot` (rule 8).
pub(super) fn was_purged_since(snapshot: &Snapshot, head: &Commit) -> bool {
    head.last_purge.is_some() && head.last_purge != snapshot.head.commit.last_purge
}

/// Whether each of `ids` names the same file at `head` as in `snapshot`, or is retired for good.
async fn ids_are_unchanged(snapshot: &Snapshot, head: &Commit, ids: &RoaringBitmap) -> Result<bool> {
    let Some(lineage) = &head.lineage else {
        return Ok(false);
    };
    if head.lineage == snapshot.head.commit.lineage {
        return Ok(true);
    }
    let Some(lineage) = none_if_damaged(snapshot.log.folder.read::<Lineage>(lineage, &snapshot.log.cache).await)?
    else {
        return Ok(false);
    };
    let is_unchanged =
        |id| id < head.next_file_id && lineage.get(id).is_none_or(|now| Some(now) == snapshot.lineage.get(id));
    Ok(ids.iter().all(is_unchanged))
}

impl IndexChange {
    fn count_differences(&mut self, before: Option<&Manifest>, after: &Manifest) {
        let ids: HashSet<_> = after.file_ids().collect();
        for gone in before.iter().flat_map(|before| &before.files).filter(|file| !ids.contains(&file.id)) {
            self.files_removed += 1;
            self.entries_removed += gone.entries;
        }
        let mut old: HashSet<_> =
            before.iter().flat_map(|before| &before.segments).map(|segment| &segment.name).collect();
        for written in after.segments.iter().filter(|segment| !old.remove(&segment.name)) {
            self.index_files_written += 1;
            self.bytes_written += written.whole.length;
        }
        self.index_files_replaced = old.len() as u64;
    }
}
