//! What a join or a filter demands of the rows below it, as the physical rule proves it.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::{split_conjunction, split_disjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe_values::{Comparison, ValueSource};
use crate::predicate::MAX_BRANCHES;

pub(super) type Expr = Arc<dyn PhysicalExpr>;

/// A row that passes none of the branches has no effect on the query's result.
#[derive(Debug, Clone)]
pub(super) struct Restriction {
    pub branches: Vec<Branch>,
    /// Whether something that can fail is evaluated on such a row first. Fewer of them then do no harm, but new ones may.
    pub meets_a_risk: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Branch {
    /// Conditions on the row alone.
    pub known: Vec<Expr>,
    pub late: Vec<RuntimeComparison>,
}

#[derive(Debug, Clone)]
pub(super) struct RuntimeComparison {
    pub compared: Expr,
    pub comparison: Comparison,
}

/// How to tell the two sides of a comparison apart.
pub(super) struct Operands<'a> {
    /// The expression on the restricted rows, if it reads nothing else.
    pub own: &'a dyn Fn(&Expr) -> Option<Expr>,
    pub late: &'a dyn Fn(&Expr) -> Option<ValueSource>,
}

impl Restriction {
    /// One for each OR of `predicate`, and one for all its other comparisons together with `more`.
    pub fn all_in(predicate: Option<&Expr>, more: Vec<RuntimeComparison>, operands: &Operands) -> Vec<Self> {
        let meets_a_risk = predicate.into_iter().chain(more.iter().map(|test| &test.compared)).any(may_fail);
        let mut together = Branch { known: Vec::new(), late: more };
        let mut restrictions = Vec::new();
        for conjunct in predicate.into_iter().flat_map(split_conjunction).filter(|own| !is_volatile(own)) {
            match &alternatives(conjunct)[..] {
                // A bare column that is left of an OR may be a join's mark.
                [only] if only == conjunct || !only.is::<Column>() => {
                    together.late.extend(Branch::of(only, operands).late)
                }
                several if (1..=MAX_BRANCHES).contains(&several.len()) => {
                    let branches = several.iter().map(|own| Branch::of(own, operands)).collect();
                    restrictions.push(Self { branches, meets_a_risk });
                }
                _ => {}
            }
        }
        restrictions.push(Self { branches: vec![together], meets_a_risk });
        restrictions.retain(|own| !own.branches.iter().any(Branch::is_empty));
        restrictions
    }

    /// `restrictions` on the rows of `plan`, which has evaluated its own expressions by then.
    pub fn after_evaluating(plan: &Arc<dyn ExecutionPlan>, restrictions: &[Self]) -> Result<Vec<Self>> {
        let mut is_risky = false;
        plan.apply_expressions(&mut |expr| {
            is_risky |= may_fail(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(restrictions.iter().map(|own| Self { meets_a_risk: own.meets_a_risk || is_risky, ..own.clone() }).collect())
    }

    pub fn draws_on(&self, keys: &Arc<KeySide>) -> bool {
        let mut sources = self.branches.iter().flat_map(|branch| &branch.late).map(|test| &test.comparison.source);
        sources.any(|source| matches!(source, ValueSource::Join { side, .. } if Arc::ptr_eq(side, keys)))
    }

    /// What `weaken` leaves of each branch. `None` if one is left with nothing.
    pub fn weakened(&self, weaken: impl Fn(&Branch) -> Branch) -> Option<Self> {
        let branches: Vec<_> = self.branches.iter().map(weaken).collect();
        (!branches.iter().any(Branch::is_empty)).then_some(Self { branches, ..*self })
    }
}

impl Branch {
    fn of(condition: &Expr, operands: &Operands) -> Self {
        let late_test = |compared: &Expr, op: Operator, value: &Expr| {
            let comparison = Comparison { op, source: (operands.late)(value)? };
            Some(RuntimeComparison { compared: (operands.own)(compared)?, comparison })
        };
        let mut branch = Self::default();
        for test in split_conjunction(condition) {
            let late =
                without_is_true(test).downcast_ref::<BinaryExpr>().filter(|own| compares(*own.op())).and_then(|own| {
                    late_test(own.left(), *own.op(), own.right())
                        .or_else(|| late_test(own.right(), own.op().swap()?, own.left()))
                });
            match late {
                Some(late) => branch.late.push(late),
                None => branch.known.extend((operands.own)(test)),
            }
        }
        branch
    }

    fn is_empty(&self) -> bool {
        self.known.is_empty() && self.late.is_empty()
    }

    /// The same on other columns, without the tests that `translate` cannot put there.
    pub fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let late =
            |test: &RuntimeComparison| Some(RuntimeComparison { compared: translate(&test.compared)?, ..test.clone() });
        Self {
            known: self.known.iter().filter_map(&translate).collect(),
            late: self.late.iter().filter_map(late).collect(),
        }
    }
}

fn may_fail(expr: &Expr) -> bool {
    let is_total = |part: &Expr| match part.downcast_ref::<BinaryExpr>() {
        Some(binary) => binary.op().is_logic_operator() || *binary.op() == Operator::NotEq || compares(*binary.op()),
        None => {
            part.is::<Column>()
                || part.is::<Literal>()
                || part.is::<ScalarSubqueryExpr>()
                || part.is::<InListExpr>()
                || part.is::<IsNullExpr>()
                || part.is::<IsNotNullExpr>()
                || part.is::<CaseExpr>()
        }
    };
    expr.exists(|part| Ok(!is_total(part))).unwrap_or(true)
}

fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref().map(Literal::value)
}

fn without_is_true(test: &Expr) -> &Expr {
    match test.downcast_ref::<BinaryExpr>() {
        Some(own) if *own.op() == Operator::IsNotDistinctFrom && literal(own.right()) == Some(&true.into()) => {
            own.left()
        }
        _ => test,
    }
}

/// The branches of an OR, and of `x IN (a, b)`, that can be TRUE.
fn alternatives(condition: &Expr) -> Vec<Expr> {
    let of_branch = |branch: &Expr| match branch.downcast_ref::<InListExpr>() {
        Some(list) if !list.negated() && list.list().iter().any(|item| !item.is::<Literal>()) => {
            let equal_to =
                |item: &Expr| Arc::new(BinaryExpr::new(list.expr().clone(), Operator::Eq, item.clone())) as Expr;
            list.list().iter().map(equal_to).collect()
        }
        _ => vec![branch.clone()],
    };
    let is_null = |test: &Expr| literal(test).is_some_and(ScalarValue::is_null);
    let can_be_true = |branch: &&Expr| !split_conjunction(branch).into_iter().any(is_null);
    split_disjunction(condition).into_iter().filter(can_be_true).flat_map(of_branch).collect()
}

/// Whether a lookup can be given the values for which `op` holds.
pub(super) fn compares(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | IsNotDistinctFrom | Lt | LtEq | Gt | GtEq)
}
