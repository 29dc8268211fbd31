//! The analyzer rule that accepts [times as people type them](crate::dialect::rewrite_time_literals).

use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

use crate::dialect::{is_refused_time, rewrite_time_literals};
use crate::parameter::rewrite_expressions;

/// An analyzer rule that goes after type coercion. It accepts a time with no seconds, such as `'2026-01-01 00:00'`, and
/// a comparison with a time that nanoseconds cannot hold, such as `DATE '9999-12-31'`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TimeLiterals;

impl AnalyzerRule for TimeLiterals {
    fn name(&self) -> &str {
        "index_time_literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // Looking takes a fraction of the time of rewriting, and nearly every plan has none.
        let search = plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| match expr.exists(|part| Ok(is_refused_time(part)))? {
                true => Ok(TreeNodeRecursion::Stop),
                false => Ok(TreeNodeRecursion::Continue),
            })
        });
        if search? != TreeNodeRecursion::Stop {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(|node| rewrite_expressions(node, rewrite_time_literals)).data()
    }
}
