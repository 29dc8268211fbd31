//! Finding and reading commits.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStoreExt};

use super::commit::{Commit, LATEST_FORMAT, Operation, Unreadable};
use crate::cache::Cache;
use crate::error::{ErrorKind, IndexError, bail, cause, failure};
use crate::store::IndexFolder;

/// How many times the log is listed again if its head was cleaned between listing and reading.
const MAX_RELISTINGS: usize = 5;

#[derive(Debug, Clone)]
pub(crate) struct Log {
    pub folder: IndexFolder,
    pub cache: Cache,
}

/// The file of a commit, or its copy.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CommitFile {
    pub id: u64,
    pub meta: ObjectMeta,
}

pub(super) const COMMIT: &str = "json";
/// The extension of the newest commit's backup copy. That commit is the only record of its state.
pub(super) const COPY: &str = "copy";

/// The files in the log's folder, oldest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LogListing {
    pub commits: Vec<CommitFile>,
    pub(super) copies: Vec<CommitFile>,
}

impl LogListing {
    pub fn is_empty(&self) -> bool {
        self.commits.is_empty() && self.copies.is_empty()
    }

    pub fn commits_and_copies(&self) -> impl Iterator<Item = &CommitFile> {
        self.commits.iter().chain(&self.copies)
    }
}

/// The newest commit that can be read.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    /// An empty commit, numbered 0, if there is none.
    pub commit: Arc<Commit>,
    /// The commits, oldest first. A backup copy replaces one that is damaged or missing.
    pub files: Vec<CommitFile>,
    pub listed: LogListing,
    /// What is wrong with the newest commits.
    pub problems: Vec<IndexError>,
    is_unknown_format: bool,
}

impl Head {
    /// Wraps a commit as a head, without the rest of its log.
    pub fn detached(commit: Arc<Commit>) -> Self {
        Self {
            commit,
            files: Vec::new(),
            listed: LogListing::default(),
            problems: Vec::new(),
            is_unknown_format: false,
        }
    }

    /// An empty head for a log that could not be read, so that a query can still scan.
    pub fn unreadable(error: DataFusionError) -> Self {
        let problem = ErrorKind::Retry.error(format!("the log cannot be read: {}", cause(&error))).with_source(error);
        Self { problems: vec![problem], ..Self::detached(Arc::new(Commit::empty())) }
    }

    /// Starts the next commit, with the same state. Its number skips damaged commits (rule 4).
    pub fn next(&self, operation: Operation, detail: impl Into<String>) -> Result<Commit> {
        self.check_format()?;
        let last = self.files.last().map_or(0, |file| file.id);
        let id = last
            .checked_add(1)
            .ok_or_else(|| failure!(Damaged, "the log holds a commit numbered {last}: remove that file"))?;
        Ok(self.commit.child(id, operation, detail.into()))
    }

    pub fn file_of(&self, id: u64) -> Option<&CommitFile> {
        self.files.iter().find(|file| file.id == id)
    }

    pub fn check_format(&self) -> Result<()> {
        match self.problems.last().filter(|_| self.is_unknown_format) {
            Some(problem) => Err(problem.clone().into()),
            None => Ok(()),
        }
    }
}

pub(crate) struct CorruptFile {
    path: Path,
    pub problem: IndexError,
}

enum Read {
    Commit(Arc<Commit>),
    Gone,
    Unreadable(Unreadable),
}

impl Log {
    pub(super) fn path(&self, id: u64, extension: &str) -> Path {
        self.folder.log_folder().join(format!("{id:020}.{extension}"))
    }

    pub async fn list(&self) -> Result<LogListing> {
        if self.folder.has_no_log_on_disk() {
            return Ok(LogListing::default());
        }
        let listed = self.folder.store.list_with_delimiter(Some(&self.folder.log_folder())).await;
        let place = || format!("cannot list {} (index.root can name another folder for indexes)", self.folder);
        let objects = listed.map_err(|error| DataFusionError::from(error).context(place()))?.objects;
        let with = |extension: &str| {
            let entry = |meta: &ObjectMeta| {
                let (digits, suffix) = meta.location.filename()?.split_once('.')?;
                let is_ours =
                    suffix == extension && digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
                Some(CommitFile { id: digits.parse().ok().filter(|_| is_ours)?, meta: meta.clone() })
            };
            objects.iter().filter_map(entry).sorted_unstable_by_key(|file| file.id).collect()
        };
        Ok(LogListing { commits: with(COMMIT), copies: with(COPY) })
    }

    pub async fn head(&self) -> Result<Head> {
        self.head_of(self.list().await?).await
    }

    pub async fn head_of(&self, mut listed: LogListing) -> Result<Head> {
        for _ in 0..MAX_RELISTINGS {
            if let Some(head) = self.try_read_head(listed).await? {
                return Ok(head);
            }
            listed = self.list().await?;
        }
        bail!(Retry, "the log in {} changes faster than it can be read: retry the statement", self.folder)
    }

