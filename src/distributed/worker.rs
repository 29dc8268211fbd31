//! Running tasks, on a cluster's executor.

use std::io::Cursor;
use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{
    FunctionRegistry, SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::task::{Message, Scan, Task, Work};
use crate::dialect;
use crate::error::{cause, external, failure};
use crate::maintain::Maintainer;
use crate::planner::{IndexedTable, ResolvedTable, plan_scans, with_guarded_filters};
use crate::runtime::{IndexRuntime, Snapshot};
use crate::scan::ScanHints;
use crate::store::Lineage;
use crate::table::{Table, name_files_in_scan_errors};

/// Runs the [`Tasks`](crate::distributed::Tasks) of a [`Cluster`](crate::distributed::Cluster). It
/// holds the cache, so keep one for the life of the process.
#[derive(Debug, Clone)]
pub struct Worker {
    runtime: Arc<IndexRuntime>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { runtime: IndexRuntime::sized_by_config() }
    }
}

impl Worker {
    /// Starts `task`, and returns the plan that gives its result. A sink is fed `input`. The object
    /// stores, functions and memory pool are those of `context`.
    pub async fn start(
        &self,
        task: &[u8],
        input: Option<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let task = match Message::decode(task)? {
            Message::Task(task) => *task,
            Message::Rows(rows) => return plan_rows(&rows),
        };
        let session = Arc::new(session_for(&task, context)?);
        let table = self.open_table(&task, &session).await?;
        let snapshot = self.runtime.at_commit(&table, task.commit, session.as_ref()).await?;
        let name = table.url().to_string();
        let maintainer = Maintainer::new(session, self.runtime.clone(), table, name);
        match task.work {
            Work::Scan(scan) => plan_scan(scan, snapshot, maintainer).await,
            Work::Entries(work) => maintainer.grouped_entries(&snapshot, work).await,
            Work::Sample { definition, share, one_in } => {
                maintainer.sampled_keys(&snapshot, definition, &share, one_in).await
            }
            Work::Write { definition, grouping, progress } => {
                let input = input.ok_or_else(|| internal_datafusion_err!("a sink needs an input"))?;
                maintainer.write_share(&snapshot, definition, grouping, progress, input).await
            }
        }
    }

    async fn open_table(&self, task: &Task, session: &SessionState) -> Result<Arc<dyn Table>> {
        let named = task.table.open(Vec::new())?;
        let Some(lineage) = task.commit.lineage.as_ref().filter(|_| !task.adopted.is_empty()) else {
            return Ok(named);
        };
        let log = self.runtime.log(&named, session).await?;
        let lost = |reason| {
            failure!(Retry, "the file ids of {} can no longer be read ({reason}): retry the statement", named.url())
        };
        let lineage = log.folder.read::<Lineage>(lineage, &log.cache).await.map_err(|error| lost(cause(&error)))?;
        task.table.open(task.adopted.described_by(&lineage).ok_or_else(|| lost("some are missing".into()))?)
    }
}

fn plan_rows(stream: &str) -> Result<Arc<dyn ExecutionPlan>> {
    let reader = StreamReader::try_new(Cursor::new(hex::decode(stream).map_err(external)?), None)?;
    let schema = reader.schema();
    Ok(MemorySourceConfig::try_new_exec(&[reader.try_collect()?], schema, None)?)
}

fn session_for(task: &Task, context: &TaskContext) -> Result<SessionState> {
    // The cluster gives each task a core. A lookup is alone in its query, so it may take them all.
    let cores = if task.is_lookup() { std::thread::available_parallelism().map_or(1, NonZeroUsize::get) } else { 1 };
    let config = task.configure(context.session_config().clone()).with_target_partitions(cores);
    let mut session = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(context.runtime_env())
        .build();
    for function in context.scalar_functions().values().cloned().chain(dialect::functions()) {
        if !session.scalar_functions().contains_key(function.name()) {
            session.register_udf(function)?;
        }
    }
    Ok(session)
}

async fn plan_scan(scan: Scan, snapshot: Arc<Snapshot>, maintainer: Maintainer) -> Result<Arc<dyn ExecutionPlan>> {
    let session = maintainer.session.as_ref();
    let order =
        scan.order.iter().map(|key| key.expr.decode(session).map(|expr| expr.sort(key.ascending, key.nulls_first)));
    let hints = ScanHints {
        order: order.try_collect()?,
        limit: scan.limit,
        limit_kind: scan.limit_kind,
        struct_fields: scan.struct_fields.iter().map(|node| node.decode(session)).try_collect()?,
        is_rechecked: scan.is_rechecked,
        ..ScanHints::default()
    };
    let listing = snapshot.listing.clone();
    let resolved = ResolvedTable { name: maintainer.table_name, table: maintainer.table.clone(), snapshot };
    let table = IndexedTable::new(maintainer.table, maintainer.runtime).resolved_to(Arc::new(resolved));
    let table = Arc::new(table.with_hints(hints)?);
    let filters = scan.filters.iter().map(|node| node.decode(session)).try_collect()?;
    let plan = LogicalPlanBuilder::scan_with_filters("task", provider_as_source(table), Some(scan.columns), filters)?
        .build()?;
    let plan = plan_scans(plan, session).await?;
    let physical = session.query_planner().create_physical_plan(&plan, session).await?;
    name_files_in_scan_errors(with_guarded_filters(physical)?, &[listing])
}
