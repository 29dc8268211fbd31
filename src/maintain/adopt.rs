//! Giving data files their ids, from footers alone and with no need to stop writers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::Type;
use futures::{StreamExt, stream};
use object_store::path::Path;

use super::attempts::Attempts;
use super::clean::unless_damaged;
use super::{Adoption, Maintainer, Status};
use crate::error::{ErrorKind, bail, cause, failure};
use crate::runtime::Snapshot;
use crate::store::{Commit, Lineage, Operation, SourceFile};
use crate::table::{DataFile, FileIdentity, Listing, RawFooter, read_footer};

/// A busy table always has a newer file, so looking again must end.
const MAX_ROUNDS: usize = 3;

/// What the lineage records of a file's footer.
#[derive(Clone, Copy)]
struct FooterFacts {
    rows: u64,
    checksum: u32,
    has_int96: bool,
}

/// What an adoption has learned, over all its rounds.
#[derive(Default)]
struct Survey {
    footers: HashMap<FileIdentity, FooterFacts>,
    /// Each path that was read, and why that failed if it did.
    tried: HashMap<Path, Option<String>>,
}

/// Which footers an adoption reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    NewFiles,
    /// Also those of known files, to find one that was overwritten with the same size and time.
    AllFiles,
}

/// What an adoption is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It is the whole statement, so a file with no readable footer fails it.
    Adopt,
    DryRun,
    /// It leaves such a file out: another program may still be writing it.
    Build,
}

pub(super) struct Adopted {
    /// The table once that is done.
    pub snapshot: Arc<Snapshot>,
    adoption: Adoption,
}

impl Maintainer {
    pub async fn adopt(&self, dry_run: bool) -> Result<Adoption> {
        let purpose = if dry_run { Purpose::DryRun } else { Purpose::Adopt };
        let Adopted { adoption, .. } = self.adopt_files(Scope::NewFiles, purpose).await?;
        self.clean_after(adoption.commit_id).await;
        Ok(adoption)
    }

    /// Brings the lineage up to date (rule 1).
    pub(super) async fn adopt_files(&self, scope: Scope, purpose: Purpose) -> Result<Adopted> {
        let mut adoption = Adoption::nothing();
        let mut survey = Survey::default();
        let mut attempts = Attempts::new();
        let mut rounds = 0;
        let snapshot = loop {
            let snapshot = self.snapshot().await?;
            let mut commit = snapshot.head.next(Operation::Adopt, "")?;
            if rounds == MAX_ROUNDS {
                break snapshot;
            }
            if let Some(problem) =
                snapshot.lineage_problem.as_ref().filter(|problem| problem.kind() != ErrorKind::Damaged)
            {
                return Err(problem.clone().into());
            }
            self.read_footers(&snapshot, scope, purpose, &mut survey).await?;
            let mut lineage = next_lineage(&snapshot, &survey.footers, &mut commit)?;
            if !self.is_at_the_head().await? {
                let unlisted = snapshot.lineage.files.iter().filter(|file| snapshot.position(file.id).is_none());
                lineage.files.extend(unlisted.cloned());
                lineage.files.sort_unstable_by_key(|file| file.id);
            }
            let added = (commit.next_file_id - snapshot.head.commit.next_file_id) as usize;
            let removed = snapshot.lineage.files.len() + added - lineage.files.len();
            if added + removed == 0 && has_a_sound_lineage(&snapshot, scope).await? {
                if !snapshot.listing.is_outdated() {
                    break snapshot;
                }
                rounds += 1;
                continue;
            }
            if purpose != Purpose::DryRun {
                let files = self.new_files(&snapshot);
                let earlier = commit.lineage.as_ref().filter(|_| commit.may_have_patches());
                commit.set_lineage(files.document(&lineage, earlier).await?);
                commit.detail = format!("files added: {added}, removed: {removed}");
                if !self.try_commit_with(&snapshot.log, &commit, &files).await? {
                    files.discard().await;
                    attempts.wait().await?;
                    continue;
                }
                adoption.commit_id = Some(commit.id);
                rounds += 1;
            }
            adoption.status = if purpose == Purpose::DryRun { Status::DryRun } else { Status::Adopted };
            adoption.files_adopted += added as u64;
            adoption.files_removed += removed as u64;
            adoption.rows_adopted += commit.next_row_id - snapshot.head.commit.next_row_id;
            if purpose == Purpose::DryRun {
                return Ok(Adopted { snapshot, adoption });
            }
        };
        for (file, _) in snapshot.listing.files.iter().zip(&snapshot.file_ids).filter(|(_, id)| id.is_none()) {
            if let Some(failure) = survey.tried.get(&file.meta.location) {
                self.warn_left_out(&file.meta.location, failure.as_deref().unwrap_or("it keeps changing"));
            }
        }
        Ok(Adopted { snapshot, adoption })
    }

