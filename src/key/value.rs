//! A key value, independent of its Arrow type.

use std::borrow::Cow;

use datafusion::arrow::array::{Array, AsArray, downcast_dictionary_array};
use datafusion::arrow::datatypes::*;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// A key value. Values are ordered as an ascending Arrow sort with NULLs first orders the originals.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Option<String>", try_from = "Option<String>")]
pub(crate) enum Value<'a> {
    Null,
    /// A boolean, integer, unscaled decimal, count of time units, or a float's rank.
    Int(i256),
    /// A string or binary value.
    Bytes(Cow<'a, [u8]>),
}

/// Maps a float's bits, read as a signed integer, to its rank in the IEEE 754 total order, and back.
/// -0.0 has rank -1 and 0.0 has rank 0.
pub(crate) fn float_rank(bits: i64, width: u32) -> i64 {
    if bits < 0 { bits ^ (i64::MAX >> (64 - width)) } else { bits }
}

impl<'a> Value<'a> {
    pub fn int(value: impl Into<i128>) -> Self {
        Value::Int(i256::from_i128(value.into()))
    }

    pub fn bytes(value: impl Into<Vec<u8>>) -> Self {
        Value::Bytes(Cow::Owned(value.into()))
    }

    pub fn float(value: f64) -> Self {
        Value::int(float_rank(value.to_bits() as i64, 64))
    }

    /// The value at `row`. The array's type must be a [`KeyType`](super::KeyType).
    pub fn at(array: &'a dyn Array, row: usize) -> Self {
        use DataType as T;
        use TimeUnit::*;
        macro_rules! native {
            ($type:ty) => {
                array.as_primitive::<$type>().value(row)
            };
        }
        let borrowed = |bytes: &'a [u8]| Value::Bytes(Cow::Borrowed(bytes));
        if array.is_null(row) {
            return Value::Null;
        }
        match array.data_type() {
            T::Boolean => Value::int(array.as_boolean().value(row)),
            T::Int8 => Value::int(native!(Int8Type)),
            T::Int16 => Value::int(native!(Int16Type)),
            T::Int32 => Value::int(native!(Int32Type)),
            T::Int64 => Value::int(native!(Int64Type)),
            T::UInt8 => Value::int(native!(UInt8Type)),
            T::UInt16 => Value::int(native!(UInt16Type)),
            T::UInt32 => Value::int(native!(UInt32Type)),
            T::UInt64 => Value::int(native!(UInt64Type)),
            T::Float16 => Value::int(float_rank((native!(Float16Type).to_bits() as i16).into(), 16)),
            T::Float32 => Value::int(float_rank((native!(Float32Type).to_bits() as i32).into(), 32)),
            T::Float64 => Value::float(native!(Float64Type)),
            T::Decimal32(..) => Value::int(native!(Decimal32Type)),
            T::Decimal64(..) => Value::int(native!(Decimal64Type)),
            T::Decimal128(..) => Value::int(native!(Decimal128Type)),
            T::Decimal256(..) => Value::Int(native!(Decimal256Type)),
            T::Date32 => Value::int(native!(Date32Type)),
            T::Date64 => Value::int(native!(Date64Type)),
            T::Time32(Second) => Value::int(native!(Time32SecondType)),
            T::Time32(_) => Value::int(native!(Time32MillisecondType)),
            T::Time64(Microsecond) => Value::int(native!(Time64MicrosecondType)),
            T::Time64(_) => Value::int(native!(Time64NanosecondType)),
            T::Timestamp(Second, _) => Value::int(native!(TimestampSecondType)),
            T::Timestamp(Millisecond, _) => Value::int(native!(TimestampMillisecondType)),
            T::Timestamp(Microsecond, _) => Value::int(native!(TimestampMicrosecondType)),
            T::Timestamp(Nanosecond, _) => Value::int(native!(TimestampNanosecondType)),
            T::Duration(Second) => Value::int(native!(DurationSecondType)),
            T::Duration(Millisecond) => Value::int(native!(DurationMillisecondType)),
            T::Duration(Microsecond) => Value::int(native!(DurationMicrosecondType)),
            T::Duration(Nanosecond) => Value::int(native!(DurationNanosecondType)),
            T::Utf8 => borrowed(array.as_string::<i32>().value(row).as_bytes()),
            T::LargeUtf8 => borrowed(array.as_string::<i64>().value(row).as_bytes()),
            T::Utf8View => borrowed(array.as_string_view().value(row).as_bytes()),
            T::Binary => borrowed(array.as_binary::<i32>().value(row)),
            T::LargeBinary => borrowed(array.as_binary::<i64>().value(row)),
            T::BinaryView => borrowed(array.as_binary_view().value(row)),
            T::FixedSizeBinary(_) => borrowed(array.as_fixed_size_binary().value(row)),
            _ => downcast_dictionary_array!(
                array => array.key(row).map_or(Value::Null, |key| Value::at(array.values(), key)),
                _ => Value::Null
            ),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Int(value) => Value::Int(value),
            Value::Bytes(bytes) => Value::bytes(bytes),
        }
    }

