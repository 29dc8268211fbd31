//! Creating a commit, and finding out whether it succeeded.

use std::time::Duration;

use bytes::Bytes;
use datafusion::error::Result;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode};

use super::commit::Commit;
use super::files::{COMMIT, COPY, CommitFile, Head, Log};
use crate::cache::{CacheKind, Cached};
use crate::error::{ErrorKind, IndexError, bail, cause, external};
use crate::store::{FileKind, RandomName};

/// How many times a put is tried while its outcome is unclear.
const MAX_PUT_ATTEMPTS: u32 = 4;
/// A file that can be created this often has been overwritten. Once or twice, a purge may have deleted it in between.
const OVERWRITES_AS_PROOF: u32 = MAX_PUT_ATTEMPTS;

/// A cache marker: the store has been seen to refuse a second create of one file.
struct HasConditionalPut;

impl Cached for HasConditionalPut {
    const CACHE_KIND: CacheKind = CacheKind::Other;

    fn bytes(&self) -> usize {
        0
    }
}

impl Log {
    /// Tries to add `commit` to the log. Returns false if another writer came first. After an error other than
    /// `Invalid`, the commit may or may not have succeeded.
    pub async fn try_commit(&self, commit: &Commit) -> Result<bool> {
        let path = self.path(commit.id, COMMIT);
        let bytes = Bytes::from(commit.encode().map_err(external)?);
        self.check_conditional_put().await?;
        if !self.create(commit, &path, &bytes).await? {
            return Ok(false);
        }
        self.folder.make_durable(&path).await?;

        // Rule 5.
        let head = self.head().await?;
        // A later release may have built on this commit.
        head.check_format()?;
        let Head { commit: head, listed, .. } = head;
        if head.token == commit.token {
            self.replace_copies(commit.id, bytes, &listed.copies).await;
            return Ok(true);
        }
        if head.ancestors.contains(&commit.as_ancestor()) {
            return Ok(true);
        }
        if head.ancestors.last().is_some_and(|oldest| oldest.id > commit.id) {
            bail!(
                Retry,
                "too many commits followed commit {} in {} to tell whether it stands: check, and retry the statement",
                commit.id,
                self.folder
            );
        }
        // Our commit is not in the head's history. If this delete fails, the cleaner removes the file.
        let _ = self.folder.store.delete(&path).await;
        Ok(false)
    }

    /// Creates the commit's file. Returns false only if another commit has been seen at `path`.
    async fn create(&self, commit: &Commit, path: &Path, bytes: &Bytes) -> Result<bool> {
        for attempt in 0..MAX_PUT_ATTEMPTS {
            let Err(error) = self.put_if_absent(path, bytes.clone()).await? else {
                return Ok(true);
            };
            // The reply to a put can be lost, and a retried put can collide with itself.
            match self.get(commit.id, path).await {
                Ok(Some(Ok(stored))) if stored.token == commit.token => return Ok(true),
                _ if !is_conflict(&error) => return Err(self.folder.unwritable(error)),
                Ok(Some(_)) => return Ok(false),
                // S3 also refuses a put while another is in flight, and that may be our own first try.
                Ok(None) => tokio::time::sleep(Duration::from_millis(10 << (2 * attempt))).await,
                Err(error) => return Err(error),
            }
        }
        bail!(
            Retry,
            "the store is still busy with a write of commit {} in {}, which may be ours: check, and retry the statement",
            commit.id,
            self.folder
        )
    }

    /// Fails if the store accepts `If-None-Match` but ignores it. Two writers would then both succeed, and one commit
    /// would be lost.
    async fn check_conditional_put(&self) -> Result<()> {
        if self.folder.is_local() || self.cache.get::<HasConditionalPut>("").is_some() {
            return Ok(());
        }
        let probe = self.folder.file(FileKind::TaskNote, &RandomName::new());
        let (mut created, mut is_refused) = (0, false);
        // A put that fails proves nothing. If they all do, the commit's own put will say why.
        for _ in 0..MAX_PUT_ATTEMPTS {
            match self.put_if_absent(&probe, Bytes::from_static(b"{}")).await? {
                Ok(()) => created += 1,
                Err(error) => is_refused = is_conflict(&error),
            }
            if is_refused || created == OVERWRITES_AS_PROOF {
                break;
            }
        }
        // If this fails, the cleaner removes the file.
        let _ = self.folder.store.delete(&probe).await;
        if created == OVERWRITES_AS_PROOF {
            return Err(self.no_conditional_put("it overwrote a file that it was told only to create").into());
        }
        if is_refused {
            self.cache.insert("", HasConditionalPut);
        }
        Ok(())
    }

    /// Makes a conditional put. The outer error means that the store does not support one.
    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Result<Result<(), Error>> {
        match self.folder.store.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Err(error @ (Error::NotImplemented { .. } | Error::NotSupported { .. })) => {
                Err(self.no_conditional_put(&error.to_string()).with_source(error).into())
            }
            answer => Ok(answer.map(drop)),
        }
    }

    fn no_conditional_put(&self, sign: &str) -> IndexError {
        ErrorKind::Invalid.error(format!(
            "cannot write to {}: the store has no conditional put, which commits need ({sign}). Turn that on, or SET index.root to a store that has it",
            self.folder
        ))
    }

    /// Writes the commit's backup copy and deletes older ones. The commit is valid without it, so a failure is only
    /// logged.
    async fn replace_copies(&self, id: u64, bytes: Bytes, old: &[CommitFile]) {
        if let Err(error) = self.folder.put(&self.path(id, COPY), bytes).await {
            log::warn!("commit {id} stands, but has no copy: {}", cause(&error));
        }
        for copy in old.iter().filter(|copy| copy.id < id) {
            let _ = self.folder.store.delete(&copy.meta.location).await;
        }
    }
}

fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. })
}
