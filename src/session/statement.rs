//! A statement, from its text to its rows. The library, the shell and Python all run statements through this.

use std::borrow::Cow;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::auto_refresh;
use super::bound_query::BoundQuery;
use super::catalog::changes::Change;
use super::ddl::{remember, run_ddl};
use super::external::{Standalone, copy_to, create_external_table};
use super::hints::{with_hint, with_placeholder_hint};
use super::paths::intercept_url_tables;
use super::query_result::QueryResult;
use super::rows::Rows;
use super::statement_cache::CachedQuery;
use crate::error::{IndexError, cause};
use crate::maintain::{Listener, Progress};
use crate::parameter::bind_plan;
use crate::planner::{Monitor, can_rerun, has_outdated_columns, plan_interruptibly};
use crate::sql::{
    IndexStatement, Normalized, Parameters, StatementKind, check_write, classify, may_be_a_query, normalize,
    parse_statement, plan_with_current_columns, redact, redact_with_quoted_names, replace_placeholders,
    starts_with_any, tokenize, without_bom,
};
use crate::trace::{in_span, timed_span};

/// One SQL statement of any kind. It can be run many times, and each run sees the session as it then is.
#[derive(Debug, Clone)]
pub struct Statement {
    /// With a function call in place of each parameter.
    sql: String,
    /// Its text with its own placeholders, if it has any and is not normalized.
    as_written: Option<String>,
    parameters: Parameters,
    /// What the plan cache knows it by, if it may be cached.
    normalized: Option<Normalized>,
}

/// How one run of a [`Statement`] is limited and watched.
#[derive(Clone, Default)]
pub struct RunOptions {
    permissions: SQLOptions,
    listener: Option<Listener>,
}

impl Statement {
    /// A statement with its values in its text. Any placeholder is left to DataFusion, as for `PREPARE`.
    pub fn new(sql: &str, context: &SessionContext) -> Self {
        let sql = without_bom(sql);
        let normalized = may_be_a_query(sql).then(|| {
            let options = options_of(context);
            // The parser reports a statement that cannot be tokenized.
            normalize(sql, &tokenize(sql, &options.sql_parser).ok()?, &options.sql_parser)
        });
        Self { normalized: normalized.flatten(), ..Self::uncached(sql) }
    }

    /// As [`Self::new`], for a statement that only becomes a `DataFrame`. That is cached by its plan.
    pub(super) fn uncached(sql: &str) -> Self {
        Self { sql: without_bom(sql).into(), as_written: None, parameters: Parameters::Numbered(0), normalized: None }
    }

    /// A statement that is given a value for each `$1`, `?` or `$name` when it runs.
    pub fn with_parameters(sql: &str, context: &SessionContext) -> Result<Self> {
        let sql = without_bom(sql);
        let tokens = tokenize(sql, &options_of(context).sql_parser)?;
        let (with_calls, parameters) = replace_placeholders(sql, &tokens)?;
        let normalized = Normalized::with_placeholders(sql);
        Ok(Self { sql: with_calls, as_written: normalized.is_none().then(|| sql.into()), parameters, normalized })
    }

