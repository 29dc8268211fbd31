//! A search of one index.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::matches::Matches;
use super::parameters::{Bindings, KeyParameters};
use crate::key::{KeyRange, ValueSet};
use crate::runtime::OpenIndex;
use crate::store::{Grouping, Segment, SegmentRead};

/// Up to this many consecutive keys are looked up one by one, even if that reads every group.
pub(crate) const WIDEST_KEY_RUN: usize = 16;

/// The keys to search for in one index, and the files whose entries are wanted.
#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub index: Arc<OpenIndex>,
    /// The files whose entries are wanted: covered, present, and in a wanted partition.
    pub files: RoaringBitmap,
    /// For each key, a set that holds every wanted value. Floats and `LIKE` give supersets, so the query's own
    /// conditions are still applied.
    pub key_sets: Vec<ValueSet>,
    /// If not empty, every wanted entry also lies in one of these, which ascend and have a set for each key.
    pub parts: Vec<Vec<ValueSet>>,
    /// The conditions that entries can answer, on the entry's columns.
    pub entry_filters: Arc<[Expr]>,
    pub first: Option<FirstEntries>,
    /// The result of searching a token index. The key's set then holds the tokens that were searched for.
    pub matches: Option<Arc<Matches>>,
    /// Whether it [reads few blocks](super::Sizes::is_brief). These are cached, and all read before any entry is returned.
    pub is_brief: bool,
    /// Set in a cached plan. Conditions that the key search answers exactly are then not among `entry_filters`.
    pub parameters: Option<Arc<KeyParameters>>,
}

/// A limit: the lookup may stop after `count` entries.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FirstEntries {
    pub count: usize,
    /// `None` if any entries will do.
    pub order: Option<KeyOrder>,
    /// Whether an entry counts only if its row passes a residual.
    pub counts_after_residual: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyOrder {
    /// The position of the key to sort by.
    pub key: usize,
    pub options: SortOptions,
    /// Set if the query goes on to sort by the next key, in the same direction.
    pub second: Option<SortOptions>,
    pub stop: Stop,
}

/// Where an ordered read ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stop {
    #[default]
    AtCount,
    /// After the entries that tie with the last, since the query goes on to sort by something else.
    AfterTies,
    /// After all the entries of so many distinct keys, since the query groups them.
    AfterKeys,
}

impl KeyOrder {
    pub fn keys(self) -> Range<usize> {
        self.key..self.key + 1 + usize::from(self.second.is_some())
    }

    pub(super) fn by_one_key(self) -> Self {
        Self { second: None, stop: if self.second.is_some() { Stop::AfterTies } else { self.stop }, ..self }
    }
}

impl Lookup {
    /// Returns this lookup with one key restricted to `values`.
    pub fn narrowed(&self, key: usize, values: &ValueSet) -> Self {
        let mut narrowed = self.clone();
        narrowed.key_sets[key] = self.key_sets[key].intersect(values);
        narrowed
    }

    /// Returns this lookup for another run. `None` if its keys no longer give the order that it was planned for.
    pub fn bind(&self, bindings: Bindings) -> Option<Self> {
        let key_sets = match &self.parameters {
            Some(parameters) => parameters.key_sets(&self.index.bound.key_types, bindings.values)?,
            None => self.key_sets.clone(),
        };
        let constant_keys = self.first.and_then(|first| first.order).map_or(0, |order| order.key);
        key_sets[..constant_keys].iter().all(|set| set.members(1).is_some()).then(|| Self {
            index: self.index.clone(),
            files: bindings.files.unwrap_or(&self.files).clone(),
            key_sets,
            parts: self.parts.clone(),
            entry_filters: self.entry_filters.clone(),
            first: self.first.map(|first| FirstEntries { count: bindings.limit.unwrap_or(first.count), ..first }),
            matches: self.matches.clone(),
            is_brief: self.is_brief,
            parameters: self.parameters.clone(),
        })
    }

    /// Returns this lookup with its sort direction reversed.
    pub fn reversed(&self) -> Self {
        let mut reversed = self.clone();
        if let Some(order) = reversed.first.as_mut().and_then(|first| first.order.as_mut()) {
            order.options.descending ^= true;
        }
        reversed
    }

    /// Splits the lookup into NULL and non-NULL keys, in `order`. Segments store NULLs first, whichever end the query
    /// wants them at.
    pub(super) fn split_by_nullness(&self, order: KeyOrder) -> [Self; 2] {
        let key_type = self.index.bound.key_types[order.key];
        let mut parts = [key_type.null(), key_type.not_null()];
        if !order.options.nulls_first {
            parts.reverse();
        }
        parts.map(|part| self.narrowed(order.key, &part))
    }

    pub fn reads(&self) -> Vec<SegmentRead> {
        let manifest = &self.index.manifest;
        let widest = match manifest.grouping {
            Grouping::KeyHash(groups) => WIDEST_KEY_RUN.max(groups as usize),
            _ => WIDEST_KEY_RUN,
        };
        let of_part = |part: &Vec<ValueSet>| {
            let sets = part.iter().zip(&self.key_sets).map(|(set, whole)| set.intersect(whole)).collect_vec();
            KeyRange::covering(&sets, widest)
        };
        let ranges = match self.parts.is_empty() {
            true => KeyRange::covering(&self.key_sets, widest),
            false => self.parts.iter().flat_map(of_part).collect(),
        };
        let mut reads = manifest.grouping.route(&self.index.bound, &manifest.segments, ranges);
        if manifest.grouping == Grouping::SourceFile {
            let is_wanted = |segment: &Segment| segment.is_in_memory() || self.files.contains(segment.group);
            reads.retain(|read| is_wanted(&manifest.segments[read.segment]));
        }
        reads
    }

    /// About how many adjacent rows the lookup finds at a time.
    pub fn granule_rows(&self) -> usize {
        self.matches.as_ref().map_or(1, |matches| matches.rows.div_ceil(matches.granules.max(1)).max(1) as usize)
    }

    /// How many of `reads` follow another in the same group. A segment in memory is in every group.
    pub(super) fn count_deltas(&self, reads: &[SegmentRead]) -> usize {
        let group_of = |read: &SegmentRead| self.index.manifest.segments[read.segment].group;
        reads.array_windows().filter(|[a, b]| [group_of(a), Segment::ALL_GROUPS].contains(&group_of(b))).count()
    }

    /// Whether an older writer, which could misnumber rows, indexed some of the lookup's files.
    pub(super) fn may_misnumber(&self) -> bool {
        let files = if self.has_variable_files() { &self.index.live_files } else { &self.files };
        files.min().is_some_and(|file| self.index.manifest.may_misnumber(file))
    }

    fn has_variable_files(&self) -> bool {
        self.parameters.as_ref().is_some_and(|parameters| parameters.has_variable_files)
    }

    /// Whether the index stores entries of files that are gone or not wanted.
    pub(super) fn has_unwanted_files(&self) -> bool {
        self.index.has_dead_entries() || self.has_variable_files() || self.files != self.index.live_files
    }
}
