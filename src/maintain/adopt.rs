//! Giving data files their ids, from their footers and with no need to stop writers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;

use super::attempts::Attempts;
use super::clean::none_if_damaged;
use super::evidence::{collect_evidence, is_outdated, wait_for_stable_change_times};
use super::survey::{FooterSummary, Survey};
use super::{Adoption, Maintainer, Status};
use crate::error::{ErrorKind, bail, cause, failure};
use crate::runtime::Snapshot;
use crate::store::{Commit, Evidence, Lineage, Operation, RandomName, SourceFile, StoredBitmap, seek_map_name};
use crate::table::{FileId, FileIdentity, UnfinishedFile};

/// Limits how often the table is listed again, since a busy table always has a newer file.
const MAX_ROUNDS: usize = 3;

/// What an adoption is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// `CALL adopt`, which fails on a file with no readable footer.
    Adopt,
    DryRun,
    /// A build, which skips an unreadable file: another program may still be writing it.
    Build,
    /// As for a build. The footers of known files are read too, to find an overwrite that no change time shows.
    FullRefresh,
    /// As for a build. A file with deleted rows also gets a new id, under which they are erased.
    Purge,
}

pub(super) struct Adopted {
    /// The table after the adoption.
    pub snapshot: Arc<Snapshot>,
    adoption: Adoption,
    /// The commit in which copies took over their originals' ids, if any did.
    pub copies_recognised_in: Option<u64>,
}

impl Maintainer {
    pub async fn adopt(&self, dry_run: bool) -> Result<Adoption> {
        let purpose = if dry_run { Purpose::DryRun } else { Purpose::Adopt };
        let Adopted { adoption, .. } = self.adopt_files(purpose).await?;
        self.clean_after(adoption.commit_id).await;
        Ok(adoption)
    }

    /// Brings the lineage up to date (rule 1).
    pub(super) async fn adopt_files(&self, purpose: Purpose) -> Result<Adopted> {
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
                snapshot.log.folder.restrict_to_readers_of(unchecked.collect_vec()).await?;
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
                // Leave known files to the current table. A second id could bring a file's erased rows back.
                survey.skipped = snapshot.lineage.files.iter().map(|file| file.identity.clone()).collect();
            }
            let outdated = self.read_footers(&snapshot, purpose, &mut survey).await?;
            let renewed = self.renew_records(&snapshot, &outdated, &mut survey).await?;
            let originals = self.find_originals(&snapshot, &mut survey).await?;
            let mut lineage = next_lineage(&snapshot, &survey.footers, &renewed, &originals, purpose, &mut commit)?;
            let copies = originals.len();
            let unfinished: HashSet<_> =
                snapshot.listing.files.unfinished.iter().map(|own| &own.file.identity.path).collect();
            let is_kept = |file: &&SourceFile| {
                // The record shows every reader that the unfinished file has replaced a whole one.
                let is_being_replaced = purpose != Purpose::Purge && unfinished.contains(&file.identity.path);
                !is_at_the_head || is_being_replaced || self.is_anothers_file(file)
            };
            let unlisted = snapshot.lineage.files.iter().filter(|file| snapshot.position(file.id).is_none());
            let taken_over: HashSet<_> = originals.values().map(|original| original.id).collect();
            lineage.files.extend(unlisted.filter(|file| !taken_over.contains(&file.id)).filter(is_kept).cloned());
            lineage.files.sort_unstable_by_key(|file| file.id);
            let added = (commit.next_file_id - snapshot.head.commit.next_file_id) as usize;
            let removed = snapshot.lineage.files.len() + added - lineage.files.len();
            if added + removed + copies + renewed.len() == 0 && is_lineage_readable(&snapshot, purpose).await? {
                if !snapshot.listing.is_outdated() {
                    break snapshot;
                }
                rounds += 1;
                continue;
            }
            if purpose != Purpose::DryRun {
                let files = self.new_files(&snapshot);
                commit.lineage = Some(files.document(&lineage, commit.lineage.as_ref()).await?);
                commit.detail = format!("files added: {added}, removed: {removed}");
                if copies > 0 {
                    commit.detail += &format!(", recognised as copies: {copies}");
                }
                commit.table_folder = self.table_folder_url().await?;
                if !self.try_commit_with(&snapshot.log, &commit, vec![files.clone()]).await? {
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
        for UnfinishedFile { file, .. } in snapshot.listing.files.unfinished.iter().filter(|own| own.file.meta.size > 0)
        {
            self.warn_left_out(file, "it has no footer yet");
        }
        Ok(Adopted { snapshot, adoption, copies_recognised_in })
    }

    /// Whether `file` belongs to another table that shares these indexes, and must be left to that table's writers.
    fn is_anothers_file(&self, file: &SourceFile) -> bool {
        let is_selected = |path| self.table.could_have(&path, self.session.as_ref());
        self.keeps_others_files
            && self.table.url().is_collection()
            && !Path::parse(format!("{}/{}", self.table.url().prefix(), file.identity.path)).is_ok_and(is_selected)
    }

    /// The ids that an adoption would hand on to copies.
    pub(super) async fn ids_of_copied_files(&self, snapshot: &Arc<Snapshot>) -> Result<Vec<FileId>> {
        let mut survey = Survey::default();
        self.read_footers(snapshot, Purpose::Purge, &mut survey).await?;
        Ok(self.find_originals(snapshot, &mut survey).await?.values().map(|original| original.id).collect())
    }

    /// Reads the footers that `purpose` needs and `survey` lacks, and those of the files whose evidence is outdated.
    /// Returns the positions of the latter.
    async fn read_footers(&self, snapshot: &Snapshot, purpose: Purpose, survey: &mut Survey) -> Result<Vec<usize>> {
        let listing = &snapshot.listing;
        let name_mapping = listing.renaming.as_ref().and_then(|renaming| renaming.name_mapping());
        let (mut outdated, mut unread) = (Vec::new(), Vec::new());
        for (position, file) in
            listing.files.iter().enumerate().filter(|(_, file)| !survey.skipped.contains(&file.identity))
        {
            if survey.footers.get(&file.identity).is_some_and(|read| read.stamp != file.stamp) {
                survey.footers.remove(&file.identity);
                survey.hashes.remove(&file.identity);
            }
            let known = snapshot.source(position);
            let needs_renewal = known.is_some_and(|known| is_outdated(&known.evidence, file, listing, name_mapping));
            outdated.extend(needs_renewal.then_some(position));
            if (known.is_none() || needs_renewal || purpose == Purpose::FullRefresh)
                && !survey.footers.contains_key(&file.identity)
            {
                unread.push(file);
            }
        }
        wait_for_stable_change_times(unread.iter().copied()).await;
        let read = |file| async move { (file, FooterSummary::read(listing, file).await) };
        let reads = unread.into_iter().map(read).collect_vec();
        let concurrency = self.session.config_options().execution.meta_fetch_concurrency.get();
        let mut reads = stream::iter(reads).buffer_unordered(concurrency);
        let skips_unreadable = matches!(purpose, Purpose::Build | Purpose::FullRefresh | Purpose::Purge);
        while let Some((file, summary)) = reads.next().await {
            let failure = match summary {
                Ok(summary) => {
                    survey.footers.insert(file.identity.clone(), summary);
                    None
                }
                Err(error) if ErrorKind::Retry.caused(&error) => None,
                Err(error) if ErrorKind::Damaged.caused(&error) && skips_unreadable => Some(cause(&error)),
                Err(error) => return Err(error),
            };
            survey.tried.insert(file.meta.location.clone(), failure);
        }
        Ok(outdated)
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
            adoption.commit_id = self.commit_metadata(Operation::Abort, "", |_, commit| abort(commit)).await?;
        }
        Ok(adoption)
    }
}

