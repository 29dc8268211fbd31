//! Iceberg's types, values and partition transforms, in Arrow's terms.

use chrono::{DateTime, Months};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
use datafusion::common::ScalarValue;
use iceberg::spec::{Datum, PrimitiveLiteral, PrimitiveType, Transform};
use iceberg::transform::create_transform_function;

use crate::key::{KeyType, Value};
use crate::table::Limits;
use crate::table::lake::columns::UTC;

pub(super) fn arrow_type(leaf: &PrimitiveType) -> Option<DataType> {
    Some(match *leaf {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision: precision @ 1..=38, scale: scale @ ..=38 } => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        PrimitiveType::Decimal { .. } => return None,
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(Microsecond, Some(UTC.into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(Nanosecond, Some(UTC.into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(length.try_into().ok()?),
        PrimitiveType::Binary => DataType::Binary,
    })
}

pub(super) fn to_scalar(literal: &PrimitiveLiteral, leaf: &PrimitiveType) -> Option<ScalarValue> {
    let data_type = arrow_type(leaf)?;
    let plain = match (literal, &data_type) {
        (PrimitiveLiteral::Boolean(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Int(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Long(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Float(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::Double(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::String(value), _) => ScalarValue::from(value.as_str()),
        (PrimitiveLiteral::Binary(value), _) => ScalarValue::Binary(Some(value.clone())),
        (PrimitiveLiteral::UInt128(uuid), _) => ScalarValue::Binary(Some(uuid.to_be_bytes().into())),
        (PrimitiveLiteral::Int128(unscaled), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(*unscaled), *precision, *scale)
        }
        _ => return None,
    };
    converted(plain, &data_type)
}

/// Casts `value` to its column's `data_type`, which may have been promoted since the value was written.
pub(super) fn converted(value: ScalarValue, data_type: &DataType) -> Option<ScalarValue> {
    if value.data_type() == *data_type { Some(value) } else { value.cast_to(data_type).ok() }
}

pub(super) fn limits_between(lower: &Datum, upper: &Datum, data_type: &DataType) -> Option<Limits> {
    // Java's writer orders UUIDs as signed numbers.
    if *data_type == DataType::FixedSizeBinary(16) {
        return None;
    }
    let value = |bound: &Datum| Value::of(&converted(to_scalar(bound.literal(), bound.data_type())?, data_type)?);
    Limits::try_new(value(lower)?, value(upper)?, KeyType::of(data_type)?)
}

/// The min and max of the source values that `transform` maps to `partition`.
pub(super) fn partition_limits(
    transform: Transform,
    partition: &PrimitiveLiteral,
    data_type: &DataType,
) -> Option<Limits> {
    const DAY: i128 = 86_400;
    let between = |min, max| Some(Limits { min: Value::int(min), max: Value::int(max) });
    let number = match (partition, transform) {
        (PrimitiveLiteral::String(start), Transform::Truncate(_)) => {
            let end = [start.as_bytes(), &[u8::MAX]].concat();
            return Some(Limits { min: Value::bytes(start.as_str()), max: Value::bytes(end) });
        }
        (PrimitiveLiteral::Int(number), _) => i128::from(*number),
        (PrimitiveLiteral::Long(number), _) => i128::from(*number),
        _ => return None,
    };
    // Old writers put times before 1970 one partition too high, and a truncated minimum wraps around.
    if number <= 0 {
        return None;
    }
    let month_start = |months: i128| {
        Some(i128::from(DateTime::UNIX_EPOCH.checked_add_months(Months::new(months.try_into().ok()?))?.timestamp()))
    };
    let seconds = match transform {
        Transform::Truncate(width) => {
            let end = number + i128::from(width) - 1;
            let greatest = if *data_type == DataType::Int32 { i32::MAX.into() } else { i64::MAX.into() };
            return if end < greatest { between(number, end) } else { None };
        }
        Transform::Hour => number * 3_600..(number + 1) * 3_600,
        Transform::Day => number * DAY..(number + 1) * DAY,
        Transform::Month => month_start(number)?..month_start(number + 1)?,
        Transform::Year => month_start(number * 12)?..month_start((number + 1) * 12)?,
        _ => return None,
    };
    let in_units = |seconds: i128| match data_type {
        DataType::Date32 => Some(seconds / DAY),
        DataType::Timestamp(Microsecond, _) => Some(seconds * 1_000_000),
        DataType::Timestamp(Nanosecond, _) => Some(seconds * 1_000_000_000),
        _ => None,
    };
    between(in_units(seconds.start)?, in_units(seconds.end)? - 1)
}

/// Computes the bucket of `value`. `None` for a type whose buckets are not used to prune.
pub(super) fn bucket_of(value: &Value, data_type: &DataType, count: u32) -> Option<i32> {
    // The spec hashes every integer, date and time as a long, and a string as its bytes.
    let datum = match (value, data_type) {
        (_, DataType::Decimal128(..) | DataType::Timestamp(Nanosecond, _)) | (Value::Null, _) => return None,
        (Value::Int(number), _) => Datum::long(i64::try_from(number.to_i128()?).ok()?),
        (Value::Bytes(bytes), _) => Datum::binary(bytes.iter().copied()),
    };
    let transform = create_transform_function(&Transform::Bucket(count)).ok().filter(|_| count > 0)?;
    match transform.transform_literal(&datum).ok()??.literal() {
        PrimitiveLiteral::Int(number) => Some(*number),
        _ => None,
    }
}
