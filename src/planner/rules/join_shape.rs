//! DataFusion's join operators as one shape: what each demands of its inputs, and what it lets through to them.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};

use super::passage::{column_of, substitute};
use super::restriction::{Branch, Expr, Operands, Restriction, RuntimeComparison};
use super::side::Side;
use crate::planner::exec::common::Plan;
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe_values::{Comparison, ValueSource};

pub(super) struct JoinShape<'a> {
    left: &'a Plan,
    right: &'a Plan,
    pub join_type: JoinType,
    on: &'a [(Expr, Expr)],
    null_equality: NullEquality,
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
}

impl<'a> JoinShape<'a> {
    /// `None` also for the join of `NOT IN`, whose every row depends on all of the other side.
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let [left, right] = plan.children()[..] else {
            return None;
        };
        let null_equality = NullEquality::NullEqualsNothing;
        let cross =
            Self { left, right, join_type: JoinType::Inner, on: &[], null_equality, filter: None, projection: None };
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            return (!join.null_aware && join.fetch().is_none()).then(|| Self {
                join_type: *join.join_type(),
                on: join.on(),
                null_equality: join.null_equality(),
                filter: join.filter(),
                projection: join.projection.as_deref(),
                ..cross
            });
        }
        if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
            let (on, filter) = (join.on(), join.filter().as_ref());
            return Some(Self {
                join_type: join.join_type(),
                on,
                null_equality: join.null_equality(),
                filter,
                ..cross
            });
        }
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let projection = join.projection().as_deref();
            return Some(Self { join_type: *join.join_type(), filter: join.filter(), projection, ..cross });
        }
        plan.is::<CrossJoinExec>().then_some(cross)
    }

    pub fn input(&self, side: Side) -> &'a Plan {
        side.and_other(self.left, self.right).0
    }

    /// What the join's own conditions demand of a row of `side` that is to match one of `other`.
    pub fn restrictions_on(&self, side: Side, other: &Arc<KeySide>) -> Vec<Restriction> {
        let columns = self.filter.map_or(&[][..], JoinFilter::column_indices);
        let of_side = |expr: &Expr, side| self.on_input(expr, columns, side);
        let late = |value: &Expr| {
            let expr = of_side(value, side.other()).filter(|expr| !collect_columns(expr).is_empty())?;
            Some(ValueSource::Join { side: other.clone(), expr })
        };
        let operands = Operands { own: &|expr| of_side(expr, side), late: &late };
        Restriction::all_in(self.filter.map(JoinFilter::expression), self.equalities(side, other), &operands)
    }

    fn equalities(&self, side: Side, other: &Arc<KeySide>) -> Vec<RuntimeComparison> {
        let op = match self.null_equality {
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            NullEquality::NullEqualsNothing => Operator::Eq,
        };
        let test = |(own, value): (&Expr, &Expr)| RuntimeComparison {
            compared: own.clone(),
            comparison: Comparison { op, source: ValueSource::Join { side: other.clone(), expr: value.clone() } },
        };
        self.pairs(side).map(test).collect()
    }

    /// Each equality's expression on `side`, and then the other.
    fn pairs(&self, side: Side) -> impl Iterator<Item = (&'a Expr, &'a Expr)> {
        let pairs = self.on.iter().filter(|(left, right)| !is_volatile(left) && !is_volatile(right));
        pairs.map(move |(left, right)| side.and_other(left, right))
    }

    /// What `restrictions` on the join's rows demand of those of `side`. If the join marks the rows of `side`
    /// that match, a test of the mark takes its values from `marking`.
    pub fn passed_to(
        &self,
        side: Side,
        restrictions: &[Restriction],
        marking: Option<&Arc<KeySide>>,
    ) -> Vec<Restriction> {
        let (_, mut columns) = build_join_schema(&self.left.schema(), &self.right.schema(), &self.join_type);
        if let Some(projection) = self.projection {
            columns = projection.iter().map(|&at| columns[at].clone()).collect();
        }
        let is_mark =
            |test: &Expr| test.downcast_ref::<Column>().is_some_and(|own| columns[own.index()].side == JoinSide::None);
        let of_side = |branch: &Branch, side: Side| {
            let mut own = branch.translated(|expr| self.on_input(expr, &columns, side));
            // Dropping a row here can make a row of NULLs, which must fail as that one did.
            if side.is_padded(self.join_type) {
                own.known.clear();
                own.late.retain(rejects_null);
            }
            own
        };
        let weaken = |branch: &Branch| {
            let mut own = of_side(branch, side);
            // A row whose key fails can match only rows that fail.
            let equal = |expr: &Expr| self.pairs(side).find(|(_, other)| *other == expr).map(|(own, _)| own.clone());
            own.late.extend(of_side(branch, side.other()).translated(equal).late);
            if let Some(other) = marking.filter(|_| branch.known.iter().any(is_mark)) {
                let of_a_match = self.restrictions_on(side, other).into_iter().filter(|own| own.branches.len() == 1);
                own.late.extend(of_a_match.flat_map(|own| own.branches).flat_map(|branch| branch.late));
            }
            own
        };
        let is_harmless = |own: &&Restriction| !(own.meets_a_risk && side.shapes_the_others_rows(self.join_type));
        restrictions.iter().filter(is_harmless).filter_map(|restriction| restriction.weakened(weaken)).collect()
    }

    /// `expr`, whose columns are `columns`, on the input at `side`, if it reads no other.
    fn on_input(&self, expr: &Expr, columns: &[ColumnIndex], side: Side) -> Option<Expr> {
        let wanted = if side == Side::Left { JoinSide::Left } else { JoinSide::Right };
        substitute(expr, |at| {
            columns.get(at).filter(|own| own.side == wanted).map(|own| column_of(self.input(side), own.index))
        })
    }
}

fn rejects_null(test: &RuntimeComparison) -> bool {
    let mut compared = &test.compared;
    while let Some(cast) = compared.downcast_ref::<CastExpr>().filter(|cast| !cast.cast_type().is_nested()) {
        compared = cast.expr();
    }
    compared.is::<Column>() && test.comparison.op != Operator::IsNotDistinctFrom
}
