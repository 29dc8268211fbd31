//! A table's data files at one moment.

use std::any::Any;
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::change_stamp::ChangeStamp;
use super::format::{Location, Renaming, Table, WantedFiles};
use super::spool::Spool;
use super::storage::{Store, display_path};
use crate::error::{ErrorKind, IndexError};

/// The folder, under a table, that holds its indexes.
pub(crate) const INDEX_FOLDER: &str = "_indexes";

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

/// A table's data files at one moment.
#[derive(Debug)]
pub(crate) struct Listing {
    pub store: Store,
    pub is_local: bool,
    /// Whether the files' page indexes may be used, as `enable_page_index` says.
    pub trusts_page_index: bool,
    pub files: DataFiles,
    /// `Some` for a [`Versioned`](super::format::Versioned) table.
    pub renaming: Option<Arc<dyn Renaming>>,
    /// The partition values of all the files, in order, once a filter has needed them.
    pub(super) partition_values: OnceLock<RecordBatch>,
    /// The first file that a read has found to differ from this listing.
    changed: OnceLock<Path>,
    /// Set once a later listing has found subfolders other than the index folder.
    subfolders: OnceLock<()>,
    /// Set only on a writer's listing, and alive only while its statement runs.
    spool: OnceLock<Weak<Spool>>,
}

/// A data file that has an id.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedFile {
    /// The file's position in the listing.
    pub position: usize,
    pub id: FileId,
}

impl Listing {
    pub async fn read(table: &Arc<dyn Table>, location: &Location, session: &dyn Session) -> Result<Self> {
        Ok(Self::of(table.files(location, session).await?, table, location, session))
    }

    /// Lists the same table again. The result has at least the `wanted` files.
    pub async fn read_again(
        &self,
        wanted: WantedFiles<'_>,
        table: &Arc<dyn Table>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<Self> {
        Ok(Self::of(table.relist_files(self, wanted, location, session).await?, table, location, session))
    }

    /// A listing for reading files that are not yet known to be a table's.
    pub(super) fn of_files(files: DataFiles, store: Store) -> Self {
        Self {
            is_local: store.is_local(),
            store,
            trusts_page_index: false,
            files,
            renaming: None,
            partition_values: OnceLock::new(),
            changed: OnceLock::new(),
            subfolders: OnceLock::new(),
            spool: OnceLock::new(),
        }
    }

    fn of(files: DataFiles, table: &Arc<dyn Table>, location: &Location, session: &dyn Session) -> Self {
        Self {
            trusts_page_index: table.trusts_page_index(session),
            renaming: table.versioned().map(|log| log.renaming()),
            ..Self::of_files(files, location.store.clone())
        }
    }

    pub fn read_through(&self, spool: &Arc<Spool>) {
        self.spool.get_or_init(|| Arc::downgrade(spool));
    }

    pub(super) fn spool(&self) -> Option<Arc<Spool>> {
        self.spool.get()?.upgrade()
    }

    /// Whether the table's own log lists the files. A path and size then identify a file's content.
    pub fn is_versioned(&self) -> bool {
        self.renaming.is_some()
    }

    pub(super) fn has_folder(&self, folder: &Path) -> bool {
        let prefix = format!("{folder}/");
        let first = self.files.partition_point(|file| file.meta.location.as_ref() < prefix.as_str());
        self.files.get(first).is_some_and(|file| file.meta.location.as_ref().starts_with(&prefix))
    }

    /// Whether the table's folder seems to hold only files, and the index folder.
    pub(super) fn is_flat(&self) -> bool {
        self.subfolders.get().is_none() && self.files.iter().all(|file| !file.identity.path.contains('/'))
    }

    pub(super) fn note_subfolders(&self) {
        self.subfolders.get_or_init(|| ());
    }

    pub fn find(&self, path: &Path) -> Option<&DataFile> {
        let position = self.files.binary_search_by(|file| file.meta.location.cmp(path)).ok()?;
        Some(&self.files[position])
    }

    /// Whether a read has found a file to differ from this listing.
    pub fn is_outdated(&self) -> bool {
        self.changed.get().is_some()
    }

    pub(super) fn changed_file(&self) -> Option<&Path> {
        self.changed.get()
    }

    pub(super) fn note_change(&self, path: &Path) {
        self.changed.get_or_init(|| path.clone());
    }

    /// The error for a read that has found `path` to differ from this listing.
    pub(super) fn changed(&self, path: &Path) -> IndexError {
        let path = self.store.show(path);
        match self.is_versioned() {
            true => ErrorKind::NotFound.error(format!(
                "this version of the table has the file {path}, which is gone or has been overwritten: \
                 if VACUUM or the expiry of snapshots removed it, read a later version"
            )),
            false => ErrorKind::Retry.error(format!(
                "the data file {path} was changed or removed after the table was listed: retry the statement"
            )),
        }
    }
}
