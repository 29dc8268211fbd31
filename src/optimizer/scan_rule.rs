//! The logical rule: it hands each indexed scan its filters, and tells it what its rows are for.
//!
//! ```text
//! Sort: ts, fetch=10                        Sort: ts, fetch=10
//!   Filter: user_id = 7 AND status = 'x'      TableScan: filters=[user_id = 7, status = 'x']
//!     TableScan                                          (only the first 10 by ts are needed)
//! ```
//!
//! With the `Filter` gone, pruning projections again drops the columns that only it read, which is
//! what lets an index cover a query without storing its predicate's columns.
//!
//! Only `Filter` nodes are taken as proof. DataFusion has already pushed down whatever part of a
//! join's `ON` may be, and an outer join's other conditions say nothing of its preserved side.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, FetchType, Filter, Join, JoinType, Limit, LogicalPlan, Operator, SkipType, Sort,
    TableProviderFilterPushDown, TableScan,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use itertools::Itertools;

use super::chain::Chain;
use crate::choose::Intent;
use crate::definition::Node;
use crate::key::{Value, share_a_line};
use crate::predicate::{cannot_fail, conjoin, operands};
use crate::provider::IndexedTable;

#[derive(Debug)]
pub(super) struct IndexScans {
    /// On a cluster a filter must be one that a task can hold, and a join's keys cannot reach a lookup.
    pub is_distributed: bool,
}

impl OptimizerRule for IndexScans {
    fn name(&self) -> &str {
        "index_scans"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let on_the_way_down = |plan: LogicalPlan| {
            let noted =
                if let LogicalPlan::Filter(filter) = &plan { note_recheck(filter, self.is_distributed)? } else { None };
            Ok(noted.map_or(Transformed::no(plan), Transformed::yes))
        };
        plan.transform_down_up_with_subqueries(on_the_way_down, |plan| {
            let rewritten = match &plan {
                LogicalPlan::TableScan(scan) => {
                    IndexedTable::of(scan).map(|table| start_afresh(scan, table)).transpose()?
                }
                LogicalPlan::Filter(filter) => absorb(filter, self.is_distributed)?,
                LogicalPlan::Sort(sort) => note_order(sort)?,
                LogicalPlan::Limit(limit) => note_limit(limit)?,
                LogicalPlan::Join(join) if !self.is_distributed => note_join_keys(join)?,
                _ => None,
            };
            Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
        })
    }
}

fn with_intent(scan: &TableScan, table: &IndexedTable, change: impl FnOnce(&mut Intent)) -> Result<TableScan> {
    let mut intent = table.intent.clone();
    change(&mut intent);
    Ok(TableScan { source: provider_as_source(Arc::new(table.with_intent(intent)?)), ..scan.clone() })
}

/// Keeps the filters that the scan alone applies. The others are copies of a `Filter` above, made
/// in some earlier pass, and come back from there in their final form.
fn start_afresh(scan: &TableScan, table: &IndexedTable) -> Result<LogicalPlan> {
    let mut support = table.supports_filters_pushdown(&scan.filters.iter().collect_vec())?.into_iter();
    let mut scan = with_intent(scan, table, |_| {})?;
    scan.filters.retain(|_| support.next() == Some(TableProviderFilterPushDown::Exact));
    Ok(LogicalPlan::TableScan(scan))
}

/// `conjunct` as the scan would evaluate it, if it can.
fn for_the_scan(conjunct: &Expr, chain: &Chain, is_distributed: bool) -> Result<Option<Expr>> {
    Ok(chain.on_table(conjunct)?.filter(|on_table| !is_distributed || Node::encode(on_table).is_ok()))
}

/// DataFusion may have split one `WHERE` over several filters. The lower ones are absorbed first,
/// and must know if a condition will stay up here.
fn note_recheck(filter: &Filter, is_distributed: bool) -> Result<Option<LogicalPlan>> {
    let Some(chain) = Chain::under(&filter.input).filter(Chain::drops_rows) else {
        return Ok(None);
    };
    for conjunct in operands(&filter.predicate, Operator::And) {
        if for_the_scan(conjunct, &chain, is_distributed)?.is_none() {
            let mut filter = filter.clone();
            filter.input =
                chain.over(with_intent(chain.scan, chain.table, |intent| intent.is_rechecked = true)?)?.into();
            return Ok(Some(LogicalPlan::Filter(filter)));
        }
    }
    Ok(None)
}

