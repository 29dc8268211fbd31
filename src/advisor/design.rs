//! Enumerates the indexes that might serve one slow scan.

use std::collections::BTreeSet;

use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::sample::Sample;
use super::slow_scan::SlowScan;
use super::terms::{Term, possible_keys, terms};
use crate::definition::Definition;
use crate::kind::{TokenFilter, find_kind, token_kind_names};
use crate::predicate::{conjoin, contains};
use crate::scan::BoundRequest;

const MAX_KEYS: usize = 3;
const MAX_INCLUDED: usize = 4;
/// A partial index's predicate may pass at most this share of the rows, and test only low-cardinality columns.
const MAX_PREDICATE_SELECTIVITY: f64 = 0.2;
const MAX_CATEGORIES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Design {
    pub kind: &'static str,
    pub keys: Vec<Expr>,
    /// Whether the index must keep ranges of the leading key together.
    pub is_btree: bool,
    pub include: BTreeSet<String>,
    pub predicate: Option<Expr>,
}

/// The columns that some design for `request` may store or test.
pub(super) fn columns_to_sample(request: &BoundRequest) -> BTreeSet<usize> {
    let mut columns =
        request.columns_in(request.row_filters.iter().chain(request.hints.order.iter().map(|sort| &sort.expr)));
    if request.columns.len() <= MAX_KEYS + MAX_INCLUDED {
        columns.extend(&request.columns);
    }
    columns
}

pub(super) fn designs(scan: &SlowScan, sample: &mut Sample, props: &ExecutionProps) -> Vec<Design> {
    let request = &scan.what_if.request;
    let terms = terms(request, sample, props);
    let suitable = scan.constant_filters.iter().filter(|filter| suits_partial_index(filter, request, sample));
    let predicate = conjoin(suitable.cloned());
    let mut designs = token_designs(request, &terms);
    for predicate in [None, predicate].into_iter().dedup() {
        let is_in_predicate =
            |term: &&Term| predicate.as_ref().is_some_and(|predicate| contains(predicate, &term.expr));
        for plain in ordered_designs(request, &terms.iter().filter(|term| !is_in_predicate(term)).collect_vec()) {
            if !sample.is_sorted_by(&plain.keys[0]) {
                let plain = Design { predicate: predicate.clone(), ..plain };
                designs.extend(plain.covering(request));
                designs.push(plain);
            }
        }
    }
    designs.into_iter().unique().collect()
}

/// Whether `condition` selects a small, stable class of rows, as a status does. A date does not: it changes daily.
fn suits_partial_index(condition: &Expr, request: &BoundRequest, sample: &mut Sample) -> bool {
    let mut is_a_category = |column: Expr| {
        column.get_type(&request.schema).is_ok_and(|data_type| !data_type.is_temporal())
            && sample
                .values_of(&column)
                .is_some_and(|values| values.iter().sorted_unstable().dedup().count() <= MAX_CATEGORIES)
    };
    let tests_a_class = matches!(condition, Expr::IsNull(_) | Expr::IsNotNull(_))
        || condition.column_refs().into_iter().all(|column| is_a_category(column.clone().into()));
    let is_small = |passing: Vec<bool>| {
        passing.iter().filter(|passes| **passes).count() as f64 <= MAX_PREDICATE_SELECTIVITY * passing.len() as f64
    };
    tests_a_class && sample.passing(condition).is_some_and(is_small)
}

/// Designs ordered indexes. Keys with listed values come first, and then a key with a range, or the sort key.
fn ordered_designs(request: &BoundRequest, terms: &[&Term]) -> Vec<Design> {
    let (listed, ranged): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(|term| term.values.is_some());
    let design = |leading: &[&Term], last: Option<&Expr>| {
        let keys = leading.iter().map(|term| &term.expr).chain(last).unique().cloned().collect();
        Design { is_btree: leading.is_empty(), ..Design::plain(Definition::ORDERED, keys) }
    };
    let mut designs = (1..=listed.len().min(MAX_KEYS)).map(|count| design(&listed[..count], None)).collect_vec();
    if let Some(range) = ranged.first() {
        designs.extend((0..=listed.len().min(MAX_KEYS - 1)).map(|count| design(&listed[..count], Some(&range.expr))));
    }
    if let Some(sort) = request.hints.order.first() {
        let pinned = listed.into_iter().filter(|term| term.values == Some(1)).take(MAX_KEYS - 1).collect_vec();
        designs.push(design(&pinned, Some(&sort.expr)));
    }
    designs
}

