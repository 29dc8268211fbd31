//! Finds the expressions that a filter constrains, and estimates their selectivity.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::sample::Sample;
use crate::key::{Value, ValueSet};
use crate::predicate::{Premise, cannot_fail, contains};
use crate::scan::BoundRequest;

const MAX_POSSIBLE_KEYS: usize = 32;
/// A longer list of values is treated as a range.
const MAX_LIST_VALUES: usize = 10_000;
/// A key that passes more than this share of the rows is useless, even as a later key.
const MAX_KEY_SELECTIVITY: f64 = 0.5;

/// An expression that could be a key.
#[derive(Debug, Clone)]
pub(super) struct Term {
    pub expr: Expr,
    /// How many values the filter allows, or `None` if they are a range.
    pub values: Option<usize>,
    rows: f64,
}

pub(super) fn count_values(set: &ValueSet) -> Option<usize> {
    // A short range of integers has few members too, but the next query's may be longer.
    set.members(MAX_LIST_VALUES).map(|members| members.len()).filter(|count| *count <= 4 * set.ranges().count())
}

/// The possible keys in `request`'s row filters: columns and expressions over them, innermost first.
pub(super) fn possible_keys(request: &BoundRequest) -> Vec<&Expr> {
    let mut parts = Vec::new();
    for filter in &request.row_filters {
        let _ = filter.apply(|part| {
            let is_condition = part.try_as_col().is_none()
                && part.get_type(&request.schema).is_ok_and(|data_type| data_type == DataType::Boolean);
            parts.extend((!is_condition && part.any_column_refs()).then_some(part));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    // A cast or a division may fail on a row that the sample lacks, and the query's guards would not protect a build.
    let is_trusted = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => binary.left.try_as_col().is_some() && binary.right.as_literal().is_some(),
        _ => matches!(part, Expr::ScalarFunction(_)),
    };
    parts
        .into_iter()
        .rev()
        .unique()
        .take(MAX_POSSIBLE_KEYS)
        .filter(|part| cannot_fail(part, &request.schema, is_trusted))
        .collect()
}

/// The terms that the filter constrains, most selective first. Where the prover can bound a column through a function,
/// the column is the term.
pub(super) fn terms(request: &BoundRequest, sample: &mut Sample, props: &ExecutionProps) -> Vec<Term> {
    let mut premise = Premise::new(request.filters(), &request.schema, props);
    let mut terms: Vec<Term> = Vec::new();
    for expr in possible_keys(request) {
        let set = premise.values_of(expr);
        if set.is_all() || terms.iter().any(|inner| contains(expr, &inner.expr)) {
            continue;
        }
        let Some(keys) = sample.values_of(expr) else {
            continue;
        };
        let values = count_values(&set);
        let hits = keys.iter().filter(|key| set.contains(key)).count();
        let rare = || {
            sample.estimate_rare_key_rows(keys.iter().filter(|key| **key != Value::Null)) * values.unwrap_or(1) as f64
        };
        let rows = sample.estimate_rows(hits, rare);
        if rows <= MAX_KEY_SELECTIVITY * sample.table_rows {
            terms.push(Term { expr: expr.clone(), values, rows });
        }
    }
    terms.sort_by(|a, b| a.rows.total_cmp(&b.rows));
    terms
}
