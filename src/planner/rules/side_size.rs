//! What planning can tell of the size of a join's input.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::lookup::IndexLookupExec;
use crate::planner::exec::probe::IndexProbeExec;

/// An input with no more rows than this is fit to drive a lookup, whatever the other side's size.
const FEW_ROWS: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SideSize {
    /// By its statistics, or because an index narrows it.
    Few,
    /// It has no statistics, as for a CSV file or `unnest`.
    Unknown,
    /// DataFusion takes any filter to pass a fifth, and it may pass one row.
    Filtered,
    Whole,
    /// It is sure to have more rows than are read ahead.
    Huge,
}

impl SideSize {
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        let rows_of = |plan: &Arc<dyn ExecutionPlan>| {
            StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).map(|own| own.num_rows)
        };
        let is_narrowed = |node: &Arc<dyn ExecutionPlan>| {
            let is_fed = |probe: &IndexProbeExec| probe.selector.options.iter().any(|option| !option.feeds.is_empty());
            node.is::<IndexLookupExec>() || node.downcast_ref().is_some_and(is_fed)
        };
        let rows = rows_of(plan)?;
        Ok(if rows.get_value().is_some_and(|rows| *rows <= FEW_ROWS) || plan.exists(|node| Ok(is_narrowed(node)))? {
            Self::Few
        } else if rows == Precision::Absent {
            Self::Unknown
        } else if plan.exists(|node| Ok(node.is::<FilterExec>()))? {
            Self::Filtered
        } else if matches!(rows, Precision::Exact(rows) if rows > KeySide::MAX_ROWS) {
            Self::Huge
        } else {
            Self::Whole
        })
    }

    /// `left` is the size of the join's left side, which is this one if it `is_left`.
    pub fn is_worth_reading_ahead(self, is_left: bool, left: Self) -> bool {
        match self {
            Self::Few | Self::Unknown => true,
            Self::Filtered => is_left || matches!(left, Self::Whole | Self::Huge | Self::Unknown),
            Self::Whole => is_left,
            Self::Huge => false,
        }
    }

    pub fn chance_of_few_rows(self) -> f64 {
        match self {
            Self::Few => 1.0,
            Self::Unknown | Self::Filtered => 0.3,
            Self::Whole | Self::Huge => 0.01,
        }
    }
}
