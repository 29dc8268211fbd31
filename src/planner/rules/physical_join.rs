//! One view of DataFusion's join operators: the restrictions that each puts on its inputs, or passes down to them.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};

use super::restriction::{Branch, Expr, Operands, Restriction, RuntimeComparison};
use super::restriction_pushdown::{column_of, substitute};
use super::side::Side;
use crate::batch::Plan;
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe_values::{Comparison, ValueSource};

pub(super) struct PhysicalJoin<'a> {
    left: &'a Plan,
    right: &'a Plan,
    pub join_type: JoinType,
    on: &'a [(Expr, Expr)],
    null_equality: NullEquality,
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
}

impl<'a> PhysicalJoin<'a> {
    /// Recognises a join. `None` for the join of `NOT IN`, whose every row depends on all of the other side.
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

    /// The restrictions that a row of `side` must satisfy to match a row of `other`.
    pub fn restrictions_on(&self, side: Side, other: &Arc<KeySide>) -> Vec<Restriction> {
        let columns = self.filter.map_or(&[][..], JoinFilter::column_indices);
        let on_side = |expr: &Expr, side| self.on_input(expr, columns, side);
        let value_source = |value: &Expr| {
            let expr = on_side(value, side.other()).filter(|expr| !collect_columns(expr).is_empty())?;
            Some(ValueSource::Join { side: other.clone(), expr })
        };
        let operands = Operands { on_row: &|expr| on_side(expr, side), value_source: &value_source };
        Restriction::all_in(self.filter.map(JoinFilter::expression), self.equalities(side, other), &operands)
    }

    fn equalities(&self, side: Side, other: &Arc<KeySide>) -> Vec<RuntimeComparison> {
        let op = match self.null_equality {
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            NullEquality::NullEqualsNothing => Operator::Eq,
        };
        let test = |(key, value): (&Expr, &Expr)| RuntimeComparison {
            compared: key.clone(),
            comparison: Comparison { op, source: ValueSource::Join { side: other.clone(), expr: value.clone() } },
        };
        self.pairs(side).map(test).collect()
    }

    /// Each equality's expression on `side`, and then the other.
    fn pairs(&self, side: Side) -> impl Iterator<Item = (&'a Expr, &'a Expr)> {
        let pairs = self.on.iter().filter(|(left, right)| !is_volatile(left) && !is_volatile(right));
        pairs.map(move |(left, right)| side.and_other(left, right))
    }

    /// Translates `restrictions` on the join's output to `side`. For a mark join, a test of the mark takes its values
    /// from `marking`.
    pub fn push_to_input(
        &self,
        side: Side,
        restrictions: &[Restriction],
        marking: Option<&Arc<KeySide>>,
    ) -> Vec<Restriction> {
        let (_, mut columns) = build_join_schema(&self.left.schema(), &self.right.schema(), &self.join_type);
        if let Some(projection) = self.projection {
            columns = projection.iter().map(|&at| columns[at].clone()).collect();
        }
        let is_mark = |test: &Expr| {
            test.downcast_ref::<Column>().is_some_and(|column| columns[column.index()].side == JoinSide::None)
        };
        let on_side = |branch: &Branch, side: Side| {
            let mut translated = branch.translated(|expr| self.on_input(expr, &columns, side));
            // Dropping a row here can produce a NULL-padded row, which must fail the restriction too.
            if side.is_padded(self.join_type) {
                translated.known.clear();
                translated.runtime.retain(rejects_null);
            }
            translated
        };
        let weaken = |branch: &Branch| {
            let mut translated = on_side(branch, side);
            // A row whose key fails can match only rows that fail.
            let equal = |expr: &Expr| self.pairs(side).find(|(_, other)| *other == expr).map(|(key, _)| key.clone());
            translated.runtime.extend(on_side(branch, side.other()).translated(equal).runtime);
            if let Some(other) = marking.filter(|_| branch.known.iter().any(is_mark)) {
                let match_conditions =
                    self.restrictions_on(side, other).into_iter().filter(|restriction| restriction.branches.len() == 1);
                translated.runtime.extend(
                    match_conditions.flat_map(|restriction| restriction.branches).flat_map(|branch| branch.runtime),
                );
            }
            translated
        };
        let is_safe =
            |restriction: &&Restriction| !(restriction.follows_fallible_expr && side.can_create_rows(self.join_type));
        restrictions.iter().filter(is_safe).filter_map(|restriction| restriction.weakened(weaken)).collect()
    }

    /// Rewrites `expr` from `columns` to the input at `side`. `None` if it reads the other input.
    fn on_input(&self, expr: &Expr, columns: &[ColumnIndex], side: Side) -> Option<Expr> {
        let wanted = if side == Side::Left { JoinSide::Left } else { JoinSide::Right };
        substitute(expr, |at| {
            columns
                .get(at)
                .filter(|column| column.side == wanted)
                .map(|column| column_of(self.input(side), column.index))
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
