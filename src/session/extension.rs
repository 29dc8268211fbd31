//! The methods that indexes add to DataFusion's session.

use std::borrow::Borrow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use futures::future::BoxFuture;

use super::auto_refresh::follow_settings;
use super::carry_over::copy_prepared_statements;
use super::install::install;
use super::paths::intercept_url_tables;
use super::prepared_query::PreparedQuery;
use super::statement::{RunOptions, Statement};
use crate::advisor::Suggestion;
use crate::api::TableIndexes;
use crate::planner::IndexPlanner;
use crate::scan::IndexVerdict;
use crate::sql::suggest;

mod sealed {
    pub trait Sealed {}
    impl Sealed for datafusion::prelude::SessionContext {}
    impl Sealed for datafusion::execution::SessionStateBuilder {}
}

/// Adds indexes to a [`SessionContext`]. [`with_indexes`](Self::with_indexes) is also there on a
/// [`SessionStateBuilder`].
pub trait SessionContextIndexExt: sealed::Sealed + Sized {
    /// Makes queries use the indexes of any Parquet table. It adds the [`rules`](crate::rules), the `index.*`
    /// settings, the table functions and the comparison of UUIDs with text, and wraps the query planner.
    ///
    /// Call it after any `with_query_planner`; on a builder, call it last. On a context it applies to
    /// all of its clones. A second call changes nothing.
    #[must_use]
    fn with_indexes(self) -> Self;

    /// Runs an index statement, and any other SQL as [`SessionContext::sql`] would.
    fn sql_with_indexes<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<DataFrame>>
    where
        Self: Borrow<SessionContext>,
    {
        self.sql_with_indexes_and_options(sql, SQLOptions::new())
    }

    /// The same, refusing what `options` do not allow, as [`SessionContext::sql_with_options`] would.
    ///
    /// A statement or `CALL` that writes needs both DDL and DML to be allowed. `SHOW INDEXES`,
    /// `EXPLAIN INDEXES`, `SUGGEST INDEXES`, `VERIFY INDEX` and a dry run need neither.
    fn sql_with_indexes_and_options<'a>(&'a self, sql: &'a str, options: SQLOptions) -> BoxFuture<'a, Result<DataFrame>>
    where
        Self: Borrow<SessionContext>,
    {
        let context: &SessionContext = self.borrow();
        let options = RunOptions::default().with_permissions(options);
        Box::pin(async move { Statement::uncached(sql).to_frame(context, options).await })
    }

    /// Runs any statement, and gives all of its rows.
    ///
    /// This is the fastest way to run a query whose values are written in its text. Once the session has run
    /// the statement with other values, it is not even parsed, which the text of a [`DataFrame`] always is.
    fn collect_with_indexes<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<Vec<RecordBatch>>>
    where
        Self: Borrow<SessionContext>,
    {
        let context: &SessionContext = self.borrow();
        Box::pin(async move {
            Statement::new(sql, context).stream(context, &[], RunOptions::default()).await?.collect().await
        })
    }

    /// Checks a query that has `$1`, `$2` and so on in place of values, to be run with any.
    fn prepare_query<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<PreparedQuery>>
    where
        Self: Borrow<SessionContext>,
    {
        Box::pin(PreparedQuery::try_new(self.borrow(), sql))
    }

    /// The typed API to the indexes of a Parquet table.
    fn table_indexes(&self, table: impl Into<TableReference>) -> BoxFuture<'static, Result<TableIndexes>>
    where
        Self: Borrow<SessionContext>,
    {
        let session = Arc::new(self.borrow().state());
        let table = table.into();
        Box::pin(async move { TableIndexes::open(session, &table).await })
    }

    /// Waits until no statement of this session, or of one that shares its [`IndexRuntime`](crate::IndexRuntime),
    /// is writing index files.
    ///
    /// Dropping a statement's future cancels it, and its files are then deleted in the background.
    /// Await this before the runtime shuts down, or they are left to the cleaner.
    fn index_writes_finished(&self) -> BoxFuture<'static, ()>
    where
        Self: Borrow<SessionContext>,
    {
        let session = self.borrow().state();
        let runtime =
            IndexPlanner::downcast(session.query_planner().as_ref()).map(|planner| planner.runtime_in(&session));
        let runtime = runtime.or_else(|| session.config().get_extension());
        Box::pin(async move {
            if let Some(runtime) = runtime {
                runtime.writers.finished().await;
            }
        })
    }

    /// `EXPLAIN INDEXES`: why `query` would or would not use each index of each of its tables.
    fn explain_indexes(&self, query: DataFrame) -> BoxFuture<'static, Result<Vec<IndexVerdict>>>
    where
        Self: Borrow<SessionContext>,
    {
        let (session, plan) = query.into_parts();
        Box::pin(async move { IndexPlanner::of(&session).await?.explain(&plan, &session).await })
    }

    /// `SUGGEST INDEXES`: those that would most speed up the queries that this session has planned.
    fn suggest_indexes(&self) -> BoxFuture<'static, Result<Vec<Suggestion>>>
    where
        Self: Borrow<SessionContext>,
    {
        suggest(Arc::new(self.borrow().state()), None)
    }

    /// `SUGGEST INDEXES FOR query`.
    fn suggest_indexes_for(&self, query: DataFrame) -> BoxFuture<'static, Result<Vec<Suggestion>>>
    where
        Self: Borrow<SessionContext>,
    {
        let (session, plan) = query.into_parts();
        suggest(Arc::new(session), Some(plan))
    }
}

impl SessionContextIndexExt for SessionStateBuilder {
    fn with_indexes(self) -> Self {
        install(self)
    }
}

impl SessionContextIndexExt for SessionContext {
    fn with_indexes(self) -> Self {
        // Replaced in place, or the context's clones would be left behind.
        let shared = self.state_ref();
        let mut state = shared.write();
        if IndexPlanner::downcast(state.query_planner().as_ref()).is_none() {
            let builder =
                SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().into());
            *state = copy_prepared_statements(&state, install(builder).build());
        }
        drop(state);
        intercept_url_tables(&self);
        follow_settings(&self.state());
        self
    }
}
