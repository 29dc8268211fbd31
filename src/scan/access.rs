//! A way to get a request's rows through indexes.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::{Expr, ident};
use roaring::RoaringBitmap;

use super::bound_request::BoundRequest;
use super::request::LimitKind;
use crate::definition::BoundIndex;
use crate::lookup::{Lookup, SMALL_LOOKUP_BLOCKS, Size, Sizes, WIDEST_KEY_RUN};
use crate::store::BLOCK_ENTRIES;

/// So few rows are fetched sooner than any scan ends.
pub(crate) const POINT_LOOKUP_ROWS: usize = 16;
/// So many rows in granules are fetched as soon as the scattered ones of a block.
const ROWS_LIKE_A_BLOCK: f64 = 4_096.0;

/// How what the directories do not show turns out.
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
            Self::Union(parts) | Self::Intersection(parts) => parts.iter().flat_map(Self::lookups).collect(),
        }
    }

    /// About how many rows that follow each other it gives at a time.
    pub fn granule_rows(&self) -> usize {
        self.lookups().iter().map(|own| own.lookup.granule_rows()).min().unwrap_or(1)
    }

    /// About how many rows it would give with no limit.
    pub(super) fn matches(&self, rows: f64) -> f64 {
        match self {
            Self::Lookup(lookup) => lookup.sizes.expected.matches,
            _ => self.entries(rows, EstimateKind::Expected),
        }
    }

    /// About how many rows it gives, of a table of `rows`. Conditions are expected to be independent.
    pub fn entries(&self, rows: f64, estimate_kind: EstimateKind) -> f64 {
        let of =
            |parts: &[Self]| parts.iter().map(|part| part.entries(rows, estimate_kind)).collect::<Vec<_>>().into_iter();
        match (self, estimate_kind) {
            (Self::Lookup(lookup), _) => lookup.size(estimate_kind).entries,
            (Self::Union(parts), _) => of(parts).sum::<f64>().min(rows),
            (Self::Intersection(parts), EstimateKind::Expected) => {
                of(parts).map(|own| own / rows.max(1.0)).product::<f64>() * rows
            }
            (Self::Intersection(parts), EstimateKind::Worst) => of(parts).fold(rows, f64::min),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub source: RowSource,
    /// The files that it serves. The request's other files are scanned.
    pub files: RoaringBitmap,
    /// The conditions to apply to the rows.
    pub residual: Vec<Expr>,
    /// The needed columns that entries supply, as expressions on the entry's columns.
    pub supplied: BTreeMap<usize, Expr>,
    /// The needed columns that come from the data files, or their partition folders.
    pub fetched: Vec<usize>,
    /// The residual's columns, if the lookup tests it to know when to stop.
    pub checked: Vec<usize>,
    /// The columns that its indexes narrow, or go by.
    pub(super) searched: BTreeSet<usize>,
    /// Two if the lookup runs in both directions, and otherwise one.
    pub ends: f64,
}

impl Access {
    /// Through a set of rows. That carries no values, and is only known to hold the wanted rows among others.
    pub(super) fn to_rows(source: RowSource, request: &BoundRequest) -> Self {
        Self::new(source, request.to_apply(&request.row_filters), BTreeMap::new(), request)
    }

    pub(super) fn new(
        source: RowSource,
        residual: Vec<Expr>,
        mut supplied: BTreeMap<usize, Expr>,
        request: &BoundRequest,
    ) -> Self {
        let files = source.lookups().into_iter().map(|own| own.lookup.files.clone()).reduce(|a, b| a & b);
        let needed = request.columns_with(&residual);
        supplied.retain(|column, _| needed.contains(column));
        let lookups = source.lookups();
        let first = lookups.first().and_then(|own| own.lookup.first);
        let has_both_ends = request.hints.limit_kind == LimitKind::BothExtremes && first.is_some();
        let checked = residual.iter().filter(|_| first.is_some_and(|first| first.is_checked));
        Self {
            checked: request.columns_in(checked).into_iter().collect(),
            searched: request.columns_in(lookups.iter().flat_map(|own| searched(&own.lookup))),
            ends: if has_both_ends { 2.0 } else { 1.0 },
            fetched: needed.into_iter().filter(|column| !supplied.contains_key(column)).collect(),
            files: files.unwrap_or_default(),
            source,
            residual,
            supplied,
        }
    }

    /// The same, serving only those of its files that are among `files`.
    pub fn within(&self, files: &RoaringBitmap) -> Self {
        Self { files: &self.files & files, ..self.clone() }
    }

    /// The same lookup read from the other end, if the query needs the first rows in both directions.
    pub fn other_end(&self) -> Option<Self> {
        match &self.source {
            RowSource::Lookup(sized) if self.ends > 1.0 => {
                Some(Self { source: RowSource::lookup(sized.lookup.reversed(), sized.sizes), ..self.clone() })
            }
            _ => None,
        }
    }

    /// What its fetch needs of each entry: the row's address, and the supplied columns. The fetch encodes
    /// dictionaries itself, a row group at a time.
    pub fn to_carry(&self) -> Vec<Expr> {
        let carried = self.supplied.values().map(|expr| if let Expr::Cast(cast) = expr { &cast.expr } else { expr });
        [BoundIndex::FILE_ID, BoundIndex::ROW_NUMBER].map(ident).into_iter().chain(carried.cloned()).collect()
    }

    pub fn serves_all_of(&self, request: &BoundRequest) -> bool {
        self.files.len() as usize == request.files.positions.len()
    }

    pub fn stops_early(&self) -> bool {
        self.source.lookups().iter().any(|own| own.lookup.first.is_some())
    }

    /// Whether it is sure to read no more than a block or two, and one more for each refresh that is not yet merged.
    pub(super) fn is_small(&self) -> bool {
        let blocks = |own: &&SizedLookup| match &own.lookup.matches {
            Some(matches) => {
                (matches.granules as f64 / BLOCK_ENTRIES as f64).max(matches.rows as f64 / ROWS_LIKE_A_BLOCK)
            }
            None => (own.sizes.worst.blocks - own.sizes.deltas as f64).max(0.0),
        };
        self.source.lookups().iter().map(blocks).sum::<f64>() <= SMALL_LOOKUP_BLOCKS as f64
    }

    /// Whether it is also sure to find only a few rows, or granules of them.
    pub(super) fn is_point_lookup(&self) -> bool {
        let rows = |own: &&SizedLookup| {
            own.sizes.worst.entries.max(own.sizes.worst.checked) / own.lookup.granule_rows() as f64
        };
        self.is_small() && self.source.lookups().iter().map(rows).sum::<f64>() <= POINT_LOOKUP_ROWS as f64
    }

    /// Whether it reads next to nothing, and the filter gives the scan nothing else to prune by.
    pub(super) fn is_beyond_doubt(&self, request: &BoundRequest) -> bool {
        (self.is_point_lookup() || (self.is_small() && self.fetched.is_empty()))
            && request.hints.limit_kind == LimitKind::Rows
            && request.columns_in(&request.row_filters).is_subset(&self.searched)
    }

    pub(super) fn uses(&self, index: &str) -> bool {
        self.source.lookups().iter().any(|lookup| lookup.index_name() == index)
    }
}

/// The index's predicate, the keys that `lookup` narrows, and the next one, by which it may go or be probed.
fn searched(lookup: &Lookup) -> impl Iterator<Item = &Expr> {
    let narrowed = lookup.key_sets.iter().take_while(|set| set.members(WIDEST_KEY_RUN).is_some()).count();
    let index = &lookup.index.bound;
    index.keys().iter().take(narrowed + 1).chain(&index.predicate)
}