    /// Reads the footers in `scope` that `survey` lacks.
    async fn read_footers(
        &self,
        snapshot: &Snapshot,
        scope: Scope,
        purpose: Purpose,
        survey: &mut Survey,
    ) -> Result<()> {
        let files = snapshot.listing.files.iter().zip(&snapshot.file_ids);
        let unread = files.filter(|(file, id)| {
            (id.is_none() || scope == Scope::AllFiles) && !survey.footers.contains_key(&file.identity)
        });
        let mut reads = Vec::new();
        for (file, _) in unread {
            reads.push(async move { (file, FooterFacts::read(&snapshot.listing, file).await) });
        }
        let concurrency = self.session.config_options().execution.meta_fetch_concurrency.get();
        let mut reads = stream::iter(reads).buffer_unordered(concurrency);
        while let Some((file, facts)) = reads.next().await {
            let failure = match facts {
                Ok(facts) => {
                    survey.footers.insert(file.identity.clone(), facts);
                    None
                }
                Err(error) if ErrorKind::Retry.caused(&error) => None,
                Err(error) if ErrorKind::Damaged.caused(&error) && purpose == Purpose::Build => Some(cause(&error)),
                Err(error) => return Err(error),
            };
            survey.tried.insert(file.meta.location.clone(), failure);
        }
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

impl FooterFacts {
    async fn read(listing: &Arc<Listing>, file: &DataFile) -> Result<Self> {
        let RawFooter { metadata, checksum } = read_footer(listing, file).await?;
        let leaves = metadata.file_metadata().schema_descr().columns();
        Ok(Self {
            rows: metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum(),
            checksum,
            has_int96: leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96),
        })
    }
}

impl Adoption {
    fn nothing() -> Self {
        Self { status: Status::Skipped, files_adopted: 0, rows_adopted: 0, files_removed: 0, commit_id: None }
    }
}

/// The snapshot's may have come from the cache, which a full refresh does not take on trust.
async fn has_a_sound_lineage(snapshot: &Snapshot, scope: Scope) -> Result<bool> {
    let Some(lineage) = snapshot.head.commit.lineage.as_ref().filter(|_| snapshot.lineage_problem.is_none()) else {
        return Ok(false);
    };
    Ok(scope == Scope::NewFiles || unless_damaged(snapshot.log.folder.read_afresh::<Lineage>(lineage).await)?.is_some())
}

/// The lineage of the listed files. Advances the commit's counters past the new ones.
fn next_lineage(
    snapshot: &Snapshot,
    footers: &HashMap<FileIdentity, FooterFacts>,
    commit: &mut Commit,
) -> Result<Lineage> {
    let mut files = Vec::new();
    for (position, file) in snapshot.listing.files.iter().enumerate() {
        let footer = footers.get(&file.identity).copied();
        let known = snapshot.source(position).filter(|known| {
            footer.is_none_or(|footer| (footer.rows, footer.checksum) == (known.rows, known.footer_checksum))
        });
        if let Some(known) = known {
            files.push(known.clone());
        } else if let Some(FooterFacts { rows, checksum: footer_checksum, has_int96 }) = footer {
            files.push(SourceFile {
                id: commit.next_file_id,
                identity: file.identity.clone(),
                first_row_id: commit.next_row_id,
                rows,
                footer_checksum,
                has_int96,
            });
            let used_up = || {
                failure!(
                    Invalid,
                    "the table has used up its ids: remove {} and create the indexes again",
                    snapshot.log.folder
                )
            };
            commit.next_file_id = commit.next_file_id.checked_add(1).ok_or_else(used_up)?;
            commit.next_row_id = commit.next_row_id.checked_add(rows).ok_or_else(used_up)?;
        }
    }
    files.sort_unstable_by_key(|file| file.id);
    Ok(Lineage { files })
}
