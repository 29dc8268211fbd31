//! Bounds through arithmetic with a constant, rounding, and numeric casts.
//!
//! Each function is computed here as Arrow computes it, and inverted by binary search.

use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::DFSchema;
use datafusion::functions::math::ceil::CeilFunc;
use datafusion::functions::math::floor::FloorFunc;
use datafusion::functions::math::round::RoundFunc;
use datafusion::functions::math::trunc::TruncFunc;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, TryCast};

use super::bound::{Bound, type_of};
use crate::key::{KeyType, Value, ValueSet, float_rank, logical_type};
use crate::predicate::cast::binary_search;
use crate::predicate::expr::constant;

/// A monotonic function on the integers that represent values in their key domain.
struct Monotone<'a> {
    argument: &'a Expr,
    /// Computes the result as if its type could not overflow.
    apply: Box<dyn Fn(i128) -> i128>,
}

pub(super) fn bound_argument<'a>(wrapper: &'a Expr, results: &ValueSet, schema: &DFSchema) -> Option<Bound<'a>> {
    let number_type = |expr: &Expr| Number::of(&type_of(expr, schema)?);
    let Monotone { argument, apply } = match wrapper {
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
            via_doubles(expr, number_type(expr)?, number_type(wrapper)?, |value| value)?
        }
        Expr::Negative(inner) => match number_type(inner)? {
            Number::Integer => Monotone { argument: inner, apply: Box::new(|value| -value) },
            float => via_doubles(inner, float.if_float()?, float, |value| -value)?,
        },
        Expr::BinaryExpr(binary) => arithmetic(binary, number_type(wrapper)?, schema)?,
        Expr::ScalarFunction(call) => {
            let function = call.func.inner();
            let roundings = [
                function.is::<FloorFunc>().then_some(f64::floor as fn(f64) -> f64),
                function.is::<CeilFunc>().then_some(f64::ceil),
                function.is::<RoundFunc>().then_some(f64::round),
                function.is::<TruncFunc>().then_some(f64::trunc),
            ];
            let (rounding, [argument]) = (roundings.into_iter().flatten().next()?, &call.args[..]) else {
                return None;
            };
            via_doubles(argument, number_type(argument)?.if_float()?, number_type(wrapper)?.if_float()?, rounding)?
        }
        _ => return None,
    };

    let result_type = KeyType::of(&type_of(wrapper, schema)?)?;
    let mut wanted = results.clone();
    if !result_type.is_float() {
        // Integers wrap around, so an argument that overflows may give any result.
        wanted = wanted.union(&result_type.not_null().minus(&result_type.domain()));
    } else if wanted.touches(&Value::int(-1), &Value::int(0)) {
        // A function may lose the sign of a zero.
        wanted = wanted.union(&result_type.set_of([Value::int(0)]));
    }
    let argument_type = type_of(argument, schema)?;
    let (min, max) = Number::of(&argument_type)?.ordered_range(KeyType::of(&argument_type)?)?;
    let ordered = ValueSet::range(Value::int(min), Some(Value::int(max + 1)));
    let mut values = preimage(&wanted, min, max, &apply).intersect(&ordered);
    // What is left is NaN, which gives some NaN, or a decimal with more digits than its type declares.
    if argument_type.is_decimal() || (argument_type.is_floating() && result_type.may_hold_nan(results)) {
        values = values.union(&result_type.not_null().minus(&ordered));
    }
    Some(Bound { argument, values })
}

fn preimage(wanted: &ValueSet, min: i128, max: i128, apply: &dyn Fn(i128) -> i128) -> ValueSet {
    let rises = apply(min) <= apply(max);
    // The first argument at which the result has crossed `edge`.
    let crossing = |edge: &Value| match edge {
        Value::Int(edge) => {
            let has_crossed = |value: i256| (i256::from_i128(apply(value.as_i128())) >= *edge) == rises;
            Value::Int(binary_search(i256::from_i128(min), i256::from_i128(max), has_crossed))
        }
        _ => Value::int(if rises { min } else { max + 1 }),
    };
    ValueSet::from_ranges(wanted.ranges().map(|(start, end)| match rises {
        true => (crossing(start), end.map(crossing)),
        false => (end.map_or(Value::int(min), crossing), Some(crossing(start))),
    }))
}

