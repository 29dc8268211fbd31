//! The wrapper around a session's `QueryPlanner`. Optimizer rules cannot do I/O, so this is where
//! each table's log and listing are resolved, once for the query.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, TableScan, TableSource, WriteOp};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::future::try_join_all;
use itertools::Itertools;

use super::distribute::distribute;
use super::exact_rule::uses_an_index;
use super::field_rule::with_struct_fields_as_columns;
use super::scan_rule::IndexScans;
use super::with_guarded_filters;
use crate::choose::{IndexVerdict, verdicts};
use crate::config::{IndexConfig, IndexMode};
use crate::error::bail;
use crate::exec::{AfterWriteExec, IndexProbeExec};
use crate::log::{Registry, Snapshot};
use crate::provider::IndexedTable;
use crate::source::{ParquetTable, naming_damaged_files};
use crate::task::{Cluster, cluster_of};

#[derive(Debug)]
pub(crate) struct IndexPlanner {
    /// `None` for DataFusion's default, whose type is private.
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
    pub registry: Arc<Registry>,
}

/// A table of the query that has a log.
struct Resolved {
    name: String,
    provider: Arc<dyn TableProvider>,
    table: ParquetTable,
    snapshot: Arc<Snapshot>,
}

impl IndexPlanner {
    pub fn new(inner: Option<Arc<dyn QueryPlanner + Send + Sync>>) -> Self {
        Self { inner, registry: Arc::new(Registry::new()) }
    }

    pub fn downcast(planner: &(dyn QueryPlanner + Send + Sync)) -> Option<&Self> {
        (planner as &dyn std::any::Any).downcast_ref()
    }

    /// The session's planner, which index statements need to be ours.
    pub fn of(session: &SessionState) -> Result<&Self> {
        match Self::downcast(session.query_planner().as_ref()) {
            Some(planner) => Ok(planner),
            None => bail!(
                Invalid,
                "this session's queries would not use indexes: call with_indexes() on it, after any with_query_planner()"
            ),
        }
    }

    async fn delegate(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }

