//! The plan of one scan: which indexes it uses, and why.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::Expr;

use super::access::Access;
use super::bound_request::BoundRequest;
use super::probe::Probe;
use super::request::Obstacle;
use crate::lookup::Work;
use crate::runtime::Snapshot;
use crate::table::{ColumnBound, Table};

/// How a request is answered from one snapshot of a table. Immutable once [chosen](Self::choose).
#[derive(Debug)]
pub(crate) struct ScanPlan {
    pub table: Arc<dyn Table>,
    pub snapshot: Arc<Snapshot>,
    pub request: BoundRequest,
    pub choice: Choice,
    /// Whether the rows that an index finds are merged in file order with those of the scanned files.
    pub in_file_order: bool,
}

/// Positions in a snapshot's listing.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct FileSplit {
    pub indexed: Vec<usize>,
    /// The files that have to be scanned.
    pub unindexed: Vec<usize>,
}

impl ScanPlan {
    /// Whether the plan uses an index, or may do so at run time.
    pub fn may_use_an_index(&self) -> bool {
        self.choice.access.is_some() || !self.choice.probes.is_empty()
    }

    /// Whether `access` finds the rows of the file at `position`.
    pub fn is_indexed(&self, access: &Access, position: usize) -> bool {
        self.snapshot.file_ids[position].is_some_and(|id| access.files.contains(id))
    }

    pub fn split_files(&self, access: Option<&Access>, positions: &[usize]) -> FileSplit {
        let is_indexed = |position: &usize| access.is_some_and(|access| self.is_indexed(access, *position));
        let (indexed, unindexed) = positions.iter().copied().partition(is_indexed);
        FileSplit { indexed, unindexed }
    }
}

/// The outcome of comparing the indexes with the scan.
#[derive(Debug, Default)]
pub(crate) struct Choice {
    /// `None` for the scan.
    pub access: Option<Access>,
    /// Set if the access may cost far more than its estimate.
    pub trial: Option<TrialPlan>,
    /// Lookups that a join or a subquery could drive instead of `access`, best first.
    pub probes: Vec<Arc<Probe>>,
    /// The values that the filter allows for each column.
    pub bounds: Vec<ColumnBound>,
    /// Every access that was costed.
    pub(super) estimates: Vec<Estimate>,
    /// The estimated time of `access`, or else of the scan.
    pub(super) milliseconds: f64,
    pub(super) diagnostics: Diagnostics,
    /// Set if no index was allowed.
    pub(super) disabled_by: Option<DisabledBy>,
}

#[derive(Debug)]
pub(super) struct Estimate {
    pub access: Access,
    pub milliseconds: f64,
    pub worst_milliseconds: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum DisabledBy {
    ModeOff,
    ScanOnlyFunction(&'static str),
}

/// The work budget of an access, and the plan that reads its files if the budget is exceeded.
#[derive(Debug)]
pub(crate) struct TrialPlan {
    pub budget: Work,
    /// `None` for the scan.
    pub fallback: Option<Access>,
}

/// What was learned about each index before costing, by index name, for `EXPLAIN INDEXES`.
#[derive(Debug, Default)]
pub(super) struct Diagnostics {
    /// The indexes whose predicate follows from the whole filter.
    pub outcomes: HashMap<String, IndexOutcome>,
    /// The indexes whose directory could not be read, with the error.
    pub damaged: HashMap<String, String>,
    /// The indexes that match a branch of an OR, with the conditions of another branch that no index matches.
    pub unindexed_branches: HashMap<String, Vec<Expr>>,
}

/// Whether an index is a candidate by itself, or why not.
#[derive(Debug, Clone, Copy)]
pub(super) enum IndexOutcome {
    NotNarrowed,
    /// Only a join's keys would narrow it.
    Obstructed(Obstacle),
    CoversNoFile,
    TooManyPostings,
    Candidate,
}
