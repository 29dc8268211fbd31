//! Erasing every trace of the rows that a table no longer has.
//!
//! The ids of files that are gone are retired, and files with deleted rows get new ids. Only dead entries and old
//! commits are then left to erase. Each step is a separate commit, so a purge can safely be interrupted.

use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::adopt::Purpose;
use super::attempts::Attempts;
use super::clean::load_state;
use super::traces::{Garbage, Traces, indexes_with_traces};
use super::{Maintainer, PurgeReport, RemoteProducer, Status};
use crate::error::{ErrorKind, bail, cause};
use crate::runtime::{Snapshot, empty_caches_of};
use crate::store::{Commit, FileKind, IndexRecord, Manifest, NewFiles, Operation, StagedFile};

impl Maintainer {
    /// Runs a purge. It succeeds only if no index folder that it can find keeps a value of a deleted row.
    pub async fn purge(&self, dry_run: bool) -> Result<PurgeReport> {
        // Do this before our history is deleted: an index under a root that has no `table_folder` is recognised by it.
        let mut current = self.clone();
        let snapshot = current.snapshot_with_current_columns().await?;
        let others = Box::pin(self.neighbours_with_traces(&snapshot)).await?;
        let folder = &snapshot.log.folder;
        let has_nothing = snapshot.head.listed.is_empty() && folder.list(FileKind::Segment).await?.is_empty();
        let report = if has_nothing { None } else { Some(Box::pin(current.purge_own_folder(dry_run)).await?) };
        if report.is_some() && !dry_run {
            empty_caches_of(&snapshot);
        }
        let (table, others) = (&self.table_name, others.iter().join(" and "));
        match report {
            _ if !others.is_empty() => bail!(
                Invalid,
                "other indexes of the files of {table} may still hold rows that are gone, in {others}: \
                 register the folder, glob or file that each is for and purge that too, or delete it"
            ),
            None => bail!(
                NotFound,
                "there is nothing of {table} to purge in {folder}: if its indexes are kept elsewhere, SET index.root first"
            ),
            Some(report) => Ok(report),
        }
    }

    async fn purge_own_folder(&self, dry_run: bool) -> Result<PurgeReport> {
        if !self.is_at_the_head().await? {
            bail!(
                Invalid,
                "cannot purge {}, which is opened at an earlier version: run it on the current table",
                self.table_name
            );
        }
        if self.session.config().get_extension::<RemoteProducer>().is_some() {
            // Fail early for a table whose indexes the cluster could not rebuild.
            self.table.encode(&[])?;
        }
        // Check first, so that a refusal writes nothing.
        let snapshot = self.purgeable_snapshot().await?;
        let has_no_deleted_entry = |position: &usize| {
            snapshot.source(*position).is_some_and(|source| source.has_erased_deletes_of(snapshot.file(*position)))
        };
        let positions = (0..snapshot.file_ids.len()).filter(has_no_deleted_entry);
        let mut ids: RoaringBitmap = positions.filter_map(|position| snapshot.file_ids[position]).collect();
        let is_current = ids.len() as usize == snapshot.lineage.files.len();
        if dry_run && !is_current {
            ids.extend(self.ids_of_copied_files(&snapshot).await?);
        }
        let traces = Traces::find(&snapshot, &ids).await?;
        let garbage = traces.find_garbage(&snapshot).await?;
        self.warn_of_foreign_files(&snapshot, &garbage);
        if is_current && traces.indexes.is_empty() && is_already_purged(&snapshot, &garbage).await? {
            return Ok(PurgeReport::of(if dry_run { Status::DryRun } else { Status::Skipped }, traces, &[]));
        }
        if dry_run {
            return Ok(PurgeReport::of(Status::DryRun, traces, &garbage.sizes()));
        }

        // Turn the cleaner off, so that the purge's report counts every deleted file.
        let this = Self { cleans: false, ..self.clone() };
        let mut rewritten = Vec::new();
        if snapshot.head.commit.lineage.is_some() || !snapshot.indexes.is_empty() {
            let adopted = Box::pin(this.adopt_files(Purpose::Purge)).await?.snapshot;
            // The refresh alone may be enough for these.
            rewritten = indexes_with_traces(&adopted, &adopted.all_files.ids);
        }
        for error in Box::pin(this.refresh_all(false)).await.into_iter().filter_map(Result::err) {
            log::warn!("the purge goes on, and queries will scan what the index lacks: {}", cause(&error));
        }
        let mut attempts = Attempts::new();
        loop {
            let snapshot = this.purgeable_snapshot().await?;
            let ids = snapshot.lineage.files.iter().map(|file| file.id).collect();
            let traces = Traces::find(&snapshot, &ids).await?;
            // An older build, or a restore, may have brought some back since the last round.
            for name in &traces.indexes {
                match Box::pin(this.drop_dead_entries(name)).await {
                    // Another writer has dropped it.
                    Err(error) if ErrorKind::NotFound.caused(&error) => {}
                    outcome => rewritten.push(outcome?.index),
                }
            }
            if traces.indexes.is_empty()
                && let Some(report) = this.delete_history(&snapshot, traces).await?
            {
                let indexes_rewritten = rewritten.into_iter().sorted().dedup().collect();
                return Ok(PurgeReport { indexes_rewritten, ..report });
            }
            attempts.wait().await?;
        }
    }

