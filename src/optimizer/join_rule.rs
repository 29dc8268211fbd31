//! The physical rule: it lets a hash join's build side drive an index on its probe side.
//!
//! ```text
//! HashJoinExec                HashJoinExec
//!   small                       JoinKeysExec
//!   IndexProbeExec                small
//!     scan                      IndexProbeExec
//!                                 lookup of the keys
//!                                 scan, if they turn out to be many
//! ```
//!
//! A filter `key = (SELECT …)` drives a probe likewise, with the subquery's one value.
//!
//! It runs just after DataFusion has chosen each join's sides. A probe that nothing takes up is
//! removed, so that later rules see the plain scan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, UnKnownColumn};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, replace_children_if_necessary};

use crate::config::{IndexConfig, IndexMode};
use crate::exec::{IndexProbeExec, JoinKeysExec, ProbeOption};
use crate::key::share_a_line;

type Plan = Arc<dyn ExecutionPlan>;
type Key = Arc<dyn PhysicalExpr>;

/// An input with no more rows than this is fit to be built on, whatever the other side's size.
const FEW_ROWS: usize = 1_000;

#[derive(Debug)]
pub(crate) struct ProbeJoins;

impl PhysicalOptimizerRule for ProbeJoins {
    fn name(&self) -> &str {
        "index_probe_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(node.is::<IndexProbeExec>()))? {
            return Ok(plan);
        }
        let wired = plan.transform_down(|node| {
            // Its joins run again for each step.
            if node.is::<RecursiveQueryExec>() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let wired = match node.downcast_ref::<HashJoinExec>() {
                Some(join) => wire_either_way(join, options)?,
                None => wire_subquery(&node)?,
            };
            Ok(wired.map_or(Transformed::no(node), Transformed::yes))
        })?;
        let tidied = wired.data.transform_up(|node| match node.downcast_ref::<IndexProbeExec>() {
            Some(probe) if probe.wired.is_none() => Ok(Transformed::yes(probe.fallback.clone())),
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(tidied.data)
    }
}

fn wire_either_way(join: &HashJoinExec, options: &ConfigOptions) -> Result<Option<Plan>> {
    if join.left().is::<JoinKeysExec>() {
        return Ok(None);
    }
    let is_forced = IndexConfig::of(options).mode == IndexMode::Force;
    let as_it_is = wire(join)?;
    let has_probe = |side: &Plan| side.exists(|node| Ok(node.is::<IndexProbeExec>()));
    let may_swap = options.optimizer.join_reordering && join.join_type().supports_swap() && !join.null_aware;
    if as_it_is.is_some() || !may_swap || !has_probe(join.left())? || !(is_forced || is_made_of_few_rows(join.right())?)
    {
        return Ok(as_it_is);
    }
    // Swapping may put a projection on top.
    let swapped =
        join.swap_inputs(*join.partition_mode())?.transform_down(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) => Ok(match wire(join)? {
                Some(wired) => Transformed::new(wired, true, TreeNodeRecursion::Stop),
                None => Transformed::new(node, false, TreeNodeRecursion::Stop),
            }),
            None => Ok(Transformed::no(node)),
        })?;
    Ok(swapped.transformed.then_some(swapped.data))
}

/// DataFusion builds on the left input when it lacks statistics, as it does for `unnest` and `generate_series`.
fn is_made_of_few_rows(plan: &Plan) -> Result<bool> {
    let rows = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?.num_rows;
    if let Some(rows) = rows.get_value() {
        return Ok(*rows <= FEW_ROWS);
    }
    match plan.children()[..] {
        [] => Ok(plan.is::<LazyMemoryExec>()),
        ref inputs => inputs.iter().try_fold(true, |so_far, input| Ok(so_far && is_made_of_few_rows(input)?)),
    }
}

