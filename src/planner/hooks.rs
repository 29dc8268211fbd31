//! What planning needs from the layers above it: a refresh after `INSERT`, and a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use super::exec::after_write::after_write;
use super::indexed_table::IndexedTable;
use crate::runtime::IndexRuntime;
use crate::table::Table;

/// Turns indexed scans into work for other processes.
#[async_trait]
pub(crate) trait Distributor: Send + Sync {
    /// Whether a scan that runs elsewhere can be given `condition`.
    fn can_send(&self, condition: &Expr) -> bool;

    /// Executes each small join input that could drive a lookup, and replaces it with its rows.
    async fn read_small_sides(
        &self,
        plan: LogicalPlan,
        planner: &(dyn QueryPlanner + Send + Sync),
        session: &dyn Session,
    ) -> Result<LogicalPlan>;

    /// Replaces each planned scan of `plan` with tasks.
    fn distribute(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan>;
}

/// The config extension of a session that has a cluster.
pub(crate) struct Distribution(pub Arc<dyn Distributor>);

impl Distribution {
    pub(super) fn of(session: &dyn Session) -> Option<Arc<dyn Distributor>> {
        session.config().get_extension::<Self>().map(|distribution| distribution.0.clone())
    }
}

/// A table to which a statement has added files.
#[derive(Clone)]
pub(crate) struct Inserted {
    pub session: Arc<SessionState>,
    pub runtime: Arc<IndexRuntime>,
    pub table: Arc<dyn Table>,
    pub name: String,
}

/// The config extension that refreshes a table's indexes after an `INSERT`.
pub(crate) struct AfterInsert(pub fn(Inserted) -> BoxFuture<'static, ()>);

/// Wraps `write`, which adds files to `table`, so that the session's [`AfterInsert`] hook runs after it.
pub(super) fn with_refresh_hook(
    write: Arc<dyn ExecutionPlan>,
    table: &IndexedTable,
    session: &dyn Session,
) -> Arc<dyn ExecutionPlan> {
    let runtime = table.runtime_in(session);
    let state = session.as_any().downcast_ref::<SessionState>();
    let refresh = session.config().get_extension::<AfterInsert>().map(|hook| hook.0);
    let inserted = state.map(|session| Inserted {
        session: Arc::new(session.clone()),
        runtime: runtime.clone(),
        table: table.table().clone(),
        name: table.resolved().map_or_else(|| table.table().url().to_string(), |resolved| resolved.name.clone()),
    });
    let step = move || {
        runtime.note_write();
        let refreshing = refresh.zip(inserted.clone()).map(|(refresh, inserted)| refresh(inserted));
        OptionFuture::from(refreshing).map(drop)
    };
    after_write(write, step)
}
