//! The part of another engine's filter that we apply. `_conditions.py` decides what that may be.

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::regex::expr_fn::regexp_like;
use datafusion::functions::string::expr_fn::{contains, ends_with, starts_with};
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::{Expr, ident, lit};
use itertools::Itertools;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::exception;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Condition(Expr);

impl Condition {
    pub fn expr(&self) -> Expr {
        self.0.clone()
    }
}

#[pymethods]
impl Condition {
    /// Tests a column, or the field of a struct that `path` leads to, against as many `values` as `test` takes.
    #[new]
    fn new(path: Vec<String>, test: &str, values: Option<PyArrowType<ArrayData>>) -> PyResult<Self> {
        let Some((column, fields)) = path.split_first() else {
            return Err(PyValueError::new_err("the path is empty"));
        };
        let field = fields.iter().fold(ident(column), |parent, name| parent.field(name.as_str()));
        let values = values.map(|values| make_array(values.0));
        let values =
            values.iter().flat_map(|values| (0..values.len()).map(|at| ScalarValue::try_from_array(values, at)));
        let values: Vec<Expr> = values.map_ok(lit).try_collect().map_err(exception)?;
        Ok(Self(match (test, &values[..]) {
            ("is null", []) => field.is_null(),
            ("is not null", []) => field.is_not_null(),
            ("in", []) => lit(false),
            ("in", _) => field.in_list(values, false),
            ("=", [value]) => field.eq(value.clone()),
            ("!=", [value]) => field.not_eq(value.clone()),
            ("<", [value]) => field.lt(value.clone()),
            ("<=", [value]) => field.lt_eq(value.clone()),
            (">", [value]) => field.gt(value.clone()),
            (">=", [value]) => field.gt_eq(value.clone()),
            ("starts with", [value]) => starts_with(field, value.clone()),
            ("ends with", [value]) => ends_with(field, value.clone()),
            ("contains", [value]) => contains(field, value.clone()),
            // With a flag, even this default one, DataFusion leaves the regex as it is.
            ("matches", [value]) => regexp_like(field, value.clone(), Some(lit("u"))),
            ("has", [value]) => array_has(field, value.clone()),
            _ => return Err(PyValueError::new_err(format!("{test} is no test of {} values", values.len()))),
        }))
    }

    #[staticmethod]
    fn all_of(parts: Vec<PyRef<'_, Self>>) -> Self {
        Self(parts.iter().map(|part| part.expr()).tree_reduce(Expr::and).unwrap_or(lit(true)))
    }

    #[staticmethod]
    fn any_of(parts: Vec<PyRef<'_, Self>>) -> Self {
        Self(parts.iter().map(|part| part.expr()).tree_reduce(Expr::or).unwrap_or(lit(false)))
    }
}
