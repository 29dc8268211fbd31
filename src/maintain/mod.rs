//! Everything that writes to a table's log: adopt, build, refresh, optimize, clean, and verify.

mod adopt;
mod attempts;
mod build;
mod clean;
mod distribute;
mod draft;
mod entries;
mod optimize;
mod produce;
mod progress;
mod report;
mod retention;
mod savepoint;
mod seek_maps;
mod sort;
mod verify;
mod write;

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use itertools::Itertools;
use object_store::path::Path;

pub(crate) use entries::{EntryScan, of_files};
pub(crate) use progress::Listener;
pub use progress::{Progress, Stage};
pub use report::{Adoption, CleanReport, IndexChange, Status, Verification};

use crate::error::failure;
use crate::folder::NewFiles;
use crate::log::{Commit, Head, IndexSlot, Log, OpenIndex, Operation, Registry, Snapshot};
use crate::source::ParquetTable;
use attempts::Attempts;

/// Starts `work` on another thread. Dropping the future cancels it.
fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async { task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))? }
}

/// A writer of one table's indexes.
#[derive(Clone)]
pub(crate) struct Maintainer {
    pub session: Arc<SessionState>,
    pub registry: Arc<Registry>,
    pub table: ParquetTable,
    pub table_name: String,
    pub listener: Option<Listener>,
}

impl Maintainer {
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.registry.current(&self.table, self.session.as_ref()).await
    }

    pub async fn log(&self) -> Result<Log> {
        self.registry.log(&self.table, self.session.as_ref()).await
    }

    pub async fn index_names(&self) -> Result<Vec<String>> {
        Ok(self.log().await?.head().await?.commit.index_names().map(String::from).collect())
    }

    fn new_files(&self, snapshot: &Snapshot) -> Arc<NewFiles> {
        NewFiles::new(&snapshot.log.folder, &self.registry.writers)
    }

    /// A query scans such a file, so the statement goes on without it.
    fn warn_left_out(&self, path: &Path, reason: &str) {
        log::warn!("{path} is left out of the indexes of {}, until a refresh can read it: {reason}", self.table_name);
    }

    async fn try_commit(&self, log: &Log, commit: &Commit) -> Result<bool> {
        self.registry.note_indexed(self.table.url());
        let outcome = log.try_commit(commit).await;
        self.registry.note_write();
        outcome
    }

    /// Commits a change that needs only the head, rebasing until it stands. `change` returns false
    /// if there is nothing to do. Returns the commit's number.
    async fn amend(
        &self,
        operation: Operation,
        detail: &str,
        change: impl Fn(&Head, &mut Commit) -> Result<bool>,
    ) -> Result<Option<u64>> {
        let log = self.log().await?;
        let mut attempts = Attempts::new();
        loop {
            let head = log.head().await?;
            let mut commit = head.next(operation, detail)?;
            if !change(&head, &mut commit)? {
                return Ok(None);
            }
            if self.try_commit(&log, &commit).await? {
                return Ok(Some(commit.id));
            }
            attempts.wait().await?;
        }
    }

    fn no_such_index(&self, name: &str, commit: &Commit) -> DataFusionError {
        let known = match commit.index_names().join(", ") {
            names if names.is_empty() => "it has no indexes".into(),
            names => format!("its indexes are {names}"),
        };
        failure!(NotFound, "table {} has no index named {name}: {known}", self.table_name)
    }

    fn slot<'a>(&self, snapshot: &'a Snapshot, name: &str) -> Result<&'a IndexSlot> {
        snapshot.head.check_format()?;
        snapshot.slot(name).ok_or_else(|| self.no_such_index(name, &snapshot.head.commit))
    }

    /// The index, which `verb` needs whole and fitting the table.
    fn open<'a>(&self, snapshot: &'a Snapshot, name: &str, verb: &str) -> Result<&'a Arc<OpenIndex>> {
        self.slot(snapshot, name)?.open.as_ref().map_err(|problem| self.cannot(verb, name, problem.clone().into()))
    }

    /// Says which index `error` is about, and keeps its kind.
    fn cannot(&self, verb: &str, name: &str, error: DataFusionError) -> DataFusionError {
        let what = format!("cannot {verb} index {name} on {}", self.table_name);
        match crate::error::IndexError::find(&error) {
            Some(found) => found.kind().error(format!("{what}: {found}")).into(),
            None => error.context(what),
        }
    }
}
