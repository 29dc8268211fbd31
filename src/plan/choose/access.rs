//! A way to get a request's rows through indexes.

use std::collections::BTreeMap;

use datafusion::logical_expr::Expr;
use roaring::RoaringBitmap;

use super::Request;
use super::path::IndexPath;
use crate::lookup::{Lookup, Size};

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
    pub size: Size,
}

impl SizedLookup {
    pub fn index_name(&self) -> &str {
        self.lookup.index.bound.name()
    }
}

impl RowSource {
    pub(super) fn lookup(lookup: Lookup, size: Size) -> Self {
        Self::Lookup(Box::new(SizedLookup { lookup, size }))
    }

    pub fn lookups(&self) -> Vec<&SizedLookup> {
        match self {
            Self::Lookup(lookup) => vec![lookup],
            Self::Union(parts) | Self::Intersection(parts) => parts.iter().flat_map(Self::lookups).collect(),
        }
    }

    /// About how many rows it would give with no limit.
    pub(super) fn matches(&self, rows: f64) -> f64 {
        match self {
            Self::Lookup(lookup) => lookup.size.matches,
            _ => self.entries(rows),
        }
    }

    /// About how many rows it gives, of a table of `rows`. Conditions are taken as independent.
    pub fn entries(&self, rows: f64) -> f64 {
        match self {
            Self::Lookup(lookup) => lookup.size.entries,
            Self::Union(parts) => parts.iter().map(|part| part.entries(rows)).sum::<f64>().min(rows),
            Self::Intersection(parts) => {
                parts.iter().map(|part| part.entries(rows) / rows.max(1.0)).product::<f64>() * rows
            }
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
}

impl Access {
    /// Through one exact index.
    pub(super) fn through(path: IndexPath, size: Size, request: &Request) -> Self {
        Self::new(RowSource::lookup(path.lookup, size), path.residual, path.supplied, request)
    }

    /// Through a set of rows. That carries no values, and is only known to hold the wanted rows among others.
    pub(super) fn to_rows(source: RowSource, request: &Request) -> Self {
        Self::new(source, request.to_apply(&request.row_filters), BTreeMap::new(), request)
    }

    fn new(source: RowSource, residual: Vec<Expr>, mut supplied: BTreeMap<usize, Expr>, request: &Request) -> Self {
        let files = source.lookups().into_iter().map(|own| own.lookup.files.clone()).reduce(|a, b| a & b);
        let needed = request.columns_with(&residual);
        supplied.retain(|column, _| needed.contains(column));
        Self {
            fetched: needed.into_iter().filter(|column| !supplied.contains_key(column)).collect(),
            files: files.unwrap_or_default(),
            source,
            residual,
            supplied,
        }
    }

    pub(super) fn uses(&self, index: &str) -> bool {
        self.source.lookups().iter().any(|lookup| lookup.index_name() == index)
    }
}
