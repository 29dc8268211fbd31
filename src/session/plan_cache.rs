//! The plan cache: from a normalized statement to a physical plan that needs only its values and a snapshot.
//!
//! An entry is made the second time that a statement comes. It is valid while:
//!
//! - the session's [`Fingerprint`] holds: its settings, rules, planners and the functions that the statement calls;
//! - the statement's table name means the same provider;
//! - the values have the same types.
//!
//! New files, refreshes and dropped indexes do not invalidate it, since each run takes the current snapshot.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use itertools::Itertools;
use parking_lot::RwLock;

use super::fingerprint::{Fingerprint, has_no_extra_hooks, has_only_builtin_rules};
use super::rows::Rows;
use crate::cache::{Cached, Identity, Name};
use crate::error::cause;
use crate::parameter::{bind_plan, position_of};
use crate::planner::{IndexPlanner, ParameterizedPlan, StartedRun, refresh_schema, scans_in};
use crate::runtime::IndexRuntime;
use crate::sql::{called_names, classify, parse_statement, plan_statement, replace_placeholders, tokenize};

/// An entry keeps the values of its last run, which must not be many more bytes than it is counted as.
const MAX_VALUE_BYTES: usize = 16 << 10;

/// A cached plan, and the values of one run.
#[derive(Debug)]
pub(super) struct CachedQuery {
    entry: Arc<CachedStatement>,
    plan: Arc<CachedPlan>,
    values: Vec<ScalarValue>,
    options: Arc<ConfigOptions>,
    runtime: Arc<IndexRuntime>,
}

/// Marks a statement that has come once. Making an entry takes about as long as planning, so that waits for the second.
struct SeenOnce;

/// Uses weak references to avoid a cycle: session → cache → this entry.
#[derive(Debug)]
struct CachedStatement {
    text_bytes: usize,
    types: Vec<DataType>,
    fingerprint: Fingerprint,
    table: Option<NamedTable>,
    /// `None` if the statement has to be planned each time.
    plan: Option<Arc<CachedPlan>>,
}

#[derive(Debug)]
struct NamedTable {
    name: TableReference,
    provider: Option<Identity<dyn TableProvider>>,
}

#[derive(Debug)]
struct CachedPlan {
    /// For a run that has to be planned after all.
    logical: LogicalPlan,
    physical: ParameterizedPlan,
}

impl CachedQuery {
    /// `None` if the statement whose normalized text is `text` has to be planned.
    pub async fn find(context: &SessionContext, text: &str, values: &[ScalarValue]) -> Option<Self> {
        let session = context.state_ref();
        let (runtime, options) = {
            let state = session.read();
            let is_small = values.iter().map(ScalarValue::size).sum::<usize>() <= MAX_VALUE_BYTES;
            (is_small && has_no_extra_hooks(&state)).then_some(())?;
            (state.config().get_extension::<IndexRuntime>()?, state.config_options().clone())
        };
        // Sessions that share a runtime have their own settings, and so their own entries.
        let mut variant = DefaultHasher::new();
        Arc::as_ptr(&options).hash(&mut variant);
        values.iter().for_each(|value| value.data_type().hash(&mut variant));
        let name = Name { of: text, part: variant.finish() };

        let cache = runtime.store_independent_cache();
        let entry = match cache.get::<CachedStatement>(name) {
            Some(entry) if entry.is_valid(values, &session).await => entry,
            None if cache.remove::<SeenOnce>(name).is_none() => {
                cache.insert(name, SeenOnce);
                return None;
            }
            _ => cache.insert(name, Box::pin(CachedStatement::new(text, values, context)).await),
        };
        Some(Self { plan: entry.plan.clone()?, entry, values: values.to_vec(), options, runtime })
    }