    /// Takes a snapshot, and fails if an index cannot be opened, since that index may hold anything.
    async fn purgeable_snapshot(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.snapshot().await?;
        snapshot.head.check_format()?;
        for slot in &snapshot.indexes {
            self.open(&snapshot, &slot.name, "purge")?;
        }
        Ok(snapshot)
    }

    /// Commits a state that needs no earlier one, and deletes all else (rule 8). `None` if another writer came first.
    async fn delete_history(&self, snapshot: &Snapshot, traces: Traces) -> Result<Option<PurgeReport>> {
        let garbage = traces.find_garbage(snapshot).await?;
        let files = self.new_files(snapshot);
        let mut commit = commit_with_new_documents(snapshot, &files).await?;
        commit.savepoints.retain(|name, _| !traces.savepoints.contains(name));
        commit.last_purge = Some(commit.token.clone());
        let report =
            PurgeReport { commit_id: Some(commit.id), ..PurgeReport::of(Status::Purged, traces, &garbage.sizes()) };
        commit.detail = format!("{} files, {} bytes", report.files, report.bytes);
        let savepoints = report.savepoints_dropped.join(", ");
        if !savepoints.is_empty() {
            commit.detail += &format!(", savepoints dropped: {savepoints}");
        }
        if !self.try_commit_with(&snapshot.log, &commit, vec![files.clone()]).await? {
            files.discard().await;
            return Ok(None);
        }
        if !savepoints.is_empty() {
            log::warn!(
                "these savepoints of {} held rows that are gone, and are dropped: {savepoints}",
                self.table_name
            );
        }
        let folder = &snapshot.log.folder;
        folder.delete(garbage.commits).await?;
        folder.delete(garbage.others).await?;
        garbage.staged.iter().try_for_each(StagedFile::delete).map_err(|error| folder.unwritable(error))?;
        Ok(Some(report))
    }

    fn warn_of_foreign_files(&self, snapshot: &Snapshot, garbage: &Garbage) {
        let folder = &snapshot.log.folder;
        if let Some(first) = garbage.foreign.first() {
            log::warn!(
                "{folder} has {} files that are no part of the indexes of {}, such as {}: a purge leaves them alone",
                garbage.foreign.len(),
                self.table_name,
                folder.relative(&first.location)
            );
        }
    }
}

/// Whether the head is a purge's commit, and `garbage` holds only that commit's own files.
async fn is_already_purged(snapshot: &Snapshot, garbage: &Garbage) -> Result<bool> {
    let commit = &snapshot.head.commit;
    let own_files = load_state(&snapshot.log, commit.clone()).await?.files().collect_vec();
    let is_own = |path| snapshot.log.folder.name_of_any_kind(path).is_some_and(|name| own_files.contains(&name));
    let own_commits = snapshot.head.listed.commits_and_copies().filter(|file| file.id == commit.id).count();
    Ok(commit.last_purge.as_ref() == Some(&commit.token)
        && garbage.commits.len() == own_commits
        && garbage.others.iter().all(|file| is_own(&file.location))
        && garbage.staged.is_empty())
}

/// Starts a purge's commit: the same state, in new documents that have no patch and name no retired file.
async fn commit_with_new_documents(snapshot: &Snapshot, files: &Arc<NewFiles>) -> Result<Commit> {
    let mut commit = snapshot.head.next(Operation::Purge, "")?;
    if commit.lineage.is_some() {
        commit.lineage = Some(files.document(snapshot.lineage.as_ref(), None).await?);
    }
    for slot in &snapshot.indexes {
        if let (Some(record), Ok(index)) = (&slot.record, &slot.open) {
            let manifest =
                Manifest { files: index.covered_among(&index.unretired_files), ..Manifest::clone(&index.manifest) };
            commit.set_index(&IndexRecord { manifest: files.document(&manifest, None).await?, ..record.clone() })?;
        }
    }
    Ok(commit)
}

impl PurgeReport {
    fn of(status: Status, traces: Traces, sizes: &[u64]) -> Self {
        Self {
            status,
            indexes_rewritten: traces.indexes,
            savepoints_dropped: traces.savepoints,
            files: sizes.len() as u64,
            bytes: sizes.iter().sum(),
            commit_id: None,
        }
    }
}
