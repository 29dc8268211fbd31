//! The interface between this crate and a distributed engine.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SessionState;

/// Tasks whose results have one schema. Only a [`Worker`](crate::distributed::Worker) of the same
/// release can run them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tasks {
    /// The schema of each task's result.
    pub schema: SchemaRef,
    /// What the tasks do, on one line, for `EXPLAIN`.
    pub summary: String,
    /// The encoded tasks. There is at least one.
    pub encoded: Vec<Bytes>,
}

/// A distributed engine, which gets tasks to [`Worker`](crate::distributed::Worker)s.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// Returns a table of the results of all of `tasks`, which the session's own query planner can plan.
    fn table(&self, tasks: Tasks) -> Result<Arc<dyn TableProvider>>;

    /// Runs each of `sources`. With a `sink`, which is one task, their rows are then divided by a
    /// hash of the last column, and the sink runs on each share. Returns the last stage's results,
    /// with those of each task exactly once.
    async fn run(&self, sources: Tasks, sink: Option<Tasks>, session: &SessionState) -> Result<Vec<RecordBatch>>;
}

/// Adapts a [`Cluster`] to the interfaces of the read path and the write path.
pub(super) struct Attached(pub Arc<dyn Cluster>);
