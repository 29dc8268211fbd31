//! The write path: everything that writes to a table's log, and `VERIFY`. `change` is the place to start.

mod adopt;
mod advice;
mod attempts;
mod build;
mod catch_up;
mod change;
mod clean;
mod copies;
mod create;
mod draft;
mod evidence;
mod in_memory;
mod low_priority;
mod neighbours;
mod optimize;
mod produce;
mod progress;
mod purge;
mod refresh;
mod report;
mod retention;
mod reuse;
mod rewrite;
mod savepoint;
mod scheduled;
mod seek_maps;
mod sort;
mod stored_entries;
mod survey;
mod traces;
mod verify;
mod whole_files;
mod write;

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use itertools::Itertools;

use crate::error::{failure, join_error};
use crate::runtime::{IndexRuntime, IndexSlot, OpenIndex, Snapshot};
use crate::spelling::did_you_mean;
use crate::store::{Commit, Head, Log, NewFiles, Operation};
use crate::table::{DataFile, Spool, Table};
use attempts::Attempts;

pub(crate) use crate::runtime::Hashes;

pub(crate) use advice::advice_on;
pub use advice::{Advice, AdviceKind};
pub(crate) use in_memory::MemoryBuild;
pub(crate) use produce::{Job, Producer, RemoteProducer, Source};
pub(crate) use progress::{Counts, Listener, ProgressTracker};
pub use progress::{Progress, Stage};
pub use report::{Adoption, CleanReport, IndexChange, PurgeReport, Status, Verification};
pub use scheduled::MaintenanceAction;
pub(crate) use scheduled::{OptimizeWhen, TableSchedule};
pub(crate) use sort::Sorter;
pub(crate) use whole_files::WholeFiles;
pub(crate) use write::{
    BuildResult, GroupingStrategy, Output, add_group_column, ideal_group_count, schema_with_group, write_segments,
};

/// Starts `work` on another thread. Dropping the future cancels it.
fn spawn_task<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async { task.join_unwind().await.map_err(join_error)? }
}

/// A writer of one table's indexes.
#[derive(Clone)]
pub(crate) struct Maintainer {
    pub session: Arc<SessionState>,
    pub runtime: Arc<IndexRuntime>,
    pub table: Arc<dyn Table>,
    pub table_name: String,
    pub listener: Option<Listener>,
    /// Set while one statement builds several indexes.
    spool: Option<Arc<Spool>>,
    /// Whether the table's clean policy runs after its commits.
    cleans: bool,
    /// Whether it leaves alone the files that its table does not select. Background writers of tables that share one
    /// index folder would otherwise undo each other's work for ever.
    keeps_others_files: bool,
}

impl Maintainer {
    pub fn new(
        session: Arc<SessionState>,
        runtime: Arc<IndexRuntime>,
        table: Arc<dyn Table>,
        table_name: String,
    ) -> Self {
        Self {
            session,
            runtime,
            table,
            table_name,
            listener: None,
            spool: None,
            cleans: true,
            keeps_others_files: false,
        }
    }

    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.runtime.current(&self.table, self.session.as_ref()).await?;
        if let Some(spool) = &self.spool {
            snapshot.listing.read_through(spool);
        }
        Ok(snapshot)
    }

    /// As [`Self::snapshot`]. If the listing shows that the table has new columns, this writer goes on with those.
    pub async fn snapshot_with_current_columns(&mut self) -> Result<Arc<Snapshot>> {
        let snapshot = self.snapshot().await;
        let Some(successor) = self.table.successor() else {
            return snapshot;
        };
        self.table = successor;
        self.snapshot().await
    }

    pub async fn log(&self) -> Result<Log> {
        self.runtime.log(&self.table, self.session.as_ref()).await
    }

    /// Whether the table is opened at its latest version. If not, files missing from the listing may belong to that
    /// version, and must keep their ids and entries.
    pub async fn is_at_the_head(&self) -> Result<bool> {
        self.table.is_at_the_head(self.session.as_ref()).await
    }

    pub async fn index_names(&self) -> Result<Vec<String>> {
        Ok(self.log().await?.head().await?.commit.index_names().map(String::from).collect())
    }

    pub fn new_files(&self, snapshot: &Snapshot) -> Arc<NewFiles> {
        NewFiles::new(&snapshot.log.folder, &self.runtime.writers)
    }

    /// Warns that a file was not indexed. Queries scan such a file, so the statement goes on.
    fn warn_left_out(&self, file: &DataFile, reason: &str) {
        let path = file.name();
        log::warn!("{path} is left out of the indexes of {}, until a refresh can read it: {reason}", self.table_name);
    }

    async fn try_commit(&self, log: &Log, commit: &Commit) -> Result<bool> {
        let outcome = log.try_commit(commit).await;
        self.runtime.note_write();
        outcome
    }

    /// Commits a change that needs only the head, retrying on conflicts. `change` returns false if there is nothing to
    /// do. Runs the cleaner afterwards, and returns the commit's number.
    async fn commit_metadata(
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
                self.clean_after(Some(commit.id)).await;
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
        let hint = did_you_mean(name, commit.index_names());
        failure!(NotFound, "table {} has no index named {name}{hint}: {known}", self.table_name)
    }

    fn slot<'a>(&self, snapshot: &'a Snapshot, name: &str) -> Result<&'a IndexSlot> {
        snapshot.head.check_format()?;
        snapshot.slot(name).ok_or_else(|| self.no_such_index(name, &snapshot.head.commit))
    }

    /// Returns the open index, or a "cannot `verb`" error if it is damaged or does not fit the table.
    fn open<'a>(&self, snapshot: &'a Snapshot, name: &str, verb: &str) -> Result<&'a Arc<OpenIndex>> {
        self.slot(snapshot, name)?.open.as_ref().map_err(|problem| self.cannot(verb, name, problem.clone().into()))
    }

    /// Adds the index's name to `error`, and keeps its kind.
    fn cannot(&self, verb: &str, name: &str, error: DataFusionError) -> DataFusionError {
        let what = format!("cannot {verb} index {name} on {}", self.table_name);
        match crate::error::IndexError::find(&error) {
            Some(found) => found.kind().error(format!("{what}: {found}")).with_source(error).into(),
            None => error.context(what),
        }
    }
}
