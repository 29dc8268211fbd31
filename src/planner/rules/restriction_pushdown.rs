//! Pushing restrictions down through operators other than joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use itertools::Itertools;

use super::restriction::{Expr, Restriction};
use crate::batch::Plan;

/// Translates `restrictions` on the output of `plan` to its `input`.
pub(super) fn push_to_input(input: &Plan, plan: &Plan, restrictions: &[Restriction]) -> Vec<Restriction> {
    let Some(columns) = columns_of(plan, input).filter(|_| plan.fetch().is_none()) else {
        return Vec::new();
    };
    let translate =
        |expr: &Expr| substitute(expr, |at| columns.get(at)?.clone()).filter(|inlined| !is_volatile(inlined));
    restrictions.iter().filter_map(|restriction| restriction.weakened(|branch| branch.translated(translate))).collect()
}

/// The leading output columns of `plan` in terms of `input`. `None` for a column that cannot restrict the input.
fn columns_of(plan: &Plan, input: &Plan) -> Option<Vec<Option<Expr>>> {
    let all = || (0..input.schema().fields().len()).map(|at| column_of(input, at));
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return Some(projection.expr().iter().map(|column| Some(column.expr.clone())).collect());
    }
    if let Some(kept) = plan.downcast_ref::<FilterExec>().and_then(|filter| filter.projection().as_ref()) {
        return Some(kept.iter().map(|&at| Some(column_of(input, at))).collect());
    }
    if let Some(groups) = plan.downcast_ref::<AggregateExec>() {
        return keys_of(groups);
    }
    if let Some(unnest) = plan.downcast_ref::<UnnestExec>() {
        let is_kept = |at: &usize| {
            !unnest.struct_column_indices().contains(at)
                && unnest.list_column_indices().iter().all(|list| list.index_in_input_schema != *at)
        };
        let (before, after) = (input.schema(), plan.schema());
        let unique_position = |schema: &Schema, name: &String| {
            schema.fields().iter().positions(|field| field.name() == name).exactly_one().ok()
        };
        let kept = |field: &FieldRef| {
            unique_position(&after, field.name()).and(unique_position(&before, field.name())).filter(is_kept)
        };
        return Some(after.fields().iter().map(|field| Some(column_of(input, kept(field)?))).collect());
    }
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    if let Some(windows) = bounded.or_else(|| plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr)) {
        let partitions_by = |window: &Arc<dyn WindowExpr>, column: &Expr| window.partition_by().contains(column);
        return Some(
            all().map(|column| windows.iter().all(|window| partitions_by(window, &column)).then_some(column)).collect(),
        );
    }
    let keeps_columns = plan.is::<FilterExec>()
        || plan.is::<UnionExec>()
        || plan.is::<SortExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>();
    keeps_columns.then(|| all().map(Some).collect())
}

/// The grouping key behind each column of `groups`. `DISTINCT ON (key)` gives its key as `first_value(key)`.
fn keys_of(groups: &AggregateExec) -> Option<Vec<Option<Expr>>> {
    let keys = groups.group_expr().is_single().then(|| groups.group_expr().input_exprs())?;
    // An aggregate's arguments are on the rows that its first stage reads.
    let first_stage = match groups.mode() {
        AggregateMode::Final | AggregateMode::FinalPartitioned => groups.input().downcast_ref(),
        AggregateMode::Single | AggregateMode::SinglePartitioned => Some(groups),
        _ => None,
    };
    let key_of = |stage: &AggregateExec, at: usize| {
        let (aggregate, filter) = (stage.aggr_expr().get(at)?, stage.filter_expr().get(at)?);
        let argument =
            aggregate.expressions().pop().filter(|_| *aggregate.fun() == *first_value_udaf() && filter.is_none())?;
        keys.get(stage.group_expr().input_exprs().iter().position(|key| key == &argument)?).cloned()
    };
    let aggregate_keys = (0..groups.aggr_expr().len()).map(|at| key_of(first_stage?, at));
    Some(keys.iter().cloned().map(Some).chain(aggregate_keys).collect())
}

pub(super) fn column_of(plan: &Plan, at: usize) -> Expr {
    Arc::new(Column::new(plan.schema().field(at).name(), at))
}

/// Replaces each column of `expr` with its `definition`. `None` if a column has none.
pub(super) fn substitute(expr: &Expr, definition: impl Fn(usize) -> Option<Expr>) -> Option<Expr> {
    let mut is_defined = true;
    let substituted = expr.clone().transform_up(|part| {
        let Some(column) = part.downcast_ref::<Column>() else {
            return Ok(Transformed::no(part));
        };
        let replacement = definition(column.index());
        is_defined &= replacement.is_some();
        Ok(replacement.map_or(Transformed::no(part), Transformed::yes))
    });
    substituted.ok().filter(|_| is_defined).map(|substituted| substituted.data)
}
