//! Turns the sets that a search found into one readable counterexample.

use datafusion::arrow::datatypes::i256;
use datafusion::logical_expr::{Operator, binary_expr};

use super::implication::{Counterexample, Implication};
use super::search::Candidates;
use super::terms::{Subject, Term, Terms};
use crate::key::{KeyType, Value, ValueSet};

/// Picks a row from `candidates`. It refutes the implication only if its computed terms really have the values that the
/// search assumed. Otherwise the implication is merely not proved.
pub(super) fn verdict(terms: &Terms, candidates: &Candidates) -> Implication {
    let values: Vec<_> = terms.all.iter().zip(candidates).map(|(term, set)| pick(term, set)).collect();
    let narrowed = || (0..values.len()).filter(|&id| *candidates[id] != terms.all[id].domain());
    let (mut columns, computed): (Vec<_>, Vec<_>) = narrowed().partition(|&id| terms.all[id].column_name().is_some());
    let is_real = |&id: &usize| {
        let value = terms.evaluate(id, |input| Some(values[input].clone()));
        value.is_some_and(|value| candidates[id].contains(&value))
    };
    let describe = |&id: &usize| {
        let term = &terms.all[id];
        match term.subject {
            Subject::Value(expr) => Some((expr.clone(), values[id].to_scalar(&term.data_type)?)),
            Subject::Order(left, right) => {
                let op = match values[id].cmp(&Value::int(0)) {
                    std::cmp::Ordering::Less => Operator::Lt,
                    std::cmp::Ordering::Equal => Operator::Eq,
                    std::cmp::Ordering::Greater => Operator::Gt,
                };
                Some((binary_expr(left.clone(), op, right.clone()), true.into()))
            }
        }
    };
    if computed.iter().all(is_real) {
        columns.extend(computed.iter().flat_map(|&id| terms.all[id].inputs.iter().flatten()));
        columns.sort_unstable();
        columns.dedup();
        if let Some(values) = columns.iter().map(describe).collect() {
            return Implication::Refuted(Counterexample { values });
        }
    }
    let values = narrowed().filter_map(|id| describe(&id)).collect();
    Implication::NotProved(Counterexample { values })
}

/// Picks a member of a non-empty set: one near the query's constants, and NULL only as a last resort.
fn pick(term: &Term, set: &ValueSet) -> Value<'static> {
    let domain = term.key_type.domain();
    let present = set.intersect(&domain);
    let is_limit = |edge: &Value| domain.ranges().any(|(start, end)| start == edge || end == Some(edge));
    let mut readable = present.ranges().flat_map(|(start, end)| match (start, end) {
        // A start that ends in a zero byte stands for "just above".
        (Value::Bytes(start), _) => match start.strip_suffix(&[0]).or(start.is_empty().then_some(&[])) {
            Some(below) => vec![Value::bytes([below, b"a"].concat())],
            None => vec![Value::bytes(start.as_ref())],
        },
        (Value::Int(_), Some(end @ Value::Int(after))) => {
            let near = [(start, start.clone()), (end, Value::Int(*after - i256::ONE))];
            let near = near.into_iter().filter(|(edge, _)| !is_limit(edge));
            near.map(|(_, value)| value).chain([Value::int(0)]).collect()
        }
        _ => Vec::new(),
    });
    let fits = |value: &Value| {
        present.contains(value) && (term.key_type != KeyType::Binary || value.to_scalar(&term.data_type).is_some())
    };
    let first = || present.ranges().next().map(|(start, _)| start.clone());
    readable.find(fits).or_else(first).unwrap_or(Value::Null)
}
