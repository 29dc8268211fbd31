//! The logical rule: it tells each indexed scan what its rows are for.
//!
//! ```text
//! Sort: ts, fetch=10                        Sort: ts, fetch=10
//!   TableScan: filters=[user_id = 7]          TableScan: filters=[user_id = 7]
//!                                                        (only the first 10 by ts are needed)
//! ```
//!
//! It moves nothing, and starts afresh in each pass, since other rules may have changed the plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, FetchType, Filter, Join, Limit, LogicalPlan, Operator, SkipType, Sort, TableScan,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::chain::Chain;
use crate::key::share_a_key_domain;
use crate::plan::{IndexedTable, Intent};
use crate::predicate::{has_unsettled_zero, needs_only_the_row, operands};

/// The logical rule. It tells each scan of an [`IndexedTable`] the order, limit and join keys of the plan
/// above it, which `TableProvider::scan` is not given.
///
/// It goes first, so that it has seen the whole query before any filter is pushed into a scan. It leaves
/// any other table as it is, for other rules and planners to recognise.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct IndexScans;

impl OptimizerRule for IndexScans {
    fn name(&self) -> &str {
        "index_scans"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut has_indexed_scan = false;
        plan.apply_with_subqueries(|node| {
            has_indexed_scan |= matches!(node, LogicalPlan::TableScan(scan) if IndexedTable::undecided(scan).is_some());
            Ok(TreeNodeRecursion::Continue)
        })?;
        if has_indexed_scan { note_intents(plan, true).map(Transformed::yes) } else { Ok(Transformed::no(plan)) }
    }
}

/// `can_probe` says whether the keys of a join or subquery can reach a lookup, which on a cluster they cannot.
pub(crate) fn note_intents(plan: LogicalPlan, can_probe: bool) -> Result<LogicalPlan> {
    let scan_only = reader_function(&plan)?;
    let keeps_filters_above = scan_only.is_some() || holds_back_a_condition(&plan)?;
    plan.transform_up_with_subqueries(|plan| {
        let noted = match &plan {
            LogicalPlan::TableScan(scan) => IndexedTable::undecided(scan)
                .map(|table| start_afresh(scan, table, scan_only, keeps_filters_above))
                .transpose()?,
            LogicalPlan::Sort(sort) => note_order(sort)?,
            LogicalPlan::Limit(limit) => note_limit(limit)?,
            LogicalPlan::Filter(filter) if can_probe => note_subquery_keys(filter)?,
            LogicalPlan::Join(join) if can_probe => note_join_keys(join)?,
            _ => None,
        };
        Ok(noted.map_or(Transformed::no(plan), Transformed::yes))
    })
    .data()
}

