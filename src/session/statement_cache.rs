//! The plan cache for SQL text: from a normalized statement to a plan that needs only its values and the snapshots.
//!
//! An entry is made the second time that a statement comes. It is valid while:
//!
//! - the session's [`Fingerprint`] holds: its settings, rules, planners and the functions that the statement calls;
//! - each name in the statement means the same table or view;
//! - the values have the same types, and the [pinned](pinned_parameters) ones are the same.
//!
//! New files, refreshes and dropped indexes do not invalidate it, since each run takes the current snapshots.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::future::OptionFuture;
use parking_lot::RwLock;

use super::bound_query::BoundQuery;
use super::builtin_rules::{has_only_builtin_analysis, has_only_builtin_optimization};
use super::fingerprint::{Fingerprint, functions_in, has_no_extra_hooks};
use super::frame_cache::{SeenOnce, run_optimizer};
use super::rows::Rows;
use crate::cache::{Cache, CacheKind, Cached, Identity, Name};
use crate::error::cause;
use crate::parameter::{self, bind_plan, items_of};
use crate::planner::{
    ParameterizedPlan, RunSession, StartedRun, WeakPlan, pinned_parameters, plan_bytes, plan_interruptibly,
    refresh_scanned_schemas,
};
use crate::runtime::IndexRuntime;
use crate::sql::{Normalized, called_names, classify, parse_statement, plan_statement, replace_placeholders, tokenize};
use crate::trace::{in_span, timed_span};

/// A cached plan, and the values of one run.
#[derive(Debug)]
pub(super) struct CachedQuery {
    entry: Arc<Entry>,
    plan: Arc<CachedPlan>,
    values: Vec<ScalarValue>,
    options: Arc<ConfigOptions>,
    runtime: Arc<IndexRuntime>,
    /// The query goes on reading these, even if their names are given to others.
    _tables: Vec<Arc<dyn TableProvider>>,
}

/// Uses weak references to avoid a cycle: session → cache → this entry.
#[derive(Debug)]
struct Entry {
    /// Without any value, for the query history.
    text: Arc<str>,
    has_literals: bool,
    /// Each value's type, and whether it is NULL.
    types: Vec<(DataType, bool)>,
    pinned: Vec<(usize, ScalarValue)>,
    fingerprint: Fingerprint,
    tables: Vec<(TableReference, Option<Identity<dyn TableProvider>>)>,
    /// `None` if the statement has to be planned each time.
    plan: Option<Arc<CachedPlan>>,
}

#[derive(Debug)]
struct CachedPlan {
    /// As the SQL planner made it, for a run that has to be planned after all.
    logical: WeakPlan,
    parameterized: ParameterizedPlan,
}

/// A statement and its values, in one session.
struct Key<'a> {
    normalized: &'a Normalized,
    values: &'a [ScalarValue],
    options: Arc<ConfigOptions>,
    runtime: Arc<IndexRuntime>,
    cache: Cache,
    name: Name<'a>,
}

enum Found {
    Valid(Arc<Entry>, Vec<Arc<dyn TableProvider>>),
    Invalid,
    Nothing,
}

impl CachedQuery {
    /// `None` unless the statement has a valid plan already.
    pub async fn find(context: &SessionContext, normalized: &Normalized, values: &[ScalarValue]) -> Option<Self> {
        let session = context.state_ref();
        let mut key = Key::new(normalized, values, &session.read())?;
        key.find(&session).await.into_query(key)
    }

    /// As [`Self::find`], but makes the entry of a statement that has come before.
    pub async fn find_or_plan(
        context: &SessionContext,
        normalized: &Normalized,
        values: &[ScalarValue],
    ) -> Option<Self> {
        let session = context.state_ref();
        let mut key = Key::new(normalized, values, &session.read())?;
        let found = match key.find(&session).await {
            Found::Nothing if !SeenOnce::has_seen(key.name, &key.cache) => return None,
            Found::Nothing | Found::Invalid => {
                let entry = key.cache.insert(key.name, Box::pin(Entry::in_time(&key, context)).await?);
                entry.validate(&key, &session).await
            }
            valid => valid,
        };
        found.into_query(key)
    }

    /// Whether it is certain, with no I/O, that no other program has changed a table's columns.
    pub fn is_known_to_have_current_columns(&self, context: &SessionContext) -> bool {
        let session = context.state_ref();
        self.plan.parameterized.tables().iter().all(|table| self.runtime.has_current_columns(table, &*session.read()))
    }

    /// False if another program has changed a table's columns, so that the statement must be planned again.
    pub async fn has_current_columns(&self, context: &SessionContext) -> bool {
        let refresh = async { refresh_scanned_schemas(&self.plan.logical.upgrade()?, &context.state()).await };
        self.is_known_to_have_current_columns(context) || Box::pin(refresh).await.is_ok_and(|has_changed| !has_changed)
    }

