//! Creating a commit, and finding out whether it stands.

use std::time::Duration;

use bytes::Bytes;
use datafusion::error::Result;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode};

use super::files::{COMMIT, COPY, CommitFile};
use super::{Commit, Head, Log};
use crate::cache::Cached;
use crate::error::{ErrorKind, IndexError, bail, cause, external};
use crate::store::{FileKind, RandomName};

/// How often a put is made while its outcome is unclear.
const PUTS: u32 = 4;

/// Remembers that a store has refused to create a file twice.
struct HasConditionalPut;

impl Cached for HasConditionalPut {
    fn bytes(&self) -> usize {
        0
    }
}

impl Log {
    /// Returns false if another writer came first. After an error other than `Invalid`, the commit
    /// may or may not stand.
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
        // It is no part of the history. If this fails, the cleaner will take it.
        let _ = self.folder.store.delete(&path).await;
        Ok(false)
    }

    /// Returns whether the file at `path` is `commit`. It is false only once another has been seen there.
    async fn create(&self, commit: &Commit, path: &Path, bytes: &Bytes) -> Result<bool> {
        for attempt in 0..PUTS {
            let Err(error) = self.put_if_absent(path, bytes.clone()).await? else {
                return Ok(true);
            };
            // The reply to a put can be lost, and a retried put can collide with itself.
            match self.get(commit.id, path).await {
                Ok(Some(Ok(stored))) if stored.token == commit.token => return Ok(true),
                _ if !is_a_conflict(&error) => return Err(self.folder.unwritable(error)),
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

    /// Some servers accept `If-None-Match` and ignore it. Of two writers, both would then succeed and one be lost.
    async fn check_conditional_put(&self) -> Result<()> {
        if self.folder.is_local() || self.cache.get::<HasConditionalPut>("").is_some() {
            return Ok(());
        }
        let probe = self.folder.file(FileKind::TaskNote, &RandomName::new());
        let (mut created, mut is_refused) = (0, false);
        // A put that fails proves nothing. If they all do, the commit's own put will say why.
        for _ in 0..PUTS {
            match self.put_if_absent(&probe, Bytes::from_static(b"{}")).await? {
                Ok(()) => created += 1,
                Err(error) => is_refused = is_a_conflict(&error),
            }
            if is_refused || created == 2 {
                break;
            }
        }
        // If this fails, the cleaner will take it.
        let _ = self.folder.store.delete(&probe).await;
        if created == 2 {
            return Err(self.no_conditional_put("it overwrote a file that it was told only to create").into());
        }
        if is_refused {
            self.cache.insert("", HasConditionalPut);
        }
        Ok(())
    }

    /// The store's answer, unless it has no such request.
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

    /// The commit stands without its copy, so a failure here is no failure of the statement.
    async fn replace_copies(&self, id: u64, bytes: Bytes, old: &[CommitFile]) {
        if let Err(error) = self.folder.put(&self.path(id, COPY), bytes).await {
            log::warn!("commit {id} stands, but has no copy: {}", cause(&error));
        }
        for copy in old.iter().filter(|copy| copy.id < id) {
            let _ = self.folder.store.delete(&copy.meta.location).await;
        }
    }
}

fn is_a_conflict(error: &Error) -> bool {
    matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. })
}