    /// The least value above this one. Both key domains are discrete, so every range can be half-open.
    pub fn successor(&self) -> Value<'static> {
        match self {
            Value::Null => Value::Int(i256::MIN),
            Value::Int(value) => Value::Int(value.checked_add(i256::ONE).unwrap_or(i256::MAX)),
            Value::Bytes(bytes) => Value::bytes([bytes.as_ref(), &[0]].concat()),
        }
    }

    /// The stored hash, as `docs/format.md` defines it. Both zeros of a float hash alike.
    pub fn hash(&self, is_float: bool, seed: u64) -> u64 {
        match self {
            Value::Null => seed,
            Value::Int(i256::MINUS_ONE) if is_float => Value::int(0).hash(false, seed),
            Value::Int(value) => XxHash64::oneshot(seed, &value.as_i128().to_le_bytes()),
            Value::Bytes(bytes) => XxHash64::oneshot(seed, bytes),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }
}

/// The stored form: `null`, `"-12"`, `"s:text"` for valid UTF-8, or `"x:00ff"`.
impl From<Value<'_>> for Option<String> {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => None,
            Value::Int(value) => Some(value.to_string()),
            Value::Bytes(bytes) => Some(match str::from_utf8(&bytes) {
                Ok(text) => format!("s:{text}"),
                Err(_) => format!("x:{}", hex::encode(&bytes)),
            }),
        }
    }
}

impl TryFrom<Option<String>> for Value<'_> {
    type Error = String;

    fn try_from(stored: Option<String>) -> Result<Self, String> {
        let Some(stored) = stored else {
            return Ok(Value::Null);
        };
        let value = match stored.split_once(':') {
            Some(("s", text)) => Some(Value::bytes(text)),
            Some(("x", digits)) => hex::decode(digits).ok().map(Value::bytes),
            _ if stored.is_ascii() => i256::from_string(&stored).map(Value::Int),
            _ => None,
        };
        value.ok_or_else(|| format!("'{stored}' is not a key value"))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::ScalarValue;

    use super::*;

    #[test]
    fn a_string_is_the_same_value_in_every_encoding() {
        let text = || Some("é".to_string());
        let dictionary = ScalarValue::Dictionary(Box::new(DataType::UInt16), Box::new(ScalarValue::Utf8(text())));
        for scalar in [ScalarValue::Utf8View(text()), ScalarValue::LargeUtf8(text()), dictionary] {
            assert_eq!(Value::of(&scalar), Some(Value::bytes("é")));
        }
    }

    #[test]
    fn floats_keep_their_total_order() {
        let floats = [-f64::NAN, f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, f64::INFINITY, f64::NAN];
        assert!(floats.map(Value::float).is_sorted_by(|a, b| a < b));
    }

    /// Stored indexes depend on these numbers.
    #[test]
    fn the_hash_is_fixed() {
        assert_eq!(Value::Null.hash(false, 0), 0);
        assert_eq!(Value::bytes("abc").hash(false, 0), 0x44bc_2cf5_ad77_0999);
        let mut seven = [0; 16];
        seven[0] = 7;
        assert_eq!(Value::int(7).hash(false, 0), Value::bytes(seven).hash(false, 0));
        assert_eq!(Value::float(-0.0).hash(true, 0), Value::float(0.0).hash(true, 0));
    }

    #[test]
    fn values_survive_their_stored_form() {
        let values = vec![Value::Null, Value::Int(i256::MIN), Value::bytes("s:x"), Value::bytes([0xff, 0])];
        let stored = serde_json::to_string(&values).unwrap();
        assert_eq!(serde_json::from_str::<Vec<Value>>(&stored).unwrap(), values);
    }
}
