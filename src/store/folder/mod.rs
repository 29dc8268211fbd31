//! The folder that holds a table's log and index files.

mod disk;
mod document;
mod upload;

use std::error::Error;
use std::fmt;
use std::sync::Arc;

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
use crate::error::{BoxedError, cause, failure};
use crate::table::{INDEX_FOLDER, Location, Store, Table, read_directly};

pub(crate) use disk::StagedFile;
pub(crate) use document::{Changes, Document, DocumentRef};
pub(crate) use upload::{NewFiles, Upload, Writers, outcome_of};

/// The folder, under an index folder, that holds the commits.
const LOG_FOLDER: &str = "log";

/// 32 hex digits, random or a hash. Stored files refer to each other only by these, so no stored text can
/// lead outside the folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RandomName(String);

impl RandomName {
    pub fn new() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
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
    /// What a task of a cluster tells its client.
    TaskNote,
}

impl FileKind {
    pub const ALL: [Self; 5] = [Self::Segment, Self::Manifest, Self::Lineage, Self::SeekMap, Self::TaskNote];

    /// No extension is `.parquet`, which other tools would read as data.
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
        let table_store = table.url().object_store();
        let Some(IndexRoot { url: root, store }) = IndexRoot::of(session)? else {
            let shared = location.folder.clone().join(INDEX_FOLDER);
            return Ok(Self {
                store: location.store.clone(),
                path: match &location.selector {
                    Some(selector) => shared.join("tables").join(folder_name(selector, selector)),
                    None => shared,
                },
                store_url: AsRef::<Url>::as_ref(&table_store).clone(),
            });
        };
        let selector = location.selector.as_deref();
        let whole = format!("{}{}/{}", table_store.as_str(), location.folder, selector.unwrap_or_default());
        let label = selector.or(location.folder.filename()).unwrap_or_default();
        Ok(Self {
            store,
            // Under the usual name, so that listings pass over it even inside a table.
            path: root.prefix().clone().join(INDEX_FOLDER).join(folder_name(label, &whole)),
            store_url: AsRef::<Url>::as_ref(&root.object_store()).clone(),
        })
    }

    /// That of a table that is the whole folder at `url`. `None` if it takes more to tell.
    pub fn of_folder(url: &ListingTableUrl, session: &dyn Session) -> Option<Self> {
        let has_no_root = IndexConfig::of(session.config_options()).root.is_none();
        (has_no_root && url.is_collection() && url.get_glob().is_none()).then_some(())?;
        Some(Self {
            store: Store::of(url, session).ok()?,
            path: url.prefix().clone().join(INDEX_FOLDER),
            store_url: AsRef::<Url>::as_ref(&url.object_store()).clone(),
        })
    }

    /// Whether a look at the disk shows that the table has no index folder. This spares a query on
    /// such a table the store's hop to another thread.
    pub fn is_plainly_absent(table: &Arc<dyn Table>, store: &Store, session: &dyn Session) -> bool {
        let is_beside_the_table = table.is_local() && IndexConfig::of(session.config_options()).root.is_none();
        if !is_beside_the_table {
            return false;
        }
        let has_none = |path: std::path::PathBuf| {
            let folder = path.parent().filter(|_| !table.url().is_collection() && path.is_file()).unwrap_or(&path);
            matches!(folder.join(INDEX_FOLDER).try_exists(), Ok(false))
        };
        store.on_disk(table.url().prefix()).is_some_and(has_none)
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

    /// Every file at any depth, ours or not.
    pub async fn list_all(&self) -> Result<Vec<ObjectMeta>> {
        Ok(self.store.list(Some(&self.path)).try_collect().await?)
    }

    /// A file that is gone already is no failure.
    pub async fn delete(&self, files: Vec<ObjectMeta>) -> Result<()> {
        let paths = stream::iter(files).map(|file| Ok(file.location)).boxed();
        let deletions = self.store.delete_stream(paths).map(|deleted| match deleted {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unwritable(error)),
        });
        deletions.try_collect().await
    }

    /// `path`, which lies in this folder, from the folder on.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a str {
        &path.as_ref()[self.path.as_ref().len() + 1..]
    }

    /// What writers that were killed, or are still at work, have begun on the plain disk.
    pub fn staged_files(&self) -> Vec<StagedFile> {
        let subfolders = FileKind::ALL.map(FileKind::folder).into_iter().chain([LOG_FOLDER]);
        let Some(folder) = self.store.on_disk(&self.path) else {
            return Vec::new();
        };
        subfolders.flat_map(|subfolder| disk::staged_files(&folder, subfolder)).collect()
    }

    /// Fails as `Damaged` if the file is missing.
    pub async fn get(&self, path: &Path) -> Result<Bytes> {
        if let Some(bytes) = self.store.on_disk(path).and_then(|path| read_directly(&path)) {
            return Ok(bytes);
        }
        match async { self.store.get(path).await?.bytes().await }.await {
            Err(error @ object_store::Error::NotFound { .. }) => Err(missing(path, error)),
            other => Ok(other?),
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

    /// The local store never calls fsync, so a commit could otherwise outlive the files it names.
    pub async fn make_durable(&self, path: &Path) -> Result<()> {
        if !self.is_local() || !cfg!(unix) {
            return Ok(());
        }
        let file = std::path::Path::new("/").join(path.as_ref());
        // The file, and each folder that may be new, up to the one that the user made.
        let own_levels =
            path.parts().count() - path.parts().position(|part| part.as_ref() == INDEX_FOLDER).unwrap_or(0);
        let sync = SpawnedTask::spawn_blocking(move || file.ancestors().take(own_levels + 1).try_for_each(disk::sync));
        let synced = sync.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?;
        synced.map_err(|error| self.unwritable(error))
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

pub(crate) fn damaged(path: &Path, problem: impl fmt::Display) -> DataFusionError {
    failure!(Damaged, "the file {path} is damaged: {problem}")
}

/// The file is damaged, as `error` from decoding it shows.
pub(crate) fn malformed(path: &Path, error: impl Into<BoxedError>) -> DataFusionError {
    let error = error.into();
    let problem = error.downcast_ref().map_or_else(|| error.to_string(), cause);
    failure!(Damaged, source: error, "the file {path} is damaged: {problem}")
}

pub(super) fn missing(path: &Path, error: object_store::Error) -> DataFusionError {
    failure!(Damaged, source: error, "the file {path} is damaged: it is missing")
}

/// A name that people can recognise, with no `=`, which would pass for a partition.
fn folder_name(label: &str, unique: &str) -> String {
    let label: String =
        label.chars().take(40).map(|next| if next.is_ascii_alphanumeric() { next } else { '_' }).collect();
    format!("{label}-{:016x}", XxHash64::oneshot(0, unique.as_bytes()))
}
