//! Committing a new state of an index.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::Utc;
use datafusion::error::Result;
use roaring::RoaringBitmap;

use super::attempts::Attempts;
use super::clean::none_if_damaged;
use super::{IndexChange, Maintainer};
use crate::definition::Definition;
use crate::error::{ErrorKind, bail};
use crate::runtime::Snapshot;
use crate::store::{Commit, FileKind, IndexRecord, Lineage, Log, Manifest, NewFiles, Operation, RandomName, join_task};

pub(super) struct Draft {
    pub definition: Definition,
    pub manifest: Manifest,
    pub change: IndexChange,
    /// Whether every data file was read again, so that cached data of those files must be dropped.
    pub is_rebuild: bool,
}

impl Maintainer {
    /// Tries to commit `commit`, which names `files`. The files are kept unless the commit is known to have failed. The
    /// attempt finishes even if the statement is cancelled, since only then is its outcome known.
    pub(super) async fn try_commit_with(&self, log: &Log, commit: &Commit, files: &Arc<NewFiles>) -> Result<bool> {
        let this = self.clone();
        let log = log.clone();
        let commit = commit.clone();
        let files = files.clone();
        let attempt = async move {
            let paths = files.release();
            let outcome = this.try_commit(&log, &commit).await;
            match &outcome {
                Ok(false) => files.track(paths),
                Err(error) if ErrorKind::Invalid.caused(error) => {
                    files.track(paths);
                    files.discard().await;
                }
                _ => {}
            }
            outcome
        };
        join_task(&mut tokio::spawn(attempt)).await
    }

    /// Commits a draft that was made from `snapshot`. Returns `None` if it must be made again (rule 2).
    pub(super) async fn publish(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        draft: Result<Draft>,
        files: &Arc<NewFiles>,
    ) -> Result<Option<IndexChange>> {
        let published = match draft {
            Ok(draft) => self.rebase_and_commit(snapshot, operation, draft, files).await,
            // A purge deletes the files that a build is writing.
            Err(_) if snapshot.log.head().await.is_ok_and(|head| was_purged_since(snapshot, &head.commit)) => Ok(None),
            Err(error) => Err(error),
        };
        files.discard().await;
        published
    }

    async fn rebase_and_commit(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        draft: Draft,
        files: &Arc<NewFiles>,
    ) -> Result<Option<IndexChange>> {
        let Draft { definition, manifest, mut change, is_rebuild } = draft;
        let name = change.index.clone();
        let before = snapshot.manifest_of(&name);
        change.count_differences(before, &manifest);
        let earlier = snapshot.slot(&name).and_then(|slot| slot.record.as_ref());
        let refreshed_at = match operation {
            Operation::Create | Operation::Refresh => Some(Utc::now()),
            _ => earlier.and_then(|record| record.refreshed_at),
        };
        let earlier = earlier.map(|record| &record.manifest);
        let record = IndexRecord { definition, manifest: files.document(&manifest, earlier).await?, refreshed_at };
        // Check the ids that the draft drops too, since a copy may have taken over the id of a file that was absent.
        let ids: RoaringBitmap = before.into_iter().chain([&manifest]).flat_map(Manifest::file_ids).collect();
        let mut attempts = Attempts::new();
        loop {
            let head = snapshot.log.head().await?;
            if head.commit.index_state(&name) != snapshot.head.commit.index_state(&name)
                || was_purged_since(snapshot, &head.commit)
                || !ids_are_unchanged(snapshot, &head.commit, &ids).await?
            {
                return Ok(None);
            }
            if head.commit.id != snapshot.head.commit.id && has_lost_segment(snapshot, &name, &manifest).await? {
                if was_purged_since(snapshot, &snapshot.log.head().await?.commit) {
                    return Ok(None);
                }
                bail!(
                    Retry,
                    "a new file of {name} was deleted before its commit, as the cleaner does after a day: retry the \
                     statement, and if it takes that long, first CALL set_clean_policy with mode => 'off'"
                );
            }
            let mut commit = head.next(operation, name.clone())?;
            commit.set_index(&record)?;
            if is_rebuild {
                commit.content_token = RandomName::new();
            }
            if self.try_commit_with(&snapshot.log, &commit, files).await? {
                change.commit_id = Some(commit.id);
                return Ok(Some(change));
            }
            attempts.wait().await?;
        }
    }
}

/// Whether a segment that was written for `manifest` has been deleted (rule 6).
async fn has_lost_segment(snapshot: &Snapshot, index: &str, manifest: &Manifest) -> Result<bool> {
    let mut known = snapshot.log.folder.names(FileKind::Segment).await?;
    let earlier = snapshot.manifest_of(index).into_iter().flat_map(|manifest| &manifest.segments);
    known.extend(earlier.map(|segment| segment.name.clone()));
    Ok(manifest.segments.iter().any(|segment| !known.contains(&segment.name)))
}

/// Whether a purge has committed since `snapshot` (rule 8).
fn was_purged_since(snapshot: &Snapshot, head: &Commit) -> bool {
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