/// A function in `plan` that only DataFusion's file reader can evaluate, with no filter of ours between them.
pub(crate) fn reader_function(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut found = None;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::ScalarFunction(call) = part {
                    found =
                        found.or(["file_row_index", "input_file_name"].into_iter().find(|name| *name == call.name()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// Whether some condition cannot be pushed into a scan. It may be the guard of one that can, as in
/// `kind = (SELECT 0) AND CAST(text AS INT) > 0`.
fn holds_back_a_condition(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        let condition = match node {
            LogicalPlan::Filter(filter) => Some(&filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_ref(),
            _ => None,
        };
        if let Some(condition) = condition {
            found |= !needs_only_the_row(condition)? || has_unsettled_zero(condition)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Forgets what an earlier pass noted, since another rule may have changed the plan above.
fn start_afresh(
    scan: &TableScan,
    table: &IndexedTable,
    scan_only: Option<&'static str>,
    keeps_filters_above: bool,
) -> Result<LogicalPlan> {
    let mut table =
        table.with_intent(Intent { scan_only, is_rechecked: table.intent().is_rechecked, ..Intent::default() })?;
    // Once it has taken on a filter, it is too late.
    if keeps_filters_above && scan.filters.is_empty() {
        table = table.standing_in();
    }
    Ok(LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(table)), ..scan.clone() }))
}

fn note_subquery_keys(filter: &Filter) -> Result<Option<LogicalPlan>> {
    let Some(chain) = Chain::under(&filter.input) else {
        return Ok(None);
    };
    let keys = operands(&filter.predicate, Operator::And).into_iter().filter_map(key_equal_to_a_subquery);
    let mut filter = filter.clone();
    filter.input = with_join_keys(&chain, keys, &filter.input)?;
    Ok(Some(LogicalPlan::Filter(filter)))
}

/// `keys` are on `side`, which is the top of `chain`.
fn with_join_keys<'a>(
    chain: &Chain,
    keys: impl Iterator<Item = &'a Expr>,
    side: &LogicalPlan,
) -> Result<Arc<LogicalPlan>> {
    let mut on_table = Vec::new();
    for key in keys {
        on_table.extend(chain.on_table(without_widening(key, side))?);
    }
    chain.with_intent(|intent| intent.join_keys.extend(on_table))
}

fn key_equal_to_a_subquery(condition: &Expr) -> Option<&Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return None;
    };
    let is_subquery = |side: &Expr| !side.any_column_refs() && side.contains_scalar_subquery();
    [(left, right), (right, left)].into_iter().find(|(_, value)| is_subquery(value)).map(|(key, _)| &**key)
}

fn note_order(sort: &Sort) -> Result<Option<LogicalPlan>> {
    let Some(chain) = Chain::under(&sort.input) else {
        return Ok(None);
    };
    let order = sort.expr.iter().map(|by| Ok(chain.on_table(&by.expr)?.map(|expr| by.with_expr(expr))));
    let Some(order) = order.collect::<Result<Option<Vec<_>>>>()? else {
        return Ok(None);
    };
    let limit = sort.fetch.filter(|_| !chain.drops_rows());
    let input = chain.with_intent(|intent| {
        intent.order = order;
        intent.limit = limit;
    })?;
    Ok(Some(LogicalPlan::Sort(Sort { input, ..sort.clone() })))
}

fn note_limit(limit: &Limit) -> Result<Option<LogicalPlan>> {
    let Some(chain) = Chain::under(&limit.input).filter(|chain| !chain.drops_rows()) else {
        return Ok(None);
    };
    // Before type coercion, as in `PREPARE`, they need not be of the type that DataFusion expects.
    let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) =
        (limit.get_skip_type(), limit.get_fetch_type())
    else {
        return Ok(None);
    };
    let input = chain.with_intent(|intent| intent.limit = Some(skip.saturating_add(fetch)))?;
    Ok(Some(LogicalPlan::Limit(Limit { input, ..limit.clone() })))
}

/// A side can be looked up if its rows that match nothing have no effect on the result.
fn note_join_keys(join: &Join) -> Result<Option<LogicalPlan>> {
    use datafusion::common::JoinType::*;
    if join.null_aware {
        return Ok(None);
    }
    let mut noted = join.clone();
    if matches!(join.join_type, Inner | LeftSemi | RightSemi | Right | RightAnti)
        && let Some(chain) = Chain::under_groups(&join.left)
    {
        noted.left = with_join_keys(&chain, join.on.iter().map(|(left, _)| left), &join.left)?;
    }
    if matches!(join.join_type, Inner | LeftSemi | RightSemi | Left | LeftAnti)
        && let Some(chain) = Chain::under_groups(&join.right)
    {
        noted.right = with_join_keys(&chain, join.on.iter().map(|(_, right)| right), &join.right)?;
    }
    Ok(Some(LogicalPlan::Join(noted)))
}

/// Joining an `INT` to a `BIGINT` casts the `INT`, and leaves its values as they are.
fn without_widening<'a>(key: &'a Expr, side: &LogicalPlan) -> &'a Expr {
    match key {
        Expr::Cast(cast)
            if cast.expr.get_type(side.schema()).is_ok_and(|own| share_a_key_domain(&own, cast.field.data_type())) =>
        {
            &cast.expr
        }
        _ => key,
    }
}
