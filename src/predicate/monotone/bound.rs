//! The result of bounding a function's argument.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::key::ValueSet;

pub(in crate::predicate) struct Bound<'a> {
    pub argument: &'a Expr,
    pub values: ValueSet,
}

pub(super) fn type_of(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema).ok()
}
