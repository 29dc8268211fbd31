//! Pushes a set of values through an order-preserving cast, exactly.
//!
//! [`monotone`](super::monotone) handles casts that can only be bounded. Any other cast is opaque:
//! `CAST(s AS BIGINT) = 1` holds for `'1'` and `'01'`.

use datafusion::arrow::datatypes::{DataType, TimeUnit, i256};

use crate::key::{KeyType, Value, ValueSet, float_rank, logical_type};

/// The values of type `from` that the cast to `to` takes into `set`. A value that overflows fails
/// the query, so it may be counted in or out.
pub(super) fn preimage(set: &ValueSet, from: &DataType, to: &DataType) -> Option<ValueSet> {
    let from = logical_type(from);
    let to = logical_type(to);
    if from == to {
        return Some(set.clone());
    }
    if (&from, &to) == (&DataType::Float32, &DataType::Float64) {
        return float32_preimage(set);
    }
    let KeyType::Int { min, max } = KeyType::of(&from)? else {
        return None;
    };
    let first_reaching = |reaches: &dyn Fn(i256, i256) -> bool| {
        set.preimage(|edge| match edge {
            Value::Int(edge) if *edge != i256::MIN => {
                Value::Int(binary_search(min, max, |value| reaches(value, *edge)))
            }
            null_or_lowest => null_or_lowest.clone(),
        })
    };
    if from.is_integer() && to == DataType::Float64 {
        // Above 2^53 neighbours share a float, but their order is never reversed.
        return Some(first_reaching(&|value, edge| Value::float(value.as_i128() as f64) >= Value::Int(edge)));
    }
    let factor = factor(&from, &to)?;
    let scaled =
        |value: i256| value.checked_mul(factor).unwrap_or(if value.is_negative() { i256::MIN } else { i256::MAX });
    Some(match factor == i256::ONE {
        true => set.clone(),
        false => first_reaching(&|value, edge| scaled(value) >= edge),
    })
}

/// The REAL values that become members of `set` as doubles. `None` if `set` tells one NaN from another, since the cast
/// does not keep their order.
fn float32_preimage(set: &ValueSet) -> Option<ValueSet> {
    let numbers = Value::float(f64::NEG_INFINITY)..=Value::float(f64::INFINITY).successor();
    let is_below_all = |edge: &Value| matches!(edge, Value::Null | Value::Int(i256::MIN));
    let mut edges = set.ranges().flat_map(|(start, end)| [Some(start), end]).flatten();
    if !edges.all(|edge| is_below_all(edge) || numbers.contains(edge)) {
        return None;
    }
    let widened = |rank: i256| Value::float(f32::from_bits(float_rank(rank.as_i128() as i64, 32) as u32).into());
    Some(set.preimage(|edge| match is_below_all(edge) {
        true => edge.clone(),
        false => Value::Int(binary_search(i32::MIN.into(), i32::MAX.into(), |rank| widened(rank) >= *edge)),
    }))
}

/// What the cast multiplies the stored integer by, if that is all it does.
fn factor(from: &DataType, to: &DataType) -> Option<i256> {
    use DataType::*;
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    let scale = |data_type: &DataType| match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(i32::from(*scale))
        }
        other => other.is_integer().then_some(0),
    };
    let is_utc = |zone: &str| ["UTC", "+00:00"].contains(&zone);
    let added_digits = match (from, to) {
        (Timestamp(from, from_zone), Timestamp(to, zone))
            if from_zone.is_some() || zone.as_deref().is_none_or(is_utc) =>
        {
            digits(to) - digits(from)
        }
        (Date32, Timestamp(TimeUnit::Nanosecond, None)) => return Some(i256::from(86_400_000_000_000_i64)),
        _ => scale(to)? - scale(from)?,
    };
    i256::from(10).checked_pow(added_digits.try_into().ok()?)
}

/// The least integer from `min` to `max` that satisfies `holds`, or `max + 1`.
pub(super) fn binary_search(min: i256, max: i256, holds: impl Fn(i256) -> bool) -> i256 {
    let mut low = min;
    let mut high = max + i256::ONE;
    while low < high {
        let middle = low + ((high - low) >> 1);
        if holds(middle) {
            high = middle;
        } else {
            low = middle + i256::ONE;
        }
    }
    low
}
