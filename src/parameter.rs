//! A statement's parameters, as they appear in plans.
//!
//! DataFusion plans a placeholder before it knows the value's type, and guesses: `VALUES ($1), (2)` would cut 1.5 to 1,
//! and `tags @> $1` picks its operator by type. So each placeholder is planned as the call of a function that has the
//! value's type, and [`bind_plan`] then puts the value in its place.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

/// The name of the function that stands for the parameter at `position`.
pub(crate) fn function_name(position: usize) -> String {
    format!("bound_parameter_{}", position + 1)
}

/// The function for the parameter at `position`. `label` is what column names call it, such as `$1`.
pub(crate) fn function(position: usize, label: String, value: ScalarValue) -> ScalarUDF {
    let signature = Signature::nullary(Volatility::Immutable);
    ParameterFunction { name: function_name(position), position, label, value, signature }.into()
}

/// The position of the parameter that `expr` is.
pub(crate) fn position_of(expr: &Expr) -> Option<usize> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    call.func.inner().downcast_ref::<ParameterFunction>().map(|parameter| parameter.position)
}

/// Whether `expr` has a parameter whose position passes `test`.
pub(crate) fn has_parameter(expr: &Expr, test: impl Fn(usize) -> bool) -> bool {
    expr.exists(|part| Ok(position_of(part).is_some_and(&test))).unwrap_or(true)
}

/// Replaces each parameter in `expr` with its value.
pub(crate) fn bind_expr(expr: Expr, values: &[ScalarValue]) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| match position_of(&part).and_then(|position| values.get(position)) {
        Some(value) => Ok(Transformed::yes(lit(value.clone()))),
        None => Ok(Transformed::no(part)),
    })
}

/// Replaces each parameter in `plan` with its value, which must have the type that it was planned with.
pub(crate) fn bind_plan(plan: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
    if values.is_empty() {
        return Ok(plan);
    }
    let bind_node = |node: LogicalPlan| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(bind_expr(expr, values)?.update_data(|bound| name.restore(bound)))
        })
    };
    plan.transform_up_with_subqueries(bind_node).data()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ParameterFunction {
    name: String,
    position: usize,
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
