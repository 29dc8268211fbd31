//! Finding, reading and creating commits.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStoreExt, PutMode};

use super::commit::{FORMAT_VERSION, Unreadable};
use super::{Commit, Operation};
use crate::cache::Cache;
use crate::error::{ErrorKind, IndexError, bail, cause, failure};
use crate::folder::{IndexFolder, damaged};

/// How often a head that was cleaned away between listing and reading is looked for again.
const RELISTINGS: usize = 5;

#[derive(Debug, Clone)]
pub(crate) struct Log {
    pub folder: IndexFolder,
    pub cache: Arc<Cache>,
}

/// A commit's number and file.
pub(crate) type Entry = (u64, ObjectMeta);

/// The newest commit that can be read.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    /// An empty commit, numbered 0, if there is none.
    pub commit: Arc<Commit>,
    /// The log as listed, oldest first.
    pub entries: Vec<Entry>,
    /// Why newer commits were passed over.
    pub problems: Vec<IndexError>,
    is_unknown_format: bool,
}

impl Head {
    /// Stands in for a log that the store failed to give, so that a query can still scan.
    pub(super) fn unreadable(error: &DataFusionError) -> Self {
        Self {
            commit: Arc::new(Commit::empty()),
            entries: Vec::new(),
            problems: vec![ErrorKind::Retry.error(format!("the log cannot be read: {}", cause(error)))],
            is_unknown_format: false,
        }
    }

    /// The commit to follow this one, with the same state. It numbers past damage (rule 4).
    pub fn next(&self, operation: Operation, detail: impl Into<String>) -> Result<Commit> {
        self.check_format()?;
        let last = self.entries.last().map_or(0, |(id, _)| *id);
        let id = last
            .checked_add(1)
            .ok_or_else(|| failure!(Damaged, "the log holds a commit numbered {last}: remove that file"))?;
        Ok(self.commit.child(id, operation, detail.into()))
    }

    pub fn check_format(&self) -> Result<()> {
        match self.problems.last().filter(|_| self.is_unknown_format) {
            Some(problem) => Err(problem.clone().into()),
            None => Ok(()),
        }
    }
}

enum Read {
    Commit(Arc<Commit>),
    Gone,
    Unreadable(Unreadable),
}

impl Log {
    fn path(&self, id: u64) -> Path {
        self.folder.path.clone().join("log").join(format!("{id:020}.json"))
    }

    pub async fn list(&self) -> Result<Vec<Entry>> {
        let listed = self.folder.store.list_with_delimiter(Some(&self.folder.path.clone().join("log"))).await?;
        let entry = |meta: ObjectMeta| {
            let digits = meta.location.filename()?.strip_suffix(".json").filter(|digits| digits.len() == 20)?;
            Some((digits.parse().ok()?, meta))
        };
        let mut entries: Vec<Entry> = listed.objects.into_iter().filter_map(entry).collect();
        entries.sort_unstable_by_key(|(id, _)| *id);
        Ok(entries)
    }

    pub async fn head(&self) -> Result<Head> {
        self.head_of(self.list().await?).await
    }

    pub(super) async fn head_of(&self, mut entries: Vec<Entry>) -> Result<Head> {
        'listing: for _ in 0..RELISTINGS {
            let mut head =
                Head { commit: Arc::new(Commit::empty()), entries, problems: Vec::new(), is_unknown_format: false };
            for entry in head.entries.iter().rev() {
                match self.read_entry(entry).await? {
                    Read::Commit(commit) => {
                        head.commit = commit;
                        break;
                    }
                    Read::Gone => {
                        entries = self.list().await?;
                        continue 'listing;
                    }
                    Read::Unreadable(problem) => {
                        head.is_unknown_format = matches!(problem, Unreadable::UnknownFormat(_));
                        head.problems.push(describe(problem, &entry.1.location));
                        if head.is_unknown_format {
                            break;
                        }
                    }
                }
            }
            return Ok(head);
        }
        bail!(Retry, "the log in {} changes faster than it can be read: retry the statement", self.folder)
    }

    /// Fails as `Damaged` if the commit is corrupt, gone or of an unknown format.
    pub async fn read(&self, entry: &Entry) -> Result<Arc<Commit>> {
        match self.read_entry(entry).await? {
            Read::Commit(commit) => Ok(commit),
            Read::Gone => Err(damaged(&entry.1.location, "it is missing")),
            Read::Unreadable(problem) => Err(describe(problem, &entry.1.location).into()),
        }
    }

    async fn read_entry(&self, (id, meta): &Entry) -> Result<Read> {
        // Rule 4: the file's identity, since its number can come again.
        let key = format!(
            "{}{id} {} {:?} {:?}",
            self.folder,
            meta.size,
            meta.last_modified.timestamp_nanos_opt(),
            meta.e_tag
        );
        if let Some(commit) = self.cache.get(&key) {
            return Ok(Read::Commit(commit));
        }
        Ok(match self.get(*id).await? {
            None => Read::Gone,
            Some(Ok(commit)) => Read::Commit(self.cache.insert(&key, commit)),
            Some(Err(problem)) => Read::Unreadable(problem),
        })
    }

    async fn get(&self, id: u64) -> Result<Option<Result<Commit, Unreadable>>> {
        match async { self.folder.store.get(&self.path(id)).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(Commit::decode(&bytes, id))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns false if another writer came first. After an error, the commit may or may not stand.
    pub async fn try_commit(&self, commit: &Commit) -> Result<bool> {
        let path = self.path(commit.id);
        let bytes = commit.encode().map_err(|error| DataFusionError::External(error.into()))?;
        if let Err(error) = self.folder.store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
            if let Error::NotImplemented { .. } | Error::NotSupported { .. } = error {
                return Err(self
                    .folder
                    .unwritable(format!("the store has no conditional put, which commits need ({error})")));
            }
            // The reply to a put can be lost, and a retried put can collide with itself.
            let stored = self.get(commit.id).await;
            if !matches!(&stored, Ok(Some(Ok(stored))) if stored.token == commit.token) {
                return match error {
                    Error::AlreadyExists { .. } | Error::Precondition { .. } => stored.map(|_| false),
                    error => Err(self.folder.unwritable(error)),
                };
            }
        }
        self.folder.make_durable(&path).await?;

        // Rule 5.
        let head = self.head().await?.commit;
        if head.token == commit.token || head.ancestors.contains(&(commit.id, commit.token.clone())) {
            return Ok(true);
        }
        if head.ancestors.last().is_some_and(|(oldest, _)| *oldest > commit.id) {
            bail!(
                Retry,
                "too many commits followed commit {} in {} to tell whether it stands: check, and retry the statement",
                commit.id,
                self.folder
            );
        }
        // It is no part of the history. If this fails, the cleaner will take it.
        let _ = self.folder.store.delete(&path).await;
        Ok(false)
    }
}

fn describe(problem: Unreadable, path: &Path) -> IndexError {
    ErrorKind::Damaged.error(match problem {
        Unreadable::Damaged(problem) => format!("the commit {path} is damaged: {problem}"),
        Unreadable::UnknownFormat(version) => {
            format!("the commit {path} has format version {version}, and this release knows only {FORMAT_VERSION}: upgrade datafusion-index")
        }
    })
}
