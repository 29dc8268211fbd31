//! Planning a statement with the columns that its tables have now.

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

use super::limits::with_large_stack;
use super::planning::{parse_statement, plan_statement};
use crate::api::provider_of;
use crate::planner::{refresh_scanned_schemas, refresh_schema};
use crate::runtime::ListFolder;
use crate::table::open_table;

/// Plans `sql`, and plans it again if another program has changed the columns of one of its tables.
pub(crate) async fn plan_with_current_columns(sql: &str, session: &SessionState) -> Result<LogicalPlan> {
    let plan = || async { plan_statement(parse_statement(sql, session)?, session).await };
    let planned = plan().await;
    let has_changed = match &planned {
        Ok(plan) if !describes_a_table(plan)? => refresh_scanned_schemas(plan, session).await?,
        _ => match parse_statement(sql, session) {
            Ok(statement) => refresh_named_schemas(&statement, session).await,
            Err(_) => false,
        },
    };
    if has_changed { plan().await } else { planned }
}

/// Updates the columns of each table that `statement` names. Returns whether any have changed.
pub(super) async fn refresh_named_schemas(statement: &Statement, session: &SessionState) -> bool {
    let mut has_changed = false;
    for name in with_large_stack(|| session.resolve_table_references(statement)).unwrap_or_default() {
        let is_registered = session.schema_for_ref(name.clone()).is_ok_and(|tables| tables.table_exist(name.table()));
        if is_registered && let Ok(Ok(table)) = provider_of(session, &name).await.as_ref().map(open_table) {
            has_changed |= refresh_schema(&name, &table, ListFolder::Always, session).await;
        }
    }
    has_changed
}

/// Whether `plan` reads a table's columns without scanning it, as `DESCRIBE` and `SHOW COLUMNS` do.
fn describes_a_table(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| {
        Ok(match node {
            LogicalPlan::TableScan(scan) => scan.table_name.schema() == Some("information_schema"),
            _ => matches!(node, LogicalPlan::DescribeTable(_)),
        })
    })
}
