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
    /// Whether it may replace refreshes that were committed meanwhile. Long work would otherwise never be committed
    /// on a table that is refreshed all the time.
    pub may_overtake: bool,
}

/// A draft whose manifest is written too.
pub(super) struct Staged {
    pub draft: Draft,
    record: IndexRecord,
    /// The ids that it covers or drops. A copy may have taken over the id of a file that was absent.
    file_ids: RoaringBitmap,
    files: Arc<NewFiles>,
}

pub(super) struct Committed {
    pub change: IndexChange,
    pub has_overtaken: bool,
}

impl Draft {
    pub async fn stage(mut self, snapshot: &Snapshot, operation: Operation, files: &Arc<NewFiles>) -> Result<Staged> {
        let name = self.definition.name();
        let before = snapshot.manifest_of(name);
        self.change.count_differences(before, &self.manifest);
        let earlier = snapshot.slot(name).and_then(|slot| slot.record.as_ref());
        let refreshed_at = match operation {
            Operation::Create | Operation::Refresh => Some(Utc::now()),
            _ => earlier.and_then(|record| record.refreshed_at),
        };
        let manifest = files.document(&self.manifest, earlier.map(|record| &record.manifest)).await?;
        Ok(Staged {
            record: IndexRecord { definition: self.definition.clone(), manifest, refreshed_at },
            file_ids: before.into_iter().chain([&self.manifest]).flat_map(Manifest::file_ids).collect(),
            files: files.clone(),
            draft: self,
        })
    }
}

impl Staged {
    fn name(&self) -> &str {
        self.draft.definition.name()
    }

    fn is_behind(&self, snapshot: &Snapshot, head: &Commit) -> bool {
        head.index_state(self.name()) != snapshot.head.commit.index_state(self.name())
    }

    /// The names of its segments: those that it keeps from `snapshot`, and those that were written for it.
    fn kept_and_written(&self, snapshot: &Snapshot) -> (Vec<&RandomName>, Vec<&RandomName>) {
        let earlier = snapshot.manifest_of(self.name()).map(segment_names).unwrap_or_default();
        self.draft.manifest.segments.iter().map(|segment| &segment.name).partition(|name| earlier.contains(name))
    }

    /// Whether the index has only been refreshed since `snapshot`, and still has the segments that the draft keeps.
    async fn has_only_missed_refreshes(&self, snapshot: &Snapshot, head: &Commit) -> Result<bool> {
        let base = &snapshot.head.commit;
        let (Some(Ok(then)), Some(Ok(now))) = (base.index(self.name()), head.index(self.name())) else {
            return Ok(false);
        };
        if then.definition != now.definition
            || then.refreshed_at == now.refreshed_at
            || base.content_token != head.content_token
        {
            return Ok(false);
        }
        let manifest = none_if_damaged(snapshot.log.folder.read::<Manifest>(&now.manifest, &snapshot.log.cache).await)?;
        let current = manifest.as_deref().map(segment_names).unwrap_or_default();
        Ok(self.kept_and_written(snapshot).0.iter().all(|name| current.contains(name)))
    }
}

fn segment_names(manifest: &Manifest) -> HashSet<&RandomName> {
    manifest.segments.iter().map(|segment| &segment.name).collect()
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

    /// Commits drafts that were made from `snapshot`, all in one commit. Those that are not returned must be made
    /// again (rule 2).
    pub(super) async fn commit_drafts(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        drafts: Vec<Staged>,
    ) -> Result<Vec<Committed>> {
        let files = drafts.iter().map(|staged| staged.files.clone()).collect_vec();
        let committed = self.rebase_and_commit(snapshot, operation, drafts).await;
        discard(&files).await;
        committed
    }

    async fn rebase_and_commit(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        mut drafts: Vec<Staged>,
    ) -> Result<Vec<Committed>> {
        let mut attempts = Attempts::new();
        while !drafts.is_empty() {
            let head = snapshot.log.head().await?;
            for staged in std::mem::take(&mut drafts) {
                if self.can_rebase(&staged, snapshot, &head.commit).await? {
                    drafts.push(staged);
                }
            }
            if drafts.is_empty() {
                break;
            }
            if head.commit.id != snapshot.head.commit.id
                && let Some(name) = index_with_lost_segment(snapshot, &drafts).await?
            {
                if was_purged_since(snapshot, &snapshot.log.head().await?.commit) {
                    break;
                }
                bail!(
                    Retry,
                    "a new file of {name} was deleted before its commit, as the cleaner does after a day: retry the \
                     statement, and if it takes that long, first CALL set_clean_policy with mode => 'off'"
                );
            }
            let mut commit = head.next(operation, drafts.iter().map(Staged::name).join(", "))?;
            drafts.iter().try_for_each(|staged| commit.set_index(&staged.record))?;
            if drafts.iter().any(|staged| staged.draft.is_rebuild) {
                commit.content_token = RandomName::new();
            }
            let files = drafts.iter().map(|staged| staged.files.clone()).collect();
            if self.try_commit_with(&snapshot.log, &commit, files).await? {
                let committed = |staged: Staged| {
                    snapshot.usage.of(staged.name()).set_maintenance_error(None);
                    Committed {
                        has_overtaken: staged.is_behind(snapshot, &head.commit),
                        change: IndexChange { commit_id: Some(commit.id), ..staged.draft.change },
                    }
                };
                return Ok(drafts.into_iter().map(committed).collect());
            }
            attempts.wait().await?;
        }
        Ok(Vec::new())
    }

    async fn can_rebase(&self, staged: &Staged, snapshot: &Snapshot, head: &Commit) -> Result<bool> {
        if was_purged_since(snapshot, head) || !ids_are_unchanged(snapshot, head, &staged.file_ids).await? {
            return Ok(false);
        }
        // Only a writer that sees the newest files can redo the refreshes that it overtakes.
        Ok(!staged.is_behind(snapshot, head)
            || (staged.draft.may_overtake
                && staged.has_only_missed_refreshes(snapshot, head).await?
                && self.is_at_the_head().await?))
    }
}

async fn discard(files: &[Arc<NewFiles>]) {
    join_all(files.iter().map(|files| files.discard())).await;
}

/// Names an index for which a segment was written that has since been deleted (rule 6).
async fn index_with_lost_segment<'a>(snapshot: &Snapshot, drafts: &'a [Staged]) -> Result<Option<&'a str>> {
    let stored = snapshot.log.folder.names(FileKind::Segment).await?;
    let has_lost_one = |staged: &&Staged| staged.kept_and_written(snapshot).1.iter().any(|name| !stored.contains(name));
    Ok(drafts.iter().find(has_lost_one).map(Staged::name))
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
