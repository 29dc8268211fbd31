//! Bounds `x` from a test of `f(x)`, where `f` is monotonic or nearly so.
//!
//! A bound holds every argument whose result can lie in the tested set, and may hold more, so it adds to the test and
//! never replaces it. Functions are recognised by Rust type, since a session may have others of the same names.

mod bound;
mod number;
mod text;
mod time;

use datafusion::common::DFSchema;
use datafusion::functions::core::nullif::NullIfFunc;
use datafusion::logical_expr::Expr;

use super::cast::preimage;
use crate::key::{Value, ValueSet};
pub(super) use bound::Bound;
use bound::type_of;

/// With more edges than this, a set is bounded as one range.
const MAX_EDGES: usize = 2048;

/// Bounds the argument of `wrapper` on the rows where its result lies in `results`.
pub(super) fn bound_argument<'a>(wrapper: &'a Expr, results: &ValueSet, schema: &DFSchema) -> Option<Bound<'a>> {
    // Any argument can give NULL, as with `TRY_CAST`.
    if matches!(wrapper, Expr::Column(_)) || results.contains(&Value::Null) {
        return None;
    }
    if let Expr::ScalarFunction(call) = wrapper
        && call.func.inner().is::<NullIfFunc>()
        && let Some(argument) = call.args.first().filter(|first| type_of(first, schema) == type_of(wrapper, schema))
    {
        return Some(Bound { argument, values: results.clone() });
    }
    let hull = (results.size() > MAX_EDGES).then(|| results.hull());
    let results = hull.as_ref().unwrap_or(results);
    time::bound_argument(wrapper, results, schema)
        .or_else(|| number::bound_argument(wrapper, results, schema))
        .or_else(|| text::bound_argument(wrapper, results))
}

/// A set that holds the value of `key` wherever the value of `expr` lies in `results`. `None` unless `expr` is the key,
/// or monotonic functions of the key.
pub(crate) fn key_values(key: &Expr, mut expr: &Expr, mut results: ValueSet, schema: &DFSchema) -> Option<ValueSet> {
    while expr != key {
        let exact = |inner: &Expr| preimage(&results, &type_of(inner, schema)?, &type_of(expr, schema)?);
        Bound { argument: expr, values: results } = match expr {
            Expr::Cast(cast) if let Some(values) = exact(&cast.expr) => Bound { argument: &cast.expr, values },
            _ => bound_argument(expr, &results, schema)?,
        };
    }
    Some(results)
}
