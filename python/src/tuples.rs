//! A batch as Python's tuples, with the values that pyarrow's `to_pylist` gives.
//!
//! Handing a column to pyarrow takes longer than converting a lookup's few rows, so the commonest types are done here.

use arrow_pyarrow::ToPyArrow;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    ArrowTemporalType, DataType, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
    TimestampMillisecondType,
};
use datafusion_index::bindings::is_uuid;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

type Values<'py> = Vec<Bound<'py, PyAny>>;

pub fn tuples<'py>(py: Python<'py>, batch: &RecordBatch) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    let columns = (0..batch.num_columns()).map(|position| values(py, batch, position)).collect::<PyResult<Vec<_>>>()?;
    (0..batch.num_rows()).map(|row| PyTuple::new(py, columns.iter().map(|column| &column[row]))).collect()
}

fn values<'py>(py: Python<'py>, batch: &RecordBatch, position: usize) -> PyResult<Values<'py>> {
    let column = batch.column(position);
    let is_plain = batch.schema_ref().field(position).extension_type_name().is_none();
    let converted = match column.data_type() {
        _ if is_uuid(batch.schema_ref().field(position)) => Some(uuids(py, column)?),
        _ if !is_plain => None,
        DataType::Boolean => Some(each(py, column.as_boolean())?),
        DataType::Int32 => Some(each(py, column.as_primitive::<Int32Type>())?),
        DataType::Int64 => Some(each(py, column.as_primitive::<Int64Type>())?),
        DataType::Float32 => Some(each(py, column.as_primitive::<Float32Type>())?),
        DataType::Float64 => Some(each(py, column.as_primitive::<Float64Type>())?),
        DataType::Utf8 => Some(each(py, column.as_string::<i32>())?),
        DataType::LargeUtf8 => Some(each(py, column.as_string::<i64>())?),
        DataType::Timestamp(TimeUnit::Millisecond, None) => times::<TimestampMillisecondType>(py, column),
        DataType::Timestamp(TimeUnit::Microsecond, None) => times::<TimestampMicrosecondType>(py, column),
        _ => None,
    };
    match converted {
        Some(values) => Ok(values),
        None => {
            let alone = batch.project(&[position]).expect("it is one of the batch's columns");
            alone.to_pyarrow(py)?.call_method1("column", (0,))?.call_method0("to_pylist")?.extract()
        }
    }
}

fn each<'py>(py: Python<'py>, values: impl IntoIterator<Item: IntoPyObject<'py>>) -> PyResult<Values<'py>> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

fn uuids<'py>(py: Python<'py>, column: &dyn Array) -> PyResult<Values<'py>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = CLASS.import(py, "uuid", "UUID")?;
    // Its first argument is text, and its second bytes.
    let uuid =
        |bytes: Option<&[u8]>| bytes.map_or(Ok(py.None().into_bound(py)), |bytes| class.call1((py.None(), bytes)));
    column.as_fixed_size_binary().iter().map(uuid).collect()
}

/// Converts timestamps. `None` if one lies outside the years that Python has.
fn times<'py, T: ArrowTemporalType<Native = i64>>(py: Python<'py>, column: &dyn Array) -> Option<Values<'py>> {
    let column = column.as_primitive::<T>();
    let time = |row| match column.is_null(row) {
        true => Some(py.None().into_bound(py)),
        false => column.value_as_datetime(row)?.into_bound_py_any(py).ok(),
    };
    (0..column.len()).map(time).collect()
}
