//! Finding the conditions of a logical plan whose values come at run time.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::restriction::compares;
use crate::predicate::{MAX_BRANCHES, branches, operands};
use crate::scan::{RuntimeBranch, RuntimeFilter};

/// Finds the conjuncts of `predicate` that compare an `is_on_input` expression with an `is_runtime` one, or that may do
/// so once a join's mark is resolved.
pub(super) fn runtime_filters(
    predicate: &Expr,
    is_on_input: &dyn Fn(&Expr) -> bool,
    is_runtime: &dyn Fn(&Expr) -> bool,
) -> Vec<RuntimeFilter> {
    let to_branch = |branch: &Expr| {
        let mut parts = RuntimeBranch::default();
        for test in operands(branch, Operator::And) {
            match if let Expr::IsTrue(inner) = test { inner.as_ref() } else { test } {
                Expr::BinaryExpr(BinaryExpr { left, op, right })
                    if compares(*op) && (is_runtime(left) || is_runtime(right)) =>
                {
                    let sides = [&**left, &**right].into_iter();
                    parts.compared.extend(sides.filter(|side| !is_runtime(side) && is_on_input(side)).cloned());
                }
                _ if is_on_input(test) => parts.known.push(test.clone()),
                _ => {}
            }
        }
        parts
    };
    // A bare column may be a join's mark.
    let may_be_runtime = |conjunct: &&Expr| {
        let is_or = matches!(conjunct, Expr::BinaryExpr(or) if or.op == Operator::Or);
        let has_bare_column = |branch| operands(branch, Operator::And).iter().any(|test| test.try_as_col().is_some());
        let is_runtime_value =
            |part: &Expr| matches!(part, Expr::Column(_) | Expr::ScalarSubquery(_)) && is_runtime(part);
        (is_or && operands(conjunct, Operator::Or).into_iter().any(has_bare_column))
            || conjunct.exists(|part| Ok(is_runtime_value(part))).unwrap_or(false)
    };
    let conjuncts = operands(predicate, Operator::And).into_iter().filter(may_be_runtime);
    // `= ANY (SELECT …)` has become `mark OR NULL`.
    let is_null = |test: &Expr| test.as_literal().is_some_and(ScalarValue::is_null);
    let can_be_true = |branch: &Expr| !operands(branch, Operator::And).into_iter().any(is_null);
    let ors = conjuncts.map(|conjunct| branches(conjunct).into_iter().filter(can_be_true).collect_vec());
    let ors = ors.filter(|branches| (1..=MAX_BRANCHES).contains(&branches.len()));
    ors.map(|branches| RuntimeFilter { branches: branches.iter().map(to_branch).collect(), obstacle: None }).collect()
}
