//! The logical rule: it tells each indexed scan what its rows are for.
//!
//! ```text
//! Sort: ts, fetch=10                        Sort: ts, fetch=10
//!   TableScan: filters=[user_id = 7]          TableScan: filters=[user_id = 7]
//!                                                        (only the first 10 by ts are needed)
//! ```
//!
//! It moves nothing, and starts afresh in each pass, since other rules may have changed the plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::requirements::Requirements;
use crate::planner::indexed_table::IndexedTable;
use crate::predicate::{has_unsettled_zero, needs_only_the_row};
use crate::scan::{Obstacle, ScanHints};

/// The logical rule. It tells each scan of an [`IndexedTable`] the order, limit and join keys of the plan
/// above it, which `TableProvider::scan` is not given.
///
/// It goes first, so that it has seen the whole query before any filter is pushed into a scan. It leaves
/// any other table as it is, for other rules and planners to recognise.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct IndexScans;

impl OptimizerRule for IndexScans {
    fn name(&self) -> &str {
        "index_scans"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut has_indexed_scan = false;
        plan.apply_with_subqueries(|node| {
            has_indexed_scan |= matches!(node, LogicalPlan::TableScan(scan) if IndexedTable::unplanned(scan).is_some());
            Ok(TreeNodeRecursion::Continue)
        })?;
        if has_indexed_scan { push_down_hints(plan, true).map(Transformed::yes) } else { Ok(Transformed::no(plan)) }
    }
}

/// `can_probe` says whether the keys of a join or subquery can reach a lookup, which on a cluster they cannot.
pub(crate) fn push_down_hints(plan: LogicalPlan, can_probe: bool) -> Result<LogicalPlan> {
    let scan_only = reader_function(&plan)?;
    let keeps_filters_above = scan_only.is_some() || holds_back_a_condition(&plan)?;
    let query = Query { scan_only, keeps_filters_above, obstacle: (!can_probe).then_some(Obstacle::Cluster) };
    query.note(plan, Requirements::default()).data()
}

/// A function in `plan` that only DataFusion's file reader can evaluate, with no filter of ours between them.
pub(crate) fn reader_function(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut found = None;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::ScalarFunction(call) = part {
                    found =
                        found.or(["file_row_index", "input_file_name"].into_iter().find(|name| *name == call.name()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// Whether some condition cannot be pushed into a scan. It may be the guard of one that can, as in
/// `kind = (SELECT 0) AND CAST(text AS INT) > 0`.
fn holds_back_a_condition(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        let condition = match node {
            LogicalPlan::Filter(filter) => Some(&filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_ref(),
            _ => None,
        };
        if let Some(condition) = condition {
            found |= !needs_only_the_row(condition)? || has_unsettled_zero(condition)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// What holds for every scan of a query.
struct Query {
    scan_only: Option<&'static str>,
    keeps_filters_above: bool,
    obstacle: Option<Obstacle>,
}

impl Query {
    #[recursive::recursive]
    fn note(&self, plan: LogicalPlan, wanted: Requirements) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = &plan
            && let Some(table) = IndexedTable::unplanned(scan)
        {
            return self.note_on(scan, table, wanted).map(Transformed::yes);
        }
        let mut of_inputs = wanted.of_inputs(&plan).into_iter();
        let noted = plan.map_subqueries(|subquery| self.note(subquery, Requirements::default()))?;
        noted.transform_data(|plan| plan.map_children(|input| self.note(input, of_inputs.next().unwrap_or_default())))
    }

    /// Forgets what an earlier pass noted, since another rule may have changed the plan above.
    fn note_on(&self, scan: &TableScan, table: &IndexedTable, wanted: Requirements) -> Result<LogicalPlan> {
        let mut hints =
            ScanHints { scan_only: self.scan_only, is_rechecked: table.hints().is_rechecked, ..ScanHints::default() };
        wanted.note_on(&mut hints, scan, self.obstacle);
        let mut table = table.with_hints(hints)?;
        // Once it has taken on a filter, it is too late.
        if self.keeps_filters_above && scan.filters.is_empty() {
            table = table.keeping_filters_above();
        }
        Ok(LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(table)), ..scan.clone() }))
    }
}
