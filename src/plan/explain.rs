//! `EXPLAIN INDEXES`: planning a query, and gathering what each of its scans decided.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::choose::verdicts;
use super::exec::{IndexProbeExec, ProbeOption};
use super::planner::{decide, indexed_scans};
use super::resolution::{Resolution, Swap};
use super::{Distribution, IndexPlanner, IndexVerdict, IndexedTable};

impl IndexPlanner {
    /// Why each index of each table of `plan`, which is not yet optimized, is used or not.
    pub async fn explain(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<IndexVerdict>> {
        // Resolved before optimizing, which drops a table whose filter is a contradiction.
        let tables = Resolution::of(plan, &self.runtime_in(session), session).await?;
        let plan = decide(tables.swap(&session.optimize(plan)?, Swap::Scans)?, session).await?.plan;
        let probes = self.probes_taken_up(&plan, session).await?;
        let scans = indexed_scans(&plan)?;

        let mut all = Vec::new();
        for table in &tables.all {
            let is_own = |scan: &&IndexedTable| scan.resolved().is_some_and(|own| own.number == table.number);
            let scans = scans.iter().filter_map(IndexedTable::of).filter(is_own).filter_map(IndexedTable::decided);
            let probes = probes.iter().filter(|probe| probe.table == Some(table.number));
            let probed = probes.map(|probe| probe.shared.probe.lookup.index.bound.name()).collect();
            all.extend(verdicts(&table.name, &table.snapshot, &scans.collect_vec(), &probed, session)?);
        }
        Ok(all)
    }

    async fn probes_taken_up(&self, plan: &LogicalPlan, session: &SessionState) -> Result<Vec<ProbeOption>> {
        let mut probes = Vec::new();
        // Only a join in this process can take up a probe.
        if Distribution::of(session).is_none() {
            self.delegate(plan, session).await?.apply(|node| {
                probes.extend(node.downcast_ref::<IndexProbeExec>().and_then(|probe| probe.taken.clone()));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(probes)
    }
}
