//! The folder that holds a table's log and index files.

mod access;
mod disk;
mod document;
mod upload;

use std::collections::HashSet;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use url::Url;

use crate::config::{IndexConfig, root_url};
use crate::error::{BoxedError, cause, failure, join_error};
use crate::random::random;
use crate::table::{DataFile, INDEX_FOLDER, Location, Store, Table, read_file_start, read_small_file, store_name};

pub(crate) use disk::StagedFile;
pub(crate) use document::{Changes, Document, DocumentRef};
pub(crate) use upload::{NewFiles, Upload, Writers, join_task};

/// The folder, under an index folder, that holds the commits.
const LOG_FOLDER: &str = "log";

/// 32 hex digits, random or a hash. Stored files refer to each other only by these, so no stored text can
/// lead outside the folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RandomName(String);

impl RandomName {
    pub fn new() -> Self {
        random().into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<u128> for RandomName {
    fn from(number: u128) -> Self {
        Self(format!("{number:032x}"))
    }
}

impl TryFrom<String> for RandomName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then_some(Self(name)).ok_or("a name must be 32 hex digits")
    }
}

/// The kinds of file beside the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Segment,
    Manifest,
    Lineage,
    SeekMap,
    /// A cluster task's message to its client.
    TaskNote,
}

impl FileKind {
    pub const ALL: [Self; 5] = [Self::Segment, Self::Manifest, Self::Lineage, Self::SeekMap, Self::TaskNote];

    /// The file extension. It is never `.parquet`, which other tools would read as data.
    fn extension(self) -> &'static str {
        match self {
            Self::Segment => "dfi",
            Self::Manifest | Self::Lineage | Self::TaskNote => "json",
            Self::SeekMap => "dfs",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Segment => "segments",
            Self::Manifest => "manifests",
            Self::Lineage => "lineage",
            Self::SeekMap => "seek",
            Self::TaskNote => "tasks",
        }
    }
}

/// The folder that `index.root` names.
pub(crate) struct IndexRoot {
    url: ListingTableUrl,
    pub store: Store,
}

