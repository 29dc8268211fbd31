//! The cleaner: it deletes index files and commits, and never a data file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::error::Result;
use object_store::ObjectMeta;

use super::attempts::Attempts;
use super::retention::{CommitState, kept};
use super::{CleanReport, Maintainer, Status};
use crate::error::{ErrorKind, cause};
use crate::store::{
    CleanMode, CleanPolicy, Commit, FileKind, Head, Lineage, Log, Manifest, Operation, RandomName, StagedFile,
    seek_map_name,
};

/// How long a file that no commit names is kept, since a build may yet commit it (rule 6).
const ORPHAN_GRACE: TimeDelta = TimeDelta::hours(24);

impl Maintainer {
    /// Cleans by `policy`, or else by the table's own.
    pub async fn clean(&self, policy: Option<CleanPolicy>, dry_run: bool) -> Result<CleanReport> {
        let log = self.log().await?;
        let mut attempts = Attempts::new();
        loop {
            let head = log.head().await?;
            let mut commit = head.next(Operation::Clean, "")?;
            let policy = policy.unwrap_or(commit.clean_policy).check()?;
            let garbage = find_garbage(&log, &head, policy).await?;
            let mut staged = log.folder.staged_files();
            staged.retain(|file| Utc::now() - DateTime::<Utc>::from(file.modified) > ORPHAN_GRACE);
            let relative = |file: &ObjectMeta| log.folder.relative(&file.location).to_owned();
            let mut report = CleanReport {
                status: if dry_run { Status::DryRun } else { Status::Skipped },
                policy,
                files: garbage.iter().flatten().map(|file| (relative(file), file.size)).collect(),
                commit_id: None,
            };
            report.files.extend(staged.iter().map(|file| (file.name.clone(), file.size)));
            if dry_run || report.files.is_empty() {
                return Ok(report);
            }
            let bytes: u64 = report.files.iter().map(|(_, bytes)| bytes).sum();
            commit.detail = format!("{policy}: {} files, {bytes} bytes", report.files.len());
            // Rule 6: once this commit stands, no savepoint or restore can reach what is deleted.
            if self.try_commit(&log, &commit).await? {
                for files in garbage {
                    log.folder.delete(files).await?;
                }
                staged.iter().try_for_each(StagedFile::delete).map_err(|error| log.folder.unwritable(error))?;
                report.status = Status::Cleaned;
                report.commit_id = Some(commit.id);
                return Ok(report);
            }
            attempts.wait().await?;
        }
    }

    /// Runs the table's own policy, if a commit was made. The commit stands even if this fails.
    pub(super) async fn clean_after(&self, commit_id: Option<u64>) {
        if commit_id.is_none() || !self.cleans {
            return;
        }
        let this = self.clone();
        let clean = async move {
            if let Err(error) = this.clean(None, false).await {
                log::warn!("cannot clean the old index files of {}: {}", this.table_name, cause(&error));
            }
        };
        match self.clean_policy().await.map_or(CleanMode::Inline, |(_, mode)| mode) {
            CleanMode::Inline => clean.await,
            CleanMode::Background => drop(tokio::spawn(clean)),
            CleanMode::Off => {}
        }
    }

    /// For each index, the bytes of the segments that only earlier commits name, and that have not been deleted.
    pub async fn retained_bytes(&self) -> Result<HashMap<String, u64>> {
        let log = self.log().await?;
        let history = history(&log, &log.head().await?).await?;
        let Some((head, earlier)) = history.split_first() else {
            return Ok(HashMap::new());
        };
        let listed = log.folder.list(FileKind::Segment).await?;
        let name_and_size =
            |file: &ObjectMeta| Some((log.folder.name_of(FileKind::Segment, &file.location)?, file.size));
        let mut uncounted: HashMap<_, _> = listed.iter().filter_map(name_and_size).collect();
        for current in head.files() {
            uncounted.remove(&current);
        }
        let mut retained = HashMap::new();
        for (index, manifest) in earlier.iter().flat_map(|state| &state.manifests) {
            let bytes = manifest.segments.iter().filter_map(|segment| uncounted.remove(&segment.name));
            *retained.entry(index.clone()).or_default() += bytes.sum::<u64>();
        }
        Ok(retained)
    }

    pub async fn clean_policy(&self) -> Result<(CleanPolicy, CleanMode)> {
        let commit = self.log().await?.head().await?.commit;
        Ok((commit.clean_policy, commit.clean_mode))
    }

