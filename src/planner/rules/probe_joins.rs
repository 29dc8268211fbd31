//! Letting one side of a join drive the indexes under its other side.
//!
//! ```text
//! HashJoinExec                KeyExchangeExec
//!   small                       HashJoinExec
//!   HashJoinExec                  JoinKeysExec       read ahead once its keys are wanted, on either side
//!     other                         small
//!     IndexProbeExec              HashJoinExec
//!       scan                        other
//!                                   IndexProbeExec
//!                                     lookup of the keys
//!                                     scan, if they turn out to be many
//! ```
//!
//! A filter that compares a key with `(SELECT …)` drives a probe likewise. Each join drives in one direction only, so
//! no side waits for itself. A probe that nothing drives is removed, so that later rules see the plain scan.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use itertools::Itertools;

use super::physical_join::PhysicalJoin;
use super::restriction::{Expr, Operands, Restriction};
use super::restriction_pushdown::push_to_input;
use super::side::Side;
use super::side_size::SideSize;
use crate::batch::Plan;
use crate::config::{IndexConfig, IndexMode};
use crate::planner::exec::join_keys::{JoinKeysExec, KeyExchangeExec};
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe::{IndexProbeExec, ProbeOption};
use crate::planner::exec::probe_values::{ProbeCondition, ValueSource};
use crate::scan::ProbeOutcome;

/// The physical rule that lets one side of a join, or a scalar subquery, drive a lookup. It goes just
/// after `JoinSelection`, which chooses each join's sides.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ProbeJoins;

impl PhysicalOptimizerRule for ProbeJoins {
    fn name(&self) -> &str {
        "index_probe_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(IndexProbeExec::as_pending(node).is_some()))? {
            return Ok(plan);
        }
        let is_forced = IndexConfig::of(options).mode == IndexMode::Force;
        let connected = plan.transform_down(|node| {
            // A recursive query runs its joins again for each step.
            if node.is::<RecursiveQueryExec>() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let connected = match PhysicalJoin::of(&node) {
                Some(join) => connect_join(&node, &join, is_forced)?,
                None => connect_filter(&node)?,
            };
            Ok(connected.map_or(Transformed::no(node), Transformed::yes))
        })?;
        let finalized = connected.data.transform_up(|node| {
            Ok(IndexProbeExec::as_pending(&node)
                .map(IndexProbeExec::finalized)
                .map_or(Transformed::no(node), Transformed::yes))
        });
        let plan = finalized.data()?;
        let has_join_keys = plan.exists(|node| Ok(node.is::<JoinKeysExec>()))?;
        Ok(if has_join_keys { Arc::new(KeyExchangeExec { input: plan, hook: Default::default() }) } else { plan })
    }
}

/// A plan in which some probes have been given a [`ProbeCondition`].
struct DrivenPlan {
    plan: Plan,
    probes: Vec<ProbeOption>,
}

/// A join whose side `from` drives the other.
struct Direction {
    from: Side,
    keys: Arc<KeySide>,
    driven: DrivenPlan,
    size: SideSize,
}

impl Direction {
    /// The expected number of scanned rows that this direction saves.
    fn expected_benefit(&self) -> f64 {
        self.size.chance_of_few_rows()
            * self.driven.probes.iter().map(|option| option.probe.fallback_rows).fold(0.0, f64::max)
    }
}

fn connect_join(plan: &Plan, join: &PhysicalJoin, is_forced: bool) -> Result<Option<Plan>> {
    if plan.children().iter().any(|input| input.is::<JoinKeysExec>()) {
        return Ok(None);
    }
    let mut directions = Vec::new();
    let can_drive = |from: &Side| from.other().needs_only_its_matches(join.join_type) && is_bounded(join.input(*from));
    for from in [Side::Right, Side::Left].into_iter().filter(can_drive) {
        let keys = Arc::<KeySide>::default();
        if let Some(driven) = push_restrictions(join.input(from.other()), &join.restrictions_on(from.other(), &keys))? {
            driven.probes.iter().for_each(|option| option.record(ProbeOutcome::OtherSideIsLarger));
            directions.push(Direction { from, keys, driven, size: SideSize::of(join.input(from))? });
        }
    }
    // A join reads its left side first anyway. Reading the right side first loses the left's dynamic filter on it.
    let left = if directions.iter().any(|direction| direction.from == Side::Right) {
        SideSize::of(join.input(Side::Left))?
    } else {
        SideSize::Few
    };
    directions
        .retain(|direction| is_forced || direction.size.is_worth_reading_ahead(direction.from == Side::Left, left));
    let Some(Direction { from, keys, driven, .. }) =
        directions.into_iter().max_by(|a, b| a.expected_benefit().total_cmp(&b.expected_benefit()))
    else {
        return Ok(None);
    };
    let driver: Plan = Arc::new(JoinKeysExec { input: join.input(from).clone(), hook: keys });
    replace_children_if_necessary(plan.clone(), <[Plan; 2]>::from(from.and_other(driver, driven.plan)).into()).map(Some)
}

