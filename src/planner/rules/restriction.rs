//! Restrictions: conditions that a join or filter is proved to impose on the rows below it.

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

/// An OR of branches. A row that passes none has no effect on the query's result.
#[derive(Debug, Clone)]
pub(super) struct Restriction {
    pub branches: Vec<Branch>,
    /// Whether an expression that can fail is evaluated on a row before it is rejected. Removing rows is then still
    /// safe, but creating new ones is not.
    pub follows_fallible_expr: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Branch {
    /// Conditions on the row alone.
    pub known: Vec<Expr>,
    pub runtime: Vec<RuntimeComparison>,
}

#[derive(Debug, Clone)]
pub(super) struct RuntimeComparison {
    pub compared: Expr,
    pub comparison: Comparison,
}

/// How to tell the two sides of a comparison apart.
pub(super) struct Operands<'a> {
    /// Returns the expression in terms of the restricted rows, if it reads nothing else.
    pub on_row: &'a dyn Fn(&Expr) -> Option<Expr>,
    pub value_source: &'a dyn Fn(&Expr) -> Option<ValueSource>,
}

impl Restriction {
    /// Extracts a restriction for each OR of `predicate`, and one for all its other comparisons together with `more`.
    pub fn all_in(predicate: Option<&Expr>, more: Vec<RuntimeComparison>, operands: &Operands) -> Vec<Self> {
        let follows_fallible_expr = predicate.into_iter().chain(more.iter().map(|test| &test.compared)).any(may_fail);
        let mut together = Branch { known: Vec::new(), runtime: more };
        let mut restrictions = Vec::new();
        for conjunct in predicate.into_iter().flat_map(split_conjunction).filter(|conjunct| !is_volatile(conjunct)) {
            match &alternatives(conjunct)[..] {
                // A bare column that is left of an OR may be a join's mark.
                [only] if only == conjunct || !only.is::<Column>() => {
                    together.runtime.extend(Branch::of(only, operands).runtime)
                }
                several if (1..=MAX_BRANCHES).contains(&several.len()) => {
                    let branches = several.iter().map(|branch| Branch::of(branch, operands)).collect();
                    restrictions.push(Self { branches, follows_fallible_expr });
                }
                _ => {}
            }
        }
        restrictions.push(Self { branches: vec![together], follows_fallible_expr });
        restrictions.retain(|restriction| !restriction.branches.iter().any(Branch::is_empty));
        restrictions
    }

    /// Updates `restrictions` for the expressions that `plan` evaluates before they are applied.
    pub fn after_evaluating(plan: &Arc<dyn ExecutionPlan>, restrictions: &[Self]) -> Result<Vec<Self>> {
        let mut is_fallible = false;
        plan.apply_expressions(&mut |expr| {
            is_fallible |= may_fail(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let update =
            |old: &Self| Self { follows_fallible_expr: old.follows_fallible_expr || is_fallible, ..old.clone() };
        Ok(restrictions.iter().map(update).collect())
    }

    pub fn uses_keys_of(&self, keys: &Arc<KeySide>) -> bool {
        let mut sources = self.branches.iter().flat_map(|branch| &branch.runtime).map(|test| &test.comparison.source);
        sources.any(|source| matches!(source, ValueSource::Join { side, .. } if Arc::ptr_eq(side, keys)))
    }

    /// Applies `weaken` to each branch. `None` if a branch becomes empty.
    pub fn weakened(&self, weaken: impl Fn(&Branch) -> Branch) -> Option<Self> {
        let branches: Vec<_> = self.branches.iter().map(weaken).collect();
        (!branches.iter().any(Branch::is_empty)).then_some(Self { branches, ..*self })
    }
}

impl Branch {
    fn of(condition: &Expr, operands: &Operands) -> Self {
        let runtime_test = |compared: &Expr, op: Operator, value: &Expr| {
            let comparison = Comparison { op, source: (operands.value_source)(value)? };
            Some(RuntimeComparison { compared: (operands.on_row)(compared)?, comparison })
        };
        let mut branch = Self::default();
        for test in split_conjunction(condition) {
            let binary = without_is_true(test).downcast_ref::<BinaryExpr>().filter(|binary| compares(*binary.op()));
            let runtime = binary.and_then(|binary| {
                runtime_test(binary.left(), *binary.op(), binary.right())
                    .or_else(|| runtime_test(binary.right(), binary.op().swap()?, binary.left()))
            });
            match runtime {
                Some(runtime) => branch.runtime.push(runtime),
                None => branch.known.extend((operands.on_row)(test)),
            }
        }
        branch
    }

    fn is_empty(&self) -> bool {
        self.known.is_empty() && self.runtime.is_empty()
    }

    /// Rewrites the branch with `translate`, dropping the tests that it rejects.
    pub fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let runtime =
            |test: &RuntimeComparison| Some(RuntimeComparison { compared: translate(&test.compared)?, ..test.clone() });
        Self {
            known: self.known.iter().filter_map(&translate).collect(),
            runtime: self.runtime.iter().filter_map(runtime).collect(),
        }
    }
}

fn may_fail(expr: &Expr) -> bool {
    let cannot_fail = |part: &Expr| match part.downcast_ref::<BinaryExpr>() {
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
    expr.exists(|part| Ok(!cannot_fail(part))).unwrap_or(true)
}

fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref().map(Literal::value)
}

fn without_is_true(test: &Expr) -> &Expr {
    match test.downcast_ref::<BinaryExpr>() {
        Some(is) if *is.op() == Operator::IsNotDistinctFrom && literal(is.right()) == Some(&true.into()) => is.left(),
        _ => test,
    }
}

/// The branches of an OR, and of `x IN (a, b)`, that can be TRUE.
fn alternatives(condition: &Expr) -> Vec<Expr> {
    let expand_in_list = |branch: &Expr| match branch.downcast_ref::<InListExpr>() {
        Some(list) if !list.negated() && list.list().iter().any(|item| !item.is::<Literal>()) => {
            let equal_to =
                |item: &Expr| Arc::new(BinaryExpr::new(list.expr().clone(), Operator::Eq, item.clone())) as Expr;
            list.list().iter().map(equal_to).collect()
        }
        _ => vec![branch.clone()],
    };
    let is_null = |test: &Expr| literal(test).is_some_and(ScalarValue::is_null);
    let can_be_true = |branch: &&Expr| !split_conjunction(branch).into_iter().any(is_null);
    split_disjunction(condition).into_iter().filter(can_be_true).flat_map(expand_in_list).collect()
}

/// Whether a lookup can be given the values for which `op` holds.
pub(super) fn compares(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | IsNotDistinctFrom | Lt | LtEq | Gt | GtEq)
}
