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
pub(super) enum ReplaceScope {
    Scans,
    /// Also the table of an `INSERT`.
    ScansAndTargets,
}

/// A table that a plan reads or inserts into.
struct NamedTable {
    name: TableReference,
    table: Indexable,
}

impl QueryTables {
    /// Takes a snapshot of each table of `plan`. For a table in `partial`, it has only the files that the scan needs.
    pub async fn resolve(
        plan: &LogicalPlan,
        partial: &[PartialListing],
        runtime: &Arc<IndexRuntime>,
        session: &dyn Session,
    ) -> Result<Self> {
        let named = tables_in(plan)?;
        let snapshots = named.iter().map(|named| snapshot_of(&named.table.table, partial, runtime, session));
        let snapshots = try_join_all(snapshots.collect_vec()).await;
        // Done even after a failure, which a change of columns may have caused.
        for NamedTable { name, table } in &named {
            register_successor(name, &table.table, session).await;
        }
        let resolved = |(NamedTable { name, table }, snapshot)| {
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
            // DataFusion has relied on its exact filter pushdown, so it must go on applying the filters.
            Some(indexed) => indexed.with_hints(indexed.hints().clone())?,
            None => IndexedTable::new(table, self.runtime.clone()).keeping_filters_above(),
        };
        Ok(Some(indexed.resolved_to(resolved.clone())))
    }

    pub fn replace_providers(&self, plan: &LogicalPlan, scope: ReplaceScope) -> Result<LogicalPlan> {
        let rewritten = plan.clone().transform_up_with_subqueries(|mut node| {
            let source = match &mut node {
                LogicalPlan::TableScan(scan) => &mut scan.source,
                LogicalPlan::Dml(write)
                    if scope == ReplaceScope::ScansAndTargets && matches!(write.op, WriteOp::Insert(_)) =>
                {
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
        rewritten.data()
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
    runtime.snapshot_for_query(table, session).await
}

/// Makes each Parquet table that can have no snapshot list its files afresh. `None` if `plan` has no such table.
pub(super) fn with_fresh_listings(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let fresh = |scan: &TableScan| {
        let provider = source_as_provider(&scan.source).ok()?;
        FORMATS.iter().find_map(|format| format.self_listing_provider(&provider))
    };
    if scans_in(plan, fresh)?.is_empty() {
        return Ok(None);
    }
    with_providers(plan.clone(), fresh).data().map(Some)
}

/// The provider of `source`, unless an outer `IndexPlanner` has already resolved it.
fn unresolved(source: &Arc<dyn TableSource>) -> Option<Arc<dyn TableProvider>> {
    let provider = source_as_provider(source).ok()?;
    provider.downcast_ref::<IndexedTable>().is_none_or(|table| table.resolved().is_none()).then_some(provider)
}

fn tables_in(plan: &LogicalPlan) -> Result<Vec<NamedTable>> {
    let mut tables: Vec<NamedTable> = Vec::new();
    let mut add = |name: &TableReference, source: &Arc<dyn TableSource>| {
        if let Some(Ok(table)) = unresolved(source).as_ref().map(Indexable::try_new)
            && !tables.iter().any(|known| known.table.table.is(table.table.as_ref()))
        {
            tables.push(NamedTable { name: name.clone(), table });
        }
    };
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => add(&scan.table_name, &scan.source),
            LogicalPlan::Dml(write) => add(&write.table_name, &write.target),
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
