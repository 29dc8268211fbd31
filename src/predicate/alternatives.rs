//! Splits a condition into OR branches, whether it is written with OR, IN or CASE.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Like, Operator, binary_expr};
use itertools::Itertools;

use super::expr::{constant, operands};

/// The most branches that a condition is split into.
pub(crate) const MAX_BRANCHES: usize = 32;
const MAX_DEPTH: usize = 16;

/// The ways to split `condition` into branches, one of which is TRUE on any row that passes: first with each AND kept
/// whole, and then with AND distributed over the ORs inside it.
///
/// An OR on a single column or expression is not split: it is a set of values, which one lookup serves.
pub(crate) fn or_splits(condition: &Expr) -> Vec<Vec<Expr>> {
    let Some(branches) = try_branches(condition, 0).filter(|_| tests_several_exprs(condition)) else {
        return Vec::new();
    };
    let distributed = branches.iter().flat_map(|branch| distribute_and(branch, 0)).collect();
    [branches, distributed]
        .into_iter()
        .map(merge_excess_branches)
        .filter(|split| split.len() <= MAX_BRANCHES)
        .dedup()
        .collect()
}

/// Whether `condition` tests several columns, or several expressions over one column, such as two JSON fields.
fn tests_several_exprs(condition: &Expr) -> bool {
    let mut compared = HashSet::new();
    let _infallible = condition.apply(|part| {
        let subject = match part {
            Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => &binary.left,
            Expr::InList(InList { expr, .. }) | Expr::Like(Like { expr, .. }) => expr,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        compared.extend(matches!(**subject, Expr::ScalarFunction(_) | Expr::Cast(_)).then_some(&**subject));
        Ok(TreeNodeRecursion::Jump)
    });
    compared.len() > 1 || condition.column_refs().len() > 1
}

/// The OR branches of `condition`, one of which is TRUE on any row that passes. Any other condition is one branch.
pub(crate) fn branches(condition: &Expr) -> Vec<Expr> {
    try_branches(condition, 0).unwrap_or_else(|| vec![condition.clone()])
}

/// The OR branches of `condition`, or `None` if it is not a form of OR.
fn try_branches(condition: &Expr, depth: usize) -> Option<Vec<Expr>> {
    let parts = match condition {
        _ if depth > MAX_DEPTH => return None,
        Expr::BinaryExpr(or) if or.op == Operator::Or => {
            operands(condition, Operator::Or).into_iter().cloned().collect()
        }
        Expr::IsTrue(inner) => return try_branches(inner, depth + 1),
        // `7 IN (buyer, seller)`
        Expr::InList(InList { expr, list, negated: false }) if list.iter().any(|item| constant(item).is_none()) => {
            list.iter().map(|item| Expr::clone(expr).eq(item.clone())).collect()
        }
        Expr::InList(InList { expr, list, negated }) if let Expr::Case(case) = expr.as_ref() => {
            case_branches(case, |result| result.clone().in_list(list.clone(), *negated))
        }
        Expr::Case(case) => case_branches(case, Expr::clone),
        // `coalesce(buyer, seller) = 7` has become a `CASE`.
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.returns_null_on_null() => match (&**left, &**right) {
            (Expr::Case(case), other) => case_branches(case, |result| binary_expr(result.clone(), *op, other.clone())),
            (other, Expr::Case(case)) => case_branches(case, |result| binary_expr(other.clone(), *op, result.clone())),
            _ => return None,
        },
        _ => return None,
    };
    Some(parts.into_iter().flat_map(|part| try_branches(&part, depth + 1).unwrap_or(vec![part])).collect())
}

/// A branch for each result of `case` that `test` could pass. `test` must be NULL for a NULL.
fn case_branches(case: &Case, test: impl Fn(&Expr) -> Expr) -> Vec<Expr> {
    let may_pass = |test: &Expr| constant(test).is_none_or(|value| value == ScalarValue::from(true));
    let taken = case.when_then_expr.iter().map(|(when, then)| (when, test(then))).filter(|(_, test)| may_pass(test));
    let taken = taken.map(|(when, test)| match &case.expr {
        Some(base) => Expr::clone(base).eq(Expr::clone(when)).and(test),
        None => Expr::clone(when).and(test),
    });
    taken.chain(case.else_expr.as_deref().map(&test).filter(may_pass)).collect()
}

/// Distributes AND over OR: `a AND (b OR c)` gives the branches `a AND b` and `a AND c`.
fn distribute_and(branch: &Expr, depth: usize) -> Vec<Expr> {
    let mut products = vec![Vec::new()];
    for conjunct in operands(branch, Operator::And) {
        let inner = try_branches(conjunct, depth).filter(|_| tests_several_exprs(conjunct));
        let factors = inner.map(|inner| inner.iter().flat_map(|part| distribute_and(part, depth + 1)).collect_vec());
        let factors = factors.filter(|factors| factors.len() * products.len() <= MAX_BRANCHES);
        let factors = factors.unwrap_or_else(|| vec![conjunct.clone()]);
        let with = |(mut product, factor): (Vec<Expr>, &Expr)| {
            product.push(factor.clone());
            product
        };
        products = products.into_iter().cartesian_product(&factors).map(with).collect();
    }
    products.into_iter().filter_map(|product| product.into_iter().reduce(Expr::and)).collect()
}

/// Merges the branches that test the same columns, if there are too many branches.
fn merge_excess_branches(branches: Vec<Expr>) -> Vec<Expr> {
    if branches.len() <= MAX_BRANCHES {
        return branches;
    }
    let columns = |branch: &Expr| branch.column_refs().into_iter().cloned().sorted().collect_vec();
    let alike = branches.into_iter().into_group_map_by(columns).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
    alike.filter_map(|(_, branches)| branches.into_iter().tree_reduce(Expr::or)).collect()
}