    pub async fn set_clean_policy(&self, policy: CleanPolicy, mode: CleanMode) -> Result<Option<u64>> {
        policy.check()?;
        let detail = format!("{policy}, {mode}");
        // Setting a policy does not run it.
        let this = Self { cleans: false, ..self.clone() };
        this.commit_metadata(Operation::SetCleanPolicy, &detail, |head, commit| {
            commit.clean_policy = policy;
            commit.clean_mode = mode;
            Ok((head.commit.clean_policy, head.commit.clean_mode) != (policy, mode))
        })
        .await
    }
}

/// Lists the files to delete, in rounds. Each round's files are named by the next round's, so another clean can finish
/// one that was interrupted.
async fn find_garbage(log: &Log, head: &Head, policy: CleanPolicy) -> Result<Vec<Vec<ObjectMeta>>> {
    if head.commit.id == 0 {
        return Ok(Vec::new());
    }
    let history = history(log, head).await?;
    let now = Utc::now();
    let kept = kept(&history, policy, now);
    let named: HashSet<RandomName> = history.iter().flat_map(CommitState::files).collect();
    // If an index cannot be parsed, any file might belong to it.
    let is_readable =
        |state: &CommitState| state.commit.index_names().all(|name| matches!(state.commit.index(name), Some(Ok(_))));
    let knows_all = history.iter().filter(|state| kept.commits.contains(&state.commit.id)).all(is_readable);

    let mut rounds = vec![maps_of_retired_files(log, &head.commit).await?];
    for kind in [FileKind::Segment, FileKind::Manifest, FileKind::Lineage] {
        let mut files = log.folder.list(kind).await?;
        files.retain(|file| match log.folder.name_of(kind, &file.location) {
            Some(name) if kept.files.contains(&name) => false,
            Some(_) if !knows_all && kind != FileKind::Lineage => false,
            Some(name) => named.contains(&name) || now - file.last_modified > ORPHAN_GRACE,
            None => false,
        });
        // Oldest first. In the order of their random names, no interrupted clean could be repeated.
        files.sort_by_key(|file| (file.last_modified, file.location.clone()));
        rounds.push(files);
    }
    // Only an interrupted cluster build leaves notes, so a clean with nothing else to do does not list them.
    if rounds.iter().any(|files| !files.is_empty()) {
        let mut notes = log.folder.list(FileKind::TaskNote).await?;
        notes.retain(|file| {
            log.folder.name_of(FileKind::TaskNote, &file.location).is_some() && now - file.last_modified > ORPHAN_GRACE
        });
        rounds.push(notes);
    }
    let is_expired = |id: &u64| {
        *id < head.commit.id && !kept.commits.contains(id) && !head.commit.savepoints.values().any(|saved| saved == id)
    };
    rounds.push(head.files.iter().filter(|file| is_expired(&file.id)).map(|file| file.meta.clone()).collect());
    Ok(rounds)
}

/// Lists the seek maps of retired files. A file gets its id before its map (rule 1), so no running build owns one of
/// these.
async fn maps_of_retired_files(log: &Log, head: &Commit) -> Result<Vec<ObjectMeta>> {
    let mut maps = log.folder.list(FileKind::SeekMap).await?;
    let lineage = match &head.lineage {
        Some(lineage) if !maps.is_empty() => none_if_damaged(log.folder.read::<Lineage>(lineage, &log.cache).await)?,
        _ => Some(Default::default()),
    };
    let Some(lineage) = lineage else {
        return Ok(Vec::new());
    };
    let wanted: HashSet<_> = lineage.files.iter().map(seek_map_name).collect();
    maps.retain(|map| log.folder.name_of(FileKind::SeekMap, &map.location).is_some_and(|name| !wanted.contains(&name)));
    maps.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    Ok(maps)
}

pub(super) fn none_if_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if ErrorKind::Damaged.caused(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Loads the readable commits, newest first.
async fn history(log: &Log, head: &Head) -> Result<Vec<CommitState>> {
    let mut history: Vec<CommitState> = Vec::new();
    for entry in head.files.iter().rev().filter(|file| file.id <= head.commit.id) {
        let Some(commit) = none_if_damaged(log.read(entry).await)? else {
            continue;
        };
        // A stalled writer took a freed number, and is about to commit the same files again (rule 5).
        if history.iter().any(|later| later.commit.conflicts_with(&commit)) {
            continue;
        }
        history.push(load_state(log, commit).await?);
    }
    Ok(history)
}

pub(super) async fn load_state(log: &Log, commit: Arc<Commit>) -> Result<CommitState> {
    let mut manifests = BTreeMap::new();
    for name in commit.index_names() {
        if let Some(Ok(record)) = commit.index(name) {
            let manifest = none_if_damaged(log.folder.read::<Manifest>(&record.manifest, &log.cache).await)?;
            manifests.extend(manifest.map(|manifest| (name.to_owned(), manifest)));
        }
    }
    Ok(CommitState { commit, manifests })
}
