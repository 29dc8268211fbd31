//! Finding and replacing the table scans of a logical plan and its subqueries.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::table::{Table, open_table};

/// Collects the results of `pick` for each scan.
pub(crate) fn scans_in<T>(plan: &LogicalPlan, pick: impl Fn(&TableScan) -> Option<T>) -> Result<Vec<T>> {
    let mut picked = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            picked.extend(pick(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(picked)
}

/// Gives each scan the provider that `replacement` returns for it, if any, which must have the same columns. Scans are
/// visited in the order of [`scans_in`].
pub(super) fn with_providers(
    plan: LogicalPlan,
    mut replacement: impl FnMut(&TableScan) -> Option<Arc<dyn TableProvider>>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_down_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(provider) = replacement(scan)
        {
            scan.source = provider_as_source(provider);
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })
}

/// The table that `scan` reads, if it can have indexes. `None` also for an `IndexedTable`.
pub(super) fn plain_table_of(scan: &TableScan) -> Option<Arc<dyn Table>> {
    open_table(&source_as_provider(&scan.source).ok()?).ok()
}
