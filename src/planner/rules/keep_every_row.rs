//! Keeping a plan from losing rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::union::UnionExec;

use super::physical_join::PhysicalJoin;
use super::side::Side;
use crate::batch::Plan;
use crate::lookup::Stop;
use crate::planner::exec::cached_scan::CachedScanExec;
use crate::planner::exec::index_read::{IndexLookupExec, LineageJoinExec};
use crate::planner::exec::probe::IndexProbeExec;
use crate::planner::exec::trial::IndexTrialExec;
use crate::table::disable_float_pruning;

/// The first physical rule. It keeps Parquet scans from pruning NaN, and has
/// a lookup read on past its limit if something between them drops rows.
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
        let plan = plan.transform_up(|node| Ok(disable_float_pruning(node, options))).data()?;
        if !uses_an_index(&plan)? {
            return Ok(plan);
        }
        lift_unsafe_limits(plan, LimitAbove::Unlimited).data()
    }
}

pub(crate) fn uses_an_index(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(node.is::<IndexLookupExec>() || node.is::<IndexProbeExec>() || node.is::<CachedScanExec>()))
}

/// What lies between a node and the limit above it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LimitAbove {
    /// There is no limit, or an operator in between drops rows.
    Unlimited,
    Limit,
    /// A limit on groups of the node's rows.
    LimitOnGroups,
}

/// A lookup may stop early only while nothing drops rows between it and its limit. A planner that
/// runs after ours, as for row security, can put a filter or a join there.
fn lift_unsafe_limits(plan: Plan, above: LimitAbove) -> Result<Transformed<Plan>> {
    if let Some(lookup) = plan.downcast_ref::<IndexLookupExec>() {
        let counts_groups = lookup
            .operator
            .lookup
            .first
            .and_then(|first| first.order)
            .is_some_and(|order| order.stop == Stop::AfterKeys);
        let is_safe = above == LimitAbove::Limit || (above == LimitAbove::LimitOnGroups && counts_groups);
        let unlimited = if is_safe { None } else { lookup.operator.without_limit() };
        return Ok(
            unlimited.map_or(Transformed::no(plan), |step| Transformed::yes(IndexLookupExec::plan(step, Vec::new())))
        );
    }
    let mut input_limits = match PhysicalJoin::of(&plan) {
        Some(join) => [Side::Left, Side::Right]
            .map(|side| if side.keeps_every_row(join.join_type) { above } else { LimitAbove::Unlimited })
            .into(),
        None => vec![limit_above_inputs(&plan, above); plan.children().len()],
    }
    .into_iter();
    plan.map_children(|child| lift_unsafe_limits(child, input_limits.next().unwrap_or(LimitAbove::Unlimited)))
}

fn limit_above_inputs(plan: &Plan, above: LimitAbove) -> LimitAbove {
    if let Some(groups) = plan.downcast_ref::<AggregateExec>() {
        let is_extreme = |aggregate: &Arc<AggregateFunctionExpr>| {
            [min_udaf(), max_udaf()].iter().any(|known| **known == *aggregate.fun())
        };
        return match groups.group_expr().is_empty() {
            true if groups.aggr_expr().iter().all(is_extreme) => LimitAbove::Limit,
            false if above != LimitAbove::Unlimited => LimitAbove::LimitOnGroups,
            _ => LimitAbove::Unlimited,
        };
    }
    // A lookup that stops early has already counted by the residual filter of its own fetch.
    let keeps_rows = plan.is::<LineageJoinExec>()
        || plan.is::<IndexProbeExec>()
        || plan.is::<IndexTrialExec>()
        || plan.is::<UnionExec>()
        || matches!(plan.cardinality_effect(), CardinalityEffect::Equal);
    match plan.fetch() {
        Some(_) => LimitAbove::Limit,
        None if keeps_rows => above,
        None => LimitAbove::Unlimited,
    }
}
