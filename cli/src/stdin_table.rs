//! A table whose location is `/dev/stdin`. Only datafusion-cli can set up its store, and only by running the statement.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

pub fn is_created_by(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) if table.locations.iter().any(|own| is_stdin_location(own)))
}

pub async fn create(context: &SessionContext, sql: String) -> Result<()> {
    let silent = PrintOptions {
        format: PrintFormat::Csv,
        quiet: true,
        maxrows: MaxRows::Unlimited,
        color: false,
        instrumented_registry: Arc::default(),
    };
    exec_from_commands(context, vec![sql], &silent).await
}
