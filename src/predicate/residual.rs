//! What a partial index's predicate guarantees for all of its entries.
//!
//! This is the implication in reverse. The filter must imply the predicate for the index to be used;
//! the predicate must imply a condition for that condition to be dropped. With the predicate
//! `n > 5`, the filter `n > 7` can use the index and must still be applied.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::premise::Premise;

pub(crate) struct Guarantee<'a> {
    predicate: Premise<'a>,
    schema: &'a DFSchema,
}

impl<'a> Guarantee<'a> {
    pub fn new(predicate: &'a Expr, schema: &'a DFSchema, props: &'a ExecutionProps) -> Self {
        Self { predicate: Premise::new([predicate], schema, props), schema }
    }

    /// Whether every entry passes `condition`.
    pub fn implies(&mut self, condition: &'a Expr) -> bool {
        self.predicate.proves(condition)
    }

    /// The value that `column` has in every entry. `x = 0.0` gives none: there are two zeros.
    pub fn constant(&mut self, column: &'a Expr) -> Option<ScalarValue> {
        let value = self.predicate.values_of(column).single()?;
        value.to_scalar(&column.get_type(self.schema).ok()?)
    }
}
