//! `EXPLAIN INDEXES`: planning a query, and gathering what each of its scans decided.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::hooks::Distribution;
use super::indexed_table::{Indexable, ResolvedTable};
use super::pushdown::{plan_scans, push_down_to_scans, scan_plans_in};
use super::query_planner::IndexPlanner;
use super::query_tables::{QueryTables, Swap};
use crate::scan::{ExplainLog, IndexVerdict, verdicts};
use crate::table::Table;

impl IndexPlanner {
    /// Why each index of each table of `plan`, which is not yet optimized, is used or not.
    pub async fn explain(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<IndexVerdict>> {
        let log = Arc::<ExplainLog>::default();
        let mut session = session.clone();
        session.config_mut().set_extension(log.clone());
        let session = &session;

        // Resolved before optimizing, which drops a table whose filter is a contradiction.
        let tables = QueryTables::resolve(plan, &[], &self.runtime_in(session), session).await?;
        note_tables_with_no_index(plan, &tables)?;
        let mut plan = tables.swap(&session.optimize(plan)?, Swap::Scans)?;
        let cluster = Distribution::of(session);
        if let Some(cluster) = &cluster {
            plan = cluster.read_small_sides(plan, self.inner.as_ref(), session).await?;
        }
        let plan = plan_scans(push_down_to_scans(plan, session)?, session).await?;
        match cluster {
            Some(_) => scan_plans_in(&plan)?.iter().for_each(|scan| log.record_scan(scan)),
            // Only the physical rules settle which probes are taken.
            None => drop(self.inner.create_physical_plan(&plan, session).await?),
        }
        let of_table =
            |table: &Arc<ResolvedTable>| verdicts(&table.name, table.table.as_ref(), &table.snapshot, &log, session);
        Ok(tables.all.iter().flat_map(of_table).collect())
    }
}

/// Such a table has no row in the result. One that cannot be indexed is worth a word only if nothing else is said.
fn note_tables_with_no_index(plan: &LogicalPlan, tables: &QueryTables) -> Result<()> {
    let mut notices = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
        {
            let name = &scan.table_name;
            let has_index = |own: &dyn Table| {
                tables.all.iter().any(|table| table.table.is(own) && !table.snapshot.indexes.is_empty())
            };
            notices.extend(match Indexable::try_new(&provider) {
                Ok(own) if has_index(own.table.as_ref()) => None,
                Ok(_) => Some(format!("{name} has no index, so it is scanned: add one with CREATE INDEX")),
                Err(reason) => tables
                    .all
                    .iter()
                    .all(|table| table.snapshot.indexes.is_empty())
                    .then(|| format!("{name} can have no index: {reason}")),
            });
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    notices.iter().unique().for_each(|notice| log::warn!("{notice}"));
    Ok(())
}
