//! What a filter narrows, and by how much.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::sample::Sample;
use crate::key::{Value, ValueSet};
use crate::predicate::{Premise, cannot_fail};
use crate::scan::BoundRequest;

const MOST_SUBJECTS: usize = 32;
/// A longer list of values is taken for a range.
const LONGEST_LIST: usize = 10_000;
/// A key that leaves more of the rows is of no use, even behind another.
const LOOSEST_SHARE: f64 = 0.5;

/// An expression that could be a key.
#[derive(Debug, Clone)]
pub(super) struct Term {
    pub expr: Expr,
    /// How many values the filter leaves it, unless they are a range.
    pub values: Option<usize>,
    rows: f64,
}

pub(super) fn count_values(set: &ValueSet) -> Option<usize> {
    // A short range of integers has few members too, but the next query's may be longer.
    set.members(LONGEST_LIST).map(|members| members.len()).filter(|count| *count <= 4 * set.ranges().count())
}

/// The columns of `request`'s row filters, and what those compute from them, inner parts first.
pub(super) fn subjects(request: &BoundRequest) -> Vec<&Expr> {
    let mut parts = Vec::new();
    for filter in &request.row_filters {
        let _ = filter.apply(|part| {
            let is_a_test =
                part.try_as_col().is_none() && part.get_type(&request.schema).is_ok_and(|own| own == DataType::Boolean);
            parts.extend((!is_a_test && part.any_column_refs()).then_some(part));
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
        .take(MOST_SUBJECTS)
        .filter(|part| cannot_fail(part, &request.schema, is_trusted))
        .collect()
}

pub(super) fn contains(expr: &Expr, part: &Expr) -> bool {
    expr.exists(|own| Ok(own == part)).unwrap_or(false)
}

/// The most selective first. Where the prover can narrow a column through a function, the column is the term.
pub(super) fn terms(request: &BoundRequest, sample: &mut Sample, props: &ExecutionProps) -> Vec<Term> {
    let mut premise = Premise::new(request.filters(), &request.schema, props);
    let mut terms: Vec<Term> = Vec::new();
    for expr in subjects(request) {
        let set = premise.values_of(expr);
        if set.is_all() || terms.iter().any(|inner| contains(expr, &inner.expr)) {
            continue;
        }
        let Some(keys) = sample.values_of(expr) else {
            continue;
        };
        let values = count_values(&set);
        let hits = keys.iter().filter(|key| set.contains(key)).count();
        let rare =
            || sample.rows_of_a_rare_key(keys.iter().filter(|key| **key != Value::Null)) * values.unwrap_or(1) as f64;
        let rows = sample.rows_for(hits, rare);
        if rows <= LOOSEST_SHARE * sample.table_rows {
            terms.push(Term { expr: expr.clone(), values, rows });
        }
    }
    terms.sort_by(|a, b| a.rows.total_cmp(&b.rows));
    terms
}
