//! What a join or a filter demands of the rows below it, as the physical rule proves it.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, Literal};
use datafusion::physical_expr::utils::{split_conjunction, split_disjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::PhysicalExpr;

use crate::plan::exec::{Comparison, KeySide, ValueSource};
use crate::predicate::MAX_BRANCHES;

pub(super) type Expr = Arc<dyn PhysicalExpr>;

/// A row that passes none of the branches has no effect on the query's result.
#[derive(Debug, Clone)]
pub(super) struct Restriction {
    pub branches: Vec<Branch>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Branch {
    /// Conditions on the row alone.
    pub known: Vec<Expr>,
    pub late: Vec<LateTest>,
}

#[derive(Debug, Clone)]
pub(super) struct LateTest {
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
    pub fn all_in(predicate: Option<&Expr>, more: Vec<LateTest>, operands: &Operands) -> Vec<Self> {
        let mut together = Branch { known: Vec::new(), late: more };
        let mut restrictions = Vec::new();
        for conjunct in predicate.into_iter().flat_map(split_conjunction).filter(|own| !is_volatile(own)) {
            match &alternatives(conjunct)[..] {
                [only] => together.late.extend(Branch::of(only, operands).late),
                several if several.len() <= MAX_BRANCHES => {
                    restrictions.push(Self { branches: several.iter().map(|own| Branch::of(own, operands)).collect() });
                }
                _ => {}
            }
        }
        restrictions.push(Self { branches: vec![together] });
        restrictions.retain(|own| !own.branches.iter().any(Branch::is_empty));
        restrictions
    }

    pub fn draws_on(&self, keys: &Arc<KeySide>) -> bool {
        let mut sources = self.branches.iter().flat_map(|branch| &branch.late).map(|test| &test.comparison.source);
        sources.any(|source| matches!(source, ValueSource::Join { side, .. } if Arc::ptr_eq(side, keys)))
    }

    /// What `weaken` leaves of each branch. `None` if one is left with nothing.
    pub fn weakened(&self, weaken: impl Fn(&Branch) -> Branch) -> Option<Self> {
        let branches: Vec<_> = self.branches.iter().map(weaken).collect();
        (!branches.iter().any(Branch::is_empty)).then_some(Self { branches })
    }
}

impl Branch {
    fn of(condition: &Expr, operands: &Operands) -> Self {
        let late_test = |compared: &Expr, op: Operator, value: &Expr| {
            let comparison = Comparison { op, source: (operands.late)(value)? };
            Some(LateTest { compared: (operands.own)(compared)?, comparison })
        };
        let mut branch = Self::default();
        for test in split_conjunction(condition) {
            let late = test.downcast_ref::<BinaryExpr>().filter(|own| compares(*own.op())).and_then(|own| {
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
        let late = |test: &LateTest| Some(LateTest { compared: translate(&test.compared)?, ..test.clone() });
        Self {
            known: self.known.iter().filter_map(&translate).collect(),
            late: self.late.iter().filter_map(late).collect(),
        }
    }
}

/// The branches of an OR, and of `x IN (a, b)`.
fn alternatives(condition: &Expr) -> Vec<Expr> {
    let of_branch = |branch: &Expr| match branch.downcast_ref::<InListExpr>() {
        Some(list) if !list.negated() && list.list().iter().any(|item| !item.is::<Literal>()) => {
            let equal_to =
                |item: &Expr| Arc::new(BinaryExpr::new(list.expr().clone(), Operator::Eq, item.clone())) as Expr;
            list.list().iter().map(equal_to).collect()
        }
        _ => vec![branch.clone()],
    };
    split_disjunction(condition).into_iter().flat_map(of_branch).collect()
}

/// Whether a lookup can be given the values for which `op` holds.
pub(super) fn compares(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | IsNotDistinctFrom | Lt | LtEq | Gt | GtEq)
}

/// An input of a join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        self.and_other(Self::Right, Self::Left).0
    }

    /// This side's, and then the other's.
    pub fn and_other<T>(self, left: T, right: T) -> (T, T) {
        if self == Self::Left { (left, right) } else { (right, left) }
    }

    /// The type of the same join, were this its left side.
    fn as_left(self, join: JoinType) -> JoinType {
        if self == Self::Left { join } else { join.swap() }
    }

    /// Whether its rows that match nothing have no effect on the result.
    pub fn needs_only_its_matches(self, join: JoinType) -> bool {
        use JoinType::*;
        matches!(self.as_left(join), Inner | Right | LeftSemi | RightSemi | RightAnti | RightMark)
    }

    /// Whether each of its rows comes out, and no row without one.
    pub fn keeps_every_row(self, join: JoinType) -> bool {
        matches!(self.as_left(join), JoinType::Left | JoinType::LeftMark)
    }

    /// Whether its columns are NULL beside the other side's unmatched rows.
    pub fn is_padded(self, join: JoinType) -> bool {
        matches!(self.as_left(join), JoinType::Right | JoinType::Full)
    }
}
