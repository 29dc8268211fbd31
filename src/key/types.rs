//! Which Arrow types have an order, and which differ only in their encoding.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::set::ValueSet;
use super::value::{Value, float_rank};

/// A type's key domain, and the part of it that the type can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyType {
    /// The integers from `min` to `max`, both included.
    Int {
        min: i256,
        max: i256,
    },
    Float {
        width: u32,
    },
    Text,
    Binary,
}

impl KeyType {
    /// The key type of `data_type`. `None` for nested types and intervals, which have no order that we can store.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::between(0, 1),
            Float16 => Self::Float { width: 16 },
            Float32 => Self::Float { width: 32 },
            Float64 => Self::Float { width: 64 },
            Decimal32(digits, _) | Decimal64(digits, _) | Decimal128(digits, _) | Decimal256(digits, _) => {
                let max = i256::from_i128(10).checked_pow((*digits).into())? - i256::ONE;
                Self::Int { min: -max, max }
            }
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Dictionary(_, values) => Self::of(values)?,
            Interval(_) => return None,
            _ => {
                let bits = 8 * data_type.primitive_width()? as u32;
                match data_type.is_unsigned_integer() {
                    true => Self::between(0, (1 << bits) - 1),
                    false => Self::signed(bits),
                }
            }
        })
    }

    pub fn between(min: i128, max: i128) -> Self {
        Self::Int { min: i256::from_i128(min), max: i256::from_i128(max) }
    }

    fn signed(bits: u32) -> Self {
        Self::between(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float { .. })
    }

    /// Where the key domain starts, just above NULL.
    pub fn lowest(self) -> Value<'static> {
        match self {
            Self::Text | Self::Binary => Value::bytes([]),
            _ => Value::Null.successor(),
        }
    }

    pub fn null(self) -> ValueSet {
        ValueSet::range(Value::Null, Some(self.lowest()))
    }

    pub fn not_null(self) -> ValueSet {
        ValueSet::range(self.lowest(), None)
    }

    /// The values that the type can hold, without NULL.
    pub fn domain(self) -> ValueSet {
        match self {
            Self::Int { min, max } => ValueSet::range(Value::Int(min), Some(Value::Int(max).successor())),
            Self::Float { width } => Self::signed(width).domain(),
            Self::Text | Self::Binary => self.not_null(),
        }
    }

    /// The next value up from `value`.
    pub fn after(self, value: &Value) -> Value<'static> {
        if *value == Value::Null { self.lowest() } else { value.successor() }
    }

    /// The set of `value` alone. Unlike SQL, it tells the two zeros of a float apart.
    pub fn only(self, value: Value<'static>) -> ValueSet {
        let end = self.after(&value);
        ValueSet::range(value, Some(end))
    }

    pub fn may_hold_nan(self, set: &ValueSet) -> bool {
        let infinity = match self {
            Self::Float { width: 16 } => 0x7c00,
            Self::Float { width: 32 } => i128::from(f32::INFINITY.to_bits()),
            Self::Float { .. } => i128::from(f64::INFINITY.to_bits()),
            _ => return false,
        };
        let numbers = ValueSet::range(Value::int(-infinity - 1), Some(Value::int(infinity + 1)));
        !set.intersect(&self.domain()).is_subset(&numbers)
    }

    /// The values that are not distinct from one of `values`.
    pub fn set_of(self, values: impl IntoIterator<Item = Value<'static>>) -> ValueSet {
        ValueSet::from_ranges(
            values.into_iter().map(|value| self.equal_to(value)).map(|(start, end)| (start, Some(end))),
        )
    }

    /// The values that are below or above `value`, as `op` says. For any other operator, those that equal it.
    pub fn compared(self, op: Operator, value: Value<'static>) -> ValueSet {
        let (start, end) = self.equal_to(value);
        match op {
            Operator::Lt => ValueSet::range(self.lowest(), Some(start)),
            Operator::LtEq => ValueSet::range(self.lowest(), Some(end)),
            Operator::Gt => ValueSet::range(end, None),
            Operator::GtEq => ValueSet::range(start, None),
            _ => ValueSet::range(start, Some(end)),
        }
    }

    /// The half-open range of the values that SQL does not distinguish from `value`.
    pub fn equal_to(self, value: Value<'static>) -> (Value<'static>, Value<'static>) {
        if self.is_float() && matches!(value, Value::Int(i256::ZERO | i256::MINUS_ONE)) {
            return (Value::int(-1), Value::int(1));
        }
        let end = self.after(&value);
        (value, end)
    }
}

