//! Savepoints: commits that the cleaner keeps whole, and that the indexes can go back to.

use datafusion::error::Result;
use itertools::Itertools;

use super::Maintainer;
use crate::error::{bail, cause, failure};
use crate::store::{Commit, FileKind, Log, Manifest, Operation};

impl Maintainer {
    /// Saves the head under `name`. Returns the number of the commit that records this.
    pub async fn create_savepoint(&self, name: &str) -> Result<Option<u64>> {
        self.commit_metadata(Operation::CreateSavepoint, name, |head, commit| {
            if name.is_empty() || name.contains(',') {
                bail!(Invalid, "a savepoint's name cannot be empty or hold a comma");
            }
            if head.commit.id == 0 {
                bail!(
                    NotFound,
                    "table {} has no commit to save: create an index, or CALL adopt, first",
                    self.table_name
                );
            }
            if commit.savepoints.insert(name.into(), head.commit.id).is_some() {
                bail!(
                    AlreadyExists,
                    "table {} already has a savepoint named {name}: drop it, or choose another name",
                    self.table_name
                );
            }
            Ok(true)
        })
        .await
    }

    pub async fn drop_savepoint(&self, name: &str) -> Result<Option<u64>> {
        self.commit_metadata(Operation::DropSavepoint, name, |_, commit| {
            self.saved_id(commit, name)?;
            Ok(commit.savepoints.remove(name).is_some())
        })
        .await
    }

    /// Restores a savepoint's indexes. The lineage is not restored, so that no id is revived (rule 3).
    pub async fn restore_savepoint(&self, name: &str) -> Result<Option<u64>> {
        let log = self.log().await?;
        let head = log.head().await?;
        head.check_format()?;
        let id = self.saved_id(&head.commit, name)?;
        let saved = async {
            let entry = head.file_of(id);
            let saved = log.read(entry.ok_or_else(|| failure!(Damaged, "its commit, {id}, is gone"))?).await?;
            check_files(&log, &saved).await.map(|()| saved)
        };
        let saved = saved.await.map_err(|error| {
            failure!(Damaged, source: error, "cannot restore savepoint {name} of {}: {}", self.table_name, cause(&error))
        })?;
        self.commit_metadata(Operation::RestoreSavepoint, name, |_, commit| {
            if self.saved_id(commit, name)? != id {
                bail!(Retry, "savepoint {name} was replaced while it was being restored: retry the statement");
            }
            commit.copy_indexes_from(&saved);
            Ok(true)
        })
        .await
    }

    fn saved_id(&self, commit: &Commit, name: &str) -> Result<u64> {
        commit.savepoints.get(name).copied().ok_or_else(|| {
            let known = match commit.savepoints.keys().join(", ") {
                names if names.is_empty() => "it has none".into(),
                names => format!("it has {names}"),
            };
            failure!(NotFound, "table {} has no savepoint named {name}: {known}", self.table_name)
        })
    }
}

async fn check_files(log: &Log, commit: &Commit) -> Result<()> {
    let present = log.folder.names(FileKind::Segment).await?;
    for record in commit.readable_indexes().collect_vec() {
        let manifest: Manifest = log.folder.read_uncached(&record.manifest).await?;
        if let Some(lost) = manifest.segments.iter().find(|segment| !present.contains(&segment.name)) {
            return Err(log.folder.damaged(&log.folder.file(FileKind::Segment, &lost.name), "it is missing"));
        }
    }
    Ok(())
}