    pub fn schema(&self) -> &SchemaRef {
        self.plan.logical.without_tables().schema().inner()
    }

    /// False if the session has changed since [`Self::find`], so that the plan must not run.
    pub fn is_still_valid(&self, context: &SessionContext) -> bool {
        self.entry.fingerprint.matches(&context.state_ref().read())
    }

    /// Runs the plan on the current files. After `None`, plan the statement: that also reports any error.
    pub async fn start(&self, context: &SessionContext) -> Option<Rows> {
        let (plan, session) = (&self.plan.parameterized, context.state_ref());
        let values = plan.all_values(&self.values, &self.options, Utc::now)?;
        let started = plan.start(values, &RunSession::shared(&session), &self.runtime).await;
        let started =
            started.inspect_err(|error| log::debug!("planning a query whose cached plan failed: {}", cause(error)));
        let StartedRun { first, rest, properties } = started.ok()??;
        self.runtime.note_plan_cache_hit();
        Some(Rows { ready: first, rest, properties, is_report: false })
    }

    pub fn text(&self) -> &Arc<str> {
        &self.entry.text
    }

    /// The query for the planner, with the tables and the settings that it was given in.
    pub fn unplanned(&self, context: &SessionContext) -> Result<Arc<BoundQuery>> {
        let mut state = context.state();
        if !Arc::ptr_eq(state.config_options(), &self.options) {
            *state.config_mut().options_mut() = ConfigOptions::clone(&self.options);
            state.mark_start_execution();
        }
        let plan = bind_plan(self.plan.logical.upgrade()?, &|position| self.values.get(position))?;
        Ok(Arc::new(BoundQuery { session: state, plan, is_report: false, text: Some(self.text().clone()) }))
    }
}

impl<'a> Key<'a> {
    fn new(normalized: &'a Normalized, given: &'a [ScalarValue], session: &SessionState) -> Option<Self> {
        has_no_extra_hooks(session).then_some(())?;
        let values = if normalized.literals.is_empty() { given } else { &normalized.literals };
        let (runtime, options) = (session.config().get_extension::<IndexRuntime>()?, session.config_options().clone());
        // Sessions that share a runtime have their own settings, and so their own entries.
        let mut variant = DefaultHasher::new();
        (Arc::as_ptr(&options), normalized.literals.is_empty()).hash(&mut variant);
        values.iter().for_each(|value| type_of(value).hash(&mut variant));
        let name = Name { of: &normalized.text, part: variant.finish() };
        Some(Self { normalized, values, options, cache: runtime.store_independent_cache(), runtime, name })
    }

    fn has_literals(&self) -> bool {
        !self.normalized.literals.is_empty()
    }

    /// The first entry of a statement says which parameters are pinned. Their other values have entries of their own.
    async fn find(&mut self, session: &RwLock<SessionState>) -> Found {
        let mut entry = self.cache.get::<Entry>(self.name);
        if let Some(first) = entry.take_if(|first| !first.has_pinned_values_of(self.values)) {
            let mut variant = DefaultHasher::new();
            self.name.part.hash(&mut variant);
            first.pinned.iter().for_each(|(at, _)| self.values.get(*at).hash(&mut variant));
            self.name.part = variant.finish();
            entry = self.cache.get(self.name);
        }
        match entry {
            Some(entry) => entry.validate(self, session).await,
            None => Found::Nothing,
        }
    }
}

impl Found {
    fn into_query(self, Key { values, options, runtime, .. }: Key) -> Option<CachedQuery> {
        let Self::Valid(entry, _tables) = self else {
            return None;
        };
        Some(CachedQuery { plan: entry.plan.clone()?, entry, values: values.to_vec(), options, runtime, _tables })
    }
}

impl Entry {
    /// `None` if the statement times out first.
    async fn in_time(key: &Key<'_>, context: &SessionContext) -> Option<Self> {
        let (normalized, values, context) = (key.normalized.clone(), key.values.to_vec(), context.clone());
        let planning = plan_interruptibly(async move {
            let key = Key::new(&normalized, &values, &context.state_ref().read());
            Ok(OptionFuture::from(key.as_ref().map(|key| Self::new(key, &context))).await)
        });
        in_span(timed_span!("planning", step = "to cache"), pin!(planning)).await.ok()?
    }

    async fn new(key: &Key<'_>, context: &SessionContext) -> Self {
        let state = context.state();
        let tokens = tokenize(&key.normalized.text, &state.config_options().sql_parser).unwrap_or_default();
        let mut entry = Self {
            text: key.normalized.redacted(&state.config_options().sql_parser),
            has_literals: key.has_literals(),
            types: key.values.iter().map(type_of).collect(),
            pinned: Vec::new(),
            fingerprint: Fingerprint::of(&state, []),
            tables: Vec::new(),
            plan: None,
        };
        // An error is left for the planner to report.
        let plan = entry.plan(key, &tokens, context, state.clone()).await.ok().flatten();
        let written = called_names(&tokens).flat_map(|name| [name.to_owned(), name.to_ascii_lowercase()]);
        let plans = plan.iter().flat_map(|plan| [plan.logical.without_tables(), plan.parameterized.optimized()]);
        let fingerprint = Fingerprint::of(&state, written.chain(plans.flat_map(functions_in)));
        Self { fingerprint, plan: plan.map(Arc::new), ..entry }
    }

