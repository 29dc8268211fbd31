//! Finding the tables of a query that can have indexes, and giving each one snapshot for the whole query.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, TableScan, TableSource, WriteOp};
use futures::future::try_join_all;
use itertools::Itertools;

use super::indexed_table::{Indexable, IndexedTable, ResolvedTable};
use super::partial_listing::PartialListing;
use super::schema_changes::register_successor;
use super::table_scans::{scans_in, with_providers};
use crate::error::bail;
use crate::runtime::{IndexRuntime, Snapshot};
use crate::table::{FORMATS, Table};

pub(super) struct QueryTables {
    pub all: Vec<Arc<ResolvedTable>>,
    runtime: Arc<IndexRuntime>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Swap {
    Scans,
    /// Also the table of an `INSERT`.
    ScansAndTargets,
}

/// A table that a plan reads or inserts into.
struct Named {
    name: TableReference,
    table: Indexable,
}

impl QueryTables {
    /// Gives each table of `plan` its snapshot. Those of `partial` get one of only the files that their scan needs.
    pub async fn resolve(
        plan: &LogicalPlan,
        partial: &[PartialListing],
        runtime: &Arc<IndexRuntime>,
        session: &dyn Session,
    ) -> Result<Self> {
        let named = tables_in(plan)?;
        let snapshots = named.iter().map(|named| snapshot_of(&named.table.table, partial, runtime, session));
        let snapshots = try_join_all(snapshots.collect_vec()).await;
        // Even after a failure, which may be for the very reason that the columns have changed.
        for Named { name, table } in &named {
            register_successor(name, table.table.as_ref(), session).await;
        }
        let resolved = |(Named { name, table }, snapshot)| {
            Arc::new(ResolvedTable { name: name.to_string(), table: table.table, snapshot })
        };
        Ok(Self { all: named.into_iter().zip(snapshots?).map(resolved).collect(), runtime: runtime.clone() })
    }

    /// Our provider in place of `source`, if that is one of the tables.
    pub fn provider_for(&self, source: &Arc<dyn TableSource>) -> Result<Option<IndexedTable>> {
        let Some(provider) = unresolved(source) else {
            return Ok(None);
        };
        let Ok(Indexable { table, .. }) = Indexable::try_new(&provider) else {
            return Ok(None);
        };
        let Some(resolved) = self.all.iter().find(|resolved| resolved.table.is(table.as_ref())) else {
            return Ok(None);
        };
        let indexed = match provider.downcast_ref::<IndexedTable>() {
            // DataFusion has pushed filters into it as it said, so it must go on applying them.
            Some(indexed) => indexed.with_hints(indexed.hints().clone())?,
            None => IndexedTable::new(table, self.runtime.clone()).keeping_filters_above(),
        };
        Ok(Some(indexed.resolved_to(resolved.clone())))
    }

    pub fn swap(&self, plan: &LogicalPlan, swap: Swap) -> Result<LogicalPlan> {
        let swapped = plan.clone().transform_up_with_subqueries(|mut node| {
            let source = match &mut node {
                LogicalPlan::TableScan(scan) => &mut scan.source,
                LogicalPlan::Dml(write) if swap == Swap::ScansAndTargets && matches!(write.op, WriteOp::Insert(_)) => {
                    &mut write.target
                }
                _ => return Ok(Transformed::no(node)),
            };
            let Some(indexed) = self.provider_for(source)? else {
                return Ok(Transformed::no(node));
            };
            *source = provider_as_source(Arc::new(indexed));
            Ok(Transformed::yes(node))
        });
        swapped.data()
    }
}

async fn snapshot_of(
    table: &Arc<dyn Table>,
    partial: &[PartialListing],
    runtime: &IndexRuntime,
    session: &dyn Session,
) -> Result<Arc<Snapshot>> {
    if let Some(partial) = partial.iter().find(|partial| partial.table.is(table.as_ref()))
        && let Some(snapshot) = Box::pin(partial.snapshot(session)).await?
    {
        return Ok(snapshot);
    }
    runtime.for_query(table, session).await
}

/// `plan`, in which each Parquet table that can have no snapshot lists its files for itself. `None` if it has no such table.
pub(super) fn with_fresh_listings(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let fresh = |scan: &TableScan| {
        let provider = source_as_provider(&scan.source).ok()?;
        FORMATS.iter().find_map(|format| format.listing_for_itself(&provider))
    };
    if scans_in(plan, fresh)?.is_empty() {
        return Ok(None);
    }
    with_providers(plan.clone(), fresh).data().map(Some)
}

/// The provider of `source`, unless another planner of ours, further out, has resolved it.
fn unresolved(source: &Arc<dyn TableSource>) -> Option<Arc<dyn TableProvider>> {
    let provider = source_as_provider(source).ok()?;
    provider.downcast_ref::<IndexedTable>().is_none_or(|table| table.resolved().is_none()).then_some(provider)
}

fn tables_in(plan: &LogicalPlan) -> Result<Vec<Named>> {
    let mut tables: Vec<Named> = Vec::new();
    let mut note = |name: &TableReference, source: &Arc<dyn TableSource>| {
        if let Some(Ok(table)) = unresolved(source).as_ref().map(Indexable::try_new)
            && !tables.iter().any(|known| known.table.table.is(table.table.as_ref()))
        {
            tables.push(Named { name: name.clone(), table });
        }
    };
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => note(&scan.table_name, &scan.source),
            LogicalPlan::Dml(write) => note(&write.table_name, &write.target),
            LogicalPlan::Ddl(DdlStatement::CreateIndex(_)) => bail!(
                Invalid,
                "no index was created: run CREATE INDEX through sql_with_indexes(), because sql() loses its WHERE, INCLUDE and WITH"
            ),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}