    /// Reads the newest commit in `listed`. `None` if the listing is out of date.
    async fn try_read_head(&self, listed: LogListing) -> Result<Option<Head>> {
        let mut head = Head { files: listed.commits.clone(), listed, ..Head::detached(Arc::new(Commit::empty())) };
        let newest = head.files.last().map_or(0, |file| file.id);
        if let Some(copy) = head.listed.copies.last().filter(|copy| copy.id > newest) {
            let path = self.path(copy.id, COMMIT);
            if self.get(copy.id, &path).await?.is_some() {
                return Ok(None);
            }
            head.problems.push(self.describe(Unreadable::Damaged("it is missing".into()), &path));
            head.files.push(copy.clone());
        }
        for entry in head.files.iter_mut().rev() {
            let copy = head.listed.copies.iter().find(|copy| copy.id == entry.id && *copy != entry);
            for file in [entry.clone()].into_iter().chain(copy.cloned()) {
                match self.read_entry(&file).await? {
                    Read::Gone => return Ok(None),
                    Read::Commit(commit) => {
                        head.commit = commit;
                        *entry = file;
                        return Ok(Some(head));
                    }
                    Read::Unreadable(problem) => {
                        head.is_unknown_format = matches!(problem, Unreadable::UnknownFormat(_));
                        head.problems.push(self.describe(problem, &file.meta.location));
                        if head.is_unknown_format {
                            return Ok(Some(head));
                        }
                    }
                }
            }
        }
        Ok(Some(head))
    }

    /// Finds the log's files that fail their checksum, bypassing the cache.
    pub async fn corrupt_files(&self, head: &Head) -> Result<Vec<CorruptFile>> {
        let mut corrupt = Vec::new();
        for CommitFile { id, meta: ObjectMeta { location, .. } } in head.listed.commits_and_copies() {
            if let Some(Err(problem @ Unreadable::Damaged(_))) = self.get(*id, location).await? {
                corrupt.push(CorruptFile { path: location.clone(), problem: self.describe(problem, location) });
            }
        }
        Ok(corrupt)
    }

    /// Deletes the corrupt files that a later commit has superseded.
    pub async fn remove_corrupt_files(&self) -> Result<()> {
        let mut head = self.head().await?;
        head.listed.commits.retain(|file| file.id < head.commit.id);
        head.listed.copies.retain(|file| file.id < head.commit.id);
        for CorruptFile { path, .. } in self.corrupt_files(&head).await? {
            self.folder.store.delete(&path).await.map_err(|error| self.folder.unwritable(error))?;
        }
        Ok(())
    }

    /// Reads a commit. Fails as `Damaged` if it is corrupt, missing or of an unknown format.
    pub async fn read(&self, entry: &CommitFile) -> Result<Arc<Commit>> {
        match self.read_entry(entry).await? {
            Read::Commit(commit) => Ok(commit),
            Read::Gone => Err(self.folder.damaged(&entry.meta.location, "it is missing")),
            Read::Unreadable(problem) => Err(self.describe(problem, &entry.meta.location).into()),
        }
    }

    /// Keys the cache by the file's identity, since a commit number can be used again (rule 4).
    fn cache_key(&self, meta: &ObjectMeta) -> String {
        let time = meta.last_modified.timestamp_nanos_opt();
        format!("{}{} {} {time:?} {:?}", self.folder, meta.location, meta.size, meta.e_tag)
    }

    /// Drops a commit from the cache.
    pub fn forget(&self, file: &CommitFile) {
        self.cache.remove::<Commit>(&self.cache_key(&file.meta));
    }

    async fn read_entry(&self, CommitFile { id, meta }: &CommitFile) -> Result<Read> {
        let key = self.cache_key(meta);
        if let Some(commit) = self.cache.get(&key) {
            return Ok(Read::Commit(commit));
        }
        Ok(match self.get(*id, &meta.location).await? {
            None => Read::Gone,
            Some(Ok(commit)) => Read::Commit(self.cache.insert(&key, commit)),
            Some(Err(problem)) => Read::Unreadable(problem),
        })
    }

    pub(super) async fn get(&self, id: u64, path: &Path) -> Result<Option<Result<Commit, Unreadable>>> {
        match async { self.folder.store.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(Commit::decode(&bytes, id))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn describe(&self, problem: Unreadable, path: &Path) -> IndexError {
        let path = self.folder.store.show(path);
        match problem {
            Unreadable::Damaged(problem) => {
                ErrorKind::Damaged.error(format!("the commit {path} is damaged: {problem}")).with_source(problem)
            }
            Unreadable::UnknownFormat(version) => ErrorKind::Damaged.error(format!(
                "the commit {path} has format version {version}, and this release knows none after {LATEST_FORMAT}: upgrade datafusion-index"
            )),
        }
    }
}
