//! Time literals that DataFusion refuses: `'2026-01-01 00:00'`, which has no seconds, and `DATE '9999-12-31'` beside a
//! timestamp, which it would convert to nanoseconds. Those reach only from 1677 to 2262.
//!
//! These rewrites follow type coercion, which has put a cast around each such literal. They change only expressions that
//! would fail, or be NULL under `TRY_CAST`.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, Operator, TryCast, binary_expr, cast, lit};

/// Casts a constant as the rewritten expression would.
pub(crate) fn cast_constant(value: &ScalarValue, to: &DataType) -> Option<ScalarValue> {
    with_seconds(value, to).as_ref().unwrap_or(value).cast_to(to).ok()
}

/// Whether [`rewrite_time_literals`] has anything to do at this node of an expression.
pub(crate) fn is_refused_time(expr: &Expr) -> bool {
    lacks_seconds(expr).is_some() || past_nanoseconds(expr).is_some()
}

pub(crate) fn rewrite_time_literals(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        if let Some(text) = lacks_seconds(&part)
            && let Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) = &mut part
        {
            **expr = lit(text);
            return Ok(Transformed::yes(compared_in_microseconds(&part).unwrap_or(part)));
        }
        Ok(compared_in_microseconds(&part).map_or(Transformed::no(part), Transformed::yes))
    })
}

fn lacks_seconds(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            with_seconds(expr.as_literal()?, field.data_type())
        }
        _ => None,
    }
}

/// `value` with `:00` after its minutes, if it is text that ends there or goes on with a time zone.
fn with_seconds(value: &ScalarValue, to: &DataType) -> Option<ScalarValue> {
    matches!(to, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64).then_some(())?;
    let (time, zone) = value.try_as_str()??.split_at_checked("2026-01-01 00:00".len())?;
    let ends_at_minutes =
        matches!(time.as_bytes(), [.., b' ' | b'T' | b't', _, _, b':', _, _]) && !zone.starts_with(':');
    ends_at_minutes.then(|| format!("{time}:00{zone}").into())
}

/// `expr`, with each cast to nanoseconds made one to microseconds.
pub(crate) fn in_microseconds(expr: &Expr) -> Expr {
    match expr {
        Expr::Cast(Cast { expr, field }) => match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
                cast(in_microseconds(expr), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            other => cast(in_microseconds(expr), other.clone()),
        },
        _ => expr.clone(),
    }
}

/// The value of a literal in casts, if it has one only [`in_microseconds`].
fn past_nanoseconds(expr: &Expr) -> Option<ScalarValue> {
    fn value_of(expr: &Expr) -> Option<ScalarValue> {
        match expr {
            Expr::Cast(cast) => cast_constant(&value_of(&cast.expr)?, cast.field.data_type()),
            _ => expr.as_literal().cloned(),
        }
    }
    let mut casts = std::iter::successors(Some(expr), |outer| match outer {
        Expr::Cast(cast) => Some(&cast.expr),
        _ => None,
    });
    let has_nanoseconds = casts.clone().any(|part| nanosecond_cast(part).is_some());
    (has_nanoseconds && casts.any(|part| part.as_literal().is_some()) && value_of(expr).is_none())
        .then(|| value_of(&in_microseconds(expr)))?
}

/// The operand of a cast to nanoseconds.
fn nanosecond_cast(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            Some(&cast.expr)
        }
        _ => None,
    }
}

/// Rewrites a comparison with a time that nanoseconds cannot hold. No time that they do hold is equal to it, or changes
/// its side of it by losing its last digits.
fn compared_in_microseconds(expr: &Expr) -> Option<Expr> {
    use Operator::*;
    let compare = |left: &Expr, op, right: &Expr| {
        let comparison = binary_expr(left.clone(), op, right.clone());
        compared_in_microseconds(&comparison).unwrap_or(comparison)
    };
    let is_far = |operand: &Expr| past_nanoseconds(operand).is_some();
    match expr {
        // Its type is its own already, so it can stand anywhere.
        Expr::Cast(_) if nanosecond_cast(expr).is_none() => past_nanoseconds(expr).map(lit),
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            let microseconds = past_nanoseconds(left).or_else(|| past_nanoseconds(right))?.data_type();
            let convert = |operand: &Expr| match past_nanoseconds(operand) {
                Some(value) => lit(value),
                None => cast(nanosecond_cast(operand).unwrap_or(operand).clone(), microseconds.clone()),
            };
            Some(binary_expr(convert(left), *op, convert(right)))
        }
        // The other operands may need their nanoseconds, so each is compared alone.
        Expr::Between(Between { expr, negated, low, high }) if [expr, low, high].iter().any(|part| is_far(part)) => {
            let within = compare(expr, GtEq, low).and(compare(expr, LtEq, high));
            Some(if *negated { !within } else { within })
        }
        Expr::InList(test) if test.list.iter().any(is_far) => {
            let (far, near): (Vec<_>, Vec<_>) = test.list.iter().cloned().partition(is_far);
            let near = (!near.is_empty()).then(|| test.expr.clone().in_list(near, false));
            let any = far.iter().map(|item| compare(&test.expr, Eq, item)).chain(near).reduce(Expr::or)?;
            Some(if test.negated { !any } else { any })
        }
        _ => None,
    }
}
