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

/// How one snapshot of a table serves a request. It never changes once it is [chosen](Self::choose).
#[derive(Debug)]
pub(crate) struct ScanPlan {
    pub table: Arc<dyn Table>,
    pub snapshot: Arc<Snapshot>,
    pub request: BoundRequest,
    pub choice: Choice,
    /// Whether the rows that an index finds are sorted in among those of the scanned files.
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
    /// Whether it has an index, or could have one at run time.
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
    /// Set if the access may prove far dearer than its estimate.
    pub trial: Option<TrialPlan>,
    /// Lookups that a join or a subquery could drive in its place, best first.
    pub probes: Vec<Arc<Probe>>,
    /// What the filter leaves of each column.
    pub bounds: Vec<ColumnBound>,
    /// Every access that was weighed.
    pub(super) estimates: Vec<Estimate>,
    /// Of the access, or else the scan.
    pub(super) milliseconds: f64,
    pub(super) findings: Findings,
    /// Set if no index was allowed.
    pub(super) veto: Option<Veto>,
}

#[derive(Debug)]
pub(super) struct Estimate {
    pub access: Access,
    pub milliseconds: f64,
    pub worst_milliseconds: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Veto {
    ModeIsOff,
    OnlyAScanEvaluates(&'static str),
}

/// How far an access may go, and what takes over its files if it goes further.
#[derive(Debug)]
pub(crate) struct TrialPlan {
    pub budget: Work,
    /// `None` for the scan.
    pub otherwise: Option<Access>,
}

/// What became of the indexes before any was weighed, by name.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Those whose predicate follows from the whole filter.
    pub proved: HashMap<String, IndexOutcome>,
    /// Those whose directory could not be read, with the problem.
    pub damaged: HashMap<String, String>,
    /// Those that could serve a branch of an OR, with what another branch tests that none can serve.
    pub lacking_a_partner: HashMap<String, Vec<Expr>>,
}

/// How far an index got by itself.
#[derive(Debug, Clone, Copy)]
pub(super) enum IndexOutcome {
    NotNarrowed,
    /// Only a join's keys would narrow it.
    Obstructed(Obstacle),
    CoversNoFile,
    TooManyPostings,
    Offered,
}