impl Adoption {
    fn nothing() -> Self {
        Self { status: Status::Skipped, files_adopted: 0, rows_adopted: 0, files_removed: 0, commit_id: None }
    }
}

/// Whether the stored lineage can be read. A full refresh does not trust the snapshot's, which may be cached.
async fn is_lineage_readable(snapshot: &Snapshot, purpose: Purpose) -> Result<bool> {
    let Some(lineage) = snapshot.head.commit.lineage.as_ref().filter(|_| snapshot.lineage_problem.is_none()) else {
        return Ok(false);
    };
    Ok(purpose != Purpose::FullRefresh
        || none_if_damaged(snapshot.log.folder.read_uncached::<Lineage>(lineage).await)?.is_some())
}

/// Builds the lineage of the listed files, and advances the commit's counters past the new ones.
fn next_lineage(
    snapshot: &Snapshot,
    footers: &HashMap<FileIdentity, FooterSummary>,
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
        if let Some(known) =
            known.as_ref().filter(|known| purpose != Purpose::Purge || known.has_erased_deletes_of(file))
        {
            files.push(known.clone());
        } else if let Some(footer) = footer.or(known.as_ref().map(FooterSummary::of)) {
            let FooterSummary { rows, checksum: footer_checksum, has_int96, .. } = footer;
            // A map is named for its file's identity, which a file shares with the one that it has overwritten.
            let has_overwritten = known.is_none() && file.stamp.is_some() && recorded.contains(&file.identity);
            let erased_rows = file.deleted_rows.clone().filter(|_| purpose == Purpose::Purge);
            // The map that the file has had until now may hold some bytes of those rows.
            let needs_a_new_map = erased_rows.as_ref().is_some_and(|rows| !rows.is_empty())
                && !known.as_ref().is_some_and(SourceFile::has_erased_rows);
            let seek_map = known.and_then(|known| known.seek_map).filter(|_| !needs_a_new_map);
            files.push(SourceFile {
                id: commit.next_file_id,
                identity: file.identity.clone(),
                first_row_id: commit.next_row_id,
                rows,
                footer_checksum,
                has_int96,
                seek_map: seek_map.or_else(|| (has_overwritten || needs_a_new_map).then(RandomName::new)),
                erased_rows: erased_rows.map(StoredBitmap),
                evidence: collect_evidence(file, &footer, &snapshot.listing),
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
