//! A table's data files, and what identifies each.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::change_stamp::ChangeStamp;
use super::lossless::Unconvertible;
use super::storage::display_path;
use crate::error::{ErrorKind, cause, failure, find_source};

/// A data file's id. It is never reused: a rewritten or returning file gets a new one. A copy that replaces its
/// original keeps the id.
pub(crate) type FileId = u32;

/// What makes a data file the same file from one listing to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    /// Relative to the table, so that a table can be moved.
    pub path: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// Only on a remote store: a local ETag holds the inode, which changes on a restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub meta: ObjectMeta,
    pub identity: FileIdentity,
    /// Only for a file on the local disk that another program could overwrite.
    pub stamp: Option<ChangeStamp>,
    pub is_local: bool,
    pub partition_values: Vec<ScalarValue>,
    /// The numbers of the file's deleted rows. They are no part of its identity: their entries stay, and each lookup
    /// masks them.
    pub deleted_rows: Option<Arc<RoaringTreemap>>,
    /// Private data of the table's format, such as the log's statistics for the file.
    pub format_data: Option<Arc<dyn Any + Send + Sync>>,
}

impl DataFile {
    /// The file's path, for messages.
    pub fn name(&self) -> String {
        display_path(&self.meta.location, self.is_local)
    }

    /// Adds this file's name to an error from reading it.
    pub fn name_in_error(&self, error: DataFusionError) -> DataFusionError {
        name_file_in_error(&self.name(), error)
    }
}

pub(super) fn name_file_in_error(path: &str, error: DataFusionError) -> DataFusionError {
    let what = format!("cannot read the data file {path}");
    if ErrorKind::Retry.caused(&error) {
        error
    } else if let Some(problem) = find_source::<Unconvertible>(&error) {
        failure!(Invalid, "{what}: {problem}")
    } else if find_source::<object_store::Error>(&error).is_some() {
        // A store failure does not mean that the file is damaged.
        error.context(what)
    } else {
        failure!(Damaged, source: error, "{what}: {}", cause(&error))
    }
}

impl PartialEq for DataFile {
    fn eq(&self, other: &Self) -> bool {
        (&self.meta, &self.partition_values, &self.deleted_rows)
            == (&other.meta, &other.partition_values, &other.deleted_rows)
    }
}

/// A file that is left out of its table, because it is empty or has no footer yet.
#[derive(Debug, Clone)]
pub(crate) struct UnfinishedFile {
    pub file: DataFile,
    /// Whether the table has been seen to have a whole file at its path.
    pub was_whole: bool,
}

impl UnfinishedFile {
    /// How long after its last write a file with no footer is taken to be unfinished, and not damaged.
    pub(super) const GRACE: TimeDelta = TimeDelta::minutes(10);

    pub fn is_recent(modified: DateTime<Utc>) -> bool {
        Utc::now() - modified < Self::GRACE
    }
}

/// Ignores the file's size and time, so that a table stays the same while the file grows.
impl PartialEq for UnfinishedFile {
    fn eq(&self, other: &Self) -> bool {
        let key = |Self { file, was_whole }: &Self| (file.meta.location.clone(), file.meta.size == 0, *was_whole);
        key(self) == key(other)
    }
}

/// Data files in path order. Clones share them, so a format that sees no change returns them in constant time.
#[derive(Debug, Clone, Default)]
pub(crate) struct DataFiles {
    whole: Arc<[DataFile]>,
    pub unfinished: Arc<[UnfinishedFile]>,
}

impl From<Vec<DataFile>> for DataFiles {
    fn from(mut files: Vec<DataFile>) -> Self {
        files.sort_unstable_by(|a, b| a.meta.location.cmp(&b.meta.location));
        Self { whole: files.into(), unfinished: Arc::default() }
    }
}

impl DataFiles {
    /// The union of both lists. Where both have a path, it has this list's file.
    pub(super) fn merged(&self, other: &Self) -> Self {
        let all = self.iter().merge_by(other.iter(), |a, b| a.meta.location <= b.meta.location);
        let unfinished = self.unfinished.iter().chain(other.unfinished.iter());
        Self {
            whole: all.dedup_by(|a, b| a.meta.location == b.meta.location).cloned().collect(),
            unfinished: unfinished.unique_by(|unfinished| &unfinished.file.meta.location).cloned().collect(),
        }
    }

    pub(super) fn with_unfinished(self, unfinished: Vec<UnfinishedFile>) -> Self {
        Self { unfinished: unfinished.into(), ..self }
    }

    pub(super) fn position_of(&self, path: &Path) -> Option<usize> {
        self.binary_search_by(|file| file.meta.location.cmp(path)).ok()
    }
}

impl Deref for DataFiles {
    type Target = [DataFile];

    fn deref(&self) -> &[DataFile] {
        &self.whole
    }
}

impl PartialEq for DataFiles {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.whole, &other.whole) || self.whole == other.whole) && self.unfinished == other.unfinished
    }
}
