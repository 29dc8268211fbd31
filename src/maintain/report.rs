//! What each operation says that it did.

use crate::store::CleanPolicy;

/// The outcome of an operation, as the `status` column spells it in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// An index or savepoint was made.
    Created,
    /// An index or savepoint was removed.
    Dropped,
    /// An index caught up with the table.
    Refreshed,
    /// An index's files were merged.
    Optimized,
    /// An index's options, or the table's clean policy, changed.
    Altered,
    /// The indexes went back to a savepoint.
    Restored,
    /// Files were given ids, or ids of files that are gone were retired.
    Adopted,
    /// The adoption was undone.
    Aborted,
    /// Old files were deleted.
    Cleaned,
    /// Nothing was written: the report says what would be.
    DryRun,
    /// There was nothing to do.
    Skipped,
    /// Every trace of rows that the table no longer has was erased.
    Purged,
    /// An index took the place of another of its name.
    Replaced,
}

/// What creating, refreshing, optimizing or altering an index did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexChange {
    /// The index's name.
    pub index: String,
    /// [`Status::Skipped`] if there was nothing to do.
    pub status: Status,
    /// Data files that were read.
    pub files_indexed: u64,
    /// Data files that the index covered, and that are gone.
    pub files_removed: u64,
    /// Entries made from the data files that were read.
    pub entries_added: u64,
    /// Entries of the data files that are gone.
    pub entries_removed: u64,
    /// Index files that were written.
    pub index_files_written: u64,
    /// Index files that the new state no longer needs. The cleaner deletes them later.
    pub index_files_replaced: u64,
    /// The size of the index files that were written.
    pub bytes_written: u64,
    /// The commit that was made, if any.
    pub commit_id: Option<u64>,
    /// What more a refresh could do. It is logged only for one that the user asked for.
    pub(crate) advice: Option<String>,
}

impl IndexChange {
    pub(crate) fn log_advice(&self) {
        if let Some(advice) = &self.advice {
            log::warn!("index {}: {advice}", self.index);
        }
    }

    pub(super) fn new(index: &str, status: Status) -> Self {
        Self {
            index: index.into(),
            status,
            files_indexed: 0,
            files_removed: 0,
            entries_added: 0,
            entries_removed: 0,
            index_files_written: 0,
            index_files_replaced: 0,
            bytes_written: 0,
            commit_id: None,
            advice: None,
        }
    }
}

/// What adopting a table, or undoing that, did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adoption {
    /// [`Status::Adopted`], [`Status::Aborted`], [`Status::DryRun`] or [`Status::Skipped`].
    pub status: Status,
    /// Data files that were given ids.
    pub files_adopted: u64,
    /// The rows of those files.
    pub rows_adopted: u64,
    /// Files whose ids were retired.
    pub files_removed: u64,
    /// The last commit that was made, if any.
    pub commit_id: Option<u64>,
}

/// What the cleaner deleted, or would delete.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CleanReport {
    /// [`Status::Cleaned`], [`Status::DryRun`] or [`Status::Skipped`].
    pub status: Status,
    /// The policy that was applied.
    pub policy: CleanPolicy,
    /// Each file's path in the index folder, and its size.
    pub files: Vec<(String, u64)>,
    /// The commit that was made, if any.
    pub commit_id: Option<u64>,
}

/// What a purge erased, or would erase.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PurgeReport {
    /// [`Status::Purged`], [`Status::DryRun`] or [`Status::Skipped`].
    pub status: Status,
    /// The indexes that held values of rows that are gone.
    pub indexes_rewritten: Vec<String>,
    /// The savepoints that held such values, and so can no longer be restored.
    pub savepoints_dropped: Vec<String>,
    /// The files deleted from the index folder. A dry run counts every file of an index that it would rewrite.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The commit that was made, if any.
    pub commit_id: Option<u64>,
}

/// How an index compares with the data files that it covers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The index's name.
    pub index: String,
    /// Data files that were compared.
    pub files_checked: u64,
    /// Entries of those files that were read from the index.
    pub entries_checked: u64,
    /// Rows that should have an entry and have none.
    pub missing: u64,
    /// Entries for which there is no such row, or a second entry for one row.
    pub extra: u64,
    /// Entries whose values differ from their row's.
    pub wrong: u64,
    /// One line for each stored file that is corrupt or gone.
    pub damage: Vec<String>,
}

impl Verification {
    /// Whether nothing is damaged, missing, extra or wrong.
    pub fn is_ok(&self) -> bool {
        self.damage.is_empty() && self.missing + self.extra + self.wrong == 0
    }
}
