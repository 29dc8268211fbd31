//! Letting a join's small side drive a lookup on a cluster, where no operator can hand keys to another.
//!
//! The side is read first, as a query of its own. Its rows take its place in the plan, so it is read only once, and
//! its keys become a filter on the other side:
//!
//! ```text
//! Join: t.k = s.k          Join: t.k = s.k
//!   t                        Filter: t.k IN (3, 7)
//!   Filter: s.x = 1            t
//!     s                      the rows of s that passed
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, TableScan, ident, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::execute_stream;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;

use super::cluster::Attached;
use crate::batch::{compact, row_widths};
use crate::config::{IndexConfig, IndexMode};
use crate::key::KeyType;
use crate::planner::{
    Capabilities, IndexedTable, Side, absorb_filters, plan_scans, push_down_hints, push_down_to_scans, scan_plans_in,
    scans_in,
};
use crate::predicate::{Premise, cannot_fail, is_row_local, unqualified};

/// The most rows and bytes that a side may have, to be sent with the plan.
const MAX_ROWS: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;

pub(super) struct SmallSides<'a> {
    planner: &'a (dyn QueryPlanner + Send + Sync),
    cluster: &'a Attached,
    session: &'a dyn Session,
    /// How many sides have been read.
    count: AtomicUsize,
}

/// An equality of a join.
struct KeyPair<'a> {
    driving: &'a Expr,
    looked_up: &'a Expr,
}

impl<'a> SmallSides<'a> {
    pub fn new(planner: &'a (dyn QueryPlanner + Send + Sync), cluster: &'a Attached, session: &'a dyn Session) -> Self {
        Self { planner, cluster, session, count: AtomicUsize::new(0) }
    }

    /// Reads each small join side of `plan` that could drive a lookup. The indexed scans must be resolved.
    pub fn inline_small_sides(&self, plan: LogicalPlan) -> BoxFuture<'_, Result<LogicalPlan>> {
        async move {
            let is_off = IndexConfig::of(self.session.config_options()).mode == IndexMode::Off;
            // A recursive query's inputs run repeatedly, with different rows.
            let is_recursive = matches!(plan, LogicalPlan::RecursiveQuery(_));
            if is_off || is_recursive || !plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
                return Ok(plan);
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.inline_small_sides(input.clone()).await?);
            }
            let mut inputs = inputs.into_iter();
            let plan = plan.map_children(|input| Ok(Transformed::yes(inputs.next().unwrap_or(input))))?.data;
            if let LogicalPlan::Join(join) = &plan {
                for side in [Side::Left, Side::Right] {
                    if let Some(driven) = self.rewrite_as_lookup(side, join).await? {
                        return Ok(LogicalPlan::Join(driven));
                    }
                }
            }
            Ok(plan)
        }
        .boxed()
    }

    /// Rewrites `join` to look up `side`. `None` unless it has an index for the keys, and the other side proves small.
    async fn rewrite_as_lookup(&self, side: Side, join: &Join) -> Result<Option<Join>> {
        let (lookup_side, other) = side.and_other(&join.left, &join.right);
        let pairs = key_pairs(side, join);
        if pairs.is_empty() || !is_cheap_to_try(other)? || !has_index_on_join_keys(side, join, self.session)? {
            return Ok(None);
        }
        // The small side's columns, followed by its join keys.
        let columns = other.schema().columns();
        let outputs = columns.iter().cloned().map(Expr::from).chain(pairs.iter().map(|pair| pair.driving.clone()));
        let name_of = |position: usize| format!("column_{position}");
        let query = LogicalPlanBuilder::from(other.clone())
            .project(outputs.enumerate().map(|(position, output)| output.alias(name_of(position))))?
            .limit(0, Some(MAX_ROWS + 1))?
            .build()?;
        let schema = query.schema().inner().clone();
        let query = plan_scans(push_down_to_scans(query, self.session)?, self.session).await?;
        let origin = scan_plans_in(&query)?;
        // A failure is left for the statement itself to report.
        let Ok(Some(rows)) = self.collect_if_small(query).await else {
            return Ok(None);
        };

        let mut narrowed = LogicalPlanBuilder::from(lookup_side.clone());
        for (position, pair) in (columns.len()..).zip(&pairs) {
            narrowed = narrowed.filter(in_list_filter(pair.looked_up, &rows, position)?)?;
        }
        let context = OptimizerContext::new_with_config_options(self.session.config().options().clone());
        let push_down = Optimizer::with_rules(vec![Arc::new(PushDownFilter::new())]);
        let narrowed = push_down.optimize(narrowed.build()?, &context, |_, _| {})?;

        let schema = rows.first().map_or(schema, RecordBatch::schema);
        let name = TableReference::bare(format!("small side {}", self.count.fetch_add(1, Ordering::Relaxed) + 1));
        let as_before = |(position, column): (usize, Column)| {
            ident(name_of(position)).alias_qualified(column.relation, column.name)
        };
        let read =
            LogicalPlanBuilder::scan(name, provider_as_source(self.cluster.table_of(&rows, schema, &origin)?), None)?
                .project(columns.into_iter().enumerate().map(as_before))?
                .build()?;
        let (left, right) = side.and_other(Arc::new(narrowed), Arc::new(read));
        Ok(Some(Join { left, right, ..join.clone() }))
    }

    async fn collect_if_small(&self, query: LogicalPlan) -> Result<Option<Vec<RecordBatch>>> {
        let physical =
            self.planner.create_physical_plan(&self.cluster.replace_scans(query, self.session)?, self.session).await?;
        let mut batches = execute_stream(physical, self.session.task_ctx())?;
        let mut kept = Vec::new();
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = batches.try_next().await? {
            let batch = compact(batch)?;
            rows += batch.num_rows();
            bytes += row_widths(&batch).iter().sum::<usize>();
            if rows > MAX_ROWS || bytes > MAX_BYTES {
                return Ok(None);
            }
            kept.push(batch);
        }
        Ok(Some(kept))
    }
}

