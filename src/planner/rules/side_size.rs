//! What planning can tell of the size of a join's input.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::planner::exec::cached_scan::CachedScanExec;
use crate::planner::exec::index_read::IndexLookupExec;
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe::IndexProbeExec;

/// An input with no more rows than this is fit to drive a lookup, whatever the other side's size.
const FEW_ROWS: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SideSize {
    /// Few rows, by its statistics or because an index restricts it.
    Few,
    /// No statistics, as for a CSV file or `unnest`.
    Unknown,
    /// Filtered. DataFusion assumes that any filter passes a fifth of the rows, but it may pass just one.
    Filtered,
    Unfiltered,
    /// Certain to have more rows than can be read ahead.
    Huge,
}

impl SideSize {
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        let rows_of = |plan: &Arc<dyn ExecutionPlan>| {
            StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).map(|stats| stats.num_rows)
        };
        let is_narrowed = |node: &Arc<dyn ExecutionPlan>| {
            let is_driven =
                |probe: &IndexProbeExec| probe.selector.options.iter().any(|option| !option.conditions.is_empty());
            let is_cached_lookup = node.downcast_ref::<CachedScanExec>().is_some_and(|scan| scan.operator.is_lookup);
            node.is::<IndexLookupExec>() || is_cached_lookup || node.downcast_ref().is_some_and(is_driven)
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
            Self::Unfiltered
        })
    }

    /// Whether to buffer this input for its keys. `left` is the size of the join's left input, which this may be.
    pub fn is_worth_reading_ahead(self, is_left: bool, left: Self) -> bool {
        match self {
            Self::Few | Self::Unknown => true,
            Self::Filtered => is_left || matches!(left, Self::Unfiltered | Self::Huge | Self::Unknown),
            Self::Unfiltered => is_left,
            Self::Huge => false,
        }
    }

    pub fn chance_of_few_rows(self) -> f64 {
        match self {
            Self::Few => 1.0,
            Self::Unknown | Self::Filtered => 0.3,
            Self::Unfiltered | Self::Huge => 0.01,
        }
    }
}
