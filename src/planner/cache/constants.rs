//! Taking out of a plan the constants that change from run to run.
//!
//! ```text
//! CAST(k AS BIGINT) = $1 AND ts > now() - $2   becomes   k = $3 AND ts > $4
//! ```
//!
//! The optimizer would fold these, and move the cast from the column to the literal. Each run does the same to get the
//! [derived](super::derived) parameters, so it has a planned query's results and errors.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_nested::array_has::array_has_udf;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, binary_expr,
};
use datafusion::logical_expr_common::casts::{
    is_date_narrowing_cast, is_timestamp_precision_narrowing_cast, try_cast_literal_to_type,
};

use super::cacheable::{calls_a_stable_function, is_constant};
use super::derived::{DerivedParameter, Source};
use crate::parameter::{has_parameter, in_list, placeholder, position_of, rewrite_expressions};

/// Returns the analyzed `plan` with a placeholder for each changing constant, and the parameters that follow the `given`.
pub(super) fn hoist_constants(plan: LogicalPlan, given: usize) -> Result<(LogicalPlan, Vec<DerivedParameter>)> {
    let mut hoister = Hoister { given, derived: Vec::new(), schema: DFSchema::empty() };
    let plan = plan.transform_up_with_subqueries(|node| {
        hoister.schema = merge_schema(&node.inputs());
        rewrite_expressions(node, |expr| hoister.rewrite(expr))
    });
    Ok((plan.data()?, hoister.derived))
}

struct Hoister {
    given: usize,
    derived: Vec<DerivedParameter>,
    /// The input of the node that is being rewritten.
    schema: DFSchema,
}

impl Hoister {
    fn rewrite(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_down(|part| {
            Ok(match self.replacement(&part)? {
                Some(replacement) => Transformed::new(replacement, true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        })
    }

    fn replacement(&mut self, expr: &Expr) -> Result<Option<Expr>> {
        use Operator::*;
        Ok(Some(match expr {
            _ if changes(expr) => {
                let data_type = expr.get_type(&self.schema)?;
                self.parameter(Source::Value(expr.clone()), data_type, Vec::new())
            }
            Expr::Between(Between { expr, negated, low, high })
                if (changes(low) || changes(high)) && !expr.is_volatile() =>
            {
                let range = expr.clone().gt_eq(Expr::clone(low)).and(expr.clone().lt_eq(Expr::clone(high)));
                let range = self.rewrite(range)?.data;
                if *negated { !range } else { range }
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                let (tested, op, value) = match (changes(left), op.swap()) {
                    (true, Some(swapped)) => (right, swapped, left),
                    _ if changes(right) => (left, *op, right),
                    _ => return Ok(None),
                };
                let (tested, value) = self.compared(tested, Source::Value(Expr::clone(value)))?;
                binary_expr(tested, op, value)
            }
            Expr::InList(test) if test.list.iter().all(is_constant) && test.list.iter().any(changes) => {
                let (tested, list) = self.compared(&test.expr, Source::List(test.list.clone()))?;
                if test.negated { !in_list(tested, list) } else { in_list(tested, list) }
            }
            // This is what `x = ANY($1)` has become.
            Expr::ScalarFunction(call) if call.func == array_has_udf() && changes(&call.args[0]) => {
                let (tested, list) = self.compared(&call.args[1], Source::Items(call.args[0].clone()))?;
                in_list(tested, list)
            }
            _ => return Ok(None),
        }))
    }

    /// The two sides of a comparison, once the casts of `tested` have moved to the parameter.
    fn compared(&mut self, mut tested: &Expr, source: Source) -> Result<(Expr, Expr)> {
        let mut data_type = match &source {
            Source::Value(value) => value.get_type(&self.schema)?,
            Source::List(_) | Source::Items(_) => tested.get_type(&self.schema)?,
        };
        let mut casts = Vec::new();
        while let Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) = tested {
            let inner = expr.get_type(&self.schema)?;
            if !optimizer_unwraps(&inner, &data_type) {
                break;
            }
            casts.push(inner.clone());
            (tested, data_type) = (expr, inner);
        }
        Ok((self.rewrite(tested.clone())?.data, self.parameter(source, data_type, casts)))
    }

    fn parameter(&mut self, source: Source, data_type: DataType, casts: Vec<DataType>) -> Expr {
        if let (Source::Value(value), []) = (&source, &casts[..])
            && let Some(position) = position_of(value)
        {
            return placeholder(position, data_type);
        }
        let derived = DerivedParameter { source, casts, data_type };
        let parameter_type = derived.parameter_type();
        let position = self.derived.iter().position(|known| *known == derived).unwrap_or_else(|| {
            self.derived.push(derived);
            self.derived.len() - 1
        });
        placeholder(self.given + position, parameter_type)
    }
}

/// Whether `expr` has one value throughout a run, and may have another in the next.
fn changes(expr: &Expr) -> bool {
    is_constant(expr) && (has_parameter(expr) || calls_a_stable_function(expr))
}

/// Whether DataFusion turns `CAST(x AS to) < literal` into a comparison of `x`, for the literals that `from` can hold.
fn optimizer_unwraps(from: &DataType, to: &DataType) -> bool {
    let example = match from {
        DataType::FixedSizeBinary(size) if *to == DataType::Binary => {
            Ok(ScalarValue::Binary(Some(vec![0; *size as usize])))
        }
        _ => ScalarValue::new_default(to),
    };
    !is_timestamp_precision_narrowing_cast(from, to)
        && !is_date_narrowing_cast(from, to)
        && example.is_ok_and(|example| try_cast_literal_to_type(&example, from).is_some())
}