impl IndexRoot {
    pub fn of(session: &dyn Session) -> Result<Option<Self>> {
        let Some(root) = &IndexConfig::of(session.config_options()).root else {
            return Ok(None);
        };
        let url = root_url(root)?;
        let store = Store::of(&url, session).map_err(|error| {
            failure!(Invalid, source: error, "index.root is {url}, which has no object store: register one, or change it")
        })?;
        Ok(Some(Self { url, store }))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct IndexFolder {
    pub store: Store,
    pub path: Path,
    store_url: Url,
}

impl IndexFolder {
    pub fn of(table: &Arc<dyn Table>, location: &Location, session: &dyn Session) -> Result<Self> {
        let Some(IndexRoot { url: root, store }) = IndexRoot::of(session)? else {
            let shared = location.folder.clone().join(INDEX_FOLDER);
            let path = match &location.selector {
                Some(selector) => shared.join("tables").join(folder_name(selector, selector)),
                None => shared,
            };
            return Ok(Self::beside(table.url(), &location.store, path));
        };
        let selector = location.selector.as_deref();
        let whole =
            format!("{}/{}/{}", store_name(table.url().get_url()), location.folder, selector.unwrap_or_default());
        let label = selector.or(location.folder.filename()).unwrap_or_default();
        // Keep the usual folder name, so that listings skip it even inside a table.
        Ok(Self::beside(&root, &store, root.prefix().clone().join(INDEX_FOLDER).join(folder_name(label, &whole))))
    }

    /// The index folder of a table that is the whole folder at `url`. `None` if the URL alone does not determine it.
    pub fn of_folder(url: &ListingTableUrl, session: &dyn Session) -> Option<Self> {
        let has_no_root = IndexConfig::of(session.config_options()).root.is_none();
        (has_no_root && url.is_collection() && url.get_glob().is_none()).then_some(())?;
        Some(Self::beside(url, &Store::of(url, session).ok()?, url.prefix().clone().join(INDEX_FOLDER)))
    }

    /// The index folder at `path`, in the `store` of the table at `url`.
    pub fn beside(url: &ListingTableUrl, store: &Store, path: Path) -> Self {
        Self { store: store.clone(), path, store_url: AsRef::<Url>::as_ref(&url.object_store()).clone() }
    }

    /// Another index folder in the same store.
    pub fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    /// Whether the folder is on the local disk and has no log. This check spares a query the store's switch to another
    /// thread.
    pub fn has_no_log_on_disk(&self) -> bool {
        self.store.on_disk(&self.path).is_some_and(|path| matches!(path.join(LOG_FOLDER).try_exists(), Ok(false)))
    }

    pub fn is_local(&self) -> bool {
        self.store_url.scheme() == "file"
    }

    pub fn is_on_http(&self) -> bool {
        matches!(self.store_url.scheme(), "http" | "https")
    }

    fn subfolder(&self, kind: FileKind) -> Path {
        self.path.clone().join(kind.folder())
    }

    pub fn log_folder(&self) -> Path {
        self.path.clone().join(LOG_FOLDER)
    }

    pub async fn list(&self, kind: FileKind) -> Result<Vec<ObjectMeta>> {
        Ok(self.store.list_with_delimiter(Some(&self.subfolder(kind))).await?.objects)
    }

    /// Lists the names of our files of one kind.
    pub async fn names(&self, kind: FileKind) -> Result<HashSet<RandomName>> {
        Ok(self.list(kind).await?.iter().filter_map(|file| self.name_of(kind, &file.location)).collect())
    }

    /// Lists every file at any depth, ours or not. Empty files are skipped as folder markers, unless they have one of
    /// our names.
    pub async fn list_all(&self) -> Result<Vec<ObjectMeta>> {
        let mut files: Vec<ObjectMeta> = self.store.list(Some(&self.path)).try_collect().await?;
        files.retain(|file| file.size > 0 || self.name_of_any_kind(&file.location).is_some());
        Ok(files)
    }

    /// Deletes `files`. One that is already gone is not an error.
    pub async fn delete(&self, files: Vec<ObjectMeta>) -> Result<()> {
        let paths = stream::iter(files).map(|file| Ok(file.location)).boxed();
        let deletions = self.store.delete_stream(paths).map(|deleted| match deleted {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unwritable(error)),
        });
        deletions.try_collect().await
    }

    /// The part of `path` after this folder.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().get(self.path.as_ref().len() + 1..).unwrap_or_default()
    }

    /// Lists the temporary files on the local disk, of writers that were killed or are still running.
    pub fn staged_files(&self) -> Vec<StagedFile> {
        let subfolders = FileKind::ALL.map(FileKind::folder).into_iter().chain([LOG_FOLDER]);
        let Some(folder) = self.store.on_disk(&self.path) else {
            return Vec::new();
        };
        subfolders.flat_map(|subfolder| disk::staged_files(&folder, subfolder)).collect()
    }

    /// Reads a whole file. Fails as `Damaged` if it is missing.
    pub async fn get(&self, path: &Path) -> Result<Bytes> {
        if let Some(bytes) = self.store.on_disk(path).and_then(|path| read_small_file(&path)) {
            return Ok(bytes);
        }
        match async { self.store.get(path).await?.bytes().await }.await {
            Err(error @ object_store::Error::NotFound { .. }) => Err(self.missing(path, error)),
            other => Ok(other?),
        }
    }

