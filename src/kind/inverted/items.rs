//! The items of lists and maps, and how they are spelt in tokens.

use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, i256};

use crate::key::{Value, logical_type};
use crate::kind::Token;

/// A longer value is cut to this many bytes, and its rows are then checked.
const LONGEST: usize = 255;

/// What follows a map's key in a token.
#[derive(Clone, Copy)]
pub(super) enum Suffix {
    /// Nothing more: the key's value is NULL.
    Null = 0,
    /// Nothing more: it is not.
    NotNull = 1,
    /// The value.
    Value = 2,
}

/// Of a list's elements, or a map's keys.
pub(super) fn item_type(key: &DataType) -> Option<DataType> {
    match &logical_type(key) {
        DataType::List(item) | DataType::FixedSizeList(item, _) => Some(item.data_type().clone()),
        DataType::Map(entries, _) if let DataType::Struct(fields) = entries.data_type() => {
            Some(fields.first()?.data_type().clone())
        }
        _ => None,
    }
}

/// One list's elements, or one map's keys.
pub(super) struct Items<'a> {
    pub values: &'a dyn Array,
    pub positions: Range<usize>,
}

impl<'a> Items<'a> {
    pub fn of(lists: &'a dyn Array, row: usize) -> Self {
        let between = |values, ends: [usize; 2]| Self { values, positions: ends[0]..ends[1] };
        let ends = [row, row + 1];
        if let Some(own) = lists.as_list_opt::<i32>() {
            between(own.values(), ends.map(|at| own.offsets()[at].as_usize()))
        } else if let Some(own) = lists.as_list_opt::<i64>() {
            between(own.values(), ends.map(|at| own.offsets()[at].as_usize()))
        } else if let Some(own) = lists.as_map_opt() {
            between(own.keys(), ends.map(|at| own.offsets()[at].as_usize()))
        } else if let Some(own) = lists.as_fixed_size_list_opt() {
            between(own.values(), ends.map(|at| at * own.value_length().as_usize()))
        } else if let Some(own) = lists.as_list_view_opt::<i32>() {
            between(own.values(), [0, own.value_size(row)].map(|size| (own.value_offset(row) + size).as_usize()))
        } else if let Some(own) = lists.as_list_view_opt::<i64>() {
            between(own.values(), [0, own.value_size(row)].map(|size| (own.value_offset(row) + size).as_usize()))
        } else {
            between(lists, [0, 0])
        }
    }
}

/// Makes `token` the length of a map's key, the key and `suffix`. Returns what [`spell`] does.
pub(super) fn start_entry(keys: &dyn Array, at: usize, suffix: Suffix, token: &mut Token) -> bool {
    token.clear();
    token.push(0);
    let is_exact = spell(keys, at, token);
    token[0] = (token.len() - 1) as u8;
    token.push(suffix as u8);
    is_exact
}

/// Appends a value to `token`. Returns whether just the values that SQL takes for equal are spelt alike.
pub(super) fn spell(values: &dyn Array, at: usize, token: &mut Token) -> bool {
    let is_float = values.data_type().is_floating();
    match Value::at(values, at) {
        Value::Null => return false,
        Value::Bytes(bytes) => {
            token.extend(&bytes[..bytes.len().min(LONGEST)]);
            return bytes.len() < LONGEST;
        }
        // Some functions tell the two zeros apart, and some do not.
        Value::Int(i256::MINUS_ONE) if is_float => token.extend(0_i64.to_be_bytes()),
        Value::Int(number) => match number.to_i128().map(i64::try_from) {
            Some(Ok(small)) => token.extend(small.to_be_bytes()),
            _ => token.extend(number.to_be_bytes()),
        },
    }
    !is_float
}
