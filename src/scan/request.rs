//! What a query asks of one table.

use datafusion::logical_expr::{Expr, SortExpr};
use serde::{Deserialize, Serialize};

/// Plain data, which depends on no snapshot. All of its expressions are on the table's own columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct ScanRequest {
    /// A row must pass all of these.
    pub filters: Vec<Expr>,
    /// Positions among the table's columns, and then [`ScanHints::struct_fields`].
    pub projection: Vec<usize>,
    pub hints: ScanHints,
    /// Whether rows must come in the order of the files' paths, and of the rows in each file.
    pub in_file_order: bool,
}

/// What the plan above a scan does with its rows. `TableProvider::scan` is not told this, so our rules push it down.
#[derive(Debug, Clone, Default)]
pub(crate) struct ScanHints {
    pub order: Vec<SortExpr>,
    /// Only this many of the rows that pass the filters are needed: the first in `order`, if there is one.
    pub limit: Option<usize>,
    pub limit_kind: LimitKind,
    /// A limit above a join or another filter. It ends the scan early, but nobody knows when.
    pub soft_limit: Option<usize>,
    pub runtime_filters: Vec<RuntimeFilter>,
    /// A function of the query that only a scan can evaluate.
    pub scan_only: Option<&'static str>,
    /// Fields of structs, which the scan offers as columns after the table's own.
    pub struct_fields: Vec<Expr>,
    /// Whether a filter above repeats each condition that can fail, beside one that may be its guard.
    /// The scan then reasons with such conditions, and evaluates none.
    pub is_rechecked: bool,
}

/// What a limit on ordered rows counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LimitKind {
    #[default]
    Rows,
    /// The query goes on to sort by what the table does not have, so it needs those that tie with the last.
    RowsAndTies,
    /// The distinct values of the order's first expression that varies, each with all its rows.
    Groups,
    /// The first row, for `min` or `max`.
    Extreme,
    /// The first row in each direction. A row may come twice.
    BothExtremes,
}

/// An OR that a join or a filter above applies, with values that are known only at run time.
///
/// It is only a hint of which probes are worth offering. The physical rule proves each that it takes up.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RuntimeFilter {
    pub branches: Vec<RuntimeBranch>,
    /// Why the scan must give even the rows that fail it.
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct RuntimeBranch {
    /// Its conditions whose values are known.
    pub known: Vec<Expr>,
    /// What it compares with a join's other input, or with a subquery.
    pub compared: Vec<Expr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    UnmatchedRowsAreKept,
    NotIn,
    /// A limit, a window or a recursive query lies between.
    RowsDependOnOthers,
    Cluster,
}

impl ScanHints {
    pub fn name_of_field(position: usize) -> String {
        format!("__datafusion_index_field_{position}")
    }

    /// The fewest rows after which a scan or a fetch could end early.
    pub fn unordered_limit(&self) -> Option<usize> {
        /// A limit that may never be reached is not worth a pass of fewer rows.
        const SMALLEST_DISTANT_PASS: usize = 16;
        let distant = self.soft_limit.map(|limit| limit.max(SMALLEST_DISTANT_PASS));
        self.limit.filter(|_| self.order.is_empty()).or(distant)
    }
}

impl RuntimeFilter {
    /// The same on other columns, without the parts that `translate` cannot put there. `None` if a branch
    /// is left with nothing.
    pub fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Option<Self> {
        let of_branch = |RuntimeBranch { known, compared }: &RuntimeBranch| {
            let [known, compared] = [known, compared].map(|exprs| exprs.iter().filter_map(&translate).collect());
            Some(RuntimeBranch { known, compared }).filter(|branch| *branch != RuntimeBranch::default())
        };
        Some(Self { branches: self.branches.iter().map(of_branch).collect::<Option<_>>()?, ..*self })
    }
}
