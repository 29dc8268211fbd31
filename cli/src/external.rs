//! Statements that may name a location, whose store and credentials only datafusion-cli can set up.
//!
//! It offers no way to do that but to run the statement and print its result. So it runs on a
//! session that keeps the result back.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::config::Dialect;
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::PrintOptions;
use datafusion_index::SessionContextIndexExt;
use object_store::ObjectStore;
use url::Url;

/// As `SessionContext::sql`, for a single statement.
pub async fn sql(context: &SessionContext, mut sql: String, print: &PrintOptions) -> Result<DataFrame> {
    // With nothing allowed to run, this only brings the columns of the statement's tables up to date.
    let _refused =
        context.sql_with_indexes_and_options(&sql, SQLOptions::new().with_allow_ddl(false).with_allow_dml(false)).await;
    let mut session = KeepsResult { context, instead: None, result: Mutex::default() };
    if let Some(stand_in) = with_only_store_options(&sql, context) {
        session.instead = Some(context.state().create_logical_plan(&sql).await?);
        sql = stand_in;
    }
    let silent = PrintOptions { format: PrintFormat::Csv, quiet: true, ..print.clone() };
    exec_from_commands(&session, vec![sql], &silent).await?;
    session.result.into_inner().ok().flatten().map_or_else(|| no_rows(context), Ok)
}

/// datafusion-cli refuses the options of a format that it does not know. For a table of such a format, this is a
/// statement that needs the same store.
fn with_only_store_options(sql: &str, context: &SessionContext) -> Option<String> {
    let state = context.state();
    let Statement::CreateExternalTable(table) =
        state.sql_to_statement(sql, &state.config_options().sql_parser.dialect).ok()?
    else {
        return None;
    };
    let format = ["DELTA", "ICEBERG"].into_iter().find(|format| table.file_type.eq_ignore_ascii_case(format))?;
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let is_for_a_store =
        |name: &str| ["aws.", "cos.", "gcp.", "oss."].iter().any(|own| name.to_lowercase().starts_with(own));
    let options = table.options.iter().filter(|(name, _)| is_for_a_store(name));
    let options = options.map(|(name, value)| {
        format!(
            "{} {}",
            quoted(name),
            value.clone().into_string().map_or_else(|| value.to_string(), |text| quoted(&text))
        )
    });
    let options = options.collect::<Vec<_>>().join(", ");
    let options = if options.is_empty() { options } else { format!("OPTIONS ({options})") };
    // It would take a bracket in a path for the start of a glob.
    let location = table.locations.first().filter(|location| location.contains("://")).map_or("/", String::as_str);
    Some(format!("CREATE EXTERNAL TABLE t STORED AS {format} LOCATION {} {options}", quoted(location)))
}

fn no_rows(context: &SessionContext) -> Result<DataFrame> {
    context.read_batches([])
}

struct KeepsResult<'a> {
    context: &'a SessionContext,
    /// What to run in place of a stand-in.
    instead: Option<LogicalPlan>,
    result: Mutex<Option<DataFrame>>,
}

#[async_trait]
impl CliSessionContext for KeepsResult<'_> {
    fn task_ctx(&self) -> Arc<TaskContext> {
        let mut state = self.context.state();
        // A stand-in is quoted for this dialect.
        if self.instead.is_some() {
            state.config_mut().options_mut().sql_parser.dialect = Dialect::Generic;
        }
        state.task_ctx()
    }

    fn session_state(&self) -> SessionState {
        self.context.state()
    }

    fn register_object_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.context.register_object_store(url, store)
    }

    fn register_table_options_extension_from_scheme(&self, scheme: &str) {
        self.context.register_table_options_extension_from_scheme(scheme);
    }

    async fn execute_logical_plan(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let result = self.context.execute_logical_plan(self.instead.clone().unwrap_or(plan)).await?;
        if let Ok(mut kept) = self.result.lock() {
            *kept = Some(result);
        }
        no_rows(self.context)
    }
}
