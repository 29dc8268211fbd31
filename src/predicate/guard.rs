//! Lets one condition shield another that can fail, as in `kind = 0 AND CAST(text AS INT) > 0`.
//!
//! DataFusion skips the right side of an `AND` or `OR` only where the left decides most of a batch,
//! and prunes by conditions in any order. A lookup's batches hold other rows than a scan's, so a
//! query that works by scanning could fail. Here a row fails a filter only if no operand decides its result.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::{and_kleene, or_kleene};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::{split_conjunction, split_disjunction};

use super::fields::field_path;
use crate::key::logical_type;
use crate::parameter::{as_in_list, position_of};

type Condition = Arc<dyn PhysicalExpr>;

/// Whether `expr` gives a value on every row, assuming that the subexpressions that are `known` do.
pub(crate) fn cannot_fail(expr: &Expr, schema: &DFSchema, known: impl Fn(&Expr) -> bool) -> bool {
    let mut is_safe = true;
    let _infallible = expr.apply(|part| {
        if known(part) || field_path(part, schema.as_arrow()).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        is_safe = is_total(part, schema);
        Ok(if is_safe { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    is_safe
}

/// Whether the operation at the top of `expr` is defined for all operands.
fn is_total(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let type_of = |expr: &Expr| expr.get_type(schema).map_or(DataType::Null, |data_type| logical_type(&data_type));
    match expr {
        Expr::BinaryExpr(binary) => match binary.op {
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => true,
            BitwiseAnd | BitwiseOr | BitwiseXor => true,
            // Integers wrap around. Decimals and times overflow.
            Plus | Minus | Multiply => type_of(expr).is_integer() || type_of(expr).is_floating(),
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => binary.right.as_literal().is_some(),
            _ => false,
        },
        Expr::Like(like) => like.pattern.as_literal().is_some(),
        Expr::ScalarFunction(call) => call.func.inner().is::<StructFunc>() || as_in_list(expr).is_some(),
        Expr::Placeholder(_) => position_of(expr).is_some(),
        Expr::Cast(cast) => {
            let from = type_of(&cast.expr);
            let to = logical_type(cast.field.data_type());
            let is_wider = to.is_signed_integer() && to.primitive_width() > from.primitive_width();
            from == to || (from.is_integer() && is_wider) || (from.is_numeric() && to.is_floating())
        }
        Expr::Literal(..) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) | Expr::TryCast(_) | Expr::Not(_) => {
            true
        }
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsUnknown(_) | Expr::IsNotUnknown(_) => true,
        Expr::IsTrue(_) | Expr::IsNotTrue(_) | Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        _ => false,
    }
}

/// Wraps `filter` so that it fails only on a row that no operand decides. This costs nothing until a batch fails.
pub(crate) fn guarded(filter: Condition) -> Result<Condition> {
    guard(filter, true)
}

/// The operator of `part`, if it is an AND or an OR.
fn chain_of(part: &Condition) -> Option<Operator> {
    Some(*part.downcast_ref::<BinaryExpr>()?.op()).filter(Operator::is_logic_operator)
}

fn guard(condition: Condition, null_is_false: bool) -> Result<Condition> {
    if let Some(op) = chain_of(&condition) {
        return Ok(Arc::new(Guarded { chain: [condition], op, null_is_false }));
    }
    // Under any other operator, such as NOT, a NULL is no longer as good as FALSE.
    let guarded = condition.transform_down(|part| match chain_of(&part) {
        Some(op) => {
            let guarded = Guarded { chain: [part], op, null_is_false: false };
            Ok(Transformed::new(Arc::new(guarded) as Condition, true, TreeNodeRecursion::Jump))
        }
        None => Ok(Transformed::no(part)),
    });
    guarded.data()
}

/// Whether [`guarded`] would change `filter`.
pub(crate) fn needs_guarding(filter: &Condition) -> Result<bool> {
    let mut found = false;
    filter.apply(|part| {
        found |= chain_of(part).is_some();
        Ok(if found || part.is::<Guarded>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Guarded {
    /// Operands joined by `op`.
    chain: [Condition; 1],
    op: Operator,
    /// Set where all that matters is whether the result is TRUE.
    null_is_false: bool,
}

/// An operand that has yet to be evaluated.
struct PendingOperand {
    operand: Condition,
    /// How many rows were undecided when the operand last failed. It is tried again only on fewer.
    failed_on: usize,
}

impl Guarded {
    /// Evaluates each operand on the rows that are still undecided, and defers an operand that fails.
    fn evaluate_by_operand(&self, batch: &RecordBatch, mut failure: DataFusionError) -> Result<BooleanArray> {
        let is_and = self.op == Operator::And;
        let combine = if is_and { and_kleene } else { or_kleene };
        let is_undecided =
            |so_far: Option<bool>| so_far.map_or(!(is_and && self.null_is_false), |value| value == is_and);
        let mut result = BooleanArray::from(vec![is_and; batch.num_rows()]);
        let operands = if is_and { split_conjunction(&self.chain[0]) } else { split_disjunction(&self.chain[0]) };
        let mut waiting = Vec::new();
        for operand in operands {
            waiting
                .push(PendingOperand { operand: guard(operand.clone(), self.null_is_false)?, failed_on: usize::MAX });
        }
        while !waiting.is_empty() {
            let undecided = BooleanArray::from(result.iter().map(is_undecided).collect::<Vec<_>>());
            let count = undecided.true_count();
            if count == 0 {
                break;
            }
            let Some(next) = waiting.iter().position(|waiting| count < waiting.failed_on) else {
                return Err(failure);
            };
            let PendingOperand { operand, .. } = waiting.remove(next);
            match operand.evaluate_selection(batch, &undecided) {
                Ok(value) => result = combine(&result, as_boolean_array(&value.into_array(batch.num_rows())?)?)?,
                Err(error) => {
                    failure = error;
                    waiting.push(PendingOperand { operand, failed_on: count });
                }
            }
        }
        Ok(result)
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({})", self.chain[0])
    }
}

impl PhysicalExpr for Guarded {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.chain[0].data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.chain[0].nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let retry = |failure| Ok(ColumnarValue::Array(Arc::new(self.evaluate_by_operand(batch, failure)?)));
        self.chain[0].evaluate(batch).or_else(retry)
    }

    fn children(&self) -> Vec<&Condition> {
        vec![&self.chain[0]]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Condition>) -> Result<Condition> {
        Ok(Arc::new(Self { chain: [children[0].clone()], ..*self }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.chain[0].fmt_sql(f)
    }
}
