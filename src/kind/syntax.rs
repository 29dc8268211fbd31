//! Expression patterns that several tokenizers match.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ScalarUDF};

/// The arguments of `expr`, if it calls the built-in `function`, and not a user's function of the same name.
pub(super) fn call_arguments(expr: &Expr, function: fn() -> Arc<ScalarUDF>) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.func == function() => Some(&call.args),
        _ => None,
    }
}

/// `subject op value`, whichever way round it is written.
pub(super) struct Comparison<'a> {
    pub subject: &'a Expr,
    pub op: Operator,
    /// Not NULL.
    pub value: &'a ScalarValue,
}

impl<'a> Comparison<'a> {
    pub fn of(test: &'a Expr) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else {
            return None;
        };
        let comparison = match right.as_literal() {
            Some(value) => Self { subject: left, op: *op, value },
            None => Self { subject: right, op: op.swap()?, value: left.as_literal()? },
        };
        (!comparison.value.is_null()).then_some(comparison)
    }
}

/// `subject = value`, or `subject IN (values)`.
pub(super) struct Equality<'a> {
    pub subject: &'a Expr,
    /// The values, without NULLs.
    pub values: Vec<&'a ScalarValue>,
}

impl<'a> Equality<'a> {
    pub fn of(test: &'a Expr) -> Option<Self> {
        if let Expr::InList(InList { expr, list, negated: false }) = test {
            let mut values: Vec<_> = list.iter().map(Expr::as_literal).collect::<Option<_>>()?;
            values.retain(|value| !value.is_null());
            return Some(Self { subject: expr, values });
        }
        let Comparison { subject, op, value } = Comparison::of(test)?;
        matches!(op, Operator::Eq | Operator::IsNotDistinctFrom).then(|| Self { subject, values: vec![value] })
    }
}
