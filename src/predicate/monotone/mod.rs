//! What a test of `f(x)` says about `x`, where `f` keeps order or nearly does.
//!
//! Each bound holds every argument whose result can lie in the tested set, and may hold more. So it
//! stands beside the test, and never in its place. Functions are known by their types, since a session
//! may have others under the same names.

mod number;
mod text;
mod time;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions::core::nullif::NullIfFunc;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::cast::preimage;
use crate::key::{Value, ValueSet};

/// With more edges than this, a set is bounded as one range.
const MAX_EDGES: usize = 2048;

pub(super) struct Bound<'a> {
    pub argument: &'a Expr,
    pub values: ValueSet,
}

/// Where the argument of `wrapper` lies on every row whose result lies in `results`.
pub(super) fn bound<'a>(wrapper: &'a Expr, results: &ValueSet, schema: &DFSchema) -> Option<Bound<'a>> {
    // A NULL can come of any argument, as it does from `TRY_CAST`.
    if matches!(wrapper, Expr::Column(_)) || results.contains(&Value::Null) {
        return None;
    }
    if let Expr::ScalarFunction(call) = wrapper
        && call.func.inner().is::<NullIfFunc>()
        && let Some(argument) = call.args.first().filter(|own| type_of(own, schema) == type_of(wrapper, schema))
    {
        return Some(Bound { argument, values: results.clone() });
    }
    let hull = (results.size() > MAX_EDGES).then(|| results.hull());
    let results = hull.as_ref().unwrap_or(results);
    time::bound(wrapper, results, schema)
        .or_else(|| number::bound(wrapper, results, schema))
        .or_else(|| text::bound(wrapper, results))
}

/// A set that holds the value of `key` wherever that of `expr` lies in `results`. `None` unless `expr` is the
/// key, or the key in wrappers that keep its order.
pub(crate) fn key_values(key: &Expr, mut expr: &Expr, mut results: ValueSet, schema: &DFSchema) -> Option<ValueSet> {
    while expr != key {
        let exact = |inner: &Expr| preimage(&results, &type_of(inner, schema)?, &type_of(expr, schema)?);
        Bound { argument: expr, values: results } = match expr {
            Expr::Cast(cast) if let Some(values) = exact(&cast.expr) => Bound { argument: &cast.expr, values },
            _ => bound(expr, &results, schema)?,
        };
    }
    Some(results)
}

fn type_of(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema).ok()
}
