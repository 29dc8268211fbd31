//! A result that can be read many times.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::BoxFuture;

use super::rows::Rows;
use super::statement_cache::CachedQuery;
use crate::batch::Plan;
use crate::planner::{can_rerun, execute_with_reruns};

/// A query with its values, tables and settings fixed. It runs each time that it is read, on the files of that time.
#[derive(Debug)]
pub struct QueryResult(Source);

#[derive(Debug)]
enum Source {
    Planned(Arc<BoundQuery>),
    Cached(CachedQuery),
}

/// A logical plan, and the session that it was made in.
#[derive(Debug, Clone)]
pub(super) struct BoundQuery {
    pub session: SessionState,
    pub plan: LogicalPlan,
    pub is_report: bool,
}

impl BoundQuery {
    pub fn new(frame: DataFrame, is_report: bool) -> Arc<Self> {
        let (session, plan) = frame.into_parts();
        Arc::new(Self { session, plan, is_report })
    }

    pub fn into_frame(self: Arc<Self>) -> DataFrame {
        let Self { session, plan, .. } = Arc::unwrap_or_clone(self);
        DataFrame::new(session, plan)
    }

    fn physical_plan(self: Arc<Self>) -> BoxFuture<'static, Result<Plan>> {
        Box::pin(async move { self.session.create_physical_plan(&self.plan).await })
    }

    pub fn start(self: Arc<Self>) -> BoxFuture<'static, Result<Rows>> {
        Box::pin(async move {
            let plan = self.clone().physical_plan().await?;
            let (properties, context, this) = (plan.properties().clone(), self.session.task_ctx(), self.clone());
            let rest = Some(match can_rerun(&self.plan) {
                true => execute_with_reruns(plan, Arc::new(move || this.clone().physical_plan()), context),
                false => execute_stream(plan, context)?,
            });
            Ok(Rows { ready: Vec::new(), rest, properties, is_report: self.is_report })
        })
    }
}

impl QueryResult {
    pub(super) fn planned(query: Arc<BoundQuery>) -> Self {
        Self(Source::Planned(query))
    }

    pub(super) fn cached(query: CachedQuery) -> Self {
        Self(Source::Cached(query))
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        match &self.0 {
            Source::Planned(query) => query.plan.schema().inner(),
            Source::Cached(query) => query.schema(),
        }
    }

    /// See [`Rows::is_report`].
    pub fn is_report(&self) -> bool {
        matches!(&self.0, Source::Planned(query) if query.is_report)
    }

    /// The query as a frame.
    pub fn frame(&self, context: &SessionContext) -> Result<DataFrame> {
        match &self.0 {
            Source::Planned(query) => Ok(query.clone().into_frame()),
            Source::Cached(query) => query.frame(context),
        }
    }

    /// Runs the query.
    pub fn stream<'a>(&'a self, context: &'a SessionContext) -> BoxFuture<'a, Result<Rows>> {
        match &self.0 {
            Source::Planned(query) => query.clone().start(),
            Source::Cached(query) => Box::pin(async move {
                if query.is_still_valid(context)
                    && let Some(rows) = query.start(context).await
                {
                    return Ok(rows);
                }
                let planned = BoundQuery::new(query.frame(context)?, false);
                planned.start().await
            }),
        }
    }
}