    /// Reads the first `limit` bytes of a file, or all of a shorter one. Fails as `Damaged` if it is missing or empty.
    pub async fn get_start(&self, path: &Path, limit: u64) -> Result<Bytes> {
        if let Some(bytes) = self.store.on_disk(path).and_then(|path| read_file_start(&path, limit)) {
            return Ok(bytes);
        }
        match self.store.get_range(path, 0..limit).await {
            Ok(bytes) => Ok(bytes),
            Err(error @ object_store::Error::NotFound { .. }) => Err(self.missing(path, error)),
            // An empty file has no range to give.
            Err(_) if self.store.head(path).await.is_ok_and(|file| file.size == 0) => {
                Err(self.damaged(path, "it is empty"))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.store.put(path, bytes.into()).await.map_err(|error| self.unwritable(error))?;
        self.make_durable(path).await
    }

    pub fn file(&self, kind: FileKind, name: &RandomName) -> Path {
        self.subfolder(kind).join(format!("{}.{}", name.0, kind.extension()))
    }

    /// The name from which [`Self::file`] makes `path`. `None` for a file that is not ours.
    pub fn name_of(&self, kind: FileKind, path: &Path) -> Option<RandomName> {
        let stem = path.filename()?.split('.').next()?;
        RandomName::try_from(stem.to_owned()).ok().filter(|name| self.file(kind, name) == *path)
    }

    pub fn name_of_any_kind(&self, path: &Path) -> Option<RandomName> {
        FileKind::ALL.into_iter().find_map(|kind| self.name_of(kind, path))
    }

    /// Gives a new local file the folder's permissions, and flushes it. The local store never calls fsync, so a commit
    /// could otherwise outlive the files that it names.
    pub async fn make_durable(&self, path: &Path) -> Result<()> {
        if !self.is_local() || !cfg!(unix) {
            return Ok(());
        }
        let file = std::path::Path::new("/").join(path.as_ref());
        // The file, and each folder that may be new, up to the one that the user made.
        let new_levels =
            path.parts().count() - path.parts().position(|part| part.as_ref() == INDEX_FOLDER).unwrap_or(0);
        let folder = std::path::Path::new("/").join(self.path.as_ref());
        self.run_blocking(move || {
            access::inherit(&file, &folder);
            file.ancestors().take(new_levels + 1).try_for_each(disk::sync)
        })
        .await
    }

    /// Restricts a local index folder to the users who can read all of `files`. Call it before writing their values
    /// there.
    pub async fn restrict_to_readers_of(&self, files: Vec<&DataFile>) -> Result<()> {
        let Some(folder) = self.store.on_disk(&self.path).filter(|_| !files.is_empty()) else {
            return Ok(());
        };
        let data = files.iter().map(|file| file.is_local.then(|| PathBuf::from(file.name()))).collect();
        self.run_blocking(move || access::restrict_to_readers(&folder, data)).await
    }

    async fn run_blocking(&self, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<()> {
        let done = SpawnedTask::spawn_blocking(work).join_unwind().await;
        done.map_err(join_error)?.map_err(|error| self.unwritable(error))
    }

    pub fn damaged(&self, path: &Path, problem: impl fmt::Display) -> DataFusionError {
        failure!(Damaged, "the file {} is damaged: {problem}", self.store.show(path))
    }

    /// The error for a file that failed to decode with `error`.
    pub fn malformed(&self, path: &Path, error: impl Into<BoxedError>) -> DataFusionError {
        let error = error.into();
        let problem = error.downcast_ref().map_or_else(|| error.to_string(), cause);
        failure!(Damaged, source: error, "the file {} is damaged: {problem}", self.store.show(path))
    }

    pub(super) fn missing(&self, path: &Path, error: object_store::Error) -> DataFusionError {
        failure!(Damaged, source: error, "the file {} is damaged: it is missing", self.store.show(path))
    }

    pub fn unwritable(&self, error: impl Error + Send + Sync + 'static) -> DataFusionError {
        failure!(
            Unwritable,
            source: error,
            "cannot write to {self}: {error}. To keep indexes elsewhere, SET index.root = '<a writable folder>'"
        )
    }
}

impl fmt::Display for IndexFolder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}/", self.store_url, self.path)
    }
}

/// Makes a readable folder name. It has no `=`, which would look like a partition.
fn folder_name(label: &str, unique: &str) -> String {
    let label: String =
        label.chars().take(40).map(|next| if next.is_ascii_alphanumeric() { next } else { '_' }).collect();
    format!("{label}-{:016x}", XxHash64::oneshot(0, unique.as_bytes()))
}
