//! The indexes that are worth weighing for one need.

use std::collections::BTreeSet;

use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::Need;
use super::sample::Sample;
use super::terms::{Term, contains, subjects, terms};
use crate::definition::Definition;
use crate::kind::{Reading, kind_named, named_kinds};
use crate::predicate::conjoin;
use crate::scan::BoundRequest;

const MOST_KEYS: usize = 3;
const MOST_INCLUDED: usize = 4;
/// A predicate must leave no more of the rows, and test only columns with so few values.
const LOOSEST_PREDICATE: f64 = 0.2;
const MOST_CATEGORIES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Design {
    pub kind: &'static str,
    pub keys: Vec<Expr>,
    /// Whether it must keep the leading key's ranges together.
    pub is_btree: bool,
    pub include: BTreeSet<String>,
    pub predicate: Option<Expr>,
}

/// Those that some design for `request` may store or test.
pub(super) fn columns_to_sample(request: &BoundRequest) -> BTreeSet<usize> {
    let mut columns =
        request.columns_in(request.row_filters.iter().chain(request.hints.order.iter().map(|sort| &sort.expr)));
    if request.columns.len() <= MOST_KEYS + MOST_INCLUDED {
        columns.extend(&request.columns);
    }
    columns
}

pub(super) fn designs(need: &Need, sample: &mut Sample, props: &ExecutionProps) -> Vec<Design> {
    let request = &need.what_if.request;
    let terms = terms(request, sample, props);
    let predicate =
        conjoin(need.constant.iter().filter(|own| suits_a_predicate(own, request, sample)).cloned().collect_vec());
    let mut designs = searches(request, &terms);
    for predicate in [None, predicate].into_iter().dedup() {
        let is_settled = |term: &&Term| predicate.as_ref().is_some_and(|own| contains(own, &term.expr));
        for plain in ordered(request, &terms.iter().filter(|term| !is_settled(term)).collect_vec()) {
            if !sample.is_sorted_by(&plain.keys[0]) {
                let plain = Design { predicate: predicate.clone(), ..plain };
                designs.extend(plain.covering(request));
                designs.push(plain);
            }
        }
    }
    designs.into_iter().unique().collect()
}

/// Whether `condition` picks out a small class of rows, as a status does. A date is no class: tomorrow's is another.
fn suits_a_predicate(condition: &Expr, request: &BoundRequest, sample: &mut Sample) -> bool {
    let mut is_a_category = |column: Expr| {
        column.get_type(&request.schema).is_ok_and(|own| !own.is_temporal())
            && sample
                .values_of(&column)
                .is_some_and(|values| values.iter().sorted_unstable().dedup().count() <= MOST_CATEGORIES)
    };
    let tests_a_class = matches!(condition, Expr::IsNull(_) | Expr::IsNotNull(_))
        || condition.column_refs().into_iter().all(|column| is_a_category(column.clone().into()));
    let is_small = |passing: Vec<bool>| {
        passing.iter().filter(|passes| **passes).count() as f64 <= LOOSEST_PREDICATE * passing.len() as f64
    };
    tests_a_class && sample.passing(condition).is_some_and(is_small)
}

/// Keys with listed values come first, and then one with a range, or the one that gives the order.
fn ordered(request: &BoundRequest, terms: &[&Term]) -> Vec<Design> {
    let (listed, ranged): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(|term| term.values.is_some());
    let design = |leading: &[&Term], last: Option<&Expr>| Design {
        kind: Definition::ORDERED,
        keys: leading.iter().map(|term| &term.expr).chain(last).unique().cloned().collect(),
        is_btree: leading.is_empty(),
        include: BTreeSet::new(),
        predicate: None,
    };
    let mut designs = (1..=listed.len().min(MOST_KEYS)).map(|count| design(&listed[..count], None)).collect_vec();
    if let Some(range) = ranged.first() {
        designs.extend((0..=listed.len().min(MOST_KEYS - 1)).map(|count| design(&listed[..count], Some(&range.expr))));
    }
    if let Some(sort) = request.hints.order.first() {
        let pinned = listed.into_iter().filter(|term| term.values == Some(1)).take(MOST_KEYS - 1).collect_vec();
        designs.push(design(&pinned, Some(&sort.expr)));
    }
    designs
}

/// An index of tokens for each subject that no ordered index could search.
fn searches(request: &BoundRequest, terms: &[Term]) -> Vec<Design> {
    let mut designs: Vec<Design> = Vec::new();
    for (subject, kind) in subjects(request).into_iter().cartesian_product(named_kinds().collect_vec()) {
        let Some(tokenizer) = kind_named(kind).ok().and_then(|kind| kind.tokenizer()) else {
            continue;
        };
        let demands = |filter| !Reading::of(filter, subject, tokenizer, &request.schema).demand.is_nothing();
        let mut taken = terms.iter().map(|term| &term.expr).chain(designs.iter().flat_map(|design| &design.keys));
        if !taken.any(|inner| contains(subject, inner))
            && subject.get_type(&request.schema).is_ok_and(|own| tokenizer.check_type(&own).is_ok())
            && request.row_filters.iter().any(demands)
        {
            designs.push(Design {
                kind,
                keys: vec![subject.clone()],
                is_btree: false,
                include: BTreeSet::new(),
                predicate: None,
            });
        }
    }
    designs
}

impl Design {
    /// The same with the other columns that `request` needs, if they are few and not the whole table.
    fn covering(&self, request: &BoundRequest) -> Option<Self> {
        let is_answered = |filter: &&Expr| {
            self.predicate.as_ref().is_some_and(|own| contains(own, filter))
                || self.keys.iter().any(|key| contains(filter, key) && key.column_refs() == filter.column_refs())
        };
        let tested = request.row_filters.iter().filter(|filter| !is_answered(filter)).cloned().collect_vec();
        let needed = request.columns_with(&tested);
        let names = needed.iter().map(|column| request.schema.field(*column).name());
        let include: BTreeSet<_> = names.filter(|name| !self.has_the_key(name)).cloned().collect();
        let copies_the_table =
            self.predicate.is_none() && include.len() + self.keys.len() >= request.schema.fields().len();
        ((1..=MOST_INCLUDED).contains(&include.len()) && !copies_the_table).then(|| Self { include, ..self.clone() })
    }

    fn has_the_key(&self, column: &str) -> bool {
        self.keys.iter().filter_map(Expr::try_as_col).any(|key| key.name == column)
    }

    /// One index that does the work of both, if they begin with the same key.
    pub fn merged(&self, other: &Self) -> Option<Self> {
        if self.kind != other.kind || self.keys[0] != other.keys[0] {
            return None;
        }
        let predicate = self.predicate.clone().filter(|_| self.predicate == other.predicate);
        let keys = if other.keys.starts_with(&self.keys) { &other.keys } else { &self.keys }.clone();
        // What either had as a key or a predicate, and the one has not, it tests on its entries.
        let both = [self, other].into_iter().flat_map(|own| own.keys.iter().chain(&own.predicate));
        let lost = both.filter(|own| !keys.contains(own) && predicate.as_ref() != Some(own));
        let lost = lost.flat_map(Expr::column_refs).map(|column| column.name.clone()).collect_vec();
        let mut merged = Self { keys, predicate, is_btree: self.is_btree || other.is_btree, ..self.clone() };
        let include = self.include.iter().chain(&other.include).chain(&lost);
        merged.include = include.filter(|name| !merged.has_the_key(name)).cloned().collect();
        (merged.include.len() <= 2 * MOST_INCLUDED).then_some(merged)
    }
}
