//! Putting values in place of parameters.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use itertools::Itertools;

use super::in_list::as_in_list;
use super::placeholder::position_of;

/// Replaces each parameter in `expr` for which `value_of` has a value, which must have the type that it was planned with.
pub(crate) fn bind_expr<'a>(
    expr: Expr,
    value_of: &dyn Fn(usize) -> Option<&'a ScalarValue>,
) -> Result<Transformed<Expr>> {
    expr.transform_down(|part| {
        if let Some((tested, list)) = as_in_list(&part)
            && let Some(items) = value_of(list).and_then(items_of)
        {
            let items = (0..items.len()).map(|at| ScalarValue::try_from_array(items, at).map(lit));
            return Ok(Transformed::yes(tested.clone().in_list(items.try_collect()?, false)));
        }
        if let Expr::InList(test) = &part
            && let [item] = &test.list[..]
            && let Some((list, items)) = spread_list(item, value_of)
        {
            let bind_item = |at| {
                let value = ScalarValue::try_from_array(items, at)?;
                bind_expr(item.clone(), &|position| (position == list).then_some(&value)).data()
            };
            let items = (0..items.len()).map(bind_item).try_collect()?;
            return Ok(Transformed::yes(test.expr.clone().in_list(items, test.negated)));
        }
        Ok(position_of(&part)
            .and_then(value_of)
            .map_or(Transformed::no(part), |own| Transformed::yes(lit(own.clone()))))
    })
}

/// As [`bind_expr`], for a plan and its subqueries.
pub(crate) fn bind_plan<'a>(
    plan: LogicalPlan,
    value_of: &dyn Fn(usize) -> Option<&'a ScalarValue>,
) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| rewrite_expressions(node, |expr| bind_expr(expr, value_of))).data()
}

/// Rewrites the expressions of one node, and keeps the names of its columns.
pub(crate) fn rewrite_expressions(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let mut keeping_name = |expr: Expr| {
        if matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let rewritten = rewrite(expr)?;
        Ok(if rewritten.transformed { rewritten.update_data(|expr| name.restore(expr)) } else { rewritten })
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        _ => keeping_name(expr),
    })
}

/// The position and the items of the *spread list* in `item`: a parameter that was planned as one item of an `IN` list,
/// and whose value has them all. Lists of any length then have one plan.
pub(crate) fn spread_list<'a>(
    item: &Expr,
    value_of: &dyn Fn(usize) -> Option<&'a ScalarValue>,
) -> Option<(usize, &'a ArrayRef)> {
    let mut found = None;
    let _infallible = item.exists(|part| {
        let list = position_of(part).and_then(|position| Some((position, items_of(value_of(position)?)?)));
        found = list.filter(|_| part.get_type(&DFSchema::empty()).is_ok_and(|planned| !planned.is_nested()));
        Ok(found.is_some())
    });
    found
}

/// The items of a list that we have built, which is never NULL or a slice.
pub(crate) fn items_of(list: &ScalarValue) -> Option<&ArrayRef> {
    if let ScalarValue::List(list) = list { Some(list.values()) } else { None }
}
