//! Registering everything with a session.

use std::borrow::Borrow;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::BoxFuture;

use crate::api::TableIndexes;
use crate::choose::IndexVerdict;
use crate::config::IndexConfig;
use crate::optimizer::{IndexPlanner, KeepEveryRow, ProbeJoins, SmallLookups};
use crate::registration::ParquetFactory;
use crate::sql::{IndexStatement, plan_with_shallow_chains, table_functions};

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::SessionContext {}
    impl Sealed for super::SessionStateBuilder {}
}

/// Adds indexes to a [`SessionContext`]. [`with_indexes`](Self::with_indexes) is also there on a
/// [`SessionStateBuilder`].
pub trait SessionContextIndexExt: sealed::Sealed + Sized {
    /// Makes queries use indexes, and adds the `index.*` settings and the table functions.
    ///
    /// It wraps the query planner, so call it after any `with_query_planner`; on a builder, call
    /// it last. On a context it applies to all of its clones, and forgets the statements that were
    /// prepared before. A second call changes nothing.
    #[must_use]
    fn with_indexes(self) -> Self;

    /// Runs an index statement, and any other SQL as [`SessionContext::sql`] would.
    fn sql_with_indexes<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<DataFrame>>
    where
        Self: Borrow<SessionContext>,
    {
        let context: &SessionContext = self.borrow();
        Box::pin(async move {
            let statement = IndexStatement::parse(sql, context.state_ref().read().config_options())?;
            match statement {
                Some(statement) => statement.execute(context).await,
                None => {
                    let plan = plan_with_shallow_chains(sql.trim_start_matches('\u{feff}'), &context.state()).await?;
                    context.execute_logical_plan(plan).await
                }
            }
        })
    }

    /// The typed API to the indexes of a Parquet table.
    fn table_indexes(&self, table: impl Into<TableReference>) -> BoxFuture<'static, Result<TableIndexes>>
    where
        Self: Borrow<SessionContext>,
    {
        let (session, table) = (Arc::new(self.borrow().state()), table.into());
        Box::pin(async move { TableIndexes::open(session, &table).await })
    }

    /// Waits until no statement of this session is writing index files.
    ///
    /// Dropping a statement's future cancels it, and its files are then deleted in the background.
    /// Await this before the runtime shuts down, or they are left to the cleaner.
    fn index_writes_finished(&self) -> BoxFuture<'static, ()>
    where
        Self: Borrow<SessionContext>,
    {
        let registry = IndexPlanner::of(&self.borrow().state_ref().read()).map(|planner| planner.registry.clone());
        Box::pin(async move {
            if let Ok(registry) = registry {
                registry.writers.finished().await;
            }
        })
    }

    /// `EXPLAIN INDEXES`: why `query` would or would not use each index of each of its tables.
    fn explain_indexes(&self, query: DataFrame) -> BoxFuture<'static, Result<Vec<IndexVerdict>>>
    where
        Self: Borrow<SessionContext>,
    {
        let (session, plan) = query.into_parts();
        Box::pin(async move { IndexPlanner::of(&session)?.explain(&plan, &session).await })
    }
}

impl SessionContextIndexExt for SessionStateBuilder {
    fn with_indexes(mut self) -> Self {
        let extensions = &mut self.config().get_or_insert_default().options_mut().extensions;
        if extensions.get::<IndexConfig>().is_none() {
            extensions.insert(IndexConfig::default());
        }

        let rules = &mut self.physical_optimizers().get_or_insert_default().rules;
        if !rules.iter().any(|rule| rule.name() == ProbeJoins.name())
            && let Some(sides_chosen) = rules.iter().position(|rule| rule.name() == JoinSelection::new().name())
        {
            rules.insert(sides_chosen + 1, Arc::new(ProbeJoins));
            // Before the last rule, which checks the plan.
            rules.insert(rules.len() - 1, Arc::new(SmallLookups));
        }
        if !rules.iter().any(|rule| rule.name() == KeepEveryRow.name()) {
            rules.insert(0, Arc::new(KeepEveryRow));
        }

        if self.query_planner().as_deref().and_then(IndexPlanner::downcast).is_some() {
            return self;
        }
        let planner = IndexPlanner::new(self.query_planner().take());
        if let Some(factory) = self.table_factories().as_mut().and_then(|factories| factories.get_mut("PARQUET")) {
            *factory = Arc::new(ParquetFactory { inner: factory.clone(), registry: planner.registry.clone() });
        }
        self.table_functions().get_or_insert_default().extend(table_functions(&planner.registry));
        self.with_query_planner(Arc::new(planner))
    }
}

impl SessionContextIndexExt for SessionContext {
    fn with_indexes(self) -> Self {
        // Replaced in place, or the context's clones would be left behind.
        let shared = self.state_ref();
        let mut state = shared.write();
        if IndexPlanner::of(&state).is_err() {
            let builder =
                SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().into());
            *state = builder.with_indexes().build();
        }
        self
    }
}
