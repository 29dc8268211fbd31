//! `EXPLAIN INDEXES`: planning a query, and gathering what each of its scans decided.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::hooks::Distribution;
use super::indexed_table::{Indexable, ResolvedTable};
use super::pushdown::{plan_scans, push_down_to_scans, scan_plans_in};
use super::query_planner::{IndexPlanner, optimize_afresh};
use super::query_tables::{QueryTables, ReplaceScope};
use super::table_scans::scans_in;
use crate::scan::{ExplainLog, IndexVerdict, ScanPlan, verdicts};

impl IndexPlanner {
    /// Explains why each index on the tables of `plan`, which is not yet optimized, is used or not.
    pub async fn explain(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<IndexVerdict>> {
        let log = Arc::<ExplainLog>::default();
        let mut session = session.clone();
        session.config_mut().set_extension(log.clone());
        let session = &session;

        // Resolved before optimizing, which drops a table whose filter is a contradiction.
        let tables = QueryTables::resolve(plan, &[], &self.runtime_in(session), session).await?;
        let written = plan;
        let mut plan = tables.replace_providers(&optimize_afresh(plan, session)?, ReplaceScope::Scans)?;
        let cluster = Distribution::of(session);
        if let Some(cluster) = &cluster {
            plan = cluster.read_small_sides(plan, self.inner.as_ref(), session).await?;
        }
        let plan = plan_scans(push_down_to_scans(plan, session)?, session).await?;
        match cluster {
            Some(_) => scan_plans_in(&plan)?.iter().for_each(|scan| log.record_scan(scan)),
            // Only the physical rules decide which probes are used.
            None => drop(self.inner.create_physical_plan(&plan, session).await?),
        }
        warn_of_unindexed_tables(written, &tables, &scan_plans_in(&plan)?, session)?;
        let table_verdicts =
            |table: &Arc<ResolvedTable>| verdicts(&table.name, table.table.as_ref(), &table.snapshot, &log, session);
        Ok(tables.all.iter().flat_map(table_verdicts).collect())
    }
}

/// Warns of tables with no index, which have no row in the result. A table that cannot be indexed is mentioned only if
/// no table has an index.
fn warn_of_unindexed_tables(
    plan: &LogicalPlan,
    tables: &QueryTables,
    scans: &[Arc<ScanPlan>],
    session: &dyn Session,
) -> Result<()> {
    let indexed = tables.all.iter().filter(|table| !table.snapshot.indexes.is_empty()).collect_vec();
    let notices = scans_in(plan, |scan| {
        let name = &scan.table_name;
        match Indexable::try_new(&source_as_provider(&scan.source).ok()?) {
            Ok(scanned) if indexed.iter().any(|table| table.table.is(scanned.table.as_ref())) => None,
            Ok(scanned) => {
                let mut own = scans.iter().filter(|scan| scan.table.is(scanned.table.as_ref()));
                let advice = own.find_map(|scan| scan.missing_index(session)).map(|advice| format!("; {advice}"));
                Some(format!(
                    "{name} has no index, so it is scanned: add one with CREATE INDEX{}",
                    advice.unwrap_or_default()
                ))
            }
            Err(reason) => indexed.is_empty().then(|| format!("{name} can have no index: {reason}")),
        }
    })?;
    notices.iter().unique().for_each(|notice| log::warn!("{notice}"));
    Ok(())
}
