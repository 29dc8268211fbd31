//! Giving data files their ids, from their footers and with no need to stop writers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::Type;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;

use super::attempts::Attempts;
use super::clean::unless_damaged;
use super::evidence::{evidence_of, is_behind, let_stamps_settle};
use super::{Adoption, Maintainer, Status};
use crate::error::{ErrorKind, bail, cause, failure};
use crate::runtime::Snapshot;
use crate::store::{Commit, Evidence, Lineage, Numbers, Operation, RandomName, SourceFile, seek_map_name};
use crate::table::{ChangeStamp, ContentHash, DataFile, FileId, FileIdentity, Listing, RawFooter, read_footer};

/// A busy table always has a newer file, so looking again must end.
const MAX_ROUNDS: usize = 3;

/// What the lineage records of a file's footer.
#[derive(Clone, Copy)]
pub(super) struct FooterFacts {
    rows: u64,
    pub checksum: u32,
    has_int96: bool,
    pub mapped_fields: Option<u64>,
    /// The file's, when it was read.
    stamp: Option<ChangeStamp>,
}

/// What an adoption has learned, over all its rounds.
#[derive(Default)]
pub(super) struct Survey {
    pub footers: HashMap<FileIdentity, FooterFacts>,
    /// Of the files that might be copies.
    pub hashes: HashMap<FileIdentity, ContentHash>,
    passed_over: HashSet<FileIdentity>,
    /// Each path that was read, and why that failed if it did.
    tried: HashMap<Path, Option<String>>,
}

/// Which footers an adoption reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    NewFiles,
    /// Also those of known files, to find one that was overwritten where no stamp shows it.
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
    /// As for a build. A file with deleted rows also gets a new id, under which they are erased.
    Purge,
}

