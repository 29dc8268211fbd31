//! The advisor's input: a scan of a recorded query that no index serves well.

use datafusion::logical_expr::Expr;

use crate::scan::WhatIf;

/// Identifies one recorded query: an example of a normalized statement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct QueryId {
    pub statement: usize,
    pub example: usize,
}

pub(super) struct SlowScan {
    pub what_if: WhatIf,
    pub query: QueryId,
    /// How many queries this scan represents.
    pub weight: f64,
    /// The conditions that every example of the statement has, with the same values.
    pub constant_filters: Vec<Expr>,
    /// The conditions whose values were drawn from the sample, in place of parameters or a join's keys.
    pub made_up_filters: Vec<Expr>,
}
