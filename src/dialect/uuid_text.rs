//! Lets a UUID column be compared with text, and cast to it. DataFusion reads a UUID as 16 bytes, and rejects both.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_nested::array_has::{array_has_all_udf, array_has_any_udf, array_has_udf};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, Operator, TryCast, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use itertools::Itertools;

use super::to_uuid::{TO_UUID, TRY_TO_UUID, element_type};
use super::uuid_type::{UUID, UUID_TO_TEXT};

#[derive(Debug)]
pub(super) struct UuidText;

/// Wraps the text operands in `to_uuid`, if all others are UUIDs. Returns whether any was wrapped.
fn parse_text_operands(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let (texts, others): (Vec<_>, Vec<_>) =
        operands.into_iter().partition(|operand| value_type(operand, schema).is_string());
    let others = others.iter().map(|other| value_type(other, schema)).filter(|other| !other.is_null());
    let is_mixed = !texts.is_empty() && others.dedup().eq([UUID]);
    for text in texts.into_iter().filter(|_| is_mixed) {
        *text = TO_UUID.call(vec![std::mem::take(text)]);
    }
    is_mixed
}

/// Wraps `operand` in `uuid_to_text`, if it is a UUID. Returns whether it is.
fn uuid_to_text(operand: &mut Expr, schema: &DFSchema) -> bool {
    let is_a_uuid = operand.get_type(schema).is_ok_and(|data_type| data_type == UUID);
    if is_a_uuid {
        *operand = UUID_TO_TEXT.call(vec![std::mem::take(operand)]);
    }
    is_a_uuid
}

/// Casts binary arguments to UUID if another argument is one. Python passes a UUID as bytes, which `=` compares with a
/// UUID column but the `array_has` functions do not.
fn cast_binary_arguments(arguments: &mut [Expr], schema: &DFSchema) -> bool {
    let has_a_uuid = arguments.iter().any(|argument| value_type(argument, schema) == UUID);
    let mut has_changed = false;
    for bytes in arguments.iter_mut().filter(|argument| has_a_uuid && value_type(argument, schema) == DataType::Binary)
    {
        let is_a_list = bytes.get_type(schema).is_ok_and(|data_type| element_type(&data_type).is_some());
        *bytes = cast(std::mem::take(bytes), if is_a_list { DataType::new_list(UUID, true) } else { UUID });
        has_changed = true;
    }
    has_changed
}

/// The type of `expr`, or of its elements if it is a list. An empty list counts as a list of text.
fn value_type(expr: &Expr, schema: &DFSchema) -> DataType {
    match expr.get_type(schema).unwrap_or(DataType::Null) {
        DataType::Dictionary(_, values) => *values,
        data_type => match element_type(&data_type) {
            Some(DataType::Null) => DataType::Utf8,
            element => element.unwrap_or(&data_type).clone(),
        },
    }
}

impl FunctionRewrite for UuidText {
    fn name(&self) -> &str {
        "uuid_text"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let parses = |text: &Expr, to: &FieldRef| {
            *element_type(to.data_type()).unwrap_or(to.data_type()) == UUID && value_type(text, schema).is_string()
        };
        let mut has_changed = false;
        let operands = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                vec![&mut *binary.left, &mut binary.right]
            }
            Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
            Expr::Between(range) => vec![&mut *range.expr, &mut range.low, &mut range.high],
            Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
                [&mut **subject].into_iter().chain(when_then_expr.iter_mut().map(|(when, _)| &mut **when)).collect()
            }
            Expr::ScalarFunction(call)
                if [array_has_udf(), array_has_any_udf(), array_has_all_udf()].contains(&call.func) =>
            {
                has_changed = cast_binary_arguments(&mut call.args, schema);
                call.args.iter_mut().collect()
            }
            Expr::Cast(cast) if parses(&cast.expr, &cast.field) => {
                return Ok(Transformed::yes(TO_UUID.call(vec![std::mem::take(&mut cast.expr)])));
            }
            Expr::TryCast(cast) if parses(&cast.expr, &cast.field) => {
                return Ok(Transformed::yes(TRY_TO_UUID.call(vec![std::mem::take(&mut cast.expr)])));
            }
            Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field })
                if field.data_type().is_string() =>
            {
                has_changed = uuid_to_text(operand, schema);
                Vec::new()
            }
            _ => return Ok(Transformed::no(expr)),
        };
        has_changed |= parse_text_operands(operands, schema);
        Ok(Transformed::new_transformed(expr, has_changed))
    }
}

/// Outside a filter, the SQL planner asks for a comparison's type before any rewrite has run.
impl ExprPlanner for UuidText {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            parse_text_operands(vec![&mut expr.left, &mut expr.right], schema);
        } else if expr.op == StringConcat {
            let is_text = |operand: &Expr| operand.get_type(schema).is_ok_and(|data_type| data_type.is_string());
            let _has_changed = (is_text(&expr.right) && uuid_to_text(&mut expr.left, schema))
                || (is_text(&expr.left) && uuid_to_text(&mut expr.right, schema));
        }
        Ok(PlannerResult::Original(expr))
    }
}
