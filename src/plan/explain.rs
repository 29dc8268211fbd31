//! `EXPLAIN INDEXES`: planning a query, and gathering what each of its scans decided.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::choose::verdicts;
use super::planner::{decide, indexed_scans};
use super::resolution::{Resolution, Swap};
use super::small_sides::SmallSides;
use super::{Distribution, IndexPlanner, IndexVerdict, Indexable, IndexedTable};
use crate::table::Table;

impl IndexPlanner {
    /// Why each index of each table of `plan`, which is not yet optimized, is used or not.
    pub async fn explain(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<IndexVerdict>> {
        // Resolved before optimizing, which drops a table whose filter is a contradiction.
        let tables = Resolution::of(plan, &self.runtime_in(session), session).await?;
        note_tables_with_no_index(plan, &tables)?;
        let mut plan = tables.swap(&session.optimize(plan)?, Swap::Scans)?;
        if let Some(cluster) = Distribution::of(session) {
            plan = SmallSides::new(self, cluster.as_ref(), session).read_in(plan).await?;
        }
        let plan = decide(plan, session).await?.plan;
        // The physical rule settles the probes, which a cluster does not have.
        if Distribution::of(session).is_none() {
            self.delegate(&plan, session).await?;
        }
        let scans = indexed_scans(&plan)?;

        let mut all = Vec::new();
        for table in &tables.all {
            let is_own = |scan: &&IndexedTable| scan.resolved().is_some_and(|own| own.number == table.number);
            let scans = scans.iter().filter_map(IndexedTable::of).filter(is_own).filter_map(IndexedTable::decided);
            all.extend(verdicts(&table.name, &table.snapshot, &scans.collect_vec(), session));
        }
        Ok(all)
    }
}

/// Such a table has no row in the result. One that cannot be indexed is worth a word only if nothing else is said.
fn note_tables_with_no_index(plan: &LogicalPlan, tables: &Resolution) -> Result<()> {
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
