//! Erasing every trace of the rows that a table no longer has.
//!
//! The ids of files that are gone are retired, and so are those of files with deleted rows, which get new ones. What
//! is left to erase is then dead entries, and history. Each step is a commit of its own, so a purge can be cut short.

use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::adopt::{Purpose, Scope};
use super::attempts::Attempts;
use super::clean::state_of;
use super::traces::{Doomed, Traces, indexes_with_traces};
use super::{Maintainer, PurgeReport, RemoteProducer, Status};
use crate::error::{ErrorKind, bail, cause};
use crate::runtime::Snapshot;
use crate::store::{Commit, FileKind, IndexRecord, Manifest, NewFiles, Operation, StagedFile};

impl Maintainer {
    /// Succeeds only if no index folder that it can find keeps a value of a row that is gone.
    pub async fn purge(&self, dry_run: bool) -> Result<PurgeReport> {
        // Before its own history goes, by which the indexes that an older release keeps under a root are recognised.
        let snapshot = self.snapshot().await?;
        let others = Box::pin(self.neighbours_with_traces(&snapshot)).await?;
        let folder = &snapshot.log.folder;
        let has_nothing = snapshot.head.listed.is_empty() && folder.list(FileKind::Segment).await?.is_empty();
        let report = if has_nothing { None } else { Some(Box::pin(self.purge_own_folder(dry_run)).await?) };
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
            // It fails for a table whose indexes the cluster could not build again.
            self.table.encode(&[])?;
        }
        // Looked at first, so that a refusal writes nothing.
        let snapshot = self.purgeable().await?;
        let has_no_deleted_entry = |position: &usize| {
            snapshot.source(*position).is_some_and(|source| source.has_erased_all_of(snapshot.file(*position)))
        };
        let positions = (0..snapshot.file_ids.len()).filter(has_no_deleted_entry);
        let mut ids: RoaringBitmap = positions.filter_map(|position| snapshot.file_ids[position]).collect();
        let is_current = ids.len() as usize == snapshot.lineage.files.len();
        if dry_run && !is_current {
            ids.extend(self.ids_of_copied_files(&snapshot).await?);
        }
        let traces = Traces::find(&snapshot, &ids).await?;
        let doomed = traces.doomed(&snapshot).await?;
        self.warn_of_foreign_files(&snapshot, &doomed);
        if is_current && traces.indexes.is_empty() && is_as_a_purge_leaves_it(&snapshot, &doomed).await? {
            return Ok(PurgeReport::of(if dry_run { Status::DryRun } else { Status::Skipped }, traces, &[]));
        }
        if dry_run {
            return Ok(PurgeReport::of(Status::DryRun, traces, &doomed.sizes()));
        }

        // What the cleaner would take meanwhile is the purge's to count.
        let this = Self { cleans: false, ..self.clone() };
        let mut rewritten = Vec::new();
        if snapshot.head.commit.lineage.is_some() || !snapshot.indexes.is_empty() {
            let adopted = Box::pin(this.adopt_files(Scope::NewFiles, Purpose::Purge)).await?.snapshot;
            // The refresh alone may be enough for these.
            rewritten = indexes_with_traces(&adopted, &adopted.all_files.ids);
        }
        for error in Box::pin(this.refresh_all(false)).await.into_iter().filter_map(Result::err) {
            log::warn!("the purge goes on, and queries will scan what the index lacks: {}", cause(&error));
        }
        let mut attempts = Attempts::new();
        loop {
            let snapshot = this.purgeable().await?;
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
                && let Some(report) = this.forget_the_past(&snapshot, traces).await?
            {
                return Ok(PurgeReport {
                    indexes_rewritten: rewritten.into_iter().sorted().dedup().collect(),
                    ..report
                });
            }
            attempts.wait().await?;
        }
    }

    /// An index that cannot be opened may hold anything.
    async fn purgeable(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.snapshot().await?;
        snapshot.head.check_format()?;
        for slot in &snapshot.indexes {
            self.open(&snapshot, &slot.name, "purge")?;
        }
        Ok(snapshot)
    }

    /// Commits a state that needs no earlier one, and deletes all else (rule 8). `None` if another writer came first.
    async fn forget_the_past(&self, snapshot: &Snapshot, traces: Traces) -> Result<Option<PurgeReport>> {
        let doomed = traces.doomed(snapshot).await?;
        let files = self.new_files(snapshot);
        let mut commit = with_new_documents(snapshot, &files).await?;
        commit.savepoints.retain(|name, _| !traces.savepoints.contains(name));
        commit.last_purge = Some(commit.token.clone());
        let report =
            PurgeReport { commit_id: Some(commit.id), ..PurgeReport::of(Status::Purged, traces, &doomed.sizes()) };
        commit.detail = format!("{} files, {} bytes", report.files, report.bytes);
        let savepoints = report.savepoints_dropped.join(", ");
        if !savepoints.is_empty() {
            commit.detail += &format!(", savepoints dropped: {savepoints}");
        }
        if !self.try_commit_with(&snapshot.log, &commit, &files).await? {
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
        folder.delete(doomed.commits).await?;
        folder.delete(doomed.others).await?;
        doomed.staged.iter().try_for_each(StagedFile::delete).map_err(|error| folder.unwritable(error))?;
        Ok(Some(report))
    }

    fn warn_of_foreign_files(&self, snapshot: &Snapshot, doomed: &Doomed) {
        let folder = &snapshot.log.folder;
        if let Some(first) = doomed.foreign.first() {
            log::warn!(
                "{folder} has {} files that are no part of the indexes of {}, such as {}: a purge leaves them alone",
                doomed.foreign.len(),
                self.table_name,
                folder.relative(&first.location)
            );
        }
    }
}

/// Whether `doomed` has nothing but a head that is a purge's.
async fn is_as_a_purge_leaves_it(snapshot: &Snapshot, doomed: &Doomed) -> Result<bool> {
    let commit = &snapshot.head.commit;
    let own_files = state_of(&snapshot.log, commit.clone()).await?.files().collect_vec();
    let folder = &snapshot.log.folder;
    let is_own = |path| {
        FileKind::ALL.iter().filter_map(|kind| folder.name_of(*kind, path)).any(|name| own_files.contains(&name))
    };
    let own_commits = snapshot.head.listed.with_copies().filter(|file| file.id == commit.id).count();
    Ok(commit.last_purge.as_ref() == Some(&commit.token)
        && doomed.commits.len() == own_commits
        && doomed.others.iter().all(|file| is_own(&file.location))
        && doomed.staged.is_empty())
}

/// The next commit, with the same state in documents that have no patch, and name no retired file.
async fn with_new_documents(snapshot: &Snapshot, files: &Arc<NewFiles>) -> Result<Commit> {
    let mut commit = snapshot.head.next(Operation::Purge, "")?;
    if commit.lineage.is_some() {
        commit.set_lineage(files.document(snapshot.lineage.as_ref(), None).await?);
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
