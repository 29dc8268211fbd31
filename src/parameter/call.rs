//! A parameter as a function call.
//!
//! DataFusion plans a placeholder before it knows the value's type, and guesses: `VALUES ($1), (2)` would cut 1.5 to 1,
//! and `tags @> $1` picks its operator by type. So each is planned as the call of a function that has the value's type.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

pub(crate) const FUNCTION_PREFIX: &str = "bound_parameter_";

/// The name of the function that stands for the parameter at `position`.
pub(crate) fn function_name(position: usize) -> String {
    format!("{FUNCTION_PREFIX}{}", position + 1)
}

/// The function for the parameter at `position`. `label` is what column names call it, such as `$1`.
pub(crate) fn function(position: usize, label: String, value: ScalarValue) -> ScalarUDF {
    let signature = Signature::nullary(Volatility::Immutable);
    ParameterFunction { name: function_name(position), position, label, value, signature }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ParameterFunction {
    name: String,
    pub position: usize,
    label: String,
    /// The SQL planner itself evaluates the arguments of a table function.
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for ParameterFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.label.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value.clone()))
    }

    fn simplify(&self, _: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(lit(self.value.clone())))
    }
}