    /// False if another program has changed the table's columns, so that the statement must be planned again.
    pub async fn has_current_columns(&self, context: &SessionContext) -> bool {
        let table = self.plan.physical.table();
        match self.entry.table.as_ref().filter(|_| table.versioned().is_some()) {
            Some(named) => {
                !Box::pin(async { refresh_schema(&named.name, table.as_ref(), &context.state()).await }).await
            }
            None => true,
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        self.plan.logical.schema().inner()
    }

    /// False if the session has changed since [`Self::find`], so that the plan must not run.
    pub fn is_still_valid(&self, context: &SessionContext) -> bool {
        self.entry.fingerprint.matches(&context.state_ref().read())
    }

    /// Runs the plan on the current files. After `None`, plan the statement: that also reports any error.
    pub async fn start(&self, context: &SessionContext) -> Option<Rows> {
        let session = context.state_ref();
        let started = self.plan.physical.start(&self.values, &session, &self.runtime).await;
        let started = started.inspect_err(|error| log::debug!("planning a lookup that failed: {}", cause(error)));
        let StartedRun { first, rest } = started.ok()??;
        self.runtime.note_plan_cache_hit();
        Some(Rows { ready: first, rest, properties: self.plan.physical.properties().clone(), is_report: false })
    }

    /// The query as a frame, with the table and the settings that it was given in.
    pub fn frame(&self, context: &SessionContext) -> Result<DataFrame> {
        let mut state = context.state();
        if !Arc::ptr_eq(state.config_options(), &self.options) {
            *state.config_mut().options_mut() = ConfigOptions::clone(&self.options);
            state.mark_start_execution();
        }
        Ok(DataFrame::new(state, bind_plan(self.plan.logical.clone(), &self.values)?))
    }
}

impl CachedStatement {
    async fn new(text: &str, values: &[ScalarValue], context: &SessionContext) -> Self {
        let state = context.state();
        let types = values.iter().map(ScalarValue::data_type).collect_vec();
        let tokens = tokenize(text, &state.config_options().sql_parser).unwrap_or_default();
        let (table, plan) = Self::plan(text, &tokens, &types, context, state.clone()).await.unwrap_or_default();
        let written = called_names(&tokens).flat_map(|name| [name.to_owned(), name.to_ascii_lowercase()]);
        let functions = written.chain(plan.iter().flat_map(|plan| functions_in(&plan.logical))).unique();
        let fingerprint = Fingerprint::of(&state, functions);
        Self { text_bytes: text.len(), types, fingerprint, table, plan: plan.map(Arc::new) }
    }

    /// The statement's only table, and its plan if that can be cached. An error is left for the planner to report.
    async fn plan(
        text: &str,
        tokens: &[TokenWithSpan],
        types: &[DataType],
        context: &SessionContext,
        mut state: SessionState,
    ) -> Result<(Option<NamedTable>, Option<CachedPlan>)> {
        let (sql, parameters) = replace_placeholders(text, tokens)?;
        classify(&sql, state.config_options())?;
        let statement = parse_statement(&sql, &state)?;
        let Ok(name) = state.resolve_table_references(&statement)?.into_iter().exactly_one() else {
            return Ok((None, None));
        };
        let table = NamedTable { provider: registered(&name, &context.state_ref()).await, name };
        let planner = IndexPlanner::downcast(state.query_planner().as_ref()).cloned();
        let plan = async {
            let (provider, planner) =
                table.provider.as_ref().zip(planner).filter(|_| has_only_builtin_rules(&state))?;
            // With NULLs for its parameters, the plan cannot depend on any value.
            let nulls: Vec<_> = types.iter().map(ScalarValue::try_from).try_collect().ok()?;
            parameters.check_count(nulls.len()).and_then(|()| parameters.register(&nulls, &mut state)).ok()?;
            let logical = plan_statement(statement, &state).await.ok()?;
            // The plan of a view scans another provider than the one that has its name.
            let is_the_table = |scan: &TableScan| Some(provider.is(&source_as_provider(&scan.source).ok()?));
            (scans_in(&logical, is_the_table).ok()? == [true]).then_some(())?;
            let physical = ParameterizedPlan::try_new(&logical, &nulls, &planner, state).await.ok()??;
            Some(CachedPlan { logical, physical })
        };
        let plan = plan.await;
        Ok((Some(table), plan))
    }

    async fn is_valid(&self, values: &[ScalarValue], session: &RwLock<SessionState>) -> bool {
        let has_the_types = values.iter().map(ScalarValue::data_type).eq(self.types.iter().cloned());
        let is_valid = has_the_types && self.fingerprint.matches(&session.read());
        match &self.table {
            Some(table) if is_valid => registered(&table.name, session).await == table.provider,
            _ => is_valid,
        }
    }
}

impl Cached for SeenOnce {
    fn bytes(&self) -> usize {
        0
    }
}

impl Cached for CachedStatement {
    fn bytes(&self) -> usize {
        const PER_TEXT_BYTE: usize = 150;
        // The logical plan has each of the table's columns, and so may the physical one.
        const PER_COLUMN: usize = 600;
        let of_plan = |plan: &Arc<CachedPlan>| {
            let columns = plan.physical.table().provider().schema().fields().len();
            MAX_VALUE_BYTES + PER_TEXT_BYTE * self.text_bytes + PER_COLUMN * columns
        };
        4096 + self.plan.as_ref().map_or(0, of_plan)
    }
}

/// A name that is a path or URL is not registered, and gives a new table each time.
async fn registered(name: &TableReference, session: &RwLock<SessionState>) -> Option<Identity<dyn TableProvider>> {
    let tables = session.read().schema_for_ref(name.clone()).ok()?;
    tables.table_exist(name.table()).then_some(())?;
    tables.table(name.table()).await.ok()?.as_ref().map(Identity::of)
}

fn functions_in(plan: &LogicalPlan) -> Vec<String> {
    let mut names = Vec::new();
    let mut note = |part: &Expr| {
        if let (Expr::ScalarFunction(call), None) = (part, position_of(part)) {
            names.push(call.name().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    // `note` never fails.
    let _ = plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note)));
    names
}
