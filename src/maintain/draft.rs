//! A new state of an index, from its first file to its commit.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::Utc;
use datafusion::error::Result;
use roaring::RoaringBitmap;

use super::attempts::Attempts;
use super::{IndexChange, Maintainer};
use crate::definition::Definition;
use crate::error::{ErrorKind, bail};
use crate::runtime::Snapshot;
use crate::store::{
    Commit, FileKind, IndexRecord, Lineage, Log, Manifest, NewFiles, Operation, RandomName, outcome_of,
};

pub(super) struct Draft {
    pub definition: Definition,
    pub manifest: Manifest,
    pub change: IndexChange,
    /// Whether every data file was read again, so that what is cached of them must go.
    pub is_rebuild: bool,
}

impl Maintainer {
    /// Commits `commit`, which names `files`. They stay unless it is certain to have lost. The attempt
    /// runs to its end even if the statement is cancelled, since only then is that known.
    pub(super) async fn try_commit_with(&self, log: &Log, commit: &Commit, files: &Arc<NewFiles>) -> Result<bool> {
        let this = self.clone();
        let log = log.clone();
        let commit = commit.clone();
        let files = files.clone();
        let attempt = async move {
            let paths = files.hand_over();
            let outcome = this.try_commit(&log, &commit).await;
            match &outcome {
                Ok(false) => files.take_over(paths),
                Err(error) if ErrorKind::Invalid.caused(error) => {
                    files.take_over(paths);
                    files.discard().await;
                }
                _ => {}
            }
            outcome
        };
        outcome_of(&mut tokio::spawn(attempt)).await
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
        let slot = snapshot.slot(&name);
        change.count_differences(slot.and_then(|slot| slot.manifest.as_deref()), &manifest);
        let earlier = slot.and_then(|slot| slot.record.as_ref());
        let refreshed_at = match operation {
            Operation::Create | Operation::Refresh => Some(Utc::now()),
            _ => earlier.and_then(|own| own.refreshed_at),
        };
        let earlier = earlier.map(|own| &own.manifest).filter(|_| snapshot.head.commit.may_have_patches());
        let mut record = IndexRecord { definition, manifest: files.document(&manifest, earlier).await?, refreshed_at };
        // Also those that it lets go, since a copy may since have taken over the id of a file that was absent.
        let manifests = slot.and_then(|slot| slot.manifest.as_deref()).into_iter().chain([&manifest]);
        let ids: RoaringBitmap = manifests.flat_map(|own| &own.files).map(|file| file.id).collect();
        let mut attempts = Attempts::new();
        loop {
            let head = snapshot.log.head().await?;
            if head.commit.index_state(&name) != snapshot.head.commit.index_state(&name)
                || was_purged_since(snapshot, &head.commit)
                || !ids_stand(snapshot, &head.commit, &ids).await?
            {
                return Ok(None);
            }
            if head.commit.id != snapshot.head.commit.id && has_lost_a_segment(snapshot, &name, &manifest).await? {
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
            if record.manifest.has_patches() && !commit.may_have_patches() {
                record.manifest = files.document(&manifest, None).await?;
            }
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

/// Rule 6: whether a segment that was written for `manifest` is gone.
async fn has_lost_a_segment(snapshot: &Snapshot, index: &str, manifest: &Manifest) -> Result<bool> {
    let folder = &snapshot.log.folder;
    let stored = folder.list(FileKind::Segment).await?;
    let stored = stored.iter().filter_map(|file| folder.name_of(FileKind::Segment, &file.location));
    let earlier = snapshot.slot(index).into_iter().flat_map(|slot| &slot.manifest).flat_map(|own| &own.segments);
    let known: HashSet<_> = stored.chain(earlier.map(|segment| segment.name.clone())).collect();
    Ok(manifest.segments.iter().any(|segment| !known.contains(&segment.name)))
}

/// Rule 8.
fn was_purged_since(snapshot: &Snapshot, head: &Commit) -> bool {
    head.last_purge.is_some() && head.last_purge != snapshot.head.commit.last_purge
}

/// Whether each of `ids` means at `head` what it meant in `snapshot`, or is retired for good.
async fn ids_stand(snapshot: &Snapshot, head: &Commit, ids: &RoaringBitmap) -> Result<bool> {
    let Some(lineage) = &head.lineage else {
        return Ok(false);
    };
    if head.lineage == snapshot.head.commit.lineage {
        return Ok(true);
    }
    let lineage = match snapshot.log.folder.read::<Lineage>(lineage, &snapshot.log.cache).await {
        Err(error) if ErrorKind::Damaged.caused(&error) => return Ok(false),
        other => other?,
    };
    let stands = |id| id < head.next_file_id && lineage.get(id).is_none_or(|now| Some(now) == snapshot.lineage.get(id));
    Ok(ids.iter().all(stands))
}

impl IndexChange {
    fn count_differences(&mut self, before: Option<&Manifest>, after: &Manifest) {
        let ids: HashSet<_> = after.files.iter().map(|file| file.id).collect();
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
