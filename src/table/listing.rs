//! A table's data files at one moment.

use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock, Weak};

use chrono::{TimeDelta, Utc};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::parquet::file::metadata::ParquetMetaData;
use object_store::path::Path;
use tokio::runtime::Handle;

use super::data_file::{DataFile, DataFiles, FileId, UnfinishedFile};
use super::partitions::{PartitionFilter, Partitions};
use super::spool::Spool;
use super::storage::Store;
use crate::definition::TableColumns;
use crate::error::{ErrorKind, IndexError};

/// The folder, under a table, that holds its indexes.
pub(crate) const INDEX_FOLDER: &str = "_indexes";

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
    /// Set once a filter has needed them.
    partitions: OnceLock<Partitions>,
    /// The first file that a read has found to differ from this listing.
    changed: OnceLock<Path>,
    /// Set once a later listing has found subfolders other than the index folder.
    subfolders: OnceLock<()>,
    /// Set only on a writer's listing, and alive only while its statement runs.
    spool: OnceLock<Weak<Spool>>,
    /// The runtime that the store's requests must run on, if the reader has another.
    pub(super) store_runtime: Option<Handle>,
}

/// A data file that has an id.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedFile {
    /// The file's position in the listing.
    pub position: usize,
    pub id: FileId,
}

impl Listing {
    /// A listing for reading files that are not yet known to be a table's.
    pub(super) fn of_files(files: DataFiles, store: Store) -> Self {
        Self {
            is_local: store.is_local(),
            store,
            trusts_page_index: false,
            files,
            renaming: None,
            partitions: OnceLock::new(),
            changed: OnceLock::new(),
            subfolders: OnceLock::new(),
            spool: OnceLock::new(),
            store_runtime: None,
        }
    }

    /// A listing of just the files at the ascending `positions`, to be read from another runtime than `store_runtime`.
    pub fn subset(&self, positions: &[usize], store_runtime: Option<Handle>) -> Self {
        let files: Vec<_> = positions.iter().map(|&position| self.files[position].clone()).collect();
        Self {
            trusts_page_index: self.trusts_page_index,
            renaming: self.renaming.clone(),
            store_runtime,
            ..Self::of_files(files.into(), self.store.clone())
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

    /// The ascending positions of the files that pass `filter`, with these values for its parameters.
    pub fn files_passing(&self, filter: &PartitionFilter, parameters: &[ScalarValue]) -> Result<Vec<usize>> {
        self.partitions.get_or_init(|| Partitions::of(&self.files)).passing(&self.files, filter, parameters)
    }

    /// Keeps the `positions` whose files pass `condition`, which reads only partition columns.
    pub(super) fn filter_by_partition(
        &self,
        mut positions: Vec<usize>,
        condition: &Expr,
        table: &TableColumns,
        props: &ExecutionProps,
    ) -> Result<Vec<usize>> {
        let passing = self.files_passing(&PartitionFilter::try_new(condition, table, props)?, &[])?;
        positions.retain(|position| passing.binary_search(position).is_ok());
        Ok(positions)
    }

    pub fn find(&self, path: &Path) -> Option<&DataFile> {
        Some(&self.files[self.files.position_of(path)?])
    }

    /// The position of `file`, which comes from another listing, if its stored rows are sure to be the same here.
    pub fn position_of_unchanged(&self, file: &DataFile) -> Option<usize> {
        self.files.position_of(&file.meta.location).filter(|&position| {
            let own = &self.files[position];
            (&own.identity, own.stamp, &own.partition_values) == (&file.identity, file.stamp, &file.partition_values)
        })
    }

    /// Whether a read has found a file to differ from this listing, or an unfinished file has run out of time.
    pub fn is_outdated(&self) -> bool {
        let is_overdue = |UnfinishedFile { file, .. }: &UnfinishedFile| {
            file.meta.size > 0 && !UnfinishedFile::is_recent(file.meta.last_modified)
        };
        self.changed.get().is_some() || self.files.unfinished.iter().any(is_overdue)
    }

    /// Fails if an unfinished file has replaced a whole one, whose rows a query would otherwise miss in silence.
    /// `was_indexed` says whether the indexes know of a file at this relative path.
    pub fn check_unfinished(&self, was_indexed: impl Fn(&str) -> bool) -> Result<()> {
        /// A writer that has paused for longer is not waited for.
        const PAUSE: TimeDelta = TimeDelta::seconds(2);
        let mut unfinished = self.files.unfinished.iter();
        let Some(UnfinishedFile { file, .. }) =
            unfinished.find(|own| own.was_whole || was_indexed(&own.file.identity.path))
        else {
            return Ok(());
        };
        let problem = if file.meta.size == 0 { "is empty" } else { "has no footer" };
        let error = ErrorKind::Damaged.error(format!(
            "cannot read the data file {}: it was whole, and now {problem}: wait for its writer, or restore or remove it",
            file.name()
        ));
        Err(if Utc::now() - file.meta.last_modified < PAUSE { error.with_source(FileInFlux) } else { error }.into())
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
            false => ErrorKind::Retry
                .error(format!(
                    "the data file {path} was changed or removed after the table was listed: retry the statement"
                ))
                .with_source(FileInFlux),
        }
    }
}

/// The source of an error that another run of the query may well not have, since a data file was being changed.
#[derive(Debug)]
pub(crate) struct FileInFlux;

impl fmt::Display for FileInFlux {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("another program is changing the file")
    }
}

impl std::error::Error for FileInFlux {}

/// Renames the columns in a file's footer to the table's names, so that every reader can match columns by name.
pub(crate) trait Renaming: Debug + Send + Sync {
    /// Identifies this renaming in cache keys.
    fn fingerprint(&self) -> u64;

    fn rename(&self, footer: &ParquetMetaData, file: &DataFile) -> Result<ParquetMetaData>;

    /// A stable hash of the table's name mapping, which finds the columns of files that have no field ids. `None` if
    /// it has none.
    fn name_mapping(&self) -> Option<u64>;

    /// A stable hash of the column that each of a file's fields maps to. `None` if field ids alone decide that.
    fn mapped_fields(&self, footer: &ParquetMetaData) -> Result<Option<u64>>;

    /// A stable hash of a file's partition values, as the log gives them. `None` if it gives none.
    fn partition_hash(&self, file: &DataFile) -> Option<u64>;
}
