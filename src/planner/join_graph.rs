//! Which scans of a logical plan are joined, and on which columns.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

/// Where a column's values come from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Origin<'a> {
    Table {
        scan: &'a TableScan,
        column: &'a str,
    },
    /// `VALUES`, or a list that is unnested.
    Statement,
}

/// The two sides of each equality that `plan` joins on.
pub(super) fn equalities(plan: &LogicalPlan) -> Result<Vec<[Origin<'_>; 2]>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        if let LogicalPlan::Join(join) = node {
            let sides = |(left, right): &(Expr, Expr)| Some([origin(left, &join.left)?, origin(right, &join.right)?]);
            found.extend(join.on.iter().filter_map(sides));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Follows `expr` down `plan`, for as long as it is only renamed or cast.
#[recursive::recursive]
fn origin<'a>(expr: &Expr, plan: &'a LogicalPlan) -> Option<Origin<'a>> {
    let at = match expr {
        Expr::Alias(alias) => return origin(&alias.expr, plan),
        Expr::Cast(cast) => return origin(&cast.expr, plan),
        _ => plan.schema().maybe_index_of_column(expr.try_as_col()?)?,
    };
    match plan {
        LogicalPlan::TableScan(scan) => Some(Origin::Table { scan, column: scan.projected_schema.field(at).name() }),
        LogicalPlan::Values(_) => Some(Origin::Statement),
        LogicalPlan::Unnest(_) if plan.exists(|node| Ok(matches!(node, LogicalPlan::EmptyRelation(_)))).ok()? => {
            Some(Origin::Statement)
        }
        LogicalPlan::Projection(projection) => origin(&projection.expr[at], &projection.input),
        LogicalPlan::Aggregate(groups) => origin(groups.group_expr.get(at)?, &groups.input),
        LogicalPlan::SubqueryAlias(alias) => origin(&alias.input.schema().qualified_field(at).into(), &alias.input),
        _ => plan.inputs().into_iter().find_map(|input| origin(expr, input)),
    }
}
