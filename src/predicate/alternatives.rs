//! The branches of a condition that is an OR, however it is written.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Like, Operator, binary_expr};
use itertools::Itertools;

use super::expr::{constant, operands};

/// The most branches that are told apart.
pub(crate) const MAX_BRANCHES: usize = 32;
const MAX_DEPTH: usize = 16;

/// Ways to divide `condition` into branches, one of which is TRUE on any row that passes: first with each
/// AND kept whole, and then with the ORs inside those multiplied out.
///
/// An OR on one subject has none. It is a set of that subject's values, which a single lookup serves.
pub(crate) fn divisions(condition: &Expr) -> Vec<Vec<Expr>> {
    let Some(branches) = branches_of(condition, 0).filter(|_| has_several_subjects(condition)) else {
        return Vec::new();
    };
    let multiplied = branches.iter().flat_map(|branch| multiplied_out(branch, 0)).collect();
    [branches, multiplied].into_iter().map(with_few_branches).filter(|own| own.len() <= MAX_BRANCHES).dedup().collect()
}

/// Whether it tests more than one column, or several things that are taken from one, such as two fields of JSON.
fn has_several_subjects(condition: &Expr) -> bool {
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

/// Conditions, one of which is TRUE on any row that passes. Unless `condition` is a kind of OR, that is itself.
pub(crate) fn branches(condition: &Expr) -> Vec<Expr> {
    branches_of(condition, 0).unwrap_or_else(|| vec![condition.clone()])
}

/// `None` if `condition` is no kind of OR.
fn branches_of(condition: &Expr, depth: usize) -> Option<Vec<Expr>> {
    let parts = match condition {
        _ if depth > MAX_DEPTH => return None,
        Expr::BinaryExpr(or) if or.op == Operator::Or => {
            operands(condition, Operator::Or).into_iter().cloned().collect()
        }
        Expr::IsTrue(inner) => return branches_of(inner, depth + 1),
        // `7 IN (buyer, seller)`
        Expr::InList(InList { expr, list, negated: false }) if list.iter().any(|item| constant(item).is_none()) => {
            list.iter().map(|item| Expr::clone(expr).eq(item.clone())).collect()
        }
        Expr::InList(InList { expr, list, negated }) if let Expr::Case(case) = expr.as_ref() => {
            arms(case, |result| result.clone().in_list(list.clone(), *negated))
        }
        Expr::Case(case) => arms(case, Expr::clone),
        // `coalesce(buyer, seller) = 7` has become a `CASE`.
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.returns_null_on_null() => match (&**left, &**right) {
            (Expr::Case(case), other) => arms(case, |result| binary_expr(result.clone(), *op, other.clone())),
            (other, Expr::Case(case)) => arms(case, |result| binary_expr(other.clone(), *op, result.clone())),
            _ => return None,
        },
        _ => return None,
    };
    Some(parts.into_iter().flat_map(|part| branches_of(&part, depth + 1).unwrap_or(vec![part])).collect())
}

/// A branch for each result of `case` that `test` could pass. `test` must be NULL for a NULL.
fn arms(case: &Case, test: impl Fn(&Expr) -> Expr) -> Vec<Expr> {
    let may_pass = |test: &Expr| constant(test).is_none_or(|value| value == ScalarValue::from(true));
    let taken = case.when_then_expr.iter().map(|(when, then)| (when, test(then))).filter(|(_, test)| may_pass(test));
    let taken = taken.map(|(when, test)| match &case.expr {
        Some(base) => Expr::clone(base).eq(Expr::clone(when)).and(test),
        None => Expr::clone(when).and(test),
    });
    taken.chain(case.else_expr.as_deref().map(&test).filter(may_pass)).collect()
}

/// `a AND (b OR c)` as `a AND b`, and `a AND c`.
fn multiplied_out(branch: &Expr, depth: usize) -> Vec<Expr> {
    let mut products = vec![Vec::new()];
    for conjunct in operands(branch, Operator::And) {
        let inner = branches_of(conjunct, depth).filter(|_| has_several_subjects(conjunct));
        let factors = inner.map(|inner| inner.iter().flat_map(|own| multiplied_out(own, depth + 1)).collect_vec());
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

/// If there are too many, joins those that test the same columns.
fn with_few_branches(branches: Vec<Expr>) -> Vec<Expr> {
    if branches.len() <= MAX_BRANCHES {
        return branches;
    }
    let columns = |branch: &Expr| branch.column_refs().into_iter().cloned().sorted().collect_vec();
    let alike = branches.into_iter().into_group_map_by(columns).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
    alike.filter_map(|(_, branches)| branches.into_iter().tree_reduce(Expr::or)).collect()
}
