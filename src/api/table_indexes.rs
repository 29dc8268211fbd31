//! The handle on one table's indexes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::background::MaintenanceTask;
use super::info::{CommitInfo, FileInfo, IndexInfo, IndexStatus, commits, files};
use super::unavailable::UnavailableTable;
use crate::definition::{IndexOptions, IndexSpec};
use crate::error::{cause, failure};
use crate::maintain::{Adoption, CleanReport, IndexChange, Maintainer, Progress, PurgeReport, Verification};
use crate::planner::{IndexPlanner, Indexable, IndexedTable, register_successor};
use crate::runtime::{IndexSlot, ListFolder, Snapshot};
use crate::store::{CleanMode, CleanPolicy};

/// One table's indexes, from [`table_indexes`](crate::SessionContextIndexExt::table_indexes).
///
/// The handle keeps the settings that the session had when it was made. Names are exact: unlike in SQL, they are not
/// folded to lower case. Methods that only commit return the commit's number, or `None` if there was nothing to do.
#[derive(Clone)]
pub struct TableIndexes(pub(crate) Maintainer);

pub(crate) async fn provider_of(session: &SessionState, table: &TableReference) -> Result<Arc<dyn TableProvider>> {
    let provider = session.schema_for_ref(table.clone())?.table(table.table()).await?;
    let missing =
        || failure!(NotFound, "there is no table named {table}: register it first, as with CREATE EXTERNAL TABLE");
    UnavailableTable::check(provider.ok_or_else(missing)?)
}

pub(crate) fn indexable(name: &TableReference, provider: &Arc<dyn TableProvider>) -> Result<Indexable> {
    Indexable::try_new(provider).map_err(|reason| failure!(Invalid, "table {name} cannot have indexes: {reason}"))
}

impl IndexedTable {
    /// The typed API to its indexes, for a table that [`table_indexes`](crate::SessionContextIndexExt::table_indexes)
    /// cannot find, as when another provider wraps it. `name` is what messages and definitions call it.
    pub fn indexes(&self, name: impl Into<TableReference>, session: SessionState) -> TableIndexes {
        let runtime = self.runtime_in(&session);
        TableIndexes(Maintainer::new(Arc::new(session), runtime, self.table().clone(), name.into().to_quoted_string()))
    }
}

impl TableIndexes {
    pub(crate) async fn open(session: Arc<SessionState>, name: &TableReference) -> Result<Self> {
        let table = indexable(name, &provider_of(&session, name).await?)?;
        Self::try_new(session, name, table).await
    }

    /// Fails if the session's queries would not use the table's indexes.
    pub(crate) async fn try_new(session: Arc<SessionState>, name: &TableReference, table: Indexable) -> Result<Self> {
        let runtime = match table.runtime {
            Some(runtime) => runtime.for_session(session.as_ref()),
            None => IndexPlanner::of(&session).await?.runtime_in(session.as_ref()),
        };
        if let Some(versioned) = table.table.versioned() {
            versioned.catch_up(session.as_ref()).await;
        }
        register_successor(name, &table.table, session.as_ref()).await;
        let current = table.table.successor().unwrap_or(table.table);
        Ok(Self(Maintainer::new(session, runtime, current, name.to_quoted_string())))
    }

    /// The same handle, with the columns that the table has now.
    pub(crate) async fn with_current_columns(&self) -> Self {
        let Maintainer { runtime, table, session, .. } = &self.0;
        runtime.catch_up(table, ListFolder::Always, session.as_ref()).await;
        let mut current = self.clone();
        current.0.table = table.successor().unwrap_or(current.0.table);
        current
    }

