//! What a query asks of one table.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr};
use serde::{Deserialize, Serialize};

/// The filters, columns and hints of a scan. It depends on no snapshot, and its expressions use the table's columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct ScanRequest {
    /// A row must pass all of these.
    pub filters: Vec<Expr>,
    /// Positions among the table's columns, and then [`ScanHints::struct_fields`].
    pub projection: Vec<usize>,
    pub hints: ScanHints,
    /// Whether rows must come in the order of the files' paths, and of the rows in each file.
    pub in_file_order: bool,
    /// Typical values for the parameters in `filters`. They size the lookups, and take no part in any proof.
    pub sample: Vec<ScalarValue>,
}

/// What the plan above a scan does with its rows. `TableProvider::scan` is not told this, so our rules push it down.
#[derive(Debug, Clone, Default)]
pub(crate) struct ScanHints {
    pub order: Vec<SortExpr>,
    /// Only this many of the rows that pass the filters are needed: the first in `order`, if there is one.
    pub limit: Option<usize>,
    pub limit_kind: LimitKind,
    /// A limit above a join or another filter. It ends the scan early, after an unknown number of rows.
    pub soft_limit: Option<usize>,
    pub runtime_filters: Vec<RuntimeFilter>,
    /// A function of the query that only a scan can evaluate.
    pub scan_only: Option<&'static str>,
    /// Struct fields, and calls of `input_file_name()`, that the scan exposes as extra columns, after the table's.
    pub struct_fields: Vec<Expr>,
    /// Whether a filter above repeats each condition that can fail, together with conditions that may guard it. The
    /// scan then uses such conditions in proofs, but does not evaluate them.
    pub is_rechecked: bool,
}

/// What a limit on ordered rows counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LimitKind {
    #[default]
    Rows,
    /// The sort continues with expressions from outside the table, so rows that tie with the last are needed too.
    RowsAndTies,
    /// The distinct values of the first non-constant sort expression, each with all its rows.
    Groups,
    /// The first row, for `min` or `max`.
    Extreme,
    /// The first row in each direction. A row may come twice.
    BothExtremes,
}

/// An OR that a join or a filter above applies, with values that are known only at run time.
///
/// This is only a hint of which probes to plan. The `ProbeJoins` rule proves each one before it is used.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RuntimeFilter {
    pub branches: Vec<RuntimeBranch>,
    /// Why the scan must return even the rows that fail the filter.
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct RuntimeBranch {
    /// The conditions whose values are known at planning time.
    pub known: Vec<Expr>,
    /// The expressions that are compared with a join's other input, or with a subquery.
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

pub(crate) fn is_file_name(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "input_file_name")
}

impl ScanHints {
    pub fn name_of_field(position: usize) -> String {
        format!("__datafusion_index_field_{position}")
    }

    pub fn names_files(&self) -> bool {
        self.struct_fields.iter().any(is_file_name)
    }

    /// The fewest rows after which a scan or a fetch could end early.
    pub fn unordered_limit(&self) -> Option<usize> {
        /// A soft limit may never be reached, so it does not justify a smaller fetch batch than this.
        const MIN_SOFT_LIMIT: usize = 16;
        let soft_limit = self.soft_limit.map(|limit| limit.max(MIN_SOFT_LIMIT));
        self.limit.filter(|_| self.order.is_empty()).or(soft_limit)
    }
}

impl RuntimeFilter {
    /// Sets `obstacle`, unless the filter has one already.
    pub fn or_obstacle(self, obstacle: Option<Obstacle>) -> Self {
        Self { obstacle: self.obstacle.or(obstacle), ..self }
    }

    /// Rewrites the filter with `translate`, dropping the expressions that it rejects. `None` if a branch becomes
    /// empty.
    pub fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Option<Self> {
        let translate_branch = |RuntimeBranch { known, compared }: &RuntimeBranch| {
            let [known, compared] = [known, compared].map(|exprs| exprs.iter().filter_map(&translate).collect());
            Some(RuntimeBranch { known, compared }).filter(|branch| *branch != RuntimeBranch::default())
        };
        Some(Self { branches: self.branches.iter().map(translate_branch).collect::<Option<_>>()?, ..*self })
    }
}
