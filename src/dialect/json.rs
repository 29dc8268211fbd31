//! The functions and operators of `datafusion-functions-json`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::common::{DFSchema, internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions_nested::array_has::array_has_udf;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion_functions_json::{JsonUnionEncoder, JsonUnionValue};
use serde_json::Value;

use super::json_path::parse_path;
use crate::error::bail;

/// An otherwise empty session, from which the JSON functions, rewrites and planners are copied.
static JSON: LazyLock<SessionState> = LazyLock::new(|| {
    let mut session = SessionStateBuilder::new().build();
    datafusion_functions_json::register_all(&mut session).expect("a session takes any function");
    session
});

/// Registers the JSON functions, unless the app has registered them itself.
pub(super) fn add_to(builder: &mut SessionStateBuilder) {
    if super::has_function(builder, "json_get") {
        return;
    }
    builder.scalar_functions().get_or_insert_default().extend(JSON.scalar_functions().values().cloned());
    let analyzer = builder.analyzer().get_or_insert_default();
    JSON.analyzer().function_rewrites().iter().for_each(|rewrite| analyzer.add_function_rewrite(rewrite.clone()));
    let planners = JSON.expr_planners().iter().map(|planner| Arc::new(JsonPrecedence(planner.clone())) as _);
    builder.expr_planners().get_or_insert_default().extend(planners);
}

/// Gives JSON operators PostgreSQL's precedence. The default dialect parses `j ->> 'a' = 'b'` as `j ->> ('a' = 'b')`,
/// which means nothing.
#[derive(Debug)]
struct JsonPrecedence(Arc<dyn ExprPlanner>);

impl ExprPlanner for JsonPrecedence {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        match expr.op {
            Arrow | LongArrow | HashArrow | HashLongArrow | Question => {
                self.apply(expr, schema).map(PlannerResult::Planned)
            }
            _ => Ok(PlannerResult::Original(expr)),
        }
    }
}

impl JsonPrecedence {
    fn apply(&self, RawBinaryExpr { op, mut left, mut right }: RawBinaryExpr, schema: &DFSchema) -> Result<Expr> {
        if let Some(path) = first_operand(&mut right) {
            *path = self.apply(RawBinaryExpr { op, left, right: std::mem::take(path) }, schema)?;
            return Ok(right);
        }
        if let Some(json) = last_operand(&mut left) {
            *json = self.apply(RawBinaryExpr { op, left: std::mem::take(json), right }, schema)?;
            return Ok(left);
        }
        if matches!(op, BinaryOperator::HashArrow | BinaryOperator::HashLongArrow)
            && let Some(path) = right.as_literal().and_then(|literal| literal.try_as_str()?)
        {
            // The text would be taken for a single key, and find nothing.
            bail!(Invalid, "{op} takes a list as its path, and not the text '{path}': write it as ['a', 'b']");
        }
        let key = right.as_literal().and_then(|literal| literal.try_as_str()?);
        let path = key.filter(|_| matches!(op, BinaryOperator::Arrow | BinaryOperator::LongArrow)).map(parse_path);
        let path = path.transpose()?.flatten();
        let mut planned = match self.0.plan_binary_op(RawBinaryExpr { op, left, right }, schema)? {
            PlannerResult::Planned(call) => call,
            PlannerResult::Original(expr) => return not_impl_err!("the operator {}", expr.op),
        };
        // This is the call that a chain of `->` becomes, so one index serves both spellings.
        if let (Some(steps), Expr::Alias(alias)) = (path, &mut planned)
            && let Expr::ScalarFunction(call) = alias.expr.as_mut()
        {
            call.args.splice(1.., steps);
        }
        Ok(planned)
    }
}

/// The JSON text of each value that `->` has given. JSON's `null` is NULL.
pub(super) fn value_texts(values: &dyn Array) -> Result<StringArray> {
    let values = JsonUnionEncoder::from_union(values.as_union().clone());
    let values = values.ok_or_else(|| internal_datafusion_err!("no JSON values"))?;
    let text = |row| match values.get_value(row) {
        JsonUnionValue::JsonNull => None,
        JsonUnionValue::Bool(truth) => Some(truth.to_string()),
        JsonUnionValue::Int(number) => Some(number.to_string()),
        JsonUnionValue::Float(number) => Some(Value::from(number).to_string()),
        JsonUnionValue::Str(text) => Some(Value::from(text).to_string()),
        // Valid JSON has line breaks only between its tokens, where they would split a line of the output.
        JsonUnionValue::Array(json) | JsonUnionValue::Object(json) => Some(json.replace(['\n', '\r'], "")),
    };
    Ok((0..values.len()).map(text).collect())
}

fn first_operand(test: &mut Expr) -> Option<&mut Expr> {
    match test {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => Some(&mut binary.left),
        Expr::Like(like) | Expr::SimilarTo(like) => Some(&mut like.expr),
        Expr::InList(list) => Some(&mut list.expr),
        Expr::InSubquery(list) => Some(&mut list.expr),
        Expr::Between(range) => Some(&mut range.expr),
        Expr::IsNull(operand) | Expr::IsNotNull(operand) => Some(operand),
        Expr::IsTrue(test) | Expr::IsNotTrue(test) | Expr::IsFalse(test) | Expr::IsNotFalse(test) => Some(test),
        // `= ANY`
        Expr::ScalarFunction(call) if call.func == array_has_udf() => call.args.last_mut(),
        _ => None,
    }
}

fn last_operand(test: &mut Expr) -> Option<&mut Expr> {
    match test {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => Some(&mut binary.right),
        Expr::Like(like) | Expr::SimilarTo(like) => Some(&mut like.pattern),
        Expr::Between(range) => Some(&mut range.high),
        _ => None,
    }
}

fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        || matches!(op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
        || matches!(op, LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch)
}