impl Value<'_> {
    /// The value of a scalar, if its type has an order.
    pub fn of(scalar: &ScalarValue) -> Option<Value<'static>> {
        match scalar {
            _ if scalar.is_null() => Some(Value::Null),
            // The common literals need no array.
            ScalarValue::Int64(Some(value)) => Some(Value::int(*value)),
            ScalarValue::Utf8(Some(text)) | ScalarValue::LargeUtf8(Some(text)) | ScalarValue::Utf8View(Some(text)) => {
                Some(Value::bytes(text.as_str()))
            }
            _ => {
                KeyType::of(&scalar.data_type())?;
                Some(Value::at(&scalar.to_array().ok()?, 0).into_owned())
            }
        }
    }

    /// The scalar of `data_type` that has this value, if there is one.
    pub fn to_scalar(&self, data_type: &DataType) -> Option<ScalarValue> {
        if let DataType::Dictionary(keys, values) = data_type {
            return Some(ScalarValue::Dictionary(keys.clone(), Box::new(self.to_scalar(values)?)));
        }
        match (self, KeyType::of(data_type)) {
            (Value::Null, _) => ScalarValue::try_new_null(data_type).ok(),
            (Value::Int(value), _) if *data_type == DataType::Boolean => Some((*value != i256::ZERO).into()),
            (Value::Int(value), Some(key_type)) => {
                let native = match key_type {
                    KeyType::Float { width } => i256::from(float_rank(value.as_i128() as i64, width)),
                    _ => *value,
                };
                let mut bytes = native.to_le_bytes()[..data_type.primitive_width()?].to_vec();
                if cfg!(target_endian = "big") {
                    bytes.reverse();
                }
                let data = ArrayData::builder(data_type.clone()).len(1).add_buffer(Buffer::from_slice_ref(bytes));
                ScalarValue::try_from_array(&make_array(data.build().ok()?), 0).ok()
            }
            (Value::Bytes(bytes), Some(KeyType::Text | KeyType::Binary)) => {
                ScalarValue::Binary(Some(bytes.to_vec())).cast_to(data_type).ok()
            }
            _ => None,
        }
    }
}

/// Whether equal values of the two types are the same [`Value`].
pub(crate) fn share_a_key_domain(a: &DataType, b: &DataType) -> bool {
    let a = logical_type(a);
    let b = logical_type(b);
    a == b || (a.is_integer() && b.is_integer())
}

/// `data_type` without what does not change its values: nullability, metadata, offset widths, and
/// view or dictionary encoding.
pub(crate) fn logical_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let named = |name: &str, field: &FieldRef| Arc::new(Field::new(name, logical_type(field.data_type()), true));
    let members = |fields: &Fields| fields.iter().map(|field| named(field.name(), field)).collect();
    match data_type {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        Dictionary(_, values) => logical_type(values),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => List(named("item", item)),
        FixedSizeList(item, size) => FixedSizeList(named("item", item), *size),
        Map(entries, _) => Map(named("entries", entries), false),
        Struct(fields) => Struct(members(fields)),
        other => other.clone(),
    }
}

/// `data_type` with each dictionary, at any depth, replaced by its values.
pub(crate) fn without_dictionaries(data_type: &DataType) -> DataType {
    use DataType::*;
    let plain =
        |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(without_dictionaries(field.data_type())));
    match data_type {
        Dictionary(_, values) => without_dictionaries(values),
        List(item) => List(plain(item)),
        LargeList(item) => LargeList(plain(item)),
        ListView(item) => ListView(plain(item)),
        LargeListView(item) => LargeListView(plain(item)),
        FixedSizeList(item, size) => FixedSizeList(plain(item), *size),
        Map(entries, is_sorted) => Map(plain(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(plain).collect()),
        other => other.clone(),
    }
}
