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
//! A filter that compares a key with `(SELECT …)` drives a probe likewise. Each join drives in one direction
//! only, so no side waits for itself. A probe that nothing takes up is removed, so that later rules see the
//! plain scan.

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
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use itertools::Itertools;

use super::join_shape::JoinShape;
use super::passage::passed_to;
use super::restriction::{Expr, Operands, Restriction};
use super::side::Side;
use super::side_size::SideSize;
use crate::config::{IndexConfig, IndexMode};
use crate::planner::exec::common::Plan;
use crate::planner::exec::join_keys::{JoinKeysExec, KeyExchangeExec};
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::probe::{IndexProbeExec, ProbeOption};
use crate::planner::exec::probe_values::{Feed, ValueSource};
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
        if !plan.exists(|node| Ok(IndexProbeExec::on_offer(node).is_some()))? {
            return Ok(plan);
        }
        let is_forced = IndexConfig::of(options).mode == IndexMode::Force;
        let connected = plan.transform_down(|node| {
            // Its joins run again for each step.
            if node.is::<RecursiveQueryExec>() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let connected = match JoinShape::of(&node) {
                Some(join) => connect_join(&node, &join, is_forced)?,
                None => connect_filter(&node)?,
            };
            Ok(connected.map_or(Transformed::no(node), Transformed::yes))
        })?;
        let settled = connected.data.transform_up(|node| {
            Ok(IndexProbeExec::on_offer(&node)
                .map(IndexProbeExec::settled)
                .map_or(Transformed::no(node), Transformed::yes))
        });
        let plan = settled.data()?;
        let has_join_keys = plan.exists(|node| Ok(node.is::<JoinKeysExec>()))?;
        Ok(if has_join_keys { Arc::new(KeyExchangeExec { input: plan, start: Default::default() }) } else { plan })
    }
}

/// A plan in which some probes have been given feeds.
struct Fed {
    plan: Plan,
    probes: Vec<ProbeOption>,
}

/// A join whose side `from` drives the other.
struct Direction {
    from: Side,
    keys: Arc<KeySide>,
    fed: Fed,
    size: SideSize,
}

impl Direction {
    /// About how many rows of a scan it can be expected to spare.
    fn promise(&self) -> f64 {
        self.size.chance_of_few_rows()
            * self.fed.probes.iter().map(|option| option.probe.rows_otherwise).fold(0.0, f64::max)
    }
}

fn connect_join(plan: &Plan, join: &JoinShape, is_forced: bool) -> Result<Option<Plan>> {
    if plan.children().iter().any(|input| input.is::<JoinKeysExec>()) {
        return Ok(None);
    }
    let mut directions = Vec::new();
    let can_drive = |from: &Side| from.other().needs_only_its_matches(join.join_type) && ends(join.input(*from));
    for from in [Side::Right, Side::Left].into_iter().filter(can_drive) {
        let keys = Arc::<KeySide>::default();
        if let Some(fed) = feed(join.input(from.other()), &join.restrictions_on(from.other(), &keys))? {
            fed.probes.iter().for_each(|option| option.record(ProbeOutcome::OtherSideIsLarger));
            directions.push(Direction { from, keys, fed, size: SideSize::of(join.input(from))? });
        }
    }
    // A join reads its left side first anyway. To read the right one first forgoes what the left would prune of it.
    let left = if directions.iter().any(|own| own.from == Side::Right) {
        SideSize::of(join.input(Side::Left))?
    } else {
        SideSize::Few
    };
    directions.retain(|own| is_forced || own.size.is_worth_reading_ahead(own.from == Side::Left, left));
    let Some(Direction { from, keys, fed, .. }) =
        directions.into_iter().max_by(|a, b| a.promise().total_cmp(&b.promise()))
    else {
        return Ok(None);
    };
    let driver: Plan = Arc::new(JoinKeysExec { input: join.input(from).clone(), start: keys });
    replace_children_if_necessary(plan.clone(), <[Plan; 2]>::from(from.and_other(driver, fed.plan)).into()).map(Some)
}

/// The rows of a stream must not be held back.
fn ends(side: &Plan) -> bool {
    !side.boundedness().is_unbounded()
}