    /// Calls `listener` often while an index is built, rewritten or verified.
    pub fn with_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.0.listener = Some(Arc::new(listener));
        self
    }

    /// `CREATE [OR REPLACE] INDEX`.
    pub async fn create(&self, spec: IndexSpec) -> Result<IndexChange> {
        self.with_current_columns().await.0.create(&spec).await
    }

    /// `DROP INDEX`.
    pub async fn drop(&self, name: &str) -> Result<Option<u64>> {
        self.0.drop_indexes(&[name], false).await
    }

    /// `DROP INDEX IF EXISTS`.
    pub async fn drop_if_exists(&self, name: &str) -> Result<Option<u64>> {
        self.0.drop_indexes(&[name], true).await
    }

    /// `DROP INDEX a, b`: all of them in one commit, or none.
    pub async fn drop_several(&self, names: &[&str]) -> Result<Option<u64>> {
        self.0.drop_indexes(names, false).await
    }

    /// `SHOW INDEXES`.
    pub async fn list(&self) -> Result<Vec<IndexInfo>> {
        self.describe_each(|slot, snapshot| IndexInfo::of(&self.0.table_name, slot, snapshot)).await
    }

    /// `index_status`.
    pub async fn status(&self) -> Result<Vec<IndexStatus>> {
        let is_at_the_head = self.0.is_at_the_head().await?;
        let memory = self.0.runtime.memory_of(&self.0.table, self.0.session.as_ref());
        let retained = Box::pin(self.0.retained_bytes()).await.ok();
        self.describe_each(|slot, snapshot| {
            let retained = retained.as_ref().map(|by_index| by_index.get(&slot.name).copied().unwrap_or(0));
            IndexStatus::of(&self.0.table_name, slot, snapshot, is_at_the_head, memory.as_ref(), retained)
        })
        .await
    }

    /// Describes each index. If there is none, the table's files are not listed.
    async fn describe_each<T>(&self, describe: impl Fn(&IndexSlot, &Snapshot) -> T) -> Result<Vec<T>> {
        if self.0.index_names().await?.is_empty() {
            return Ok(Vec::new());
        }
        let snapshot = self.0.clone().snapshot_with_current_columns().await?;
        Ok(snapshot.indexes.iter().map(|slot| describe(slot, &snapshot)).collect())
    }

    /// `REFRESH INDEX`: indexes the new files, and forgets those that are gone.
    pub async fn refresh(&self, name: &str) -> Result<IndexChange> {
        self.0.refresh(name, false).await.inspect(IndexChange::log_advice)
    }

    /// `REFRESH INDEX … FULL`: builds the index anew, which also repairs it.
    pub async fn rebuild(&self, name: &str) -> Result<IndexChange> {
        self.0.refresh(name, true).await
    }

    /// `OPTIMIZE INDEX`: merges each file group into one file, and reads no data file.
    pub async fn optimize(&self, name: &str) -> Result<IndexChange> {
        self.0.optimize(name).await
    }

    /// `ALTER INDEX … SET`.
    pub async fn alter(&self, name: &str, options: IndexOptions) -> Result<IndexChange> {
        self.0.alter(name, &options).await
    }

    /// `VERIFY INDEX`.
    pub async fn verify(&self, name: &str) -> Result<Verification> {
        self.0.verify(name).await
    }

    /// `VERIFY INDEX … STRICT`: any damage is an error of the kind [`Damaged`](crate::ErrorKind::Damaged).
    pub async fn verify_strict(&self, name: &str) -> Result<Verification> {
        self.0.verify_strict(name).await
    }

    /// `REFRESH INDEXES`, which reads each new file once. In every `_all` method, an index that fails does not hold up
    /// the others, and the call then returns the first error.
    pub async fn refresh_all(&self) -> Result<Vec<IndexChange>> {
        all_or_first_failure(self.0.refresh_all(false).await)
            .inspect(|all| all.iter().for_each(IndexChange::log_advice))
    }

    /// `REINDEX TABLE`, or `REFRESH INDEXES … FULL`.
    pub async fn rebuild_all(&self) -> Result<Vec<IndexChange>> {
        all_or_first_failure(self.0.refresh_all(true).await)
    }

    /// `OPTIMIZE INDEXES`.
    pub async fn optimize_all(&self) -> Result<Vec<IndexChange>> {
        all_or_first_failure(self.0.optimize_named(&self.0.index_names().await?).await)
    }

    /// `VERIFY INDEXES`.
    pub async fn verify_all(&self) -> Result<Vec<Verification>> {
        self.on_each(|name| async move { self.verify(&name).await }).await
    }

    /// `VERIFY INDEXES … STRICT`.
    pub async fn verify_all_strict(&self) -> Result<Vec<Verification>> {
        self.on_each(|name| async move { self.verify_strict(&name).await }).await
    }

    async fn on_each<T, Work: Future<Output = Result<T>>>(&self, work: impl Fn(String) -> Work) -> Result<Vec<T>> {
        let mut outcomes = Vec::new();
        for name in self.0.index_names().await? {
            outcomes.push(Box::pin(work(name)).await);
        }
        all_or_first_failure(outcomes)
    }

    /// `CALL adopt`: gives ids to the files that have none.
    pub async fn adopt(&self) -> Result<Adoption> {
        self.0.adopt(false).await
    }

    /// What [`Self::adopt`] would do.
    pub async fn adopt_dry_run(&self) -> Result<Adoption> {
        self.0.adopt(true).await
    }

    /// `CALL adopt(…, mode => 'abort')`. Fails if the table has an index.
    pub async fn abort_adoption(&self) -> Result<Adoption> {
        self.0.abort_adoption(false).await
    }

    /// `CALL clean`, by `policy` or else by the table's own.
    pub async fn clean(&self, policy: Option<CleanPolicy>) -> Result<CleanReport> {
        self.0.clean(policy, false).await
    }

    /// What [`Self::clean`] would delete.
    pub async fn clean_dry_run(&self, policy: Option<CleanPolicy>) -> Result<CleanReport> {
        self.0.clean(policy, true).await
    }

    /// `CALL purge`: erases every trace of the rows that the table no longer has. It refreshes the indexes, deletes
    /// their history, and drops each savepoint that holds such rows. It fails if the table has no indexes, or if
    /// those of another table on the same files may still hold such rows.
    pub async fn purge(&self) -> Result<PurgeReport> {
        Box::pin(self.0.purge(false)).await
    }

    /// What [`Self::purge`] would erase.
    pub async fn purge_dry_run(&self) -> Result<PurgeReport> {
        Box::pin(self.0.purge(true)).await
    }

    /// The policy that is stored with the table, and when it runs.
    pub async fn clean_policy(&self) -> Result<(CleanPolicy, CleanMode)> {
        self.0.clean_policy().await
    }

    /// `CALL set_clean_policy`.
    pub async fn set_clean_policy(&self, policy: CleanPolicy, mode: CleanMode) -> Result<Option<u64>> {
        self.0.set_clean_policy(policy, mode).await
    }

    /// `CALL create_savepoint`.
    pub async fn create_savepoint(&self, name: &str) -> Result<Option<u64>> {
        self.0.create_savepoint(name).await
    }

    /// `CALL restore_savepoint`.
    pub async fn restore_savepoint(&self, name: &str) -> Result<Option<u64>> {
        self.0.restore_savepoint(name).await
    }

    /// `CALL drop_savepoint`.
    pub async fn drop_savepoint(&self, name: &str) -> Result<Option<u64>> {
        self.0.drop_savepoint(name).await
    }

    /// `index_commits`, oldest first.
    pub async fn commits(&self) -> Result<Vec<CommitInfo>> {
        commits(&self.0.log().await?).await
    }

    /// `index_lineage`.
    pub async fn lineage(&self) -> Result<Vec<FileInfo>> {
        files(&*self.0.snapshot().await?)
    }

    /// Starts a task on the current Tokio runtime that refreshes every index and cleans, now and
    /// after each pause of `refresh_every`. It also optimizes, at most once in `optimize_every`,
    /// since that rewrites whole file groups. A failure is logged, shows in [`Self::status`], and is
    /// tried again after a growing pause.
    pub fn maintain_in_background(&self, refresh_every: Duration, optimize_every: Duration) -> MaintenanceTask {
        MaintenanceTask::start(self, refresh_every, optimize_every)
    }
}

/// Returns all results, or the first error. Later errors are logged.
pub(crate) fn all_or_first_failure<T>(outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
    for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).skip(1) {
        log::warn!("{}", cause(error));
    }
    outcomes.into_iter().collect()
}

impl fmt::Debug for TableIndexes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("TableIndexes").field(&self.0.table_name).finish()
    }
}
