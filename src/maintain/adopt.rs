//! Giving data files their ids, from footers alone and with no need to stop writers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::Type;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::attempts::Attempts;
use super::draft::NewFiles;
use super::{Adoption, Maintainer, Status};
use crate::error::{ErrorKind, bail, failure};
use crate::fetch::FileColumns;
use crate::lineage::{Lineage, SourceFile};
use crate::log::{Commit, Operation, Snapshot};
use crate::source::{DataReader, FileIdentity, read_footer};

/// A busy table always has a newer file, so looking again must end.
const MAX_COMMITS: usize = 3;

/// Each file's row count, its footer's checksum, and whether it has an INT96 column.
type Footers = HashMap<FileIdentity, (u64, u32, bool)>;

/// Which footers an adoption reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    NewFiles,
    /// Also those of known files, to find one that was overwritten with the same size and time.
    AllFiles,
}

impl Maintainer {
    pub async fn adopt(&self, dry_run: bool) -> Result<Adoption> {
        let (_, adoption) = self.adopt_files(Scope::NewFiles, dry_run).await?;
        self.clean_after(adoption.commit_id).await;
        Ok(adoption)
    }

    /// Brings the lineage up to date (rule 1). Returns the snapshot that follows.
    pub(super) async fn adopt_files(&self, scope: Scope, dry_run: bool) -> Result<(Arc<Snapshot>, Adoption)> {
        let mut adoption = Adoption::nothing();
        let (mut footers, mut attempts, mut commits) = (Footers::new(), Attempts::new(), 0);
        loop {
            let snapshot = self.snapshot().await?;
            let mut commit = snapshot.head.next(Operation::Adopt, "")?;
            if commits == MAX_COMMITS {
                return Ok((snapshot, adoption));
            }
            if let Some(problem) =
                snapshot.lineage_problem.as_ref().filter(|problem| problem.kind() != ErrorKind::Damaged)
            {
                return Err(problem.clone().into());
            }
            match self.read_footers(&snapshot, scope, &mut footers).await {
                Err(error) if ErrorKind::Retry.caused(&error) => {
                    attempts.wait().await?;
                    continue;
                }
                other => other?,
            }
            let (lineage, added) = next_lineage(&snapshot, &footers, &mut commit)?;
            let removed = snapshot.lineage.files.len() + added - lineage.files.len();
            if added + removed == 0 && commit.lineage.is_some() && snapshot.lineage_problem.is_none() {
                return Ok((snapshot, adoption));
            }
            if !dry_run {
                let files = NewFiles::new(&snapshot.log.folder);
                commit.lineage = Some(files.document(&lineage).await?);
                commit.detail = format!("files added: {added}, removed: {removed}");
                if !self.try_commit_with(&snapshot, &commit, &files).await? {
                    files.discard().await;
                    attempts.wait().await?;
                    continue;
                }
                (adoption.commit_id, commits) = (Some(commit.id), commits + 1);
            }
            adoption.status = if dry_run { Status::DryRun } else { Status::Adopted };
            adoption.files_adopted += added as u64;
            adoption.files_removed += removed as u64;
            adoption.rows_adopted += commit.next_row_id - snapshot.head.commit.next_row_id;
            if dry_run {
                return Ok((snapshot, adoption));
            }
        }
    }

    /// Reads the footers in `scope` that are not yet in `footers`, and checks that the table can read those files.
    async fn read_footers(&self, snapshot: &Snapshot, scope: Scope, footers: &mut Footers) -> Result<()> {
        let files = snapshot.listing.files.iter().zip(&snapshot.file_ids);
        let unread = files
            .filter(|(file, id)| (id.is_none() || scope == Scope::AllFiles) && !footers.contains_key(&file.identity));
        let reader = &DataReader::try_new(&self.table, &snapshot.listing, self.session.as_ref()).await?;
        let columns = &(0..reader.file_schema.fields().len()).collect_vec();
        let mut reads = Vec::new();
        for (file, _) in unread {
            reads.push(async move {
                let (metadata, checksum) = read_footer(&snapshot.listing, file).await?;
                let rows = metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum();
                let leaves = metadata.file_metadata().schema_descr().columns();
                let has_int96 = leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96);
                FileColumns::try_new(reader, file, &Arc::new(metadata), columns).map_err(|error| file.blame(error))?;
                Result::<_>::Ok((file.identity.clone(), (rows, checksum, has_int96)))
            });
        }
        let concurrency = self.session.config_options().execution.meta_fetch_concurrency.get();
        footers.extend(stream::iter(reads).buffer_unordered(concurrency).try_collect::<Vec<_>>().await?);
        Ok(())
    }

    /// Takes the ids away again. The counters stay, so none is ever reused (rule 3).
    pub async fn abort_adoption(&self, dry_run: bool) -> Result<Adoption> {
        let abort = |commit: &mut Commit| {
            if let Some(index) = commit.index_names().next() {
                bail!(
                    Invalid,
                    "cannot abort the adoption of {}, because index {index} needs its file ids: drop its indexes first",
                    self.table_name
                );
            }
            Ok(commit.lineage.take().is_some())
        };
        let snapshot = self.snapshot().await?;
        let mut adoption = Adoption::nothing();
        if !abort(&mut snapshot.head.next(Operation::Abort, "")?)? {
            return Ok(adoption);
        }
        adoption.files_removed = snapshot.lineage.files.len() as u64;
        adoption.status = if dry_run { Status::DryRun } else { Status::Aborted };
        if !dry_run {
            adoption.commit_id = self.amend(Operation::Abort, "", |_, commit| abort(commit)).await?;
            self.clean_after(adoption.commit_id).await;
        }
        Ok(adoption)
    }
}

impl Adoption {
    fn nothing() -> Self {
        Self { status: Status::Skipped, files_adopted: 0, rows_adopted: 0, files_removed: 0, commit_id: None }
    }
}

/// The lineage of the listed files, and how many of them are new. Advances the commit's counters.
fn next_lineage(snapshot: &Snapshot, footers: &Footers, commit: &mut Commit) -> Result<(Lineage, usize)> {
    let (mut files, mut added) = (Vec::new(), 0);
    for (position, file) in snapshot.listing.files.iter().enumerate() {
        let footer = footers.get(&file.identity).copied();
        let known = snapshot.source(position).filter(|known| {
            footer.is_none_or(|(rows, checksum, _)| (rows, checksum) == (known.rows, known.footer_checksum))
        });
        if let Some(known) = known {
            files.push(known.clone());
        } else if let Some((rows, footer_checksum, has_int96)) = footer {
            files.push(SourceFile {
                id: commit.next_file_id,
                identity: file.identity.clone(),
                first_row_id: commit.next_row_id,
                rows,
                footer_checksum,
                has_int96,
            });
            let next = commit.next_file_id.checked_add(1).zip(commit.next_row_id.checked_add(rows));
            (commit.next_file_id, commit.next_row_id) = next.ok_or_else(|| {
                failure!(
                    Invalid,
                    "the table has used up its ids: remove {} and create the indexes again",
                    snapshot.log.folder
                )
            })?;
            added += 1;
        }
    }
    files.sort_unstable_by_key(|file| file.id);
    Ok((Lineage { files }, added))
}