/// The equalities that can become a filter on `side`. `IN` treats NULL and signed zeros differently from a join.
fn key_pairs(side: Side, join: &Join) -> Vec<KeyPair<'_>> {
    if !side.needs_only_its_matches(join.join_type)
        || join.null_aware
        || join.null_equality == NullEquality::NullEqualsNull
    {
        return Vec::new();
    }
    let (schema, other) = side.and_other(join.left.schema(), join.right.schema());
    let is_plain = |KeyPair { driving, looked_up }: &KeyPair| {
        let has_same_type = |key_type: &_| driving.get_type(other).is_ok_and(|driving_type| driving_type == *key_type);
        let key_type = looked_up.get_type(schema).ok().filter(has_same_type);
        key_type.as_ref().and_then(KeyType::of).is_some_and(|key_type| !key_type.is_float())
            && [driving, looked_up].iter().all(|key| is_row_local(key).unwrap_or(false))
            && cannot_fail(looked_up, schema, |_| false)
    };
    let pairs = join.on.iter().map(|(left, right)| side.and_other(left, right));
    pairs.map(|(looked_up, driving)| KeyPair { driving, looked_up }).filter(is_plain).collect()
}

/// Whether `plan` is not known to be large, and can be stopped early if it proves so.
fn is_cheap_to_try(plan: &LogicalPlan) -> Result<bool> {
    let reads_all_first = |node: &LogicalPlan| match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        _ => matches!(
            node,
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_) | LogicalPlan::RecursiveQuery(_)
        ),
    };
    let drops_rows =
        plan.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::Sort(_))))?;
    let scans = indexed_scans(plan)?;
    let whole =
        scans.iter().filter(|scan| scan.filters.is_empty()).filter_map(|scan| IndexedTable::of(scan)?.resolved());
    let rows: u64 = whole.flat_map(|table| &table.snapshot.lineage.files).map(|file| file.rows).sum();
    Ok(!plan.exists(|node| Ok(reads_all_first(node)))? && (drops_rows || rows <= MAX_ROWS as u64))
}

/// Whether a scan under `side` has an index that holds its rows, with a key that the join compares.
fn has_index_on_join_keys(side: Side, join: &Join, session: &dyn Session) -> Result<bool> {
    let hinted = push_down_hints(absorb_filters(LogicalPlan::Join(join.clone()), None)?, Capabilities::LOCAL_PROVIDER)?;
    let [left, right] = hinted.inputs()[..] else {
        return Ok(false);
    };
    for scan in indexed_scans(side.and_other(left, right).0)? {
        let Some((table, resolved)) = IndexedTable::of(&scan).and_then(|table| Some((table, table.resolved()?))) else {
            continue;
        };
        let conditions = table.hints().runtime_filters.iter().filter(|condition| condition.obstacle.is_none());
        let compared = conditions.flat_map(|condition| &condition.branches).flat_map(|branch| &branch.compared);
        let compared = compared.map(Expr::column_refs).collect_vec();
        let filters: Vec<_> = scan.filters.iter().cloned().map(unqualified).try_collect()?;
        let schema = DFSchema::try_from(resolved.table.columns().schema)?;
        let mut premise = Premise::new(&filters, &schema, session.execution_props());
        let indexes = resolved.snapshot.open_indexes().filter(|index| index.kind.is_ordered());
        let mut fitting = indexes
            .map(|index| &index.bound)
            .filter(|index| index.keys().iter().any(|key| compared.contains(&key.column_refs())));
        if fitting.any(|index| index.predicate.as_ref().is_none_or(|predicate| premise.proves(predicate))) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn indexed_scans(plan: &LogicalPlan) -> Result<Vec<TableScan>> {
    scans_in(plan, |scan| IndexedTable::of(scan).map(|_| scan.clone()))
}

/// Builds `key IN (…)` from the values of the column at `position`.
fn in_list_filter(key: &Expr, rows: &[RecordBatch], position: usize) -> Result<Expr> {
    let mut values = Vec::new();
    for column in rows.iter().map(|batch| batch.column(position)) {
        for row in 0..column.len() {
            values.push(ScalarValue::try_from_array(column, row)?);
        }
    }
    let list = values.into_iter().filter(|value| !value.is_null()).unique().map(lit).collect_vec();
    Ok(if list.is_empty() { lit(false) } else { key.clone().in_list(list, false) })
}
