//! The logical rule that gives each indexed scan its [`ScanHints`].
//!
//! ```text
//! Sort: ts, fetch=10                        Sort: ts, fetch=10
//!   TableScan: filters=[user_id = 7]          TableScan: filters=[user_id = 7]
//!                                                        (only the first 10 by ts are needed)
//! ```
//!
//! The rule moves no node. It recomputes the hints in each pass, since other rules may have changed the plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::requirements::Requirements;
use crate::planner::indexed_table::IndexedTable;
use crate::planner::table_scans::scans_in;
use crate::predicate::{has_float_zero_in_list, is_row_local};
use crate::scan::{Obstacle, ScanHints, is_file_name};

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
        let has_indexed_scan = !scans_in(&plan, |scan| IndexedTable::unplanned(scan).map(drop))?.is_empty();
        if has_indexed_scan {
            push_down_hints(plan, Capabilities::LOCAL_PROVIDER).map(Transformed::yes)
        } else {
            Ok(Transformed::no(plan))
        }
    }
}

/// What the scans of a plan can do, besides filtering.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// False on a cluster, where join keys cannot reach a lookup.
    pub can_probe: bool,
    /// Whether `input_file_name()` will become [a column of the scan](super::struct_fields).
    pub can_name_files: bool,
}

impl Capabilities {
    /// Those of a scan in this process that our query planner may never see.
    pub const LOCAL_PROVIDER: Self = Self { can_probe: true, can_name_files: false };
}

/// Sets the hints of each indexed scan.
pub(crate) fn push_down_hints(plan: LogicalPlan, capabilities: Capabilities) -> Result<LogicalPlan> {
    let scan_only = scan_only_function(&plan, capabilities.can_name_files)?;
    let keeps_filters_above = scan_only.is_some() || has_unpushable_condition(&plan)?;
    let obstacle = (!capabilities.can_probe).then_some(Obstacle::Cluster);
    HintPushdown { scan_only, keeps_filters_above, obstacle }.visit(plan, Requirements::default()).data()
}

/// A function in `plan` that only DataFusion's file reader can evaluate, with no filter of ours between them.
pub(crate) fn scan_only_function(plan: &LogicalPlan, can_name_files: bool) -> Result<Option<&'static str>> {
    let mut found = None;
    plan.apply_with_subqueries(|node| {
        let is_on_a_scan =
            matches!(node, LogicalPlan::Projection(above) if matches!(*above.input, LogicalPlan::TableScan(_)));
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if is_file_name(part) && !(can_name_files && is_on_a_scan) {
                    found = found.or(Some("input_file_name"));
                } else if matches!(part, Expr::ScalarFunction(call) if call.name() == "file_row_index") {
                    found = found.or(Some("file_row_index"));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// Whether some condition cannot be pushed into a scan. It may be the guard of one that can, as in
/// `kind = (SELECT 0) AND CAST(text AS INT) > 0`.
fn has_unpushable_condition(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        let condition = match node {
            LogicalPlan::Filter(filter) => Some(&filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_ref(),
            _ => None,
        };
        if let Some(condition) = condition {
            found |= !is_row_local(condition)? || has_float_zero_in_list(condition)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Pushes hints down a plan. Its fields apply to every scan of the query.
struct HintPushdown {
    scan_only: Option<&'static str>,
    keeps_filters_above: bool,
    obstacle: Option<Obstacle>,
}

impl HintPushdown {
    #[recursive::recursive]
    fn visit(&self, plan: LogicalPlan, required: Requirements) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = &plan
            && let Some(table) = IndexedTable::unplanned(scan)
        {
            return self.rewrite_scan(scan, table, required).map(Transformed::yes);
        }
        let mut input_requirements = required.for_inputs(&plan).into_iter();
        let visited = plan.map_subqueries(|subquery| self.visit(subquery, Requirements::default()))?;
        visited.transform_data(|plan| {
            plan.map_children(|input| self.visit(input, input_requirements.next().unwrap_or_default()))
        })
    }

    /// Replaces the hints of any earlier pass, since another rule may have changed the plan above.
    fn rewrite_scan(&self, scan: &TableScan, table: &IndexedTable, required: Requirements) -> Result<LogicalPlan> {
        let hints = required.into_hints(scan, self.obstacle);
        let is_rechecked = table.hints().is_rechecked;
        let mut table = table.with_hints(ScanHints { scan_only: self.scan_only, is_rechecked, ..hints })?;
        // A scan that has already accepted a filter must go on applying it.
        if self.keeps_filters_above && scan.filters.is_empty() {
            table = table.keeping_filters_above();
        }
        Ok(LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(table)), ..scan.clone() }))
    }
}
