//! Proves what follows from a filter being TRUE.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};

use super::expr::{coerced_filter, find_mutable_part, operands};
use super::formula::Formula;
use super::implication::Implication;
use super::lower::{Lowering, Truth};
use super::search::{Candidates, OverBudget, Search};
use super::terms::{Subject, TermId, Terms};
use super::witness;
use crate::key::ValueSet;

/// The most values of a column on which an expression key is evaluated, to derive the key's values.
const MAX_DERIVED_KEYS: usize = 32;

/// Conditions that are all TRUE, lowered once for the many questions that planning asks.
#[derive(Debug)]
pub(crate) struct Premise<'a> {
    conjuncts: Vec<&'a Expr>,
    terms: Terms<'a>,
    formula: Formula,
    is_partial: bool,
}

impl<'a> Premise<'a> {
    pub fn new(
        conditions: impl IntoIterator<Item = &'a Expr>,
        schema: &'a DFSchema,
        props: &'a ExecutionProps,
    ) -> Self {
        let conjuncts: Vec<_> =
            conditions.into_iter().flat_map(|condition| operands(condition, Operator::And)).collect();
        let mut terms = Terms::new(schema, props);
        let mut lowering = Lowering::new(&mut terms);
        let formula = Formula::all(conjuncts.iter().map(|conjunct| lowering.lower(conjunct, Truth::TRUE)));
        Self { is_partial: lowering.gave_up, conjuncts, terms, formula }
    }

    /// Whether `predicate` is proved TRUE. Unlike [`Self::implication`], this builds no counterexample.
    pub fn proves(&mut self, predicate: &'a Expr) -> bool {
        matches!(self.find_counterexample(predicate), Ok(None))
    }

    pub fn implication(&mut self, predicate: &'a Expr) -> Implication {
        match self.find_counterexample(predicate) {
            Ok(None) => Implication::Proved,
            Ok(Some(candidates)) => witness::verdict(&self.terms, &candidates),
            Err(OverBudget) => Implication::TooComplex,
        }
    }

    fn find_counterexample(&mut self, predicate: &'a Expr) -> Result<Option<Candidates>, OverBudget> {
        // A condition that the filter repeats word for word needs no proof, however hard it is.
        const MAX_COMPARED: usize = 64;
        let is_stated = |part: &Expr| {
            self.conjuncts.iter().take(MAX_COMPARED).any(|conjunct| *conjunct == part)
                && find_mutable_part(part).is_none()
        };
        let mut parts = operands(predicate, Operator::And);
        parts.retain(|part| !is_stated(part));
        if parts.is_empty() {
            return Ok(None);
        }
        let mut lowering = Lowering::new(&mut self.terms);
        let goal = Formula::any(parts.into_iter().map(|part| lowering.lower(part, Truth::TRUE.others())));
        let is_partial = self.is_partial || lowering.gave_up;
        match Search::run(&self.terms, &self.formula, &goal)? {
            Some(_) if is_partial => Err(OverBudget),
            found => Ok(found),
        }
    }

    /// A set that holds the value of `key` on every row that passes. It is `ValueSet::all()` if
    /// the conditions say nothing about the key.
    pub fn values_of(&mut self, key: &'a Expr) -> ValueSet {
        let Some(data_type) = self.terms.type_of(key) else {
            return ValueSet::all();
        };
        let id = self.terms.intern(Subject::Value(key), data_type);
        let stated = self.stated_values(id);
        match self.derived_values(id) {
            Some(derived) => stated.intersect(&derived),
            None => stated,
        }
    }

    /// Splits `sets`, the values of `keys`, into ascending parts that together cover fewer composite keys. Under
    /// `(a, b) > (1, 5)`, the rows with the lowest `a` have only the higher `b`. Empty if nothing is gained.
    pub fn split_key_sets(&self, keys: &'a [Expr], sets: &[ValueSet]) -> Vec<Vec<ValueSet>> {
        if keys.len() < 2 || !self.formula.has_disjunction() {
            return Vec::new();
        }
        let terms: Vec<_> = keys.iter().map_while(|key| self.terms.find(Subject::Value(key))).collect();
        self.split_at_ends(&self.formula, &terms, sets).unwrap_or_default()
    }

    /// Splits off the lowest and highest value of the first term. `sets` begins with one set for each of `terms`.
    /// `None` if nothing is gained.
    fn split_at_ends(&self, formula: &Formula, terms: &[TermId], sets: &[ValueSet]) -> Option<Vec<Vec<ValueSet>>> {
        let (&[first, second, ..], [first_set, later @ ..]) = (terms, sets) else {
            return None;
        };
        let part = |first_set: ValueSet, later: &[ValueSet]| [&[first_set], later].concat();
        let mut middle = first_set.clone();
        let mut at_ends = [Vec::new(), Vec::new()];
        for (value, parts) in [first_set.lowest(), first_set.highest()].into_iter().zip(&mut at_ends) {
            let Some(value) = value.filter(|value| middle.contains(value)) else {
                continue;
            };
            let given = formula.substitute(first, &value);
            let narrowed = part(later[0].intersect(&given.values_of(second)), &later[1..]);
            let split = self.split_at_ends(&given, &terms[1..], &narrowed);
            if let Some(split) = split.or_else(|| (narrowed != later).then(|| vec![narrowed])) {
                let only = self.terms.all[first].key_type.only(value);
                middle = middle.minus(&only);
                *parts = split.iter().map(|later| part(only.clone(), later)).collect();
            }
        }
        let [lowest, highest] = at_ends;
        (middle != *first_set).then(|| [lowest, vec![part(middle, later)], highest].concat())
    }

    fn stated_values(&self, id: TermId) -> ValueSet {
        let term = &self.terms.all[id];
        let values = self.formula.values_of(id);
        if values.is_all() || term.domain().is_subset(&values) {
            ValueSet::all()
        } else if term.data_type.is_decimal() {
            // A file can hold more digits than its type declares, and a scan would return them.
            values
        } else {
            values.intersect(&term.domain())
        }
    }

    /// Derives the values of a computed term from its column's: `email = 'Al@x'` gives the value of `lower(email)`.
    fn derived_values(&self, id: TermId) -> Option<ValueSet> {
        let term = &self.terms.all[id];
        let [input] = term.inputs.as_ref()?[..] else {
            return None;
        };
        let arguments = self.stated_values(input).members(MAX_DERIVED_KEYS)?;
        let results = arguments.into_iter().map(|argument| self.terms.evaluate(id, |_| Some(argument.clone())));
        Some(term.key_type.set_of(results.collect::<Option<Vec<_>>>()?))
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
/// let above_four = col("n").gt(lit(4));
/// let from_five = col("n").gt_eq(lit(5));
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
    let schema = DFSchema::try_from(schema.clone())?;
    let filter = coerced_filter(filter, &schema)?;
    let predicate = coerced_filter(predicate, &schema)?;
    Ok(Premise::new([&filter], &schema, &ExecutionProps::new()).implication(&predicate))
}
