//! Statements that may name a location, whose store and credentials only datafusion-cli can set up.
//!
//! It offers no way to do that but to run the statement and print its result. So it runs on a
//! session that keeps the result back.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::PrintOptions;
use object_store::ObjectStore;
use url::Url;

/// As `SessionContext::sql`, for a single statement.
pub async fn sql(context: &SessionContext, sql: String, print: &PrintOptions) -> Result<DataFrame> {
    let session = KeepsResult { context, result: Mutex::default() };
    let silent = PrintOptions { format: PrintFormat::Csv, quiet: true, ..print.clone() };
    exec_from_commands(&session, vec![sql], &silent).await?;
    session.result.into_inner().ok().flatten().map_or_else(|| no_rows(context), Ok)
}

fn no_rows(context: &SessionContext) -> Result<DataFrame> {
    context.read_batches([])
}

struct KeepsResult<'a> {
    context: &'a SessionContext,
    result: Mutex<Option<DataFrame>>,
}

#[async_trait]
impl CliSessionContext for KeepsResult<'_> {
    fn task_ctx(&self) -> Arc<TaskContext> {
        self.context.task_ctx()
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
        let result = self.context.execute_logical_plan(plan).await?;
        if let Ok(mut kept) = self.result.lock() {
            *kept = Some(result);
        }
        no_rows(self.context)
    }
}
