//! Which logical plans the plan cache takes: a filter on one table, under plain projections, a sort and a limit.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Operator, SkipType};
use itertools::Itertools;

use super::rules::index_scans::scan_only_function;
use crate::parameter::bind_expr;
use crate::predicate::{find_mutable_part, operands, unqualified};

/// A plan with its parameters taken out.
pub(super) struct SplitPlan {
    /// The conjuncts of the `WHERE`. Only they have parameters.
    pub filters: Vec<Expr>,
    /// All the rest.
    pub plan: LogicalPlan,
}

/// `None` if `plan` cannot be cached. It is as the SQL planner made it, with `values` for its parameters.
pub(super) fn split_cacheable(plan: &LogicalPlan, values: &[ScalarValue]) -> Result<Option<SplitPlan>> {
    let Some(predicate) = filter_of(plan) else {
        return Ok(None);
    };
    if !depends_only_on_the_row(&bind_expr(predicate.clone(), values)?.data) || scan_only_function(plan)?.is_some() {
        return Ok(None);
    }
    let filters = operands(predicate, Operator::And).into_iter().cloned().map(unqualified).try_collect()?;
    let unfiltered = plan.clone().transform_down(|node| match node {
        LogicalPlan::Filter(filter) => Ok(Transformed::yes(filter.input.as_ref().clone())),
        other => Ok(Transformed::no(other)),
    })?;
    Ok(Some(SplitPlan { filters, plan: unfiltered.data }))
}

fn filter_of(plan: &LogicalPlan) -> Option<&Expr> {
    let is_column = |expr: &Expr| matches!(expr.clone().unalias(), Expr::Column(_));
    let is_plain = match plan {
        LogicalPlan::Projection(projection) => projection.expr.iter().all(is_column),
        LogicalPlan::Sort(sort) => sort.expr.iter().all(|key| is_column(&key.expr)),
        LogicalPlan::Limit(limit) => {
            matches!(
                (limit.get_skip_type(), limit.get_fetch_type()),
                (Ok(SkipType::Literal(_)), Ok(FetchType::Literal(_)))
            )
        }
        LogicalPlan::Filter(filter) => return is_whole_table(&filter.input).then_some(&filter.predicate),
        _ => false,
    };
    filter_of(plan.inputs().first().filter(|_| is_plain)?)
}

/// Whether its columns are the table's own, under their own names.
fn is_whole_table(plan: &LogicalPlan) -> bool {
    let input = if let LogicalPlan::SubqueryAlias(alias) = plan { &alias.input } else { plan };
    matches!(input, LogicalPlan::TableScan(scan) if scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none())
}

/// `now()` would be folded into the cached plan. Nothing would notice a higher-order function being replaced.
fn depends_only_on_the_row(condition: &Expr) -> bool {
    find_mutable_part(condition).is_none()
        && condition.exists(|part| Ok(matches!(part, Expr::HigherOrderFunction(_)))).is_ok_and(|has_one| !has_one)
}