pub(super) struct Adopted {
    /// The table once that is done.
    pub snapshot: Arc<Snapshot>,
    adoption: Adoption,
    /// The commit in which copies took over their originals' ids, if any did.
    pub copies_recognised_in: Option<u64>,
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
        let mut copies_recognised_in = None;
        let mut checked_files = HashSet::new();
        let snapshot = loop {
            let snapshot = self.snapshot().await?;
            let mut commit = snapshot.head.next(Operation::Adopt, "")?;
            if purpose != Purpose::DryRun {
                let unchecked =
                    snapshot.listing.files.iter().filter(|file| checked_files.insert(file.meta.location.clone()));
                snapshot.log.folder.admit_only_readers_of(unchecked.collect_vec()).await?;
            }
            if rounds == MAX_ROUNDS {
                break snapshot;
            }
            if let Some(problem) =
                snapshot.lineage_problem.as_ref().filter(|problem| problem.kind() != ErrorKind::Damaged)
            {
                return Err(problem.clone().into());
            }
            let is_at_the_head = self.is_at_the_head().await?;
            if !is_at_the_head {
                // The current table decides about these. A second id could bring a file's erased rows back.
                survey.passed_over = snapshot.lineage.files.iter().map(|file| file.identity.clone()).collect();
            }
            let behind = self.read_footers(&snapshot, scope, purpose, &mut survey).await?;
            let renewed = self.renewed_records(&snapshot, &behind, &mut survey).await?;
            let originals = self.originals(&snapshot, &mut survey).await?;
            let mut lineage = next_lineage(&snapshot, &survey.footers, &renewed, &originals, purpose, &mut commit)?;
            let copies = originals.len();
            if !is_at_the_head {
                let unlisted = snapshot.lineage.files.iter().filter(|file| snapshot.position(file.id).is_none());
                lineage.files.extend(unlisted.cloned());
                lineage.files.sort_unstable_by_key(|file| file.id);
            }
            let added = (commit.next_file_id - snapshot.head.commit.next_file_id) as usize;
            let removed = snapshot.lineage.files.len() + added - lineage.files.len();
            if added + removed + copies + renewed.len() == 0 && has_a_sound_lineage(&snapshot, scope).await? {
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
                if copies > 0 {
                    commit.detail += &format!(", recognised as copies: {copies}");
                }
                commit.table_folder = self.folder_under_a_root().await?;
                if !self.try_commit_with(&snapshot.log, &commit, &files).await? {
                    files.discard().await;
                    attempts.wait().await?;
                    continue;
                }
                adoption.commit_id = Some(commit.id);
                copies_recognised_in = adoption.commit_id.filter(|_| copies > 0).or(copies_recognised_in);
                rounds += 1;
            }
            adoption.status = if purpose == Purpose::DryRun { Status::DryRun } else { Status::Adopted };
            adoption.files_adopted += added as u64;
            adoption.files_removed += removed as u64;
            adoption.rows_adopted += commit.next_row_id - snapshot.head.commit.next_row_id;
            if purpose == Purpose::DryRun {
                return Ok(Adopted { snapshot, adoption, copies_recognised_in });
            }
        };
        for (file, _) in snapshot.listing.files.iter().zip(&snapshot.file_ids).filter(|(_, id)| id.is_none()) {
            if let Some(failure) = survey.tried.get(&file.meta.location) {
                self.warn_left_out(file, failure.as_deref().unwrap_or("it keeps changing"));
            }
        }
        Ok(Adopted { snapshot, adoption, copies_recognised_in })
    }

    /// The ids that an adoption would hand on to copies.
    pub(super) async fn ids_of_copied_files(&self, snapshot: &Arc<Snapshot>) -> Result<Vec<FileId>> {
        let mut survey = Survey::default();
        self.read_footers(snapshot, Scope::NewFiles, Purpose::Purge, &mut survey).await?;
        Ok(self.originals(snapshot, &mut survey).await?.values().map(|original| original.id).collect())
    }

    /// Reads the footers in `scope` that `survey` lacks, and those of the files whose evidence is behind. Returns the
    /// positions of the latter.
    async fn read_footers(
        &self,
        snapshot: &Snapshot,
        scope: Scope,
        purpose: Purpose,
        survey: &mut Survey,
    ) -> Result<Vec<usize>> {
        let listing = &snapshot.listing;
        let name_mapping = listing.renaming.as_ref().and_then(|renaming| renaming.name_mapping());
        let (mut behind, mut unread) = (Vec::new(), Vec::new());
        for (position, file) in
            listing.files.iter().enumerate().filter(|(_, own)| !survey.passed_over.contains(&own.identity))
        {
            if survey.footers.get(&file.identity).is_some_and(|read| read.stamp != file.stamp) {
                survey.footers.remove(&file.identity);
                survey.hashes.remove(&file.identity);
            }
            let known = snapshot.source(position);
            let is_behind = known.is_some_and(|known| is_behind(&known.evidence, file, listing, name_mapping));
            behind.extend(is_behind.then_some(position));
            if (known.is_none() || is_behind || scope == Scope::AllFiles)
                && !survey.footers.contains_key(&file.identity)
            {
                unread.push(file);
            }
        }
        let_stamps_settle(unread.iter().copied()).await;
        let mut reads = Vec::new();
        for file in unread {
            reads.push(async move { (file, FooterFacts::read(listing, file).await) });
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
                Err(error)
                    if ErrorKind::Damaged.caused(&error) && matches!(purpose, Purpose::Build | Purpose::Purge) =>
                {
                    Some(cause(&error))
                }
                Err(error) => return Err(error),
            };
            survey.tried.insert(file.meta.location.clone(), failure);
        }
        Ok(behind)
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
    fn of(file: &SourceFile) -> Self {
        let Evidence { mapped_fields, stamp, .. } = file.evidence;
        Self { rows: file.rows, checksum: file.footer_checksum, has_int96: file.has_int96, mapped_fields, stamp }
    }

    async fn read(listing: &Arc<Listing>, file: &DataFile) -> Result<Self> {
        let RawFooter { metadata, checksum, mapped_fields } = read_footer(listing, file).await?;
        let leaves = metadata.file_metadata().schema_descr().columns();
        Ok(Self {
            rows: metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum(),
            checksum,
            has_int96: leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96),
            mapped_fields,
            stamp: file.stamp,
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
    renewed: &HashMap<FileId, Option<SourceFile>>,
    originals: &HashMap<usize, &SourceFile>,
    purpose: Purpose,
    commit: &mut Commit,
) -> Result<Lineage> {
    let recorded: HashSet<_> = snapshot.lineage.files.iter().map(|file| &file.identity).collect();
    let mut files = Vec::new();
    for (position, file) in snapshot.listing.files.iter().enumerate() {
        let footer = footers.get(&file.identity).copied();
        let known =
            snapshot.source(position).and_then(|known| renewed.get(&known.id).map_or(Some(known), Option::as_ref));
        let known = known.filter(|known| {
            footer.is_none_or(|footer| (footer.rows, footer.checksum) == (known.rows, known.footer_checksum))
        });
        let copy = originals.get(&position).map(|&original| SourceFile {
            identity: file.identity.clone(),
            seek_map: Some(seek_map_name(original)),
            evidence: Evidence { stamp: file.stamp, ..original.evidence },
            ..original.clone()
        });
        let known = known.cloned().or(copy);
        if let Some(known) = known.as_ref().filter(|known| purpose != Purpose::Purge || known.has_erased_all_of(file)) {
            files.push(known.clone());
        } else if let Some(footer) = footer.or(known.as_ref().map(FooterFacts::of)) {
            let FooterFacts { rows, checksum: footer_checksum, has_int96, .. } = footer;
            // A map is named for its file's identity, which a file shares with the one that it has overwritten.
            let has_overwritten = known.is_none() && file.stamp.is_some() && recorded.contains(&file.identity);
            let erased_rows = file.deleted_rows.clone().filter(|_| purpose == Purpose::Purge);
            files.push(SourceFile {
                id: commit.next_file_id,
                identity: file.identity.clone(),
                first_row_id: commit.next_row_id,
                rows,
                footer_checksum,
                has_int96,
                seek_map: known.and_then(|known| known.seek_map).or_else(|| has_overwritten.then(RandomName::new)),
                erased_rows: erased_rows.map(Numbers),
                evidence: evidence_of(file, &footer, &snapshot.listing),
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
