//! Changing several indexes from one snapshot, and redoing those that another writer changed first (rule 2).

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use futures::future::BoxFuture;

use super::attempts::Attempts;
use super::draft::{Draft, Staged, was_purged_since};
use super::{IndexChange, Maintainer};
use crate::error::{ErrorKind, cause};
use crate::runtime::Snapshot;
use crate::store::{NewFiles, Operation};

/// Drafts are committed together until they have written this much, so that a failure loses little work.
const BATCH_BYTES: u64 = 64 << 20;

/// An operation that gives indexes a new state: a create, a refresh or a rewrite.
#[async_trait]
pub(super) trait Change: Send {
    fn operation(&self) -> Operation;

    /// Takes the snapshot from which the drafts of `names` are made.
    async fn snapshot(&mut self, names: &[String]) -> Result<Arc<Snapshot>>;

    /// Writes the new state of one index into `files`. An error names the index.
    async fn draft(&mut self, snapshot: &Arc<Snapshot>, name: &str, files: &Arc<NewFiles>) -> Result<Step>;
}

pub(super) enum Step {
    /// There is nothing to commit.
    Done(IndexChange),
    Commit(Box<Draft>),
}

/// The indexes that need no further attempt.
#[derive(Default)]
struct Settled {
    outcomes: HashMap<String, Result<IndexChange>>,
    /// Those whose commit replaced another writer's refresh.
    behind: Vec<String>,
}

impl Maintainer {
    /// Applies `change` to each of `names`, and returns their outcomes in order. One that fails does not hold up the
    /// others.
    pub(super) fn apply<'a>(
        &'a self,
        change: &'a mut dyn Change,
        names: &'a [String],
    ) -> BoxFuture<'a, Vec<Result<IndexChange>>> {
        Box::pin(async move {
            let mut settled = Settled::default();
            if let Err(error) = self.settle(change, names, &mut settled).await {
                let error = Arc::new(error);
                for name in names {
                    let failure = || self.cannot(change.operation().name(), name, DataFusionError::from(&error));
                    settled.outcomes.entry(name.clone()).or_insert_with(|| Err(failure()));
                }
            }
            for error in self.refresh_named(&settled.behind, false).await.into_iter().filter_map(Result::err) {
                log::warn!("the change is committed, and queries will scan the newest files: {}", cause(&error));
            }
            names.iter().filter_map(|name| settled.outcomes.remove(name)).collect()
        })
    }

    pub(super) async fn apply_to_one(&self, change: &mut dyn Change, name: &str) -> Result<IndexChange> {
        self.apply(change, &[name.into()]).await.remove(0)
    }

    async fn settle(&self, change: &mut dyn Change, names: &[String], settled: &mut Settled) -> Result<()> {
        let mut pending = names.to_vec();
        let mut attempts = Attempts::new();
        while !pending.is_empty() {
            self.attempt(change, &pending, settled).await?;
            pending.retain(|name| !settled.outcomes.contains_key(name));
            if !pending.is_empty() {
                attempts.wait().await?;
            }
        }
        Ok(())
    }

    async fn attempt(&self, change: &mut dyn Change, names: &[String], settled: &mut Settled) -> Result<()> {
        let snapshot = change.snapshot(names).await?;
        let mut batch: Vec<Staged> = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let files = self.new_files(&snapshot);
            let staged = async {
                match change.draft(&snapshot, name, &files).await? {
                    Step::Done(done) => drop(settled.outcomes.insert(name.clone(), Ok(done))),
                    Step::Commit(draft) => {
                        let operation = change.operation();
                        let staged = draft.stage(&snapshot, operation, &files).await;
                        batch.push(staged.map_err(|error| self.cannot(operation.name(), name, error))?);
                    }
                }
                Ok(())
            };
            if let Err(error) = staged.await {
                files.discard().await;
                if !is_another_writers_doing(&error, &snapshot, name).await {
                    settled.outcomes.insert(name.clone(), Err(error));
                }
            }
            let bytes: u64 = batch.iter().map(|staged| staged.draft.change.bytes_written).sum();
            if bytes >= BATCH_BYTES || position + 1 == names.len() {
                for committed in self.commit_drafts(&snapshot, change.operation(), std::mem::take(&mut batch)).await? {
                    let name = committed.change.index.clone();
                    settled.behind.extend(committed.has_overtaken.then(|| name.clone()));
                    settled.outcomes.insert(name, Ok(committed.change));
                }
            }
        }
        Ok(())
    }
}

/// Whether a draft may have failed because its files were deleted: by a purge, or by the cleaner once the index had
/// moved on.
async fn is_another_writers_doing(error: &DataFusionError, snapshot: &Snapshot, name: &str) -> bool {
    snapshot.log.head().await.is_ok_and(|head| {
        let has_moved_on = head.commit.index_state(name) != snapshot.head.commit.index_state(name);
        was_purged_since(snapshot, &head.commit) || (has_moved_on && ErrorKind::Damaged.caused(error))
    })
}
