//! A result that can be read many times.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::bound_query::BoundQuery;
use super::rows::Rows;
use super::statement_cache::CachedQuery;
use crate::planner::Monitor;

/// A query with its values, tables and settings fixed. It runs each time that it is read, on the files of that time.
#[derive(Debug)]
pub struct QueryResult {
    source: Source,
    /// The time that it took to make, which counts toward its first run.
    planning: Mutex<Duration>,
    rows_written: Option<u64>,
}

#[derive(Debug)]
enum Source {
    Planned(Arc<BoundQuery>),
    Cached(CachedQuery),
}

impl QueryResult {
    pub(super) fn planned(query: Arc<BoundQuery>, planning: Duration) -> Self {
        Self { source: Source::Planned(query), planning: planning.into(), rows_written: None }
    }

    pub(super) fn cached(query: CachedQuery, planning: Duration) -> Self {
        Self { source: Source::Cached(query), planning: planning.into(), rows_written: None }
    }

    /// The result of a statement that has run, and has given `rows`.
    pub(super) fn outcome(plan: &LogicalPlan, rows: Vec<RecordBatch>, context: &SessionContext) -> Result<Self> {
        let count =
            rows.first().and_then(|rows| rows.columns().first()?.as_primitive_opt::<UInt64Type>()?.iter().next()?);
        let rows_written = count.filter(|_| matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)));
        Ok(Self {
            rows_written,
            ..Self::planned(BoundQuery::new(context.read_batches(rows)?, true, None), Duration::ZERO)
        })
    }

    /// The count of an `INSERT` or `COPY`.
    pub fn rows_written(&self) -> Option<u64> {
        self.rows_written
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        match &self.source {
            Source::Planned(query) => query.plan.schema().inner(),
            Source::Cached(query) => query.schema(),
        }
    }

    /// See [`Rows::is_report`].
    pub fn is_report(&self) -> bool {
        matches!(&self.source, Source::Planned(query) if query.is_report)
    }

    /// The query as a frame.
    pub fn frame(&self, context: &SessionContext) -> Result<DataFrame> {
        match &self.source {
            Source::Planned(query) => Ok(query.clone().into_frame()),
            Source::Cached(query) => Ok(query.unplanned(context)?.into_frame()),
        }
    }

    /// Runs the query.
    pub fn stream<'a>(&'a self, context: &'a SessionContext) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            let (monitor, text) = match &self.source {
                Source::Planned(query) if let Some(text) = &query.text => (Monitor::start(&query.session), text),
                Source::Planned(outcome) => return outcome.clone().start().await,
                Source::Cached(query) => (Monitor::start(&*context.state_ref().read()), query.text()),
            };
            let monitor = Arc::new(monitor.after(std::mem::take(&mut self.planning.lock())));
            monitor.set_statement(text.clone(), !self.is_report());
            let start = pin!(async {
                match &self.source {
                    Source::Planned(query) => query.clone().start().await,
                    Source::Cached(query) => {
                        if query.is_still_valid(context)
                            && let Some(rows) = query.start(context).await
                        {
                            return Ok(rows);
                        }
                        query.unplanned(context)?.start().await
                    }
                }
            });
            Ok(monitor.run(start).await?.monitored_by(monitor))
        })
    }
}
