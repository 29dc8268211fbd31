//! Keeping the catalog up to date with tables whose columns other programs change.
//!
//! DataFusion takes a provider's schema to be fixed, so a change of columns needs a new provider.

use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::table_scans::{plain_table_of, scans_in};
use crate::cache::Identity;
use crate::runtime::{IndexRuntime, ListFolder};
use crate::table::Table;

/// If `table` is registered as `name` and its columns have changed, registers a provider with the new columns. Returns
/// whether it did.
pub(crate) async fn register_successor(name: &TableReference, table: &Arc<dyn Table>, session: &dyn Session) -> bool {
    let replace = async {
        table.has_new_columns().then_some(())?;
        let tables = session.as_any().downcast_ref::<SessionState>()?.schema_for_ref(name.clone()).ok()?;
        tables.table_exist(name.table()).then_some(())?;
        let registered = tables.table(name.table()).await.ok()??;
        (Identity::of(&registered) == Identity::of(table.provider())).then_some(())?;
        replace_table(tables.as_ref(), name.table(), table.provider_as_last_seen()?).ok()
    };
    replace.await.is_some()
}

/// Checks for new commits or files, and then calls [`register_successor`].
pub(crate) async fn refresh_schema(
    name: &TableReference,
    table: &Arc<dyn Table>,
    when: ListFolder,
    session: &dyn Session,
) -> bool {
    if let Some(runtime) = session.config().get_extension::<IndexRuntime>() {
        runtime.catch_up(table, when, session).await;
    } else if let Some(versioned) = table.versioned() {
        versioned.catch_up(session).await;
    }
    register_successor(name, table, session).await
}

/// Calls [`refresh_schema`] for each table that `plan` scans. Returns whether the plan is now out of date.
pub(crate) async fn refresh_scanned_schemas(plan: &LogicalPlan, session: &dyn Session) -> Result<bool> {
    let tables = scans_in(plan, |scan| {
        plain_table_of(scan).filter(|table| table.follows_columns()).map(|table| (scan.table_name.clone(), table))
    })?;
    let mut has_changed = false;
    for (position, (name, table)) in tables.iter().enumerate() {
        if !tables[..position].iter().any(|(_, earlier)| earlier.is(table.as_ref())) {
            has_changed |= refresh_schema(name, table, ListFolder::IfCheap, session).await;
        }
    }
    Ok(has_changed)
}

/// Whether `plan` scans a table that has been seen to have other columns.
pub(crate) fn has_outdated_columns(plan: &LogicalPlan) -> bool {
    scans_in(plan, |scan| plain_table_of(scan).filter(|table| table.has_new_columns()))
        .is_ok_and(|found| !found.is_empty())
}

/// Registers `table` in place of any of that name. If the schema allows it, that is one step, so that other threads
/// find either the old table or the new one.
pub fn replace_table(schema: &dyn SchemaProvider, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
    if schema.register_table(name.into(), table.clone()).is_err() {
        schema.deregister_table(name)?;
        schema.register_table(name.into(), table)?;
    }
    Ok(())
}
