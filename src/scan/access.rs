//! Access paths: ways to get a request's rows through one index, or a union or intersection of several.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::{Expr, ident};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::bound_request::BoundRequest;
use super::request::LimitKind;
use crate::definition::BoundIndex;
use crate::lookup::{Lookup, SMALL_LOOKUP_BLOCKS, Size, Sizes, WIDEST_KEY_RUN};
use crate::store::BLOCK_ENTRIES;

/// A lookup of at most this many rows is a point lookup, which is faster than any scan.
pub(crate) const POINT_LOOKUP_ROWS: usize = 16;
/// Fetching this many rows in granules costs as much as fetching the scattered rows of one block.
const GRANULE_ROWS_PER_BLOCK: f64 = 4_096.0;

/// What to assume about the sizes that segment directories do not show.
#[derive(Debug, Clone, Copy)]
pub(crate) enum EstimateKind {
    Expected,
    Worst,
}

/// Where the file ids and row numbers come from.
#[derive(Debug, Clone)]
pub(crate) enum RowSource {
    Lookup(Box<SizedLookup>),
    Union(Vec<RowSource>),
    Intersection(Vec<RowSource>),
}

#[derive(Debug, Clone)]
pub(crate) struct SizedLookup {
    pub lookup: Lookup,
    pub sizes: Sizes,
}

impl SizedLookup {
    pub fn size(&self, estimate_kind: EstimateKind) -> Size {
        match estimate_kind {
            EstimateKind::Expected => self.sizes.expected,
            EstimateKind::Worst => self.sizes.worst,
        }
    }

    pub fn index_name(&self) -> &str {
        self.lookup.index.bound.name()
    }
}

impl RowSource {
    pub(super) fn lookup(lookup: Lookup, sizes: Sizes) -> Self {
        Self::Lookup(Box::new(SizedLookup { lookup, sizes }))
    }

    pub fn lookups(&self) -> Vec<&SizedLookup> {
        match self {
            Self::Lookup(lookup) => vec![lookup],
            Self::Union(inputs) | Self::Intersection(inputs) => inputs.iter().flat_map(Self::lookups).collect(),
        }
    }

    /// The typical length of the runs of consecutive rows that the source returns.
    pub fn granule_rows(&self) -> usize {
        self.lookups().iter().map(|sized| sized.lookup.granule_rows()).min().unwrap_or(1)
    }

    /// The estimated number of matching rows, ignoring any limit.
    pub(super) fn matches(&self, rows: f64) -> f64 {
        match self {
            Self::Lookup(lookup) => lookup.sizes.expected.matches,
            _ => self.entries(rows, EstimateKind::Expected),
        }
    }