    async fn resolve(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Vec<Resolved>> {
        let mut tables: Vec<(&TableReference, Arc<dyn TableProvider>, ParquetTable)> = Vec::new();
        let nodes = nodes_with_tables(plan)?;
        for (name, source) in &nodes {
            if let Ok(provider) = source_as_provider(source)
                && let Ok(table) = ParquetTable::try_new(&provider)
                && !tables.iter().any(|(_, known, _)| Arc::ptr_eq(known, &provider))
            {
                tables.push((name, provider, table));
            }
        }
        let snapshots =
            try_join_all(tables.iter().map(|(_, _, table)| self.registry.for_query(table, session)).collect_vec())
                .await?;
        let resolved = |((name, provider, table), snapshot): ((&TableReference, _, _), Option<_>)| {
            Some(Resolved { name: name.to_string(), provider, table, snapshot: snapshot? })
        };
        Ok(tables.into_iter().zip(snapshots).filter_map(resolved).collect())
    }

    /// Our provider for `source`, if that is one of `tables`.
    fn indexed(&self, source: &Arc<dyn TableSource>, tables: &[Resolved]) -> Option<IndexedTable> {
        let provider = source_as_provider(source).ok()?;
        let found = tables.iter().find(|table| Arc::ptr_eq(&table.provider, &provider))?;
        Some(IndexedTable::new(found.name.clone(), found.table.clone(), found.snapshot.clone(), self.registry.clone()))
    }

    /// `plan` with our provider in place of each of `tables` that it reads, or `with_targets` inserts into.
    fn swap(&self, plan: &LogicalPlan, tables: &[Resolved], with_targets: bool) -> Result<LogicalPlan> {
        let swapped = plan.clone().transform_up_with_subqueries(|mut node| {
            let source = match &mut node {
                LogicalPlan::TableScan(scan) => &mut scan.source,
                LogicalPlan::Dml(write) if with_targets && matches!(write.op, WriteOp::Insert(_)) => &mut write.target,
                _ => return Ok(Transformed::no(node)),
            };
            let Some(indexed) = self.indexed(source, tables) else {
                return Ok(Transformed::no(node));
            };
            *source = provider_as_source(Arc::new(indexed));
            Ok(Transformed::yes(node))
        })?;
        Ok(swapped.data)
    }

    async fn plan_here(
        &self,
        plan: &LogicalPlan,
        tables: &[Resolved],
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.swap(plan, tables, true)?;
        let listings = tables.iter().map(|table| table.snapshot.listing.clone()).collect_vec();
        let is_on = IndexConfig::of(session.config_options()).mode != IndexMode::Off;
        if is_on && tables.iter().any(|table| !table.snapshot.indexes.is_empty()) {
            let (rewritten, may_use_an_index) = decide(plan.clone(), session).await?;
            if may_use_an_index {
                let physical = self.delegate(&rewritten, session).await?;
                // A probe may have found no join to take it up. An `EXPLAIN` keeps its plan only as text.
                if uses_an_index(&physical)? || matches!(plan, LogicalPlan::Explain(_)) {
                    return naming_damaged_files(with_guarded_filters(physical)?, &listings);
                }
            }
        }
        // With no index taking part, the plan stays exactly as DataFusion made it.
        naming_damaged_files(self.delegate(&plan, session).await?, &listings)
    }

    async fn plan_on(
        &self,
        cluster: &dyn Cluster,
        plan: &LogicalPlan,
        tables: &[Resolved],
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = match reader_function(plan)? {
            Some(_) => self.delegate(plan, session).await?,
            None => {
                let (decided, _) = decide(self.swap(plan, tables, false)?, session).await?;
                self.delegate(&distribute(decided, cluster, session)?, session).await?
            }
        };
        let target = if let LogicalPlan::Dml(write) = plan { self.indexed(&write.target, tables) } else { None };
        Ok(target.map_or(physical.clone(), |target| target.refreshing_after(physical, session)))
    }

    /// Why each index of each table of `plan`, which is not yet optimized, is used or not.
    pub async fn explain(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<IndexVerdict>> {
        // Resolved before optimizing, which drops a table whose filter is a contradiction.
        let tables = self.resolve(plan, session).await?;
        let (plan, _) = decide(self.swap(&session.optimize(plan)?, &tables, false)?, session).await?;
        let mut probes = Vec::new();
        // Only a join in this process can be wired to a probe.
        if cluster_of(session).is_none() {
            self.delegate(&plan, session).await?.apply(|node| {
                probes.extend(node.downcast_ref::<IndexProbeExec>().and_then(|probe| probe.wired.clone()));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }

        let (scans, mut all) = (indexed_scans(&plan)?, Vec::<IndexVerdict>::new());
        for table in &tables {
            let is_own = |snapshot: &Arc<Snapshot>| Arc::ptr_eq(snapshot, &table.snapshot);
            let own_scans = scans
                .iter()
                .filter_map(IndexedTable::of)
                .filter(|scan| scan.name == table.name && is_own(&scan.snapshot));
            let mut decisions = own_scans.map(IndexedTable::decision).collect_vec();
            if decisions.is_empty() {
                decisions.push(None);
            }
            let probed = probes.iter().map(|option| &option.shared.probe.lookup.index);
            let is_open_here = |index: &&Arc<_>| {
                table.snapshot.indexes.iter().any(|slot| slot.open.as_ref().is_ok_and(|own| Arc::ptr_eq(own, index)))
            };
            let probed: HashSet<_> = probed.filter(is_open_here).map(|index| index.bound.name()).collect();
            // A table that is read twice gets, for each index, the verdict that goes furthest.
            let start = all.len();
            for decision in decisions {
                for (position, verdict) in
                    verdicts(&table.name, &table.snapshot, decision, &probed, session)?.into_iter().enumerate()
                {
                    match all.get_mut(start + position) {
                        Some(earlier) if (earlier.chosen, earlier.usable) < (verdict.chosen, verdict.usable) => {
                            *earlier = verdict
                        }
                        Some(_) => {}
                        None => all.push(verdict),
                    }
                }
            }
        }
        Ok(all)
    }
}

#[async_trait]
impl QueryPlanner for IndexPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let config = IndexConfig::of(session.config_options());
        let tables = self.resolve(plan, session).await?;
        let physical = if tables.is_empty() {
            self.delegate(plan, session).await?
        } else if let Some(cluster) = cluster_of(session) {
            self.plan_on(cluster.as_ref(), plan, &tables, session).await?
        } else {
            self.plan_here(plan, &tables, session).await?
        };
        if matches!(plan, LogicalPlan::Copy(_)) && !config.max_staleness.is_zero() {
            let registry = self.registry.clone();
            let note_write = move || {
                registry.note_write();
                std::future::ready(())
            };
            return Ok(Arc::new(AfterWriteExec::new(physical, note_write)));
        }
        Ok(physical)
    }
}

/// Runs our rule, prunes projections again, and has each indexed scan choose its way.
async fn decide(plan: LogicalPlan, session: &dyn Session) -> Result<(LogicalPlan, bool)> {
    let context = OptimizerContext::new_with_config_options(session.config().options().clone());
    let plan = IndexScans { is_distributed: cluster_of(session).is_some() }.rewrite(plan, &context)?.data;
    let plan = OptimizeProjections::new().rewrite(plan, &context)?.data;
    let plan = with_struct_fields_as_columns(plan)?;
    let (scan_only, mut may_use_an_index) = (reader_function(&plan)?, false);
    for scan in indexed_scans(&plan)? {
        if let Some(table) = IndexedTable::of(&scan) {
            may_use_an_index |= table.decide(&scan, scan_only, session).await?;
        }
    }
    Ok((plan, may_use_an_index))
}

/// A function in `plan` that only DataFusion's file reader can evaluate.
fn reader_function(plan: &LogicalPlan) -> Result<Option<&'static str>> {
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

fn indexed_scans(plan: &LogicalPlan) -> Result<Vec<TableScan>> {
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && IndexedTable::of(scan).is_some()
        {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}

/// The tables that `plan` reads or inserts into.
fn nodes_with_tables(plan: &LogicalPlan) -> Result<Vec<(TableReference, Arc<dyn TableSource>)>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => tables.push((scan.table_name.clone(), scan.source.clone())),
            LogicalPlan::Dml(write) => tables.push((write.table_name.clone(), write.target.clone())),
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
