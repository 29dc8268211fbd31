//! What a cached plan counts against `index.cache_size`.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

/// About how much memory a cached plan takes, with its logical and physical forms and its scans' generic plans.
pub(crate) fn plan_bytes(plan: &LogicalPlan) -> usize {
    const NODE: usize = 4 << 10;
    const SCAN: usize = 64 << 10;
    const COLUMN: usize = 600;
    const EXPRESSION: usize = 1 << 10;
    let mut bytes = 0;
    let _infallible = plan.apply_with_subqueries(|node| {
        bytes += COLUMN * node.schema().fields().len();
        bytes += if let LogicalPlan::TableScan(scan) = node {
            SCAN + COLUMN * scan.source.schema().fields().len()
        } else {
            NODE
        };
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                bytes += EXPRESSION + 8 * part.as_literal().map_or(0, ScalarValue::size);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    bytes
}
