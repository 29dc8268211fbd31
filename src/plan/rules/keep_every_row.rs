//! Keeping the rest of a plan that has a lookup from losing rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::union::UnionExec;

use crate::plan::exec::{IndexLookupExec, IndexProbeExec, LineageJoinExec};
use crate::table::keeping_nan;

type Plan = Arc<dyn ExecutionPlan>;

/// The first physical rule. In a plan that has a lookup, it keeps Parquet scans from pruning NaN, and has
/// the lookup read on past its limit if something between them drops rows.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct KeepEveryRow;

impl PhysicalOptimizerRule for KeepEveryRow {
    fn name(&self) -> &str {
        "index_keep_every_row"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !uses_an_index(&plan)? {
            return Ok(plan);
        }
        // An index finds NaN, so every scan beside it must, whatever its table.
        let plan = plan.transform_up(|node| Ok(keeping_nan(node, options))).data()?;
        lift_unsafe_limits(plan, false).data()
    }
}

pub(crate) fn uses_an_index(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(node.is::<IndexLookupExec>() || node.is::<IndexProbeExec>()))
}

/// A lookup may stop early only while nothing drops rows between it and its limit. A planner that
/// runs after ours, as for row security, can put a filter or a join there.
fn lift_unsafe_limits(plan: Plan, is_under_limit: bool) -> Result<Transformed<Plan>> {
    if let Some(lookup) = plan.downcast_ref::<IndexLookupExec>() {
        let unlimited = if is_under_limit { None } else { lookup.without_limit() };
        return Ok(unlimited.map_or(Transformed::no(plan), |lookup| Transformed::yes(Arc::new(lookup))));
    }
    let keeps_rows = plan.is::<LineageJoinExec>()
        || plan.is::<IndexProbeExec>()
        || plan.is::<UnionExec>()
        || matches!(plan.cardinality_effect(), CardinalityEffect::Equal);
    let is_under_limit = plan.fetch().is_some() || (is_under_limit && keeps_rows);
    plan.map_children(|child| lift_unsafe_limits(child, is_under_limit))
}
