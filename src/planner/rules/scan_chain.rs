//! Reaching an indexed scan through the nodes that only rename, compute or drop rows.

use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use super::requirements::{below_projection, below_rename};
use crate::planner::indexed_table::IndexedTable;
use crate::predicate::{is_row_local, unqualified};
use crate::scan::ScanHints;

/// An indexed scan under a chain of projections, aliases and filters.
pub(super) struct ScanChain<'a> {
    /// The nodes above the scan, from the top down.
    links: Vec<&'a LogicalPlan>,
    pub scan: &'a TableScan,
    pub table: &'a IndexedTable,
}

impl<'a> ScanChain<'a> {
    pub fn under(mut plan: &'a LogicalPlan) -> Option<Self> {
        let mut links = Vec::new();
        loop {
            let input = match plan {
                LogicalPlan::TableScan(scan) => {
                    return IndexedTable::unplanned(scan).map(|table| Self { links, scan, table });
                }
                LogicalPlan::Projection(projection) => &projection.input,
                LogicalPlan::SubqueryAlias(alias) => &alias.input,
                LogicalPlan::Filter(filter) => &filter.input,
                _ => return None,
            };
            links.push(plan);
            plan = input;
        }
    }

    pub fn drops_rows(&self) -> bool {
        self.links.iter().any(|link| matches!(link, LogicalPlan::Filter(_)))
    }

    /// An expression on the chain's output, in terms of the table's own columns. `None` unless the
    /// scan could evaluate it, with the same result. This undoes the aliases under which DataFusion
    /// hides `tag['a']` or a repeated `lower(s)`.
    pub fn on_table(&self, expr: &Expr) -> Result<Option<Expr>> {
        let on_input = |expr: Expr, link: &&LogicalPlan| match link {
            LogicalPlan::Projection(projection) => below_projection(&expr, projection),
            LogicalPlan::SubqueryAlias(alias) => below_rename(&expr, &alias.schema, &alias.input),
            _ => Some(expr),
        };
        let Some(expr) = self.links.iter().try_fold(expr.clone(), on_input) else {
            return Ok(None);
        };
        is_row_local(&expr)?.then(|| unqualified(expr)).transpose()
    }

    pub fn with_hints(&self, change: impl FnOnce(&mut ScanHints)) -> Result<Arc<LogicalPlan>> {
        self.over(scan_with_hints(self.scan, self.table, change)?).map(Arc::new)
    }

    /// Rebuilds the chain over another scan of the same columns.
    pub fn over(&self, scan: TableScan) -> Result<LogicalPlan> {
        self.links.iter().rev().try_fold(LogicalPlan::TableScan(scan), |input, &link| {
            let mut link = link.clone();
            match &mut link {
                LogicalPlan::Projection(projection) => projection.input = Arc::new(input),
                LogicalPlan::SubqueryAlias(alias) => alias.input = Arc::new(input),
                LogicalPlan::Filter(filter) => filter.input = Arc::new(input),
                _ => return internal_err!("a chain holds a node that it cannot pass through"),
            }
            Ok(link)
        })
    }
}

/// Gives `scan` a new provider of `table`, with `change` applied to its hints.
pub(super) fn scan_with_hints(
    scan: &TableScan,
    table: &IndexedTable,
    change: impl FnOnce(&mut ScanHints),
) -> Result<TableScan> {
    let mut hints = table.hints().clone();
    change(&mut hints);
    Ok(TableScan { source: provider_as_source(Arc::new(table.with_hints(hints)?)), ..scan.clone() })
}
