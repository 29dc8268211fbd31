//! Moving filters into indexed scans. DataFusion leaves them above a Parquet table's scan, which applies none exactly.
//!
//! ```text
//! Filter: user_id = 7 AND status = 'x'      TableScan: filters=[user_id = 7, status = 'x']
//!   TableScan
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
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan};
use itertools::Itertools;

use super::scan_chain::{ScanChain, scan_with_hints};
use crate::planner::hooks::Distributor;
use crate::planner::indexed_table::IndexedTable;
use crate::predicate::{cannot_fail, conjoin, may_equate_signed_zeros, operands};

/// Moves each `Filter` into the scan below. On a cluster, only conditions that `distributor` can send are moved.
pub(crate) fn absorb_filters(plan: LogicalPlan, distributor: Option<&dyn Distributor>) -> Result<LogicalPlan> {
    let on_the_way_down = |plan: LogicalPlan| {
        let marked = if let LogicalPlan::Filter(filter) = &plan { mark_rechecked(filter, distributor)? } else { None };
        Ok(marked.map_or(Transformed::no(plan), Transformed::yes))
    };
    let on_the_way_up = |plan: LogicalPlan| {
        let rewritten = match &plan {
            LogicalPlan::TableScan(scan) => {
                IndexedTable::unplanned(scan).map(|table| without_repeated_filters(scan, table)).transpose()?
            }
            LogicalPlan::Filter(filter) => absorb(filter, distributor)?,
            _ => None,
        };
        Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
    };
    plan.transform_down_up_with_subqueries(on_the_way_down, on_the_way_up).data()
}

/// Keeps the filters that the scan alone applies. The others are copies of a `Filter` above, made
/// in some earlier pass, and come back from there in their final form.
fn without_repeated_filters(scan: &TableScan, table: &IndexedTable) -> Result<LogicalPlan> {
    let mut support = table.supports_filters_pushdown(&scan.filters.iter().collect_vec())?.into_iter();
    // Each scan gets its own provider, since each is planned separately.
    let mut scan = scan_with_hints(scan, table, |_| {})?;
    scan.filters.retain(|_| !table.keeps_filters_above() || support.next() == Some(TableProviderFilterPushDown::Exact));
    Ok(LogicalPlan::TableScan(scan))
}

/// The scan that can absorb `filter`. A table that does not keep filters above has been given its filters already.
fn chain_under(filter: &Filter) -> Option<ScanChain<'_>> {
    ScanChain::under(&filter.input).filter(|chain| chain.table.keeps_filters_above())
}

/// `conjunct` as the scan would evaluate it, if it can.
fn pushable_form(conjunct: &Expr, chain: &ScanChain, distributor: Option<&dyn Distributor>) -> Result<Option<Expr>> {
    Ok(chain.on_table(conjunct)?.filter(|on_table| distributor.is_none_or(|cluster| cluster.can_send(on_table))))
}

/// Sets `is_rechecked` if a condition of `filter` must stay above the scan. DataFusion may have split one `WHERE` over
/// several filters, and the lower ones are absorbed first.
fn mark_rechecked(filter: &Filter, distributor: Option<&dyn Distributor>) -> Result<Option<LogicalPlan>> {
    let Some(chain) = chain_under(filter).filter(ScanChain::drops_rows) else {
        return Ok(None);
    };
    for conjunct in operands(&filter.predicate, Operator::And) {
        if pushable_form(conjunct, &chain, distributor)?.is_none() {
            let mut filter = filter.clone();
            filter.input = chain.with_hints(|hints| hints.is_rechecked = true)?;
            return Ok(Some(LogicalPlan::Filter(filter)));
        }
    }
    Ok(None)
}

fn absorb(filter: &Filter, distributor: Option<&dyn Distributor>) -> Result<Option<LogicalPlan>> {
    let Some(chain) = chain_under(filter) else {
        return Ok(None);
    };
    let conjuncts = operands(&filter.predicate, Operator::And);
    let on_table: Vec<_> =
        conjuncts.iter().map(|conjunct| pushable_form(conjunct, &chain, distributor)).try_collect()?;
    // A condition that stays above may be the guard of one that the scan gets, which must then stay too.
    let is_rechecked = chain.table.hints().is_rechecked || on_table.contains(&None);
    let table_schema = is_rechecked.then(|| DFSchema::try_from(chain.table.schema())).transpose()?;
    let may_fail =
        |on_table: &Expr| table_schema.as_ref().is_some_and(|schema| !cannot_fail(on_table, schema, |_| false));

    let mut scan = scan_with_hints(chain.scan, chain.table, |hints| hints.is_rechecked = is_rechecked)?;
    let mut remaining = Vec::new();
    for (conjunct, on_table) in conjuncts.into_iter().zip(on_table) {
        if on_table.as_ref().is_none_or(may_fail) || may_equate_signed_zeros(conjunct, filter.input.schema()) {
            remaining.push(conjunct.clone());
        }
        scan.filters.extend(on_table);
    }
    let input = chain.over(scan)?;
    Ok(Some(match conjoin(remaining) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?),
        None => input,
    }))
}