    /// The estimated number of rows returned from a table of `rows`. Conditions are assumed to be independent.
    pub fn entries(&self, rows: f64, estimate_kind: EstimateKind) -> f64 {
        let entries_of = |inputs: &[Self]| {
            inputs.iter().map(|input| input.entries(rows, estimate_kind)).collect::<Vec<_>>().into_iter()
        };
        match (self, estimate_kind) {
            (Self::Lookup(lookup), _) => lookup.size(estimate_kind).entries,
            (Self::Union(inputs), _) => entries_of(inputs).sum::<f64>().min(rows),
            (Self::Intersection(inputs), EstimateKind::Expected) => {
                entries_of(inputs).map(|entries| entries / rows.max(1.0)).product::<f64>() * rows
            }
            (Self::Intersection(inputs), EstimateKind::Worst) => entries_of(inputs).fold(rows, f64::min),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub source: RowSource,
    /// The files that its indexes cover. The request's other files are scanned.
    pub files: RoaringBitmap,
    /// The conditions to apply to the rows.
    pub residual: Vec<Expr>,
    /// The needed columns that entries supply, as expressions on the entry's columns.
    pub supplied: BTreeMap<usize, Expr>,
    /// The needed columns that come from the data files, or their partition folders.
    pub fetched: Vec<usize>,
    /// The residual's columns, if the lookup tests it to know when to stop.
    pub checked: Vec<usize>,
    /// The columns that its indexes restrict or are ordered by.
    pub(super) searched: BTreeSet<usize>,
    /// Whether the lookup runs in both directions, as for `min` and `max` together.
    pub reads_both_ends: bool,
}

impl Access {
    /// An access through a set of row addresses. The set has no column values and may hold extra rows, so every filter
    /// is rechecked.
    pub(super) fn from_row_set(source: RowSource, request: &BoundRequest) -> Self {
        Self::new(source, request.filters_to_apply(&request.row_filters), BTreeMap::new(), request)
    }

    pub(super) fn new(
        source: RowSource,
        residual: Vec<Expr>,
        mut supplied: BTreeMap<usize, Expr>,
        request: &BoundRequest,
    ) -> Self {
        let files = source.lookups().into_iter().map(|sized| sized.lookup.files.clone()).reduce(|a, b| a & b);
        let needed = request.columns_with(&residual);
        supplied.retain(|column, _| needed.contains(column));
        let lookups = source.lookups();
        let first = lookups.first().and_then(|sized| sized.lookup.first);
        let reads_both_ends = request.hints.limit_kind == LimitKind::BothExtremes && first.is_some();
        let checked = residual.iter().filter(|_| first.is_some_and(|first| first.counts_after_residual));
        Self {
            checked: request.columns_in(checked).into_iter().collect(),
            searched: request.columns_in(lookups.iter().flat_map(|sized| searched_exprs(&sized.lookup))),
            reads_both_ends,
            fetched: needed.into_iter().filter(|column| !supplied.contains_key(column)).collect(),
            files: files.unwrap_or_default(),
            source,
            residual,
            supplied,
        }
    }

    /// How many times the lookup runs.
    pub(super) fn passes(&self) -> f64 {
        if self.reads_both_ends { 2.0 } else { 1.0 }
    }

    /// Restricts the access to `files`.
    pub fn within(&self, files: &RoaringBitmap) -> Self {
        Self { files: &self.files & files, ..self.clone() }
    }

    /// The lookup in reverse order, if the query needs the first rows in both directions.
    pub fn reverse_direction(&self) -> Option<Self> {
        match &self.source {
            RowSource::Lookup(sized) if self.reads_both_ends => {
                Some(Self { source: RowSource::lookup(sized.lookup.reversed(), sized.sizes), ..self.clone() })
            }
            _ => None,
        }
    }

    /// The entry columns that the fetch needs: the row's address and the supplied columns. Casts are dropped, since the
    /// fetch encodes dictionaries itself, a row group at a time.
    pub fn carried_exprs(&self) -> Vec<Expr> {
        let carried = self.supplied.values().map(|expr| if let Expr::Cast(cast) = expr { &cast.expr } else { expr });
        [BoundIndex::FILE_ID, BoundIndex::ROW_NUMBER].map(ident).into_iter().chain(carried.cloned()).collect()
    }

    pub fn covers_all_files(&self, request: &BoundRequest) -> bool {
        self.files.len() as usize == request.files.positions.len()
    }

    pub fn stops_early(&self) -> bool {
        self.source.lookups().iter().any(|sized| sized.lookup.first.is_some())
    }

    /// Whether the access is certain to read at most a block or two, plus one for each unmerged refresh.
    pub(super) fn is_small(&self) -> bool {
        let blocks = |sized: &&SizedLookup| match &sized.lookup.matches {
            Some(matches) => {
                (matches.granules as f64 / BLOCK_ENTRIES as f64).max(matches.rows as f64 / GRANULE_ROWS_PER_BLOCK)
            }
            None => (sized.sizes.worst.blocks - sized.sizes.deltas as f64).max(0.0),
        };
        self.source.lookups().iter().map(blocks).sum::<f64>() <= SMALL_LOOKUP_BLOCKS as f64
    }

    /// Whether the access is small, and certain to find only a few rows or granules.
    pub(super) fn is_point_lookup(&self) -> bool {
        let rows = |sized: &&SizedLookup| {
            sized.sizes.worst.entries.max(sized.sizes.worst.checked) / sized.lookup.granule_rows() as f64
        };
        self.is_small() && self.source.lookups().iter().map(rows).sum::<f64>() <= POINT_LOOKUP_ROWS as f64
    }

    /// Whether the access needs no costing: it reads almost nothing, and the scan has no other column to prune by.
    pub(super) fn is_obviously_best(&self, request: &BoundRequest) -> bool {
        (self.is_point_lookup() || (self.is_small() && self.fetched.is_empty()))
            && request.hints.limit_kind == LimitKind::Rows
            && request.columns_in(&request.row_filters).is_subset(&self.searched)
    }

    pub fn index_names(&self, separator: &str) -> String {
        self.source.lookups().iter().map(|sized| sized.index_name()).unique().join(separator)
    }

    pub(super) fn uses(&self, index: &str) -> bool {
        self.source.lookups().iter().any(|lookup| lookup.index_name() == index)
    }
}

/// The index's predicate, the keys that `lookup` restricts, and the next key, which can give order or be probed.
fn searched_exprs(lookup: &Lookup) -> impl Iterator<Item = &Expr> {
    let index = &lookup.index.bound;
    index.keys().iter().take(enumerated_keys(lookup) + 1).chain(&index.predicate)
}

/// How many leading keys `lookup` restricts to lists of values.
pub(super) fn enumerated_keys(lookup: &Lookup) -> usize {
    lookup.key_sets.iter().take_while(|set| set.members(WIDEST_KEY_RUN).is_some()).count()
}

/// Sizes whose worst case is the expected one.
pub(super) fn exact_sizes(size: Size) -> Sizes {
    Sizes { expected: size, worst: size, deltas: 0 }
}
