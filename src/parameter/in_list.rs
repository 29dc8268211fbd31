//! `x IN (…)` with one parameter for the whole list. The optimizer would turn a list of one item into `=`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};

use super::placeholder::position_of;

/// The test of whether `tested` is among the items of the parameter `list`.
pub(crate) fn in_list(tested: Expr, list: Expr) -> Expr {
    static FUNCTION: LazyLock<ScalarUDF> = LazyLock::new(|| InList(Signature::any(2, Volatility::Immutable)).into());
    FUNCTION.call(vec![tested, list])
}

/// If `expr` came from [`in_list`]: what it tests, and the position of the list.
pub(crate) fn as_in_list(expr: &Expr) -> Option<(&Expr, usize)> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<InList>() => {
            Some((&call.args[0], position_of(&call.args[1])?))
        }
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InList(Signature);

impl ScalarUDFImpl for InList {
    fn name(&self) -> &str {
        "in_parameter_list"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(
        &self,
        ScalarFunctionArgs { args, number_rows, .. }: ScalarFunctionArgs,
    ) -> Result<ColumnarValue> {
        let [tested, ColumnarValue::Scalar(ScalarValue::List(list))] = &args[..] else {
            return internal_err!("the parameter of an IN list must be a list");
        };
        let rows = RecordBatch::try_from_iter([("tested", tested.to_array(number_rows)?)])?;
        let column = Arc::new(Column::new("tested", 0));
        InListExpr::try_new_from_array(column, list.value(0), false, rows.schema_ref())?.evaluate(&rows)
    }
}