/// An unbounded input must not be buffered.
fn is_bounded(side: &Plan) -> bool {
    !side.boundedness().is_unbounded()
}

fn connect_filter(plan: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else {
        return Ok(None);
    };
    let has_subquery = |expr: &Expr| expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())).unwrap_or(false);
    let operands = Operands {
        on_row: &|expr| (!has_subquery(expr)).then(|| expr.clone()),
        value_source: &|value| {
            (collect_columns(value).is_empty() && has_subquery(value)).then(|| ValueSource::Subquery(value.clone()))
        },
    };
    let driven =
        push_restrictions(filter.input(), &Restriction::all_in(Some(filter.predicate()), Vec::new(), &operands))?;
    driven.map(|driven| replace_children_if_necessary(plan.clone(), vec![driven.plan])).transpose()
}

/// Pushes `restrictions` down to the probes that they can drive.
#[recursive::recursive]
fn push_restrictions(plan: &Plan, restrictions: &[Restriction]) -> Result<Option<DrivenPlan>> {
    if restrictions.is_empty() {
        return Ok(None);
    }
    if let Some(exec) = IndexProbeExec::as_pending(plan) {
        return Ok(connect_options(exec, restrictions));
    }
    let restrictions = &Restriction::after_evaluating(plan, restrictions)?;
    let mut inputs = plan.children().into_iter().cloned().collect_vec();
    let mut probes = Vec::new();
    let mut push_into = |input: &mut Plan, restrictions: Vec<Restriction>| {
        let driven = push_restrictions(input, &restrictions)?;
        Result::<_>::Ok(driven.map(|driven| {
            *input = driven.plan;
            probes.extend(driven.probes);
        }))
    };
    match (PhysicalJoin::of(plan), &mut inputs[..]) {
        (Some(join), [left, right]) if matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) => {
            let side = if join.join_type == JoinType::LeftMark { Side::Left } else { Side::Right };
            let (marked, marking) = side.and_other(left, right);
            let known = marking.downcast_ref::<JoinKeysExec>().map(|exec| exec.hook.clone());
            let keys = known.clone().unwrap_or_default();
            let passed = join.push_to_input(side, restrictions, is_bounded(marking).then_some(&keys));
            let uses_the_mark = passed.iter().any(|restriction| restriction.uses_keys_of(&keys));
            if push_into(marked, passed)?.is_some() && uses_the_mark && known.is_none() {
                *marking = Arc::new(JoinKeysExec { input: marking.clone(), hook: keys });
            }
        }
        (Some(join), [left, right]) => {
            push_into(left, join.push_to_input(Side::Left, restrictions, None))?;
            push_into(right, join.push_to_input(Side::Right, restrictions, None))?;
        }
        (_, inputs) => {
            for input in inputs {
                push_into(input, push_to_input(input, plan, restrictions))?;
            }
        }
    }
    if probes.is_empty() {
        return Ok(None);
    }
    Ok(Some(DrivenPlan { plan: replace_children_if_necessary(plan.clone(), inputs)?, probes }))
}

fn connect_options(exec: &IndexProbeExec, restrictions: &[Restriction]) -> Option<DrivenPlan> {
    let mut options = exec.selector.options.clone();
    let mut probes = Vec::new();
    for restriction in restrictions {
        // The options come best first, so of those on one key the first is enough.
        let mut connected_keys = Vec::new();
        for option in &mut options {
            let keys = option.branches.iter().map(|branch| branch.compared.clone()).collect_vec();
            if let Some(condition) = condition_for(option, restriction).filter(|_| !connected_keys.contains(&keys)) {
                option.conditions.push(condition);
                probes.push(option.clone());
                connected_keys.push(keys);
            }
        }
    }
    (!probes.is_empty())
        .then(|| DrivenPlan { plan: Arc::new(IndexProbeExec::pending(options, exec.fallback.clone())), probes })
}

/// The condition that drives `option`. `None` unless each branch of `restriction` implies one of the option's.
fn condition_for(option: &ProbeOption, restriction: &Restriction) -> Option<ProbeCondition> {
    let mut condition = ProbeCondition { branches: vec![Vec::new(); option.branches.len()] };
    for branch in &restriction.branches {
        let (at, comparisons) = option.branches.iter().enumerate().find_map(|(at, planned)| {
            let tests = branch.runtime.iter().filter(|test| Some(&test.compared) == planned.compared.as_ref());
            let comparisons = tests.map(|test| test.comparison.clone()).collect_vec();
            let has_values = planned.compared.is_none() || !comparisons.is_empty();
            (has_values && planned.known.iter().all(|known| branch.known.contains(known))).then_some((at, comparisons))
        })?;
        condition.branches[at].push(comparisons);
    }
    condition.branches.iter().flatten().any(|comparisons| !comparisons.is_empty()).then_some(condition)
}
