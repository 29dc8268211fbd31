//! Parameters that each run computes from those that it is given.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr_common::casts::try_cast_literal_to_type;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::dialect::{cast_constant, in_microseconds};
use crate::parameter::{bind_expr, position_of, spread_list};
use crate::scan::MAX_ROWS;

#[derive(Debug, PartialEq)]
pub(super) struct DerivedParameter {
    pub source: Source,
    /// The types that the value, or each item, must then take in turn.
    pub casts: Vec<DataType>,
    /// That of the value, or of each item.
    pub data_type: DataType,
}

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Value(Expr),
    /// The items of an `IN` list.
    List(Vec<Expr>),
    /// An expression whose value is a list.
    Items(Expr),
}

/// What constants are evaluated with.
pub(super) struct Evaluator<'a> {
    pub given: &'a [ScalarValue],
    pub options: &'a Arc<ConfigOptions>,
    pub now: DateTime<Utc>,
}

impl DerivedParameter {
    pub fn parameter_type(&self) -> DataType {
        match self.source {
            Source::Value(_) => self.data_type.clone(),
            Source::List(_) | Source::Items(_) => DataType::new_list(self.data_type.clone(), true),
        }
    }

    /// `None` for a value that the optimizer would make another plan for: an error, a NULL, an empty list, or a value
    /// that a cast cannot take.
    pub fn evaluate(&self, evaluator: &Evaluator) -> Option<ScalarValue> {
        let items = match &self.source {
            Source::Value(expr) => {
                // The casts must then lead to a column's own unit, or `finish` refuses it.
                return self.finish(evaluator.value_of(expr).or_else(|| evaluator.value_of(&in_microseconds(expr)))?);
            }
            Source::List(items) => evaluator.list_of(items)?,
            Source::Items(list) => scalars_in(&match evaluator.value_of(list)? {
                ScalarValue::List(list) => list.value(0),
                ScalarValue::LargeList(list) => list.value(0),
                _ => return None,
            })?,
        };
        // A long list tells the two zeros of a float apart, and a short one does not.
        let is_float_zero = |item: &ScalarValue| {
            self.data_type.is_floating()
                && matches!(item.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(0.0))))
        };
        let items = items.into_iter().map(|item| self.finish(item).filter(|item| !is_float_zero(item)));
        let items = ScalarValue::iter_to_array(items.collect::<Option<Vec<_>>>()?).ok()?;
        Some(SingleRowListArrayBuilder::new(items).build_list_scalar())
    }

    fn finish(&self, value: ScalarValue) -> Option<ScalarValue> {
        let value = self.casts.iter().try_fold(value, |value, to| try_cast_literal_to_type(&value, to))?;
        (!value.is_null() && value.data_type() == self.data_type).then_some(value)
    }
}

impl Evaluator<'_> {
    fn value_of(&self, expr: &Expr) -> Option<ScalarValue> {
        match expr {
            Expr::Literal(value, _) => Some(value.clone()),
            Expr::Cast(cast) => cast_constant(&self.value_of(&cast.expr)?, cast.field.data_type()),
            _ if let Some(position) = position_of(expr) => self.given.get(position).cloned(),
            _ => {
                let context = SimplifyContext::builder()
                    .with_config_options(self.options.clone())
                    .with_query_execution_start_time(Some(self.now));
                let bound = bind_expr(expr.clone(), &|position| self.given.get(position)).ok()?.data;
                ExprSimplifier::new(context.build()).simplify(bound).ok()?.as_literal().cloned()
            }
        }
    }

    fn list_of(&self, items: &[Expr]) -> Option<Vec<ScalarValue>> {
        if let [item] = items
            && let Some((position, values)) = spread_list(item, &|position| self.given.get(position))
        {
            let with_item = |value: ScalarValue| {
                self.value_of(&bind_expr(item.clone(), &|at| (at == position).then_some(&value)).ok()?.data)
            };
            return scalars_in(values)?.into_iter().map(with_item).collect();
        }
        items.iter().map(|item| self.value_of(item)).collect()
    }
}

fn scalars_in(array: &ArrayRef) -> Option<Vec<ScalarValue>> {
    // A longer list would find too many rows.
    (array.len() as f64 <= MAX_ROWS).then_some(())?;
    (0..array.len()).map(|row| ScalarValue::try_from_array(array, row).ok()).collect()
}
