//! A file's statistics, widened until they can be trusted.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int64Type, i256};

use crate::key::{KeyType, Value, share_a_key_domain};
use crate::table::Limits;
use crate::table::lake::columns::{Column, ColumnKind, Columns};
use crate::table::lake::file_stats::{ColumnStats, FileStats};

/// Reads the statistics of the file in `row` of a batch from the kernel's scan.
pub(super) fn read_file_stats(files: &RecordBatch, row: usize, columns: &Columns) -> FileStats {
    let at = |path: &[&str]| {
        let mut values = files.column_by_name("stats_parsed")?;
        for name in path {
            values = values.as_struct_opt().filter(|parent| parent.is_valid(row))?.column_by_name(name)?;
        }
        values.is_valid(row).then_some(values)
    };
    let count = |values: &ArrayRef| u64::try_from(values.as_primitive_opt::<Int64Type>()?.value(row)).ok();
    let column_stats = |column: &Column| {
        let ColumnKind::Leaf(data_type) = &column.kind else {
            return None;
        };
        let bound = |name| {
            let values = at(&[name, &column.id]).filter(|bound| share_a_key_domain(bound.data_type(), data_type))?;
            Some(Value::at(values, row).into_owned())
        };
        Some(ColumnStats {
            id: column.id.clone(),
            limits: bound("minValues").zip(bound("maxValues")).and_then(|(min, max)| widened(min, max, data_type)),
            nulls: at(&["nullCount", &column.id]).and_then(count),
            ..Default::default()
        })
    };
    FileStats::new(at(&["numRecords"]).and_then(count), columns.in_files().filter_map(column_stats).collect())
}

fn widened(min: Value<'static>, max: Value<'static>, data_type: &DataType) -> Option<Limits> {
    /// The digits that a double keeps.
    const DOUBLE_DIGITS: u8 = 15;
    let by = |value: Value<'static>, units: i64| match value {
        Value::Int(number) => Value::Int(number + i256::from(units)),
        other => other,
    };
    let (min, max) = match (data_type, max) {
        // Timestamps are truncated to milliseconds, which before 1970 some writers do towards zero.
        (DataType::Timestamp(..), max) => (by(min, -999), by(max, 999)),
        // Some writers convert a decimal through a double.
        (DataType::Decimal128(..=DOUBLE_DIGITS, _), max) => (by(min, -1), by(max, 1)),
        (DataType::Decimal128(..), _) => return None,
        // A long string is truncated, and may then end with a character that is meant to sort last.
        (DataType::Utf8, Value::Bytes(max)) => {
            let start = std::str::from_utf8(&max).ok()?.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX]);
            (min, Value::bytes([start.as_bytes(), &[u8::MAX]].concat()))
        }
        (DataType::Binary, _) => return None,
        // The column may have been widened since. The text 0.1 then stands for the nearest float, 0.10000000149.
        (DataType::Float64, max) => {
            (min.clone().min(as_nearest_float(&min)?), max.clone().max(as_nearest_float(&max)?))
        }
        (_, max) => (min, max),
    };
    Limits::try_new(min, max, KeyType::of(data_type)?)
}

fn as_nearest_float(double: &Value) -> Option<Value<'static>> {
    let float = double.to_scalar(&DataType::Float64)?.cast_to(&DataType::Float32).ok()?;
    Value::of(&float.cast_to(&DataType::Float64).ok()?)
}
