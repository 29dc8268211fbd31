//! Changing several indexes from one snapshot, and redoing those that another writer changed first (rule 2).

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};

use super::attempts::Attempts;
use super::draft::{CommitOutcome, Draft, Staged, was_purged_since};
use super::{IndexChange, Maintainer};
use crate::error::ErrorKind;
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

/// The outcome for each index that needs no further attempt.
type Outcomes = HashMap<String, Result<IndexChange>>;

impl Maintainer {
    /// Applies `change` to each of `names`, and returns their outcomes in order. One that fails does not hold up the
    /// others.
    pub(super) async fn apply(&self, change: &mut dyn Change, names: &[String]) -> Vec<Result<IndexChange>> {
        let mut outcomes = Outcomes::new();
        if let Err(error) = Box::pin(self.settle(change, names, &mut outcomes)).await {
            let error = Arc::new(error);
            for name in names {
                let failure = || Err(self.cannot(change.operation().name(), name, DataFusionError::from(&error)));
                outcomes.entry(name.clone()).or_insert_with(failure);
            }
        }
        names.iter().filter_map(|name| outcomes.remove(name)).collect()
    }

    pub(super) async fn apply_to_one(&self, change: &mut dyn Change, name: &str) -> Result<IndexChange> {
        self.apply(change, &[name.into()]).await.remove(0)
    }

    async fn settle(&self, change: &mut dyn Change, names: &[String], outcomes: &mut Outcomes) -> Result<()> {
        let mut pending = names.to_vec();
        let mut attempts = Attempts::new();
        while !pending.is_empty() {
            self.attempt(change, &pending, outcomes).await?;
            pending.retain(|name| !outcomes.contains_key(name));
            if !pending.is_empty() {
                attempts.wait().await?;
            }
        }
        Ok(())
    }

    async fn attempt(&self, change: &mut dyn Change, names: &[String], outcomes: &mut Outcomes) -> Result<()> {
        let (snapshot, operation) = (change.snapshot(names).await?, change.operation());
        let mut batch: Vec<Staged> = Vec::new();
        for name in names {
            let files = self.new_files(&snapshot);
            let drafted = async {
                match change.draft(&snapshot, name, &files).await? {
                    Step::Done(done) => drop(outcomes.insert(name.clone(), Ok(done))),
                    Step::Commit(draft) => {
                        let staged = self.stage(*draft, &snapshot, operation).await;
                        batch.push(staged.map_err(|error| self.cannot(operation.name(), name, error))?);
                    }
                }
                Ok(())
            };
            if let Err(error) = drafted.await {
                files.discard().await;
                record_failure(error, name, &snapshot, outcomes).await;
            }
            if batch.iter().map(|staged| staged.change.bytes_written).sum::<u64>() >= BATCH_BYTES {
                self.commit_batch(std::mem::take(&mut batch), &snapshot, operation, outcomes).await?;
            }
        }
        self.commit_batch(batch, &snapshot, operation, outcomes).await
    }

    async fn commit_batch(
        &self,
        batch: Vec<Staged>,
        snapshot: &Arc<Snapshot>,
        operation: Operation,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        let CommitOutcome { committed, outdated } = self.commit_drafts(snapshot, operation, batch).await?;
        outcomes.extend(committed.into_iter().map(|change| (change.index.clone(), Ok(change))));
        for draft in outdated {
            let (name, files) = (draft.name().to_owned(), draft.files.clone());
            let caught_up = Box::pin(self.clone().catch_up_and_commit(draft, snapshot.clone(), operation)).await;
            files.discard().await;
            match caught_up {
                Ok(change) => outcomes.extend(change.map(|change| (name, Ok(change)))),
                Err(error) => {
                    record_failure(self.cannot(operation.name(), &name, error), &name, snapshot, outcomes).await
                }
            }
        }
        Ok(())
    }
}

async fn record_failure(error: DataFusionError, name: &str, snapshot: &Snapshot, outcomes: &mut Outcomes) {
    if !is_another_writers_doing(&error, snapshot, name).await {
        outcomes.insert(name.into(), Err(error));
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
