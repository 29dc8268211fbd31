//! Widening types so that no value is lost.

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit,
};

/// The narrowest type that holds every value of two [logical types](super::logical_type), if there is one.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let fits_a_double = |number: &DataType| number.is_floating() || (number.is_integer() && bits(number) <= 32);
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (List(a), List(b)) => List(common_field(a, b)?),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => FixedSizeList(common_field(a, b)?, *size),
        (Struct(a), Struct(b)) => Struct(common_members(a, b)?),
        // Keys and values go by position, whatever their names. Arrow allows no NULL as an entry or a key.
        (Map(a, _), Map(b, _))
            if let (Struct(a), Struct(b)) = (a.data_type(), b.data_type())
                && let ([a_key, a_value], [b_key, b_value]) = (&a[..], &b[..]) =>
        {
            let key = Arc::unwrap_or_clone(common_field(a_key, b_key)?).with_nullable(false);
            let parts = Struct([key.into(), common_field(a_value, b_value)?].into());
            Map(Arc::new(Field::new("entries", parts, false)), false)
        }
        // Nanoseconds reach only from 1677 to 2262.
        (Timestamp(a, zone), Timestamp(b, other)) if zone == other && *a.max(b) < TimeUnit::Nanosecond => {
            Timestamp(*a.max(b), zone.clone())
        }
        _ if a.is_floating() && b.is_floating() => std::cmp::max_by_key(a, b, |float| bits(float)).clone(),
        _ if a.is_floating() || b.is_floating() => (fits_a_double(a) && fits_a_double(b)).then_some(Float64)?,
        _ if a.is_integer() && b.is_integer() => common_integer(a, b).or_else(|| common_decimal(a, b))?,
        _ => common_decimal(a, b)?,
    })
}

/// Whether `wide` is a numeric type that holds every value of `narrow`.
pub(crate) fn is_wider_number(narrow: &DataType, wide: &DataType) -> bool {
    wide.is_numeric() && common_type(narrow, wide).is_some_and(|common| common == *wide)
}

/// The digits after the point, for an integer or decimal type.
pub(crate) fn scale_of(data_type: &DataType) -> Option<i8> {
    digits(data_type).map(|(_, scale)| scale)
}

fn bits(number: &DataType) -> usize {
    8 * number.primitive_width().unwrap_or_default()
}

fn common_field(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    Some(Arc::new(Field::new(a.name(), common_type(a.data_type(), b.data_type())?, true)))
}

/// The members of `a`, and then those that only `b` has.
fn common_members(a: &Fields, b: &Fields) -> Option<Fields> {
    let widened = a.iter().map(|own| common_field(own, b.find(own.name()).map_or(own, |(_, other)| other)));
    widened.chain(b.iter().filter(|other| a.find(other.name()).is_none()).cloned().map(Some)).collect()
}

fn common_integer(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if a.is_signed_integer() == b.is_signed_integer() {
        return Some(std::cmp::max_by_key(a, b, |integer| bits(integer)).clone());
    }
    let needed = |integer: &DataType| bits(integer) + usize::from(integer.is_unsigned_integer());
    [Int16, Int32, Int64].into_iter().find(|signed| bits(signed) >= needed(a).max(needed(b)))
}

fn common_decimal(a: &DataType, b: &DataType) -> Option<DataType> {
    let ((a_whole, a_scale), (b_whole, b_scale)) = (digits(a)?, digits(b)?);
    let scale = a_scale.max(b_scale);
    let precision = u8::try_from(a_whole.max(b_whole) + i16::from(scale)).ok()?;
    let is_it = |own: &&DataType| own.is_decimal() && digits(own) == Some((a_whole.max(b_whole), scale));
    match [a, b].into_iter().find(is_it) {
        Some(own) => Some(own.clone()),
        None if precision <= DECIMAL128_MAX_PRECISION => Some(DataType::Decimal128(precision, scale)),
        None => (precision <= DECIMAL256_MAX_PRECISION).then_some(DataType::Decimal256(precision, scale)),
    }
}

/// The digits before and after the point that an integer or decimal type needs.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    Some(match *data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(precision) - i16::from(scale), scale),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_type_loses_no_value_of_either() {
        for (a, b, common) in [
            ("Int32", "Int64", Some("Int64")),
            ("UInt8", "Int8", Some("Int16")),
            ("UInt32", "Int16", Some("Int64")),
            ("UInt16", "Int64", Some("Int64")),
            ("UInt64", "Int8", Some("Decimal128(20, 0)")),
            ("Decimal128(9, 2)", "Decimal128(12, 2)", Some("Decimal128(12, 2)")),
            ("Decimal128(9, 2)", "Decimal128(9, 4)", Some("Decimal128(11, 4)")),
            ("Decimal128(38, 0)", "Decimal128(5, 4)", Some("Decimal256(42, 4)")),
            ("Decimal256(76, 0)", "Decimal128(5, 4)", None),
            ("Int32", "Decimal128(5, 2)", Some("Decimal128(12, 2)")),
            ("Float32", "Float64", Some("Float64")),
            ("Int32", "Float32", Some("Float64")),
            ("Int64", "Float64", None),
            ("Decimal128(5, 2)", "Float64", None),
            ("Timestamp(ms)", "Timestamp(µs)", Some("Timestamp(µs)")),
            ("Timestamp(µs)", "Timestamp(ns)", None),
            ("Null", "Utf8", Some("Utf8")),
            ("Int32", "Utf8", None),
            ("List(Int32)", "List(Int64)", Some("List(Int64)")),
        ] {
            let [a, b] = [a, b].map(|name| name.parse::<DataType>().unwrap());
            let common = common.map(|name| name.parse().unwrap());
            assert_eq!([common_type(&a, &b), common_type(&b, &a)], [common.clone(), common], "{a} and {b}");
        }
    }
}
