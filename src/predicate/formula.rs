//! The normal form: ANDs and ORs, with no negation, over set membership.

use std::collections::BTreeMap;

use super::terms::TermId;
use crate::key::{Value, ValueSet};

#[derive(Debug, Clone)]
pub(super) enum Formula {
    In(TermId, ValueSet),
    And(Vec<Formula>),
    Or(Vec<Formula>),
}

impl Formula {
    pub const TRUE: Self = Self::And(Vec::new());
    pub const FALSE: Self = Self::Or(Vec::new());

    pub fn constant(holds: bool) -> Self {
        if holds { Self::TRUE } else { Self::FALSE }
    }

    pub fn member(term: TermId, set: ValueSet) -> Self {
        match set.is_empty() || set.is_all() {
            true => Self::constant(set.is_all()),
            false => Self::In(term, set),
        }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(true, parts)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(false, parts)
    }

    /// Flattens the parts and merges those on one term, so `a = 1 OR a = 2` needs no case split.
    pub fn join(is_and: bool, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut pending: Vec<_> = parts.into_iter().collect();
        let mut sets: BTreeMap<TermId, Vec<ValueSet>> = BTreeMap::new();
        let mut nested = Vec::new();
        while let Some(part) = pending.pop() {
            match part {
                Self::In(term, set) => sets.entry(term).or_default().push(set),
                Self::And(inner) if is_and => pending.extend(inner),
                Self::Or(inner) if !is_and => pending.extend(inner),
                Self::And(inner) | Self::Or(inner) if inner.is_empty() => return Self::constant(!is_and),
                other => nested.push(other),
            }
        }
        let mut joined = Vec::with_capacity(sets.len() + nested.len());
        for (term, sets) in sets {
            let set = match is_and || sets.len() == 1 {
                true => ValueSet::intersection_of(sets),
                false => ValueSet::union_of(&sets),
            };
            if (is_and && set.is_empty()) || (!is_and && set.is_all()) {
                return Self::constant(!is_and);
            }
            joined.push(Self::In(term, set));
        }
        joined.extend(nested);
        match joined.len() {
            1 => joined.remove(0),
            _ if is_and => Self::And(joined),
            _ => Self::Or(joined),
        }
    }

    /// A set that holds the value of `term` in every row that satisfies the formula.
    pub fn values_of(&self, term: TermId) -> ValueSet {
        let of_parts = |parts: &[Self]| parts.iter().map(|part| part.values_of(term)).collect::<Vec<_>>();
        match self {
            Self::In(tested, set) if *tested == term => set.clone(),
            Self::In(..) => ValueSet::all(),
            Self::And(parts) => ValueSet::intersection_of(of_parts(parts).into_iter().filter(|set| !set.is_all())),
            Self::Or(parts) => ValueSet::union_of(&of_parts(parts)),
        }
    }

    /// Simplifies the formula for the rows where `term` has `value`.
    pub fn substitute(&self, term: TermId, value: &Value) -> Self {
        let of_parts =
            |is_and, parts: &[Self]| Self::join(is_and, parts.iter().map(|part| part.substitute(term, value)));
        match self {
            Self::In(tested, set) if *tested == term => Self::constant(set.contains(value)),
            Self::In(..) => self.clone(),
            Self::And(parts) => of_parts(true, parts),
            Self::Or(parts) => of_parts(false, parts),
        }
    }

    pub fn has_disjunction(&self) -> bool {
        match self {
            Self::In(..) => false,
            Self::And(parts) => parts.iter().any(Self::has_disjunction),
            Self::Or(_) => true,
        }
    }

    pub fn for_each_member(&self, visit: &mut impl FnMut(TermId, &ValueSet)) {
        match self {
            Self::In(term, set) => visit(*term, set),
            Self::And(parts) | Self::Or(parts) => parts.iter().for_each(|part| part.for_each_member(visit)),
        }
    }
}
