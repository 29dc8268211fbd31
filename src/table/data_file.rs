//! A table's data files, and what identifies each.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use itertools::Itertools;
use object_store::ObjectMeta;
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

/// Data files in path order. Clones share them, so a format that sees no change returns them in constant time.
#[derive(Debug, Clone)]
pub(crate) struct DataFiles(Arc<[DataFile]>);

impl From<Vec<DataFile>> for DataFiles {
    fn from(mut files: Vec<DataFile>) -> Self {
        files.sort_unstable_by(|a, b| a.meta.location.cmp(&b.meta.location));
        Self(files.into())
    }
}

impl DataFiles {
    /// The union of both lists, by path.
    pub(super) fn merged(&self, other: &Self) -> Self {
        let all = self.iter().merge_by(other.iter(), |a, b| a.meta.location <= b.meta.location);
        Self(all.dedup_by(|a, b| a.meta.location == b.meta.location).cloned().collect())
    }
}

impl Deref for DataFiles {
    type Target = [DataFile];

    fn deref(&self) -> &[DataFile] {
        &self.0
    }
}

impl PartialEq for DataFiles {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}
