//! Running DDL and `SET`, with what follows from them: the maintenance loop, and the catalog file.

use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::prelude::{DataFrame, SessionContext};

use super::auto_refresh::{follow_settings, is_turned_on_by};
use super::catalog::changes::{Catalog, Change};
use crate::error::in_context;
use crate::planner::ReadOnly;

/// Runs `plan`, which was made from `sql`.
pub(super) async fn run_ddl(context: &SessionContext, plan: LogicalPlan, sql: &str) -> Result<DataFrame> {
    let session = context.state();
    if is_turned_on_by(&plan) {
        ReadOnly::check_write(&session)?;
    }
    let change = match Catalog::of(&session) {
        Some(catalog) => catalog.change_for(&plan, sql, &session).await?,
        None => None,
    };
    let frame = context.execute_logical_plan(plan).await?;
    follow_settings(&context.state());
    change.map_or(Ok(()), |change| remember(context, &change))?;
    Ok(frame)
}

/// As `SET name = 'value'`.
pub async fn set_setting(context: &SessionContext, name: &str, value: &str) -> Result<()> {
    let set = SetVariable { variable: name.into(), value: value.into() };
    run_ddl(context, LogicalPlan::Statement(Statement::SetVariable(set)), "").await.map(drop)
}

/// Writes a change that the session has made already to its catalog, if it has one.
pub(super) fn remember(context: &SessionContext, change: &Change) -> Result<()> {
    let Some(catalog) = Catalog::of(&*context.state_ref().read()) else {
        return Ok(());
    };
    catalog.apply(change).map_err(|error| in_context("the change holds only for this session", error))
}