    /// Records the statement's tables and pinned values. Returns its plan, if that can be cached.
    async fn plan(
        &mut self,
        key: &Key<'_>,
        tokens: &[TokenWithSpan],
        context: &SessionContext,
        mut state: SessionState,
    ) -> Result<Option<CachedPlan>> {
        let (sql, parameters) = replace_placeholders(&key.normalized.text, tokens)?;
        parameters.check_count(key.values.len())?;
        classify(&sql, state.config_options())?;
        let statement = parse_statement(&sql, &state)?;
        for name in state.resolve_table_references(&statement)? {
            let provider = registered(&name, &context.state_ref()).await;
            self.tables.push((name, provider.as_ref().map(Identity::of)));
        }
        let is_builtin = has_only_builtin_analysis(&state) && has_only_builtin_optimization(&state);
        if !is_builtin || self.tables.iter().any(|(_, provider)| provider.is_none()) {
            return Ok(None);
        }
        // With NULLs for its parameters, the plan cannot depend on any value.
        for (position, value) in key.values.iter().enumerate() {
            let item_type = items_of(value).filter(|_| self.has_literals).map(|items| items.data_type().clone());
            let null = ScalarValue::try_from(item_type.unwrap_or_else(|| value.data_type()))?;
            let label = if self.has_literals { parameter::function_name(position) } else { parameters.label(position) };
            state.register_udf(Arc::new(parameter::function(position, label, null)))?;
        }
        let logical = plan_statement(statement, &state).await?;
        let lacks_a_literal = |field: &FieldRef| field.name().contains(parameter::FUNCTION_PREFIX);
        let pinned = pinned_parameters(&logical, key.values)?;
        let Some(pinned) = pinned.filter(|_| !logical.schema().fields().iter().any(lacks_a_literal)) else {
            return Ok(None);
        };
        self.pinned = pinned.iter().map(|&at| (at, key.values[at].clone())).collect();
        let bound = bind_plan(logical.clone(), &|at| key.values.get(at).filter(|_| pinned.contains(&at)))?;
        let analyzed = state.analyzer().execute_and_check(bound, state.config_options(), |_, _| {})?;
        let optimize = |plan| run_optimizer(plan, &state);
        let parameterized = ParameterizedPlan::try_new(analyzed, key.values.len(), optimize, &key.runtime, &state)?;
        let logical = WeakPlan::of(logical)?;
        Ok(parameterized.map(|parameterized| CachedPlan { logical, parameterized }))
    }

    fn has_pinned_values_of(&self, values: &[ScalarValue]) -> bool {
        self.pinned.iter().all(|(at, value)| values.get(*at) == Some(value))
    }

    async fn validate(self: Arc<Self>, key: &Key<'_>, session: &RwLock<SessionState>) -> Found {
        let is_valid = self.has_literals == key.has_literals()
            && key.values.iter().map(type_of).eq(self.types.iter().cloned())
            && self.has_pinned_values_of(key.values)
            && self.fingerprint.matches(&session.read());
        let mut tables = Vec::with_capacity(self.tables.len());
        for (name, known) in self.tables.iter().filter(|_| is_valid) {
            let provider = registered(name, session).await;
            if provider.as_ref().map(Identity::of) != *known {
                return Found::Invalid;
            }
            tables.extend(provider);
        }
        if is_valid { Found::Valid(self, tables) } else { Found::Invalid }
    }
}

impl Cached for Entry {
    const CACHE_KIND: CacheKind = CacheKind::Plans;

    fn bytes(&self) -> usize {
        let values: usize = self.pinned.iter().map(|(_, value)| 8 * value.size()).sum();
        let plan = self.plan.as_ref().map_or(0, |plan| plan_bytes(plan.logical.without_tables()));
        4096 + size_of_val(self.types.as_slice()) + values + plan
    }
}

fn type_of(value: &ScalarValue) -> (DataType, bool) {
    (value.data_type(), value.is_null())
}

/// A name that is a path, a URL or a table function is not registered, and gives a new table each time.
async fn registered(name: &TableReference, session: &RwLock<SessionState>) -> Option<Arc<dyn TableProvider>> {
    let tables = session.read().schema_for_ref(name.clone()).ok()?;
    // That schema makes its tables on demand.
    (name.schema() != Some("information_schema") && tables.table_exist(name.table())).then_some(())?;
    tables.table(name.table()).await.ok()?
}