/// Designs a token index for each expression that no ordered index could search.
fn token_designs(request: &BoundRequest, terms: &[Term]) -> Vec<Design> {
    let mut designs: Vec<Design> = Vec::new();
    for (subject, kind) in possible_keys(request).into_iter().cartesian_product(token_kind_names().collect_vec()) {
        let Some(tokenizer) = find_kind(kind).ok().and_then(|kind| kind.tokenizer()) else {
            continue;
        };
        let yields_tokens =
            |filter| !TokenFilter::of(filter, subject, tokenizer, &request.schema).token_query.matches_all();
        let mut taken = terms.iter().map(|term| &term.expr).chain(designs.iter().flat_map(|design| &design.keys));
        if !taken.any(|inner| contains(subject, inner))
            && subject.get_type(&request.schema).is_ok_and(|data_type| tokenizer.check_type(&data_type).is_ok())
            && request.row_filters.iter().any(yields_tokens)
        {
            designs.push(Design::plain(kind, vec![subject.clone()]));
        }
    }
    designs
}

impl Design {
    fn plain(kind: &'static str, keys: Vec<Expr>) -> Self {
        Self { kind, keys, is_btree: false, include: BTreeSet::new(), predicate: None }
    }

    /// Adds the other columns that `request` needs as included columns, if they are few. It copies a whole table only
    /// if those are of fixed width.
    fn covering(&self, request: &BoundRequest) -> Option<Self> {
        let is_answered = |filter: &&Expr| {
            self.predicate.as_ref().is_some_and(|predicate| contains(predicate, filter))
                || self.keys.iter().any(|key| contains(filter, key) && key.column_refs() == filter.column_refs())
        };
        let tested = request.row_filters.iter().filter(|filter| !is_answered(filter)).cloned().collect_vec();
        let needed = request.columns_with(&tested);
        let names = needed.iter().map(|column| request.schema.field(*column).name());
        let include: BTreeSet<_> = names.filter(|name| !self.has_key_column(name)).cloned().collect();
        let copies_the_table =
            self.predicate.is_none() && include.len() + self.keys.len() >= request.schema.fields().len();
        let mut included = request.schema.fields().iter().filter(|field| include.contains(field.name()));
        let is_too_large = copies_the_table && included.any(|field| !field.data_type().is_primitive());
        ((1..=MAX_INCLUDED).contains(&include.len()) && !is_too_large).then(|| Self { include, ..self.clone() })
    }

    fn has_key_column(&self, column: &str) -> bool {
        self.keys.iter().filter_map(Expr::try_as_col).any(|key| key.name == column)
    }

    /// Merges two designs into one that does the work of both, if they have the same leading key.
    pub fn merged(&self, other: &Self) -> Option<Self> {
        if self.kind != other.kind || self.keys[0] != other.keys[0] {
            return None;
        }
        let predicate = self.predicate.clone().filter(|_| self.predicate == other.predicate);
        let keys = if other.keys.starts_with(&self.keys) { &other.keys } else { &self.keys }.clone();
        // A key or predicate that the merged index drops must be tested on its entries, so its columns are included.
        let both = [self, other].into_iter().flat_map(|design| design.keys.iter().chain(&design.predicate));
        let lost = both.filter(|expr| !keys.contains(expr) && predicate.as_ref() != Some(expr));
        let lost = lost.flat_map(Expr::column_refs).map(|column| column.name.clone()).collect_vec();
        let mut merged = Self { keys, predicate, is_btree: self.is_btree || other.is_btree, ..self.clone() };
        let include = self.include.iter().chain(&other.include).chain(&lost);
        merged.include = include.filter(|name| !merged.has_key_column(name)).cloned().collect();
        (merged.include.len() <= 2 * MAX_INCLUDED).then_some(merged)
    }
}