fn wire(join: &HashJoinExec) -> Result<Option<Plan>> {
    let drops_unmatched_probe_rows = matches!(
        join.join_type(),
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti
    );
    if !drops_unmatched_probe_rows || join.null_aware {
        return Ok(None);
    }
    let keys = join.on().iter().map(|(_, probe_key)| (probe_key.clone(), None)).collect();
    let Some((probe_side, pair, option)) = wire_below(join.right(), keys)? else {
        return Ok(None);
    };
    let build_side = JoinKeysExec {
        input: join.left().clone(),
        key: join.on()[pair].0.clone(),
        null_matches_null: join.null_equality() == NullEquality::NullEqualsNull,
        shared: option.shared,
    };
    join.builder().with_new_children(vec![Arc::new(build_side), probe_side])?.build_exec().map(Some)
}

fn wire_subquery(plan: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else {
        return Ok(None);
    };
    let mut keys = Vec::new();
    for condition in split_conjunction(filter.predicate()) {
        if let Some(equality) = condition.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq) {
            for (key, value) in [(equality.left(), equality.right()), (equality.right(), equality.left())] {
                let is_fixed = collect_columns(value).is_empty() && !is_volatile(value);
                if is_fixed && value.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))? {
                    keys.push((key.clone(), Some(value.clone())));
                }
            }
        }
    }
    let wired = wire_below(filter.input(), keys)?;
    wired.map(|(input, ..)| replace_children_if_necessary(plan.clone(), vec![input])).transpose()
}

/// Follows `keys`, each with its [`ProbeOption::value`], down to a probe that offers one of them.
/// Returns `plan` with that probe wired, the key's position, and the option that was taken.
fn wire_below(plan: &Plan, keys: Vec<(Key, Option<Key>)>) -> Result<Option<(Plan, usize, ProbeOption)>> {
    if let Some(probe) = plan.downcast_ref::<IndexProbeExec>() {
        let schema = probe.schema();
        let is_same = |key: &Key, own: &Key| {
            let widened = key
                .downcast_ref::<CastExpr>()
                .filter(|cast| cast.expr().data_type(&schema).is_ok_and(|own| share_a_line(&own, cast.cast_type())));
            key == own || widened.is_some_and(|cast| cast.expr() == own)
        };
        let taken = probe
            .options
            .iter()
            .find_map(|option| Some((keys.iter().position(|(key, _)| is_same(key, &option.key))?, option)));
        return Ok(taken.map(|(pair, option)| {
            let option = ProbeOption { value: keys[pair].1.clone(), ..option.clone() };
            let wired = IndexProbeExec::new(probe.fallback.clone(), Vec::new(), Some(option.clone()));
            (Arc::new(wired) as Plan, pair, option)
        }));
    }
    let (input, definition): (_, Box<dyn Fn(usize) -> Key>) = if let Some(projection) =
        plan.downcast_ref::<ProjectionExec>()
    {
        (projection.input(), Box::new(|at| projection.expr()[at].expr.clone()))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none()) {
        let source = |at: usize| filter.projection().as_ref().map_or(at, |kept| kept[at]);
        (
            filter.input(),
            Box::new(move |at| Arc::new(Column::new(filter.input().schema().field(source(at)).name(), source(at)))),
        )
    } else if let Some(groups) = plan.downcast_ref::<AggregateExec>().filter(|groups| groups.group_expr().is_single()) {
        let key = |at: usize| groups.group_expr().expr().get(at).map(|(key, _)| key.clone());
        (groups.input(), Box::new(move |at| key(at).unwrap_or_else(|| Arc::new(UnKnownColumn::new("an aggregate")))))
    } else {
        return Ok(None);
    };
    let on_input = |(key, value): (Key, Option<Key>)| {
        let rewritten = key.transform_up(|part| {
            Ok(part
                .downcast_ref::<Column>()
                .map(|column| definition(column.index()))
                .map_or(Transformed::no(part), Transformed::yes))
        });
        rewritten.map(|rewritten| (rewritten.data, value))
    };
    let Some((input, pair, option)) = wire_below(input, keys.into_iter().map(on_input).collect::<Result<_>>()?)? else {
        return Ok(None);
    };
    Ok(Some((replace_children_if_necessary(plan.clone(), vec![input])?, pair, option)))
}
