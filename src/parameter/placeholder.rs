//! A parameter as a typed placeholder, and finding parameters in either logical form.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;

use super::call::ParameterFunction;

/// No SQL text gives such an id, so ours are never taken for those of a user's `PREPARE`.
const PREFIX: &str = "$#";

pub(crate) fn placeholder(position: usize, data_type: DataType) -> Expr {
    let field = Arc::new(Field::new("", data_type, true));
    Expr::Placeholder(Placeholder::new_with_field(format!("{PREFIX}{position}"), Some(field)))
}

/// The position of the parameter that `expr` is.
pub(crate) fn position_of(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Placeholder(placeholder) => placeholder.id.strip_prefix(PREFIX)?.parse().ok(),
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<ParameterFunction>().map(|own| own.position),
        _ => None,
    }
}

pub(crate) fn has_parameter(expr: &Expr) -> bool {
    expr.exists(|part| Ok(position_of(part).is_some())).unwrap_or(true)
}

/// The positions of the parameters in `expr`.
pub(crate) fn positions_in(expr: &Expr) -> Vec<usize> {
    let mut positions = Vec::new();
    let _infallible = expr.apply(|part| {
        positions.extend(position_of(part));
        Ok(TreeNodeRecursion::Continue)
    });
    positions
}
