//! Validates an index's expressions, and rewrites them into the form that optimized queries have.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::spec::Clause;
use crate::dialect::{rewrite_time_literals, with_function_rewrites};
use crate::error::bail;
use crate::predicate::{find_mutable_part, unqualified};

/// Coerces and simplifies `expr` as DataFusion does a query's filter, so that the two can be matched.
/// Fails unless it has one fixed value for each row.
pub(crate) fn normalize(expr: Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Expr> {
    if let Some(part) = find_mutable_part(&expr) {
        let what = match part {
            Expr::ScalarFunction(call) => format!("{}(), which is not immutable", call.name()),
            Expr::Placeholder(_) | Expr::ScalarVariable(..) => format!("the parameter {part}"),
            Expr::AggregateFunction(call) => format!("the aggregate function {}()", call.func.name()),
            Expr::WindowFunction(call) => format!("the window function {}()", call.fun.name()),
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_) => {
                "a subquery".into()
            }
            _ => part.to_string(),
        };
        return Err(Clause::cannot_use(&what));
    }
    let options = session.config().options();
    let context = SimplifyContext::builder().with_schema(Arc::clone(schema)).with_config_options(Arc::clone(options));
    let simplifier = ExprSimplifier::new(context.build());
    let coerced = rewrite_time_literals(simplifier.coerce(unqualified(expr)?, schema)?)?.data;
    let expr = unqualified(simplifier.simplify(coerced)?)?;

    // Checked last, since such a function of constants has become a constant.
    expr.apply(|part| match part {
        Expr::ScalarFunction(call) if reads_settings(call, schema, options) => bail!(
            Invalid,
            "an index cannot use {}() on a column, because its result depends on the session's settings: use a cast",
            call.name()
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(expr)
}

/// Applies the session's function rewrites to a new definition's `expr`. Stored expressions are never rewritten again.
pub(super) fn apply_function_rewrites(expr: Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Expr> {
    let written = unqualified(expr)?;
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
    let new = with_function_rewrites(written.clone(), schema, session)?;
    Ok(match &new {
        // `(j -> 'n')::int` has become a cast of a BIGINT, which the optimizer takes out of a comparison.
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. })
            if new != written && is_integer(&new) && is_integer(expr) =>
        {
            Expr::clone(expr)
        }
        _ => new,
    })
}

fn reads_settings(call: &ScalarFunction, schema: &DFSchemaRef, options: &ConfigOptions) -> bool {
    let takes_text =
        || call.args.iter().any(|argument| argument.get_type(schema).is_ok_and(|data_type| data_type.is_string()));
    // `to_unixtime` parses text in the session's time zone, and does not declare that.
    call.func.inner().with_updated_config(options).is_some() || (call.name() == "to_unixtime" && takes_text())
}
