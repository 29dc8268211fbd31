//! Answering a simple query from the lookup seam, with no optimizer and no operators.
//!
//! ```text
//! Form     what the statement asks of one table, whatever its parameters
//! Recipe   how one snapshot serves that, for some values of them
//! ```
//!
//! Whatever is in doubt gives `None`, and the statement is then planned as any other. So is one that fails
//! here: a plan recovers from damage, and words its errors.

mod form;
mod free_keys;
mod recipe;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use futures::future::OptionFuture;
use parking_lot::{Mutex, RwLock};

use crate::cache::Identity;
use crate::lookup::Lookup;
use crate::runtime::{IndexRuntime, LastSnapshot, Snapshot};
use crate::table::Table;
use form::Form;
pub(crate) use form::SEARCH_FUNCTIONS;
use recipe::Recipe;

/// After so many runs in a row that went to the planner, only one in [`RETRY_EVERY`] tries again.
const PATIENCE: usize = 4;
const RETRY_EVERY: usize = 16;

#[derive(Debug)]
pub(crate) struct PreparedLookup {
    form: Form,
    last: Mutex<LastRuns>,
}

#[derive(Debug, Default)]
struct LastRuns {
    recipe: Option<Arc<Recipe>>,
    /// How many in a row have had no recipe, and on which snapshot.
    refusals: usize,
    refused_on: Option<Identity<Snapshot>>,
}

/// One run, with its session unlocked: copying that takes longer than a lookup.
struct Run<'a> {
    prepared: &'a PreparedLookup,
    values: &'a [ScalarValue],
    session: &'a RwLock<SessionState>,
}

/// A recipe that holds for a run.
struct Proved {
    recipe: Arc<Recipe>,
    lookup: Lookup,
    is_new: bool,
}

impl PreparedLookup {
    /// `plan` is as the SQL planner made it, with `$1` and so on for its parameters.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        Some(Self { form: Form::of(plan)?, last: Mutex::default() })
    }

    pub fn table(&self) -> &Arc<dyn Table> {
        &self.form.table
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.form.schema
    }

    pub fn parameters(&self) -> usize {
        self.form.parameters
    }

    /// The caller vouches that `session` would plan the statement as it did before, and by no rule of its own.
    pub async fn rows(
        &self,
        values: &[ScalarValue],
        session: &RwLock<SessionState>,
        runtime: &IndexRuntime,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let run = Run { prepared: self, values, session };
        let last = runtime.last_snapshot(self.table(), &*session.read())?;
        let rows = match last {
            None => None,
            Some(LastSnapshot { snapshot, .. }) if snapshot.indexes.is_empty() => None,
            Some(LastSnapshot { snapshot, stands: true }) => run.on(&snapshot).await?,
            Some(LastSnapshot { snapshot, stands: false }) => Box::pin(run.after_a_look(&snapshot, runtime)).await?,
        };
        Ok(rows.filter(|_| self.table().versioned().is_none_or(|table| table.successor().is_none())))
    }
}

impl Run<'_> {
    async fn on(&self, snapshot: &Arc<Snapshot>) -> Result<Option<Vec<RecordBatch>>> {
        let form = &self.prepared.form;
        let mut next = self.proved(snapshot).await?;
        while let Some(Proved { recipe, lookup, is_new }) = next {
            if let Some(entries) = recipe.entries(&lookup, form, snapshot, is_new).await? {
                let rows = recipe.rows(entries, form, snapshot, || self.task()).await?;
                return Ok(rows.inspect(|_| lookup.index.usage.count_lookup()));
            }
            next = if is_new { None } else { Box::pin(self.prove(snapshot)).await? };
        }
        Ok(None)
    }

    /// A remote table has seldom changed, so its lookup starts on the `last` snapshot while it is listed.
    async fn after_a_look(&self, last: &Arc<Snapshot>, runtime: &IndexRuntime) -> Result<Option<Vec<RecordBatch>>> {
        // A statement that is to be planned must not list twice.
        if self.proved(last).await?.is_none() {
            return Ok(None);
        }
        let session = self.state();
        let is_remote = !last.listing.is_local || !last.log.folder.is_local();
        let ahead = OptionFuture::from(is_remote.then(|| self.on(last)));
        match futures::join!(runtime.for_query(self.prepared.table(), &session), ahead) {
            (Ok(now), Some(rows)) if Arc::ptr_eq(&now, last) => rows,
            (now, _) => self.on(&now?).await,
        }
    }

    async fn proved(&self, snapshot: &Arc<Snapshot>) -> Result<Option<Proved>> {
        let known = self.prepared.last.lock().recipe.clone();
        match known.and_then(|recipe| Some((recipe.lookup_for(self.values, snapshot)?, recipe))) {
            Some((lookup, recipe)) => Ok(Some(Proved { recipe, lookup, is_new: false })),
            None => Box::pin(self.prove(snapshot)).await,
        }
    }

    async fn prove(&self, snapshot: &Arc<Snapshot>) -> Result<Option<Proved>> {
        if snapshot.indexes.is_empty() || !self.prepared.last.lock().is_worth_a_try(snapshot) {
            return Ok(None);
        }
        let Some(recipe) = Recipe::try_new(&self.prepared.form, self.values, snapshot, &self.state()).await? else {
            return Ok(None);
        };
        let recipe = Arc::new(recipe);
        *self.prepared.last.lock() = LastRuns { recipe: Some(recipe.clone()), ..LastRuns::default() };
        Ok(recipe.lookup_for(self.values, snapshot).map(|lookup| Proved { recipe, lookup, is_new: true }))
    }

    fn state(&self) -> SessionState {
        let mut state = self.session.read().clone();
        state.mark_start_execution();
        state
    }

    /// A fetch calls no function by name, so it gets no copy of them.
    fn task(&self) -> Arc<TaskContext> {
        let state = self.session.read();
        let (config, runtime) = (state.config().clone(), state.runtime_env().clone());
        let id = state.session_id().into();
        Arc::new(TaskContext::new(
            None,
            id,
            config,
            <_>::default(),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            runtime,
        ))
    }
}

impl LastRuns {
    /// Counts the try as a refusal, until it succeeds.
    fn is_worth_a_try(&mut self, snapshot: &Arc<Snapshot>) -> bool {
        if !self.refused_on.as_ref().is_some_and(|own| own.is(snapshot)) {
            (self.refusals, self.refused_on) = (0, Some(Identity::of(snapshot)));
        }
        self.refusals += 1;
        self.refusals <= PATIENCE || self.refusals.is_multiple_of(RETRY_EVERY)
    }
}