fn absorb(filter: &Filter, is_distributed: bool) -> Result<Option<LogicalPlan>> {
    let Some(chain) = Chain::under(&filter.input) else {
        return Ok(None);
    };
    let conjuncts = operands(&filter.predicate, Operator::And);
    let on_table: Vec<_> =
        conjuncts.iter().map(|conjunct| for_the_scan(conjunct, &chain, is_distributed)).try_collect()?;
    // A condition that stays above may be the guard of one that the scan gets, which must then stay too.
    let is_rechecked = chain.table.intent.is_rechecked || on_table.contains(&None);
    let table_schema = is_rechecked.then(|| DFSchema::try_from(chain.table.schema())).transpose()?;
    let may_fail =
        |on_table: &Expr| table_schema.as_ref().is_some_and(|schema| !cannot_fail(on_table, schema, |_| false));

    let (mut scan, mut left) = (chain.scan.clone(), Vec::new());
    for (conjunct, on_table) in conjuncts.into_iter().zip(on_table) {
        if on_table.as_ref().is_none_or(may_fail) || may_equate_two_zeros(conjunct, filter.input.schema()) {
            left.push(conjunct.clone());
        }
        scan.filters.extend(on_table);
    }
    let mut keys = Vec::new();
    for key in left.iter().filter(|_| !is_distributed).filter_map(key_equal_to_a_subquery) {
        keys.extend(chain.on_table(without_widening(key, &filter.input))?);
    }
    let input = chain.over(with_intent(&scan, chain.table, |intent| {
        intent.join_keys.extend(keys);
        intent.is_rechecked = is_rechecked;
    })?)?;
    Ok(Some(match conjoin(left) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?),
        None => input,
    }))
}

/// Under a filter `x = 0`, DataFusion takes `x` for a constant, and `ORDER BY x, id` goes by `id`
/// alone. With that filter gone it would put -0.0 before 0.0.
fn may_equate_two_zeros(condition: &Expr, schema: &DFSchema) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return false;
    };
    let may_be_zero = |side: &Expr| {
        side.as_literal().and_then(Value::of).is_none_or(|value| [0.0, -0.0].map(Value::float).contains(&value))
    };
    left.get_type(schema).is_ok_and(|own| own.is_floating()) && may_be_zero(left) && may_be_zero(right)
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
    let input =
        chain.over(with_intent(chain.scan, chain.table, |intent| (intent.order, intent.limit) = (order, limit))?)?;
    Ok(Some(LogicalPlan::Sort(Sort { input: Arc::new(input), ..sort.clone() })))
}

fn note_limit(limit: &Limit) -> Result<Option<LogicalPlan>> {
    let chain = Chain::under(&limit.input).filter(|chain| !chain.drops_rows());
    let (Some(chain), SkipType::Literal(skip), FetchType::Literal(Some(fetch))) =
        (chain, limit.get_skip_type()?, limit.get_fetch_type()?)
    else {
        return Ok(None);
    };
    let input =
        chain.over(with_intent(chain.scan, chain.table, |intent| intent.limit = Some(skip.saturating_add(fetch)))?)?;
    Ok(Some(LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() })))
}

fn note_join_keys(join: &Join) -> Result<Option<LogicalPlan>> {
    // A side can be looked up if its rows that match nothing have no effect on the result.
    let (left_is_optional, right_is_optional) = match join.join_type {
        _ if join.null_aware => (false, false),
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => (true, true),
        JoinType::Left | JoinType::LeftAnti => (false, true),
        JoinType::Right | JoinType::RightAnti => (true, false),
        _ => (false, false),
    };
    let noted = |side: &LogicalPlan, is_optional: bool, keys: Vec<&Expr>| -> Result<Option<Arc<LogicalPlan>>> {
        let Some(chain) = Chain::under_groups(side).filter(|_| is_optional) else {
            return Ok(None);
        };
        let mut on_table = Vec::new();
        for key in keys {
            on_table.extend(chain.on_table(without_widening(key, side))?);
        }
        chain
            .over(with_intent(chain.scan, chain.table, |intent| intent.join_keys.extend(on_table))?)
            .map(|side| Some(Arc::new(side)))
    };
    let left = noted(&join.left, left_is_optional, join.on.iter().map(|(left, _)| left).collect())?;
    let right = noted(&join.right, right_is_optional, join.on.iter().map(|(_, right)| right).collect())?;
    Ok((left.is_some() || right.is_some()).then(|| {
        LogicalPlan::Join(Join {
            left: left.unwrap_or_else(|| join.left.clone()),
            right: right.unwrap_or_else(|| join.right.clone()),
            ..join.clone()
        })
    }))
}

/// Joining an `INT` to a `BIGINT` casts the `INT`, and leaves its values as they are.
fn without_widening<'a>(key: &'a Expr, side: &LogicalPlan) -> &'a Expr {
    match key {
        Expr::Cast(cast)
            if cast.expr.get_type(side.schema()).is_ok_and(|own| share_a_line(&own, cast.field.data_type())) =>
        {
            &cast.expr
        }
        _ => key,
    }
}