fn arithmetic<'a>(
    BinaryExpr { left, op, right }: &'a BinaryExpr,
    result: Number,
    schema: &DFSchema,
) -> Option<Monotone<'a>> {
    use Operator::{Divide, Minus, Multiply, Plus};
    if !matches!(op, Plus | Minus | Multiply | Divide) {
        return None;
    }
    let (argument, literal, argument_is_left) = match (constant(left), constant(right)) {
        (None, Some(literal)) => (left, literal, true),
        (Some(literal), None) => (right, literal, false),
        _ => return None,
    };
    let data_type = type_of(argument, schema)?;
    let number = Number::of(&data_type)?;
    let Value::Int(stored) = Value::of(&literal)? else {
        return None;
    };
    let stored = stored.as_i128();
    if let [
        Number::Decimal { scale: argument_scale },
        Number::Decimal { scale: literal_scale },
        Number::Decimal { scale },
    ] = [number, Number::of(&literal.data_type())?, result]
    {
        // Decimals fail where they would overflow, so there any result will do.
        let ten_to = |power: i8| 10_i128.checked_pow(power.try_into().ok()?);
        let apply: Box<dyn Fn(i128) -> i128> = match op {
            Plus | Minus => {
                let (factor, term) =
                    (ten_to(scale - argument_scale)?, stored.checked_mul(ten_to(scale - literal_scale)?)?);
                let (factor, term) = match (op, argument_is_left) {
                    (Plus, _) => (factor, term),
                    (_, true) => (factor, -term),
                    (_, false) => (-factor, term),
                };
                Box::new(move |value| value.saturating_mul(factor).saturating_add(term))
            }
            Multiply if scale == argument_scale + literal_scale => Box::new(move |value| value.saturating_mul(stored)),
            Divide if argument_is_left && stored > 0 => {
                let factor = ten_to(scale - argument_scale + literal_scale)?;
                Box::new(move |value| value.saturating_mul(factor) / stored)
            }
            _ => return None,
        };
        return Some(Monotone { argument, apply });
    }
    if data_type != literal.data_type() || result != number {
        return None;
    }
    if number == Number::Integer {
        let apply: Box<dyn Fn(i128) -> i128> = match op {
            Plus => Box::new(move |value| value + stored),
            Minus if argument_is_left => Box::new(move |value| value - stored),
            Minus => Box::new(move |value| stored - value),
            Multiply => Box::new(move |value| value.saturating_mul(stored)),
            _ if argument_is_left && stored != 0 => Box::new(move |value| value / stored),
            _ => return None,
        };
        return Some(Monotone { argument, apply });
    }
    // An infinity or a zero could make NaN of a number. For a REAL, rounding twice gives what rounding once does.
    let by = Some(number.if_float()?.value(stored)).filter(|by| by.is_finite() && *by != 0.0)?;
    match op {
        Plus => via_doubles(argument, number, number, move |value| value + by),
        Minus if argument_is_left => via_doubles(argument, number, number, move |value| value - by),
        Minus => via_doubles(argument, number, number, move |value| by - value),
        Multiply => via_doubles(argument, number, number, move |value| value * by),
        _ if argument_is_left => via_doubles(argument, number, number, move |value| value / by),
        _ => None,
    }
}

/// Builds `function` of `argument`, computed in doubles.
fn via_doubles(
    argument: &Expr,
    from: Number,
    to: Number,
    function: impl Fn(f64) -> f64 + 'static,
) -> Option<Monotone<'_>> {
    let apply: Box<dyn Fn(i128) -> i128> = match (from, to) {
        (Number::Integer, Number::Integer) => Box::new(|value| value),
        (Number::Integer, Number::Real) => Box::new(|value| Number::Real.rank(f64::from(value as f32))),
        (Number::Decimal { .. }, Number::Integer) | (_, Number::Decimal { .. }) => return None,
        _ => Box::new(move |value| to.rank(function(from.value(value)))),
    };
    Some(Monotone { argument, apply })
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Number {
    Integer,
    Decimal { scale: i8 },
    Real,
    Double,
}

impl Number {
    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Float32 => Some(Self::Real),
            DataType::Float64 => Some(Self::Double),
            DataType::Decimal128(_, scale @ 0..=38) => Some(Self::Decimal { scale: *scale }),
            // A date is a count of days, as is a difference of dates.
            DataType::Date32 => Some(Self::Integer),
            other => logical_type(other).is_integer().then_some(Self::Integer),
        }
    }

    fn if_float(self) -> Option<Self> {
        matches!(self, Self::Real | Self::Double).then_some(self)
    }

    /// The least and greatest values that are not NaN.
    fn ordered_range(self, key_type: KeyType) -> Option<(i128, i128)> {
        match key_type {
            KeyType::Int { min, max } => min.to_i128().zip(max.to_i128()),
            _ => Some((self.rank(f64::NEG_INFINITY), self.rank(f64::INFINITY))),
        }
    }

    /// The number that `rank` represents.
    fn value(self, rank: i128) -> f64 {
        match self {
            Self::Integer => rank as f64,
            Self::Decimal { scale } => rank as f64 / 10_f64.powi(scale.into()),
            Self::Real => f32::from_bits(float_rank(rank as i64, 32) as u32).into(),
            Self::Double => f64::from_bits(float_rank(rank as i64, 64) as u64),
        }
    }

    /// The integer that represents `value`, once it is cast to this type.
    fn rank(self, value: f64) -> i128 {
        match self {
            Self::Real => float_rank(((value as f32).to_bits() as i32).into(), 32).into(),
            Self::Double => float_rank(value.to_bits() as i64, 64).into(),
            Self::Integer | Self::Decimal { .. } => value as i128,
        }
    }
}
