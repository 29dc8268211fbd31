//! Letting a hash join's build side drive an index on its probe side.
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
//! A probe that nothing takes up is removed, so that later rules see the plain scan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};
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
use crate::key::share_a_key_domain;
use crate::plan::exec::{IndexProbeExec, JoinKeys, JoinKeysExec, ProbeOption};

type Plan = Arc<dyn ExecutionPlan>;
type Expr = Arc<dyn PhysicalExpr>;

/// An input with no more rows than this is fit to be built on, whatever the other side's size.
const FEW_ROWS: usize = 1_000;

/// The physical rule that lets a hash join's build side, or a scalar subquery, drive a lookup. It goes just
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
        if !plan.exists(|node| Ok(node.is::<IndexProbeExec>()))? {
            return Ok(plan);
        }
        let connected = plan.transform_down(|node| {
            // Its joins run again for each step.
            if node.is::<RecursiveQueryExec>() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let connected = match node.downcast_ref::<HashJoinExec>() {
                Some(join) => connect_either_way(join, options)?,
                None => connect_subquery(&node)?,
            };
            Ok(connected.map_or(Transformed::no(node), Transformed::yes))
        })?;
        let tidied = connected.data.transform_up(|node| match node.downcast_ref::<IndexProbeExec>() {
            Some(probe) if probe.taken.is_none() => Ok(Transformed::yes(probe.fallback.clone())),
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(tidied.data)
    }
}

fn connect_either_way(join: &HashJoinExec, options: &ConfigOptions) -> Result<Option<Plan>> {
    if join.left().is::<JoinKeysExec>() {
        return Ok(None);
    }
    let is_forced = IndexConfig::of(options).mode == IndexMode::Force;
    let as_it_is = connect(join)?;
    let has_probe = |side: &Plan| side.exists(|node| Ok(node.is::<IndexProbeExec>()));
    let may_swap = options.optimizer.join_reordering && join.join_type().supports_swap() && !join.null_aware;
    if as_it_is.is_some() || !may_swap || !has_probe(join.left())? || !(is_forced || is_made_of_few_rows(join.right())?)
    {
        return Ok(as_it_is);
    }
    // Swapping may put a projection on top.
    let swapped =
        join.swap_inputs(*join.partition_mode())?.transform_down(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) => Ok(match connect(join)? {
                Some(connected) => Transformed::new(connected, true, TreeNodeRecursion::Stop),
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

fn connect(join: &HashJoinExec) -> Result<Option<Plan>> {
    let drops_unmatched_probe_rows = matches!(
        join.join_type(),
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti
    );
    if !drops_unmatched_probe_rows || join.null_aware {
        return Ok(None);
    }
    let pairs = join
        .on()
        .iter()
        .map(|(build, probe)| Equality { key: probe.clone(), driver: Driver::BuildSide(build.clone()) });
    let Some(Connected { plan: probe_side, driver: Driver::BuildSide(key), shared }) =
        connect_below(join.right(), pairs.collect())?
    else {
        return Ok(None);
    };
    let null_matches_null = join.null_equality() == NullEquality::NullEqualsNull;
    let build_side = JoinKeysExec { input: join.left().clone(), key, null_matches_null, shared };
    join.builder().with_new_children(vec![Arc::new(build_side), probe_side])?.build_exec().map(Some)
}

fn connect_subquery(plan: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else {
        return Ok(None);
    };
    let mut equalities = Vec::new();
    for condition in split_conjunction(filter.predicate()) {
        if let Some(equality) = condition.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq) {
            for [key, value] in [[equality.left(), equality.right()], [equality.right(), equality.left()]] {
                let is_fixed = collect_columns(value).is_empty() && !is_volatile(value);
                if is_fixed && value.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))? {
                    equalities.push(Equality { key: key.clone(), driver: Driver::Subquery(value.clone()) });
                }
            }
        }
    }
    let connected = connect_below(filter.input(), equalities)?;
    connected.map(|connected| replace_children_if_necessary(plan.clone(), vec![connected.plan])).transpose()
}