    /// The parameters that each run needs values for, in their order.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// Runs the statement, and returns its rows.
    pub fn stream<'a>(
        &'a self,
        context: &'a SessionContext,
        values: &'a [ScalarValue],
        options: RunOptions,
    ) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            let monitor = self.monitor(context);
            let start = pin!(async {
                if let Some(cached) = self.cached(context, values).await? {
                    monitor.set_statement(cached.text().clone(), true);
                    if let Some(rows) = cached.start(context).await {
                        return Ok(rows);
                    }
                }
                let planned = async {
                    let query = self.dispatch_bound(context, values, options.clone(), &monitor).await?;
                    let had_current_columns = !has_outdated_columns(&query.plan);
                    let rows = query.clone().start().await;
                    // A remote folder is first listed now, and may prove to have new columns.
                    if had_current_columns && has_outdated_columns(&query.plan) && can_rerun(&query.plan) {
                        return self.dispatch_bound(context, values, options, &monitor).await?.start().await;
                    }
                    rows
                };
                Box::pin(planned).await
            });
            Ok(self.run(&monitor, context, start).await?.monitored_by(monitor.clone()))
        })
    }

    /// Prepares a query to be run each time that its result is read. Any other statement runs once, now.
    pub fn execute<'a>(
        &'a self,
        context: &'a SessionContext,
        values: &'a [ScalarValue],
        options: RunOptions,
    ) -> BoxFuture<'a, Result<QueryResult>> {
        Box::pin(async move {
            let monitor = self.monitor(context);
            let execute = pin!(async {
                if let Some(cached) = self.cached(context, values).await?
                    && cached.has_current_columns(context).await
                {
                    return Ok(QueryResult::cached(cached, monitor.postpone()));
                }
                let planned = async {
                    let query = self.dispatch_bound(context, values, options, &monitor).await?;
                    if has_effects(&query.plan)? {
                        let outcome = query.clone().start().await?.collect().await?;
                        monitor.note_first_rows(outcome.iter().map(RecordBatch::num_rows).sum());
                        return QueryResult::outcome(&query.plan, outcome, context);
                    }
                    let planning = query.text.as_ref().map(|_| monitor.postpone());
                    Ok(QueryResult::planned(query, planning.unwrap_or_default()))
                };
                Box::pin(planned).await
            });
            self.run(&monitor, context, execute).await
        })
    }

    /// As [`Self::execute`], if that has nothing to plan or wait for. A caller can then keep a lock, such as Python's.
    pub fn execute_if_cached(&self, context: &SessionContext, values: &[ScalarValue]) -> Option<QueryResult> {
        self.parameters.check_count(values.len()).ok()?;
        let cached = CachedQuery::find(context, self.normalized.as_ref()?, values).now_or_never()??;
        cached.is_known_to_have_current_columns(context).then(|| QueryResult::cached(cached, Duration::ZERO))
    }

    /// As `SessionContext::sql`: DDL and index statements run now, and anything else when the frame is collected.
    pub(super) fn to_frame<'a>(
        &'a self,
        context: &'a SessionContext,
        options: RunOptions,
    ) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            let monitor = self.monitor(context);
            let query = self.run(&monitor, context, pin!(self.dispatch(context, &[], options, &monitor))).await?;
            if query.text.is_some() {
                monitor.postpone();
            }
            Ok(query.into_frame())
        })
    }

    /// Fails if no values could make the statement run. An error that their types might cause has to wait for them.
    /// Returns whether it is a query or a write of rows, as opposed to DDL, a setting or an index statement.
    pub fn check<'a>(&'a self, context: &'a SessionContext) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            // A number past the text's length leaves gaps, which it would take as long to fill.
            let nulls = vec![ScalarValue::Null; self.parameters.count().min(self.sql.len())];
            let session = self.session(context, &nulls)?;
            if let StatementKind::Index(statement) = classify(&self.sql, session.config_options())? {
                return self.check_parameters_of(&statement).map(|()| false);
            }
            let monitor = self.monitor(context);
            monitor.postpone();
            let error = match monitor.run(pin!(self.logical_plan(session.clone()))).await {
                Ok((plan, _)) => return Ok(!matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_))),
                Err(error) => error,
            };
            let is_certain = nulls.is_empty()
                || matches!(error.find_root(), DataFusionError::SQL(..) | DataFusionError::SchemaError(..))
                || IndexError::find(&error).is_some()
                || names_a_missing_table(&self.sql, &session).await?;
            if is_certain { Err(error) } else { Ok(true) }
        })
    }

    fn monitor(&self, context: &SessionContext) -> Arc<Monitor> {
        let monitor = Monitor::start(&*context.state_ref().read());
        // A timeout that is too short must not stop the statement that would lift it.
        let is_a_setting = self.normalized.is_none() && starts_with_any(&self.sql, &["SET", "RESET"]);
        Arc::new(if is_a_setting { monitor.without_timeout() } else { monitor })
    }

    /// Runs `work` under `monitor`, which gets the statement's text if that fails before it is known.
    async fn run<T>(
        &self,
        monitor: &Arc<Monitor>,
        context: &SessionContext,
        work: impl Future<Output = Result<T>> + Unpin,
    ) -> Result<T> {
        let outcome = monitor.run(work).await;
        match outcome.as_ref().map_err(DataFusionError::find_root) {
            Err(DataFusionError::SchemaError(..) | DataFusionError::SQL(..)) => {
                let options = options_of(context);
                let text = self.describe_to(monitor, &options);
                monitor.set_statement(redact_with_quoted_names(&text, &options.sql_parser), false);
            }
            Err(_) if !monitor.has_statement() => drop(self.describe_to(monitor, &options_of(context))),
            _ => {}
        }
        outcome
    }

    /// Gives `monitor` the text without its values, and returns that too.
    fn describe_to(&self, monitor: &Monitor, options: &ConfigOptions) -> Arc<str> {
        let text = match &self.normalized {
            Some(normalized) => normalized.redacted(&options.sql_parser),
            None => redact(self.as_written.as_ref().unwrap_or(&self.sql), true, &options.sql_parser),
        };
        monitor.set_statement(text.clone(), may_be_a_query(&text));
        text
    }

    async fn cached(&self, context: &SessionContext, values: &[ScalarValue]) -> Result<Option<CachedQuery>> {
        let counted = self.parameters.check_count(values.len());
        counted.map_err(|error| with_placeholder_hint(error, &self.sql, &context.state()))?;
        Ok(match &self.normalized {
            Some(normalized) => CachedQuery::find_or_plan(context, normalized, values).await,
            None => None,
        })
    }

    /// As [`Self::dispatch`], for a statement that is about to run, and so must have no placeholder left.
    async fn dispatch_bound(
        &self,
        context: &SessionContext,
        values: &[ScalarValue],
        options: RunOptions,
        monitor: &Monitor,
    ) -> Result<Arc<BoundQuery>> {
        let dispatched = self.dispatch(context, values, options, monitor).await?;
        if self.sql.contains(['$', '?', ':'])
            && let Some(name) = dispatched.plan.get_parameter_names()?.into_iter().min()
        {
            let error = plan_datafusion_err!("the parameter {name} has no value");
            return Err(match name.starts_with(':') {
                true => with_placeholder_hint(error, &self.sql, &dispatched.session),
                false => plan_datafusion_err!("{}: write the value in the statement, or pass it", cause(&error)),
            });
        }
        Ok(dispatched)
    }

    /// Parses the statement, checks its limits and permissions, binds `values`, and hands it to whatever runs it.
    async fn dispatch(
        &self,
        context: &SessionContext,
        values: &[ScalarValue],
        options: RunOptions,
        monitor: &Monitor,
    ) -> Result<Arc<BoundQuery>> {
        let session = self.session(context, values)?;
        let kind = classify(&self.sql, session.config_options())?;
        let text = self.describe_to(monitor, session.config_options());
        let is_report = match kind {
            StatementKind::Other { is_report } => is_report,
            StatementKind::Index(statement) => {
                self.check_parameters_of(&statement)?;
                let context = if values.is_empty() { Cow::Borrowed(context) } else { Cow::Owned(session.into()) };
                let reset = statement.reset_setting();
                let frame = statement.with_listener(options.listener).start(&context, options.permissions).await?;
                auto_refresh::follow_settings(&context.state());
                reset.map_or(Ok(()), |setting| remember(&context, &Change::forget_setting(setting)))?;
                return Ok(BoundQuery::new(frame, true, None));
            }
        };
        let (plan, session) = self.logical_plan(session).await?;
        let plan = if values.is_empty() { plan } else { bind_plan(plan, &|position| values.get(position))? };
        options.permissions.verify_plan(&plan)?;
        if auto_refresh::is_turned_on_by(&plan) {
            check_write(&options.permissions)?;
        }
        let is_standalone = session.config().get_extension::<Standalone>().is_some();
        let runs_now = matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_))
            && !matches!(plan, LogicalPlan::Statement(logical_expr::Statement::Execute(_)));
        let frame = match plan {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) if is_standalone => {
                create_external_table(context, table).await?
            }
            LogicalPlan::Copy(copy) if is_standalone => copy_to(context, copy).await?,
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => run_ddl(context, plan, &self.sql).await?,
            // The context would copy its state again, which takes a thirtieth of a planned lookup.
            query => DataFrame::new(session, query),
        };
        Ok(BoundQuery::new(frame, is_report, (!runs_now).then_some(text)))
    }

    /// Gives `session` back with the plan, since planning may move to another thread.
    async fn logical_plan(&self, session: SessionState) -> Result<(LogicalPlan, SessionState)> {
        let sql = self.sql.clone();
        let planning = plan_interruptibly(async move {
            let plan = plan_with_current_columns(&sql, &session).await;
            Ok((plan.map_err(|error| with_hint(error, &sql, &session))?, session))
        });
        in_span(timed_span!("planning", step = "sql"), Box::pin(planning)).await
    }

    fn session(&self, context: &SessionContext, values: &[ScalarValue]) -> Result<SessionState> {
        intercept_url_tables(context);
        let mut session = context.state();
        auto_refresh::follow_settings(&session);
        self.parameters.register(values, &mut session)?;
        Ok(session)
    }

    fn check_parameters_of(&self, statement: &IndexStatement) -> Result<()> {
        if self.parameters.count() == 0 || statement.has_a_query() {
            return Ok(());
        }
        plan_err!(
            "of the index statements, only EXPLAIN INDEXES and SUGGEST INDEXES FOR take parameters: write the values in the statement"
        )
    }
}

impl RunOptions {
    /// Refuses what `permissions` do not allow.
    pub fn with_permissions(self, permissions: SQLOptions) -> Self {
        Self { permissions, ..self }
    }

    /// Calls `listener` often while an index is built, rewritten or verified.
    pub fn with_progress(self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("RunOptions").field("permissions", &self.permissions).finish_non_exhaustive()
    }
}

fn options_of(context: &SessionContext) -> Arc<ConfigOptions> {
    context.state_ref().read().config_options().clone()
}

/// Whether running `plan` again would write again, or measure again.
fn has_effects(plan: &LogicalPlan) -> Result<bool> {
    match plan {
        LogicalPlan::Explain(_) => Ok(false),
        LogicalPlan::Analyze(_) => Ok(true),
        _ => plan.exists(|node| Ok(matches!(node, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)))),
    }
}

async fn names_a_missing_table(sql: &str, session: &SessionState) -> Result<bool> {
    for name in session.resolve_table_references(&parse_statement(sql, session)?)? {
        let is_a_function = session.table_functions().contains_key(name.table());
        if !is_a_function && session.schema_for_ref(name.clone())?.table(name.table()).await?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
