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
use datafusion::sql::parser::{CreateExternalTable, Statement};
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_index::SessionContextIndexExt;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use url::Url;

/// One of a statement's `OPTIONS` that is for its object store, such as `aws.region`.
#[derive(Debug, Clone)]
pub struct StoreOption {
    /// With its prefix.
    pub name: String,
    /// Unquoted.
    pub value: String,
}

type Work<'a> = dyn Fn() -> BoxFuture<'a, Result<DataFrame>> + Sync + 'a;

/// Whether an option of this name is for the object store, and not the table.
pub fn is_store_option(name: &str) -> bool {
    ["aws.", "cos.", "gcp.", "oss."].iter().any(|prefix| name.to_lowercase().starts_with(prefix))
}

/// As `SessionContext::sql`, for a single statement.
pub async fn sql(context: &SessionContext, sql: String) -> Result<DataFrame> {
    // With nothing allowed to run, this only brings the columns of the statement's tables up to date.
    let _refused =
        context.sql_with_indexes_and_options(&sql, SQLOptions::new().with_allow_ddl(false).with_allow_dml(false)).await;
    let Some(table) = table_of_unknown_format(&sql, context) else {
        return KeepsResult { context, instead: None, result: Mutex::default() }.run(sql).await;
    };
    let options = table.options.iter().filter(|(name, _)| is_store_option(name)).map(|(name, value)| StoreOption {
        name: name.clone(),
        value: value.clone().into_string().unwrap_or_else(|| value.to_string()),
    });
    let plan = context.state().create_logical_plan(&sql).await?;
    let location = table.locations.first().map_or("", String::as_str);
    with_store(context, location, &options.collect::<Vec<_>>(), &|| context.execute_logical_plan(plan.clone()).boxed())
        .await
}

/// datafusion-cli would refuse the options of these formats.
fn table_of_unknown_format(sql: &str, context: &SessionContext) -> Option<CreateExternalTable> {
    let state = context.state();
    match state.sql_to_statement(sql, &state.config_options().sql_parser.dialect).ok()? {
        Statement::CreateExternalTable(table) => {
            ["DELTA", "ICEBERG"].iter().any(|format| table.file_type.eq_ignore_ascii_case(format)).then_some(table)
        }
        _ => None,
    }
}

/// Registers the store that `location` is in, and then does `work`. If S3 fails that, it is done once more in the
/// bucket's own region.
pub async fn with_store<'a>(
    context: &'a SessionContext,
    location: &str,
    options: &[StoreOption],
    work: &'a Work<'a>,
) -> Result<DataFrame> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let options = options.iter().map(|option| format!("{} {}", quoted(&option.name), quoted(&option.value)));
    let options = options.collect::<Vec<_>>().join(", ");
    let options = if options.is_empty() { options } else { format!("OPTIONS ({options})") };
    // It would take a bracket in a path for the start of a glob.
    let location = if location.contains("://") { location } else { "/" };
    let stand_in = format!("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION {} {options}", quoted(location));
    KeepsResult { context, instead: Some(work), result: Mutex::default() }.run(stand_in).await
}

fn no_rows(context: &SessionContext) -> Result<DataFrame> {
    context.read_batches([])
}

struct KeepsResult<'a> {
    context: &'a SessionContext,
    /// What to run in place of a stand-in.
    instead: Option<&'a Work<'a>>,
    result: Mutex<Option<DataFrame>>,
}

impl KeepsResult<'_> {
    async fn run(self, sql: String) -> Result<DataFrame> {
        let silent = PrintOptions {
            format: PrintFormat::Csv,
            quiet: true,
            maxrows: MaxRows::Unlimited,
            color: false,
            instrumented_registry: Arc::default(),
        };
        exec_from_commands(&self, vec![sql], &silent).await?;
        self.result.into_inner().ok().flatten().map_or_else(|| no_rows(self.context), Ok)
    }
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
        let result = match self.instead {
            Some(work) => work().await?,
            None => self.context.execute_logical_plan(plan).await?,
        };
        if let Ok(mut kept) = self.result.lock() {
            *kept = Some(result);
        }
        no_rows(self.context)
    }
}