/// The query keeps only the rows whose `key` is among the values of `driver`.
struct Equality {
    key: Expr,
    driver: Driver,
}

enum Driver {
    /// An expression on the join's other input.
    BuildSide(Expr),
    /// An expression of scalar subqueries.
    Subquery(Expr),
}

/// A plan in which `driver` has been given a probe.
struct Connected {
    plan: Plan,
    driver: Driver,
    shared: Arc<JoinKeys>,
}

/// Follows the keys of `equalities` down to a probe that offers one of them.
fn connect_below(plan: &Plan, equalities: Vec<Equality>) -> Result<Option<Connected>> {
    if let Some(probe) = plan.downcast_ref::<IndexProbeExec>() {
        return Ok(take_up(probe, equalities));
    }
    let Some(step) = Step::through(plan) else {
        return Ok(None);
    };
    let mut below = Vec::new();
    for Equality { key, driver } in equalities {
        below.extend(step.on_input(key)?.map(|key| Equality { key, driver }));
    }
    let Some(connected) = connect_below(step.input, below)? else {
        return Ok(None);
    };
    Ok(Some(Connected { plan: replace_children_if_necessary(plan.clone(), vec![connected.plan])?, ..connected }))
}

/// Takes the first of the probe's options whose key is in one of `equalities`.
fn take_up(probe: &IndexProbeExec, mut equalities: Vec<Equality>) -> Option<Connected> {
    let schema = probe.schema();
    let is_same = |key: &Expr, own: &Expr| {
        let keeps_values = |cast: &&CastExpr| {
            cast.expr().data_type(&schema).is_ok_and(|own| share_a_key_domain(&own, cast.cast_type()))
        };
        key == own || key.downcast_ref::<CastExpr>().filter(keeps_values).is_some_and(|cast| cast.expr() == own)
    };
    probe.options.iter().find_map(|option| {
        let position = equalities.iter().position(|equality| is_same(&equality.key, &option.key))?;
        let driver = equalities.swap_remove(position).driver;
        let value = if let Driver::Subquery(value) = &driver { Some(value.clone()) } else { None };
        let taken =
            IndexProbeExec::new(probe.fallback.clone(), Vec::new(), Some(ProbeOption { value, ..option.clone() }));
        Some(Connected { plan: Arc::new(taken), driver, shared: option.shared.clone() })
    })
}

/// An operator whose input may be narrowed to the rows with some keys, if its output may.
struct Step<'a> {
    input: &'a Plan,
    /// Its first columns, in terms of its input. Those after them are aggregates.
    columns: Vec<Expr>,
}

impl<'a> Step<'a> {
    fn through(plan: &'a Plan) -> Option<Self> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|column| column.expr.clone()).collect();
            return Some(Self { input: projection.input(), columns });
        }
        if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none()) {
            let schema = filter.input().schema();
            let column = |at: usize| {
                let source = filter.projection().as_ref().map_or(at, |kept| kept[at]);
                Arc::new(Column::new(schema.field(source).name(), source)) as Expr
            };
            return Some(Self {
                input: filter.input(),
                columns: (0..plan.schema().fields().len()).map(column).collect(),
            });
        }
        let groups = plan.downcast_ref::<AggregateExec>().filter(|groups| groups.group_expr().is_single())?;
        Some(Self { input: groups.input(), columns: groups.group_expr().input_exprs() })
    }

    /// `None` if `key` reads an aggregate.
    fn on_input(&self, key: Expr) -> Result<Option<Expr>> {
        if collect_columns(&key).iter().any(|column| column.index() >= self.columns.len()) {
            return Ok(None);
        }
        let rewritten = key.transform_up(|part| match part.downcast_ref::<Column>() {
            Some(column) => Ok(Transformed::yes(self.columns[column.index()].clone())),
            None => Ok(Transformed::no(part)),
        })?;
        Ok(Some(rewritten.data))
    }
}
