//! The prover's public face.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::sql::unparser::expr_to_sql;
use itertools::Itertools;

use super::{Premise, operands, unqualified};
use crate::error::bail;
use crate::key::logical_type;

/// Whether a filter implies a predicate.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Implication {
    /// The predicate is TRUE on every row on which the filter is TRUE.
    Proved,
    /// On this row the filter is TRUE, and the predicate is FALSE or NULL.
    Refuted(Counterexample),
    /// These values could not be ruled out. They involve expressions that the prover treats as
    /// independent columns, so a row that has them may not exist.
    NotProved(Counterexample),
    /// The search used up its budget.
    TooComplex,
}

/// Values on which a filter passes and a predicate does not.
#[derive(Debug, Clone, PartialEq)]
pub struct Counterexample {
    pub(super) values: Vec<(Expr, ScalarValue)>,
}

impl Counterexample {
    /// Columns and their values; under [`Implication::NotProved`], expressions too. A column that
    /// is not listed may hold anything.
    pub fn values(&self) -> &[(Expr, ScalarValue)] {
        &self.values
    }

    /// Only the values that concern the columns of `expr`.
    pub(crate) fn about(mut self, expr: &Expr) -> Self {
        let columns = expr.column_refs();
        self.values.retain(|(own, _)| !own.column_refs().is_disjoint(&columns));
        self
    }
}

/// Prints as a SQL condition, such as `status = 'timeout' AND code IS NULL`.
impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |(expr, value): &(Expr, ScalarValue)| {
            let name = match expr {
                Expr::Column(column) => column.name.clone(),
                _ => expr_to_sql(expr).map_or_else(|_| expr.to_string(), |sql| sql.to_string()),
            };
            let text = value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok());
            let text = text.unwrap_or_else(|| value.to_string());
            match logical_type(&value.data_type()) {
                _ if value.is_null() => format!("{name} IS NULL"),
                plain if plain.is_numeric() || plain == DataType::Boolean => format!("{name} = {text}"),
                DataType::Binary | DataType::FixedSizeBinary(_) => format!("{name} = X'{text}'"),
                _ => format!("{name} = '{}'", text.replace('\'', "''").replace('\0', "\\0")),
            }
        };
        match self.values.is_empty() {
            true => f.write_str("any values"),
            false => f.write_str(&self.values.iter().map(describe).join(" AND ")),
        }
    }
}

/// Decides whether `predicate` is TRUE on every row of `schema` on which `filter` is TRUE.
///
/// Both are type-coerced first, as DataFusion would coerce them in a query. Columns are matched by
/// name, whatever their qualifiers.
///
/// ```
/// use std::sync::Arc;
/// use datafusion_index::datafusion::arrow::datatypes::{DataType, Field, Schema};
/// use datafusion_index::datafusion::prelude::{col, lit};
/// use datafusion_index::{Implication, prove_implication};
///
/// let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int32, true)]));
/// let (above_four, from_five) = (col("n").gt(lit(4)), col("n").gt_eq(lit(5)));
/// assert_eq!(prove_implication(&above_four, &from_five, &schema)?, Implication::Proved);
///
/// let Implication::Refuted(row) = prove_implication(&above_four, &col("n").gt(lit(5)), &schema)? else {
///     panic!("5 is above 4 and not above 5");
/// };
/// assert_eq!(row.to_string(), "n = 5");
/// # Ok::<(), datafusion_index::datafusion::error::DataFusionError>(())
/// ```
///
/// # Errors
///
/// If an expression names an unknown column, is not boolean, or cannot be coerced.
pub fn prove_implication(filter: &Expr, predicate: &Expr, schema: &SchemaRef) -> Result<Implication> {
    let schema = DFSchema::try_from(Arc::clone(schema))?;
    let (filter, predicate) = (coerced(filter, &schema)?, coerced(predicate, &schema)?);
    Ok(Premise::new([&filter], &schema, &ExecutionProps::new()).implication(&predicate))
}

/// Coerces each operand of an AND or OR alone: DataFusion takes quadratic time over a whole chain.
fn coerced(condition: &Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = condition {
        let parts: Vec<Expr> = operands(condition, *op).into_iter().map(|part| coerced(part, schema)).try_collect()?;
        return Ok(parts.into_iter().tree_reduce(|a, b| binary_expr(a, *op, b)).unwrap_or_default());
    }
    let condition = unqualified(condition.clone())?;
    for column in condition.column_refs() {
        schema.index_of_column(column)?;
    }
    let condition = condition.rewrite(&mut TypeCoercionRewriter::new(schema))?.data;
    match condition.get_type(schema)? {
        DataType::Boolean => Ok(condition),
        DataType::Null => condition.cast_to(&DataType::Boolean, schema),
        other => bail!(Invalid, "{condition} is not a condition: its type is {other}, not Boolean"),
    }
}
