//! What planning needs from the layers above it: a refresh after `INSERT`, and a cluster.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use super::exec::AfterWriteExec;
use super::{IndexPlanner, IndexedTable};
use crate::runtime::IndexRuntime;
use crate::table::Table;

/// Turns indexed scans into work for other processes.
pub(crate) trait Distributor: Send + Sync {
    /// Whether a scan that runs elsewhere can be given `condition`.
    fn can_send(&self, condition: &Expr) -> bool;

    /// A table of `rows`, which the decided scans of `origin` gave, that can be sent with a plan.
    fn table_of(&self, rows: &[RecordBatch], schema: SchemaRef, origin: &[TableScan])
    -> Result<Arc<dyn TableProvider>>;

    /// Replaces each decided scan of `plan`.
    fn distribute(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan>;
}

/// In the config of a session that has a cluster.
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

pub(crate) type Refresh = fn(Inserted) -> BoxFuture<'static, ()>;

/// `write`, which adds files to `table`, and then a refresh of its indexes if the session has our planner.
pub(super) async fn refreshing_after(
    write: Arc<dyn ExecutionPlan>,
    table: &IndexedTable,
    session: &dyn Session,
) -> Arc<dyn ExecutionPlan> {
    let runtime = table.runtime_in(session);
    let state = session.as_any().downcast_ref::<SessionState>();
    let refresh = OptionFuture::from(state.map(IndexPlanner::find)).await.flatten().map(|planner| planner.refresh);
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
    Arc::new(AfterWriteExec::new(write, step))
}
