//! From Python's values to a statement's parameters.

use arrow_pyarrow::FromPyArrow;
use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::common::ScalarValue;
use datafusion_index::bindings::Parameters;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::errors::{InvalidError, exception};

/// Converts the value of each of `parameters`. `given` is a mapping, or a list.
pub fn convert_parameters(parameters: &Parameters, given: &Bound<'_, PyAny>) -> PyResult<Vec<ScalarValue>> {
    // Asking whether it is a mapping takes a call into Python.
    let is_a_list = given.is_exact_instance_of::<PyList>() || given.is_exact_instance_of::<PyTuple>();
    let mapping = if is_a_list { None } else { given.cast::<PyMapping>().ok() };
    match (parameters, mapping) {
        (Parameters::Numbered(_), None) => {
            (0..given.len()?).map(|at| scalar(&given.get_item(at)?, || parameters.label(at))).collect()
        }
        (Parameters::Numbered(0), Some(_)) => Ok(Vec::new()),
        (Parameters::Numbered(_), Some(_)) => {
            Err(InvalidError::new_err("the parameters are numbered: give a list, and not a dict"))
        }
        (Parameters::Named(names), mapping) => {
            let value_of = |(at, name): (usize, &String)| match mapping {
                Some(mapping) if mapping.contains(name)? => scalar(&mapping.get_item(name)?, || parameters.label(at)),
                _ => Err(InvalidError::new_err(format!("${name} has no value: give a dict with {name:?}"))),
            };
            names.iter().enumerate().map(value_of).collect()
        }
    }
}

/// Converts one value. The commonest types skip pyarrow, which is slower.
fn scalar(value: &Bound<'_, PyAny>, label: impl Fn() -> String) -> PyResult<ScalarValue> {
    if value.is_none() {
        Ok(ScalarValue::Null)
    } else if let Ok(truth) = value.cast::<PyBool>() {
        Ok(truth.is_true().into())
    } else if let Some(number) = value.cast::<PyInt>().ok().and_then(|number| number.extract::<i64>().ok()) {
        Ok(number.into())
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Ok(number.value().into())
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(ScalarValue::Utf8(Some(text.to_str()?.into())))
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(ScalarValue::Binary(Some(bytes.as_bytes().into())))
    } else {
        let py = value.py();
        let array = py.import("datafusion_index._values")?.call_method1("array_of_one", (value,)).map_err(|cause| {
            let error = PyTypeError::new_err(format!("the value of {} has no SQL type: {}", label(), cause.value(py)));
            error.set_cause(py, Some(cause));
            error
        })?;
        ScalarValue::try_from_array(&make_array(ArrayData::from_pyarrow_bound(&array)?), 0).map_err(exception)
    }
}
