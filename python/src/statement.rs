//! Running one statement: a query is only planned, and anything else is done at once.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, ScalarUDF};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_index::{IndexStatement, Progress, bindings};
use dfindex::bindings::execute;

use crate::engine::Session;
use crate::parameters::Template;

pub struct Statement {
    pub sql: Arc<str>,
    /// What [`Template`] has put in place of the placeholders.
    pub parameters: Vec<Arc<ScalarUDF>>,
    pub is_explain: bool,
}

/// What a statement leaves to be read.
pub struct Outcome {
    pub state: SessionState,
    pub plan: LogicalPlan,
    /// Whether it tells of something, as `SHOW INDEXES` and `EXPLAIN` do, and so is of no use if cut short.
    pub is_report: bool,
}

impl Statement {
    pub fn plain(sql: &str) -> Self {
        Self { sql: sql.trim_start_matches('\u{feff}').into(), parameters: Vec::new(), is_explain: false }
    }

    fn state(&self, context: &SessionContext) -> Result<SessionState> {
        let mut state = context.state();
        for parameter in &self.parameters {
            state.register_udf(parameter.clone())?;
        }
        Ok(state)
    }

    pub async fn run(&self, session: &Session, listener: impl Fn(Progress) + Send + Sync + 'static) -> Result<Outcome> {
        let context = &session.context;
        let state = self.state(context)?;
        if let Some(statement) = IndexStatement::parse(&self.sql, state.config_options())? {
            let report = match (self.parameters.is_empty(), self.is_explain) {
                (true, _) => statement.with_progress(listener).execute(context).await?,
                (false, true) => statement.execute(&SessionContext::new_with_state(state)).await?,
                (false, false) => return refuse_parameters(),
            };
            return Ok(Outcome::of(report, true));
        }
        let plan = bindings::plan(&self.sql, &state).await?;
        let defines_parameters =
            matches!(plan, LogicalPlan::Statement(_) | LogicalPlan::Ddl(DdlStatement::CreateFunction(_)));
        if self.sql.contains(['$', '?', ':']) && !defines_parameters && !plan.get_parameter_names()?.is_empty() {
            return plan_err!("a parameter has no value: write $1 or ? and give a list, or $name and give a dict");
        }
        let frame = match &plan {
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Copy(_) => execute(context, plan).await?,
            _ => DataFrame::new(state, plan),
        };
        let plan = frame.logical_plan();
        let writes = !matches!(plan, LogicalPlan::Explain(_))
            && plan.exists(|node| Ok(matches!(node, LogicalPlan::Dml(_) | LogicalPlan::Copy(_))))?;
        if writes || matches!(plan, LogicalPlan::Analyze(_)) {
            return Ok(Outcome::of(context.read_batches(frame.collect().await?)?, true));
        }
        let is_report = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::DescribeTable(_));
        Ok(Outcome::of(frame, is_report))
    }
}

impl Outcome {
    pub fn of(frame: DataFrame, is_report: bool) -> Self {
        let (state, plan) = frame.into_parts();
        Self { state, plan, is_report }
    }
}

fn refuse_parameters<T>() -> Result<T> {
    plan_err!("of the index statements, only EXPLAIN INDEXES takes parameters: write the values in the statement")
}

/// Fails if no values could make `template` run. An error that their types might cause has to wait for them.
pub async fn check(template: &Template, session: &Session) -> Result<()> {
    let statement = template.with_nulls();
    let state = statement.state(&session.context)?;
    let has_parameters = !statement.parameters.is_empty();
    if IndexStatement::parse(&statement.sql, state.config_options())?.is_some() {
        return if has_parameters && !statement.is_explain { refuse_parameters() } else { Ok(()) };
    }
    let Err(error) = bindings::plan(&statement.sql, &state).await else {
        return Ok(());
    };
    let is_certain = !has_parameters
        || matches!(error.find_root(), DataFusionError::SQL(..) | DataFusionError::SchemaError(..))
        || names_a_missing_table(&statement.sql, &state).await?;
    if is_certain { Err(error) } else { Ok(()) }
}

async fn names_a_missing_table(sql: &str, state: &SessionState) -> Result<bool> {
    let parsed = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
    for name in state.resolve_table_references(&parsed)? {
        let is_a_function = state.table_functions().contains_key(name.table());
        if !is_a_function && state.schema_for_ref(name.clone())?.table(name.table()).await?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
