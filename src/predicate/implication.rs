//! The result of an implication proof.

use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::sql::unparser::expr_to_sql;
use itertools::Itertools;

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

    /// Keeps only the values that involve the columns of `expr`.
    pub(crate) fn restrict_to(mut self, expr: &Expr) -> Self {
        let columns = expr.column_refs();
        self.values.retain(|(subject, _)| !subject.column_refs().is_disjoint(&columns));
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