fn connect_filter(plan: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else {
        return Ok(None);
    };
    let has_subquery = |expr: &Expr| expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())).unwrap_or(false);
    let operands = Operands {
        own: &|expr| (!has_subquery(expr)).then(|| expr.clone()),
        late: &|value| {
            (collect_columns(value).is_empty() && has_subquery(value)).then(|| ValueSource::Subquery(value.clone()))
        },
    };
    let fed = feed(filter.input(), &Restriction::all_in(Some(filter.predicate()), Vec::new(), &operands))?;
    fed.map(|fed| replace_children_if_necessary(plan.clone(), vec![fed.plan])).transpose()
}

/// Follows `restrictions` down to the probes that they can drive.
#[recursive::recursive]
fn feed(plan: &Plan, restrictions: &[Restriction]) -> Result<Option<Fed>> {
    if restrictions.is_empty() {
        return Ok(None);
    }
    if let Some(exec) = IndexProbeExec::on_offer(plan) {
        return Ok(feed_options(exec, restrictions));
    }
    let restrictions = &Restriction::after_evaluating(plan, restrictions)?;
    let mut inputs = plan.children().into_iter().cloned().collect_vec();
    let mut probes = Vec::new();
    let mut feed_input = |input: &mut Plan, restrictions: Vec<Restriction>| {
        let fed = feed(input, &restrictions)?;
        Result::<_>::Ok(fed.map(|fed| {
            *input = fed.plan;
            probes.extend(fed.probes);
        }))
    };
    match (JoinShape::of(plan), &mut inputs[..]) {
        (Some(join), [left, right]) if matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) => {
            let side = if join.join_type == JoinType::LeftMark { Side::Left } else { Side::Right };
            let (marked, marking) = side.and_other(left, right);
            let known = marking.downcast_ref::<JoinKeysExec>().map(|own| own.start.clone());
            let keys = known.clone().unwrap_or_default();
            let passed = join.passed_to(side, restrictions, ends(marking).then_some(&keys));
            let uses_the_mark = passed.iter().any(|own| own.draws_on(&keys));
            if feed_input(marked, passed)?.is_some() && uses_the_mark && known.is_none() {
                *marking = Arc::new(JoinKeysExec { input: marking.clone(), start: keys });
            }
        }
        (Some(join), [left, right]) => {
            feed_input(left, join.passed_to(Side::Left, restrictions, None))?;
            feed_input(right, join.passed_to(Side::Right, restrictions, None))?;
        }
        (_, inputs) => {
            for input in inputs {
                feed_input(input, passed_to(input, plan, restrictions))?;
            }
        }
    }
    if probes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Fed { plan: replace_children_if_necessary(plan.clone(), inputs)?, probes }))
}

fn feed_options(exec: &IndexProbeExec, restrictions: &[Restriction]) -> Option<Fed> {
    let mut options = exec.selector.options.clone();
    let mut probes = Vec::new();
    for restriction in restrictions {
        // The options come best first, so of those on one key the first is enough.
        let mut served = Vec::new();
        for option in &mut options {
            let keys = option.branches.iter().map(|branch| branch.compared.clone()).collect_vec();
            if let Some(feed) = feed_for(option, restriction).filter(|_| !served.contains(&keys)) {
                option.feeds.push(feed);
                probes.push(option.clone());
                served.push(keys);
            }
        }
    }
    (!probes.is_empty())
        .then(|| Fed { plan: Arc::new(IndexProbeExec::offering(options, exec.fallback.clone())), probes })
}

/// `None` unless each branch of `restriction` implies one of the option's.
fn feed_for(option: &ProbeOption, restriction: &Restriction) -> Option<Feed> {
    let mut feed = Feed { branches: vec![Vec::new(); option.branches.len()] };
    for branch in &restriction.branches {
        let (at, comparisons) = option.branches.iter().enumerate().find_map(|(at, offered)| {
            let tests = branch.late.iter().filter(|test| Some(&test.compared) == offered.compared.as_ref());
            let comparisons = tests.map(|test| test.comparison.clone()).collect_vec();
            let has_values = offered.compared.is_none() || !comparisons.is_empty();
            (has_values && offered.known.iter().all(|known| branch.known.contains(known))).then_some((at, comparisons))
        })?;
        feed.branches[at].push(comparisons);
    }
    feed.branches.iter().flatten().any(|comparisons| !comparisons.is_empty()).then_some(feed)
}
