//! Detects whether a function that an index calls has changed since the entries were built.
//!
//! Each call is run on fixed sample arguments, and a hash of the results is stored. The samples and the hash are part
//! of the stored format: changing them makes every such index unusable.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray, TimestampSecondArray,
    UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::ExprSchemable;
use itertools::Itertools;
use twox_hash::XxHash64;

use super::codec::{Call, Node};
use super::normalize::normalize;
use crate::batch::batch_of;
use crate::key::{Value, logical_type};
use crate::predicate::compile;

/// A hash for each function's name.
pub(super) type Fingerprints = BTreeMap<String, String>;

const CALLS_PER_FUNCTION: usize = 4;
/// The samples of each type, not counting the final NULL. Their values are small, since one may be a repeat count.
const SAMPLES: usize = 12;
const INTEGERS: [i64; SAMPLES] = [0, 1, -1, 2, 3, 7, 10, 42, -37, 100, 1_001, 20_513];
const FRACTIONS: [f64; SAMPLES] = [0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 0.125, 42.0, 99.75, -37.25, 20_513.75];
const TEXTS: [&str; SAMPLES] = [
    "",
    "a",
    "Z",
    " Two Words ",
    "0",
    "-42",
    "1.5",
    "2026-03-29",
    "Al@Example.com",
    "https://example.com/a_b?c=1,2",
    "Ünï İßσς 日本",
    r#"{"a": [1, "b"]}"#,
];

/// Fingerprints the functions that `clauses` call, as `session` defines them.
pub(super) fn fingerprints<'a>(
    clauses: impl Iterator<Item = &'a Node>,
    table: &DFSchemaRef,
    session: &dyn Session,
) -> Fingerprints {
    let mut calls: BTreeMap<&str, Vec<&[Node]>> = BTreeMap::new();
    for Call { name, arguments } in clauses.flat_map(Node::calls) {
        let seen = calls.entry(name).or_default();
        if seen.len() < CALLS_PER_FUNCTION && !seen.contains(&arguments) {
            seen.push(arguments);
        }
    }
    // `get_field`'s results change with the struct's other fields, and the check of column types already covers it.
    calls.remove("get_field");
    let fingerprint = |(name, calls): (&str, Vec<&[Node]>)| {
        let mut hash = XxHash64::with_seed(0);
        for arguments in calls {
            hash.write(sample_results(name, arguments, table, session).unwrap_or_default().join("\n").as_bytes());
        }
        (name.into(), format!("{:016x}", hash.finish()))
    };
    calls.into_iter().map(fingerprint).collect()
}

/// Evaluates the function with samples in place of each argument that is not a constant.
fn sample_results(name: &str, arguments: &[Node], table: &DFSchemaRef, session: &dyn Session) -> Result<Vec<String>> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    let mut sampled = Vec::new();
    for argument in arguments {
        if matches!(argument, Node::Literal(..) | Node::Arrow(_)) {
            sampled.push(argument.clone());
            continue;
        }
        let data_type = logical_type(&normalize(argument.decode(session)?, table, session)?.get_type(table)?);
        let field = Field::new(format!("sample_{}", fields.len()), data_type, true);
        // All arguments go through their samples in step, and then each from another start.
        let picks = (0..2).flat_map(|round| (0..=SAMPLES).map(move |row| (round, row)));
        let picks = picks.map(|(round, row)| ((row + round * fields.len()) % (SAMPLES + 1)) as u32);
        columns.push(take(&samples(field.data_type()), &UInt32Array::from_iter_values(picks), None)?);
        sampled.push(Node::Column(field.name().clone()));
        fields.push(field);
    }
    let rows = batch_of(Arc::new(Schema::new(fields)), columns, 2 * (SAMPLES + 1))?;
    let call = Node::Function(name.into(), sampled).decode(session)?;
    let call = normalize(call, &Arc::new(DFSchema::try_from(rows.schema())?), session)?;
    let call = compile(&call, rows.schema_ref(), session.execution_props())?;
    let result = |row: RecordBatch| {
        // A user's function may be written for the table's values alone.
        let value = catch_unwind(AssertUnwindSafe(|| call.evaluate(&row))).ok()?.ok()?;
        describe(&ScalarValue::try_from_array(&value.into_array(1).ok()?, 0).ok()?)
    };
    Ok((0..rows.num_rows()).map(|row| result(rows.slice(row, 1)).unwrap_or("fails".into())).collect())
}

/// Prints a result the same in every encoding, and on machines whose floats differ in the last digit.
fn describe(result: &ScalarValue) -> Option<String> {
    match result {
        ScalarValue::Float64(Some(float)) => Some(format!("{float:.9e}")),
        ScalarValue::Float32(Some(float)) => Some(format!("{float:.4e}")),
        _ => Value::of(result).map_or(Some(result.to_string()), |value| serde_json::to_string(&value).ok()),
    }
}

/// The samples for a type, followed by a NULL. A sample that the type cannot hold is NULL too.
fn samples(data_type: &DataType) -> ArrayRef {
    /// Just over a day, so that temporal samples fall at odd times of day.
    const SECONDS: i64 = 86_461;
    let integers = INTEGERS.into_iter().map(Some).chain([None]);
    let values: ArrayRef = match data_type {
        DataType::Utf8 | DataType::Binary => {
            Arc::new(TEXTS.into_iter().map(Some).chain([None]).collect::<StringArray>())
        }
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 | DataType::Time32(_) | DataType::Time64(_) => {
            Arc::new(integers.map(|days| Some(days? * SECONDS)).collect::<TimestampSecondArray>())
        }
        DataType::List(item) => {
            let lengths = [0, 1, 2, 3, 0, 1, 1, 1, 1, 1, 0, 2, 0];
            let is_valid = (0..=SAMPLES).map(|row| row < SAMPLES).collect();
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(ListArray::new(item.clone(), offsets, samples(item.data_type()), Some(is_valid)))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let columns = fields.iter().map(|field| samples(field.data_type())).collect_vec();
            Arc::new(StructArray::new(fields.clone(), columns, None))
        }
        number if number.is_floating() || number.is_decimal() => {
            Arc::new(FRACTIONS.into_iter().map(Some).chain([None]).collect::<Float64Array>())
        }
        _ => Arc::new(integers.collect::<Int64Array>()),
    };
    cast(&values, data_type).unwrap_or_else(|_| new_null_array(data_type, SAMPLES + 1))
}
