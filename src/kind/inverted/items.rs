//! The items of lists and maps, and their encoding in tokens.

use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, i256};

use crate::key::{Value, logical_type};
use crate::kind::Token;

/// A longer value is cut to this many bytes, and its rows are then checked.
const MAX_VALUE_BYTES: usize = 255;

/// What follows a map's key in a token.
#[derive(Clone, Copy)]
pub(super) enum Suffix {
    /// The key's value is NULL. The token ends here.
    Null = 0,
    /// The key's value is not NULL. The token ends here.
    NotNull = 1,
    /// The value follows.
    Value = 2,
}

/// The type of a list's elements, or of a map's keys.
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
        if let Some(list) = lists.as_list_opt::<i32>() {
            between(list.values(), ends.map(|at| list.offsets()[at].as_usize()))
        } else if let Some(list) = lists.as_list_opt::<i64>() {
            between(list.values(), ends.map(|at| list.offsets()[at].as_usize()))
        } else if let Some(map) = lists.as_map_opt() {
            between(map.keys(), ends.map(|at| map.offsets()[at].as_usize()))
        } else if let Some(list) = lists.as_fixed_size_list_opt() {
            between(list.values(), ends.map(|at| at * list.value_length().as_usize()))
        } else if let Some(list) = lists.as_list_view_opt::<i32>() {
            between(list.values(), [0, list.value_size(row)].map(|size| (list.value_offset(row) + size).as_usize()))
        } else if let Some(list) = lists.as_list_view_opt::<i64>() {
            between(list.values(), [0, list.value_size(row)].map(|size| (list.value_offset(row) + size).as_usize()))
        } else {
            between(lists, [0, 0])
        }
    }
}

/// Sets `token` to the length of a map's key, the key and `suffix`. Returns whether the key's encoding is exact.
pub(super) fn start_entry(keys: &dyn Array, at: usize, suffix: Suffix, token: &mut Token) -> bool {
    token.clear();
    token.push(0);
    let is_exact = encode_value(keys, at, token);
    token[0] = (token.len() - 1) as u8;
    token.push(suffix as u8);
    is_exact
}

/// Appends a value to `token`. Returns whether the encoding is exact: shared by just the values that SQL finds equal.
pub(super) fn encode_value(values: &dyn Array, at: usize, token: &mut Token) -> bool {
    let is_float = values.data_type().is_floating();
    match Value::at(values, at) {
        Value::Null => return false,
        Value::Bytes(bytes) => {
            token.extend(&bytes[..bytes.len().min(MAX_VALUE_BYTES)]);
            return bytes.len() < MAX_VALUE_BYTES;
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
