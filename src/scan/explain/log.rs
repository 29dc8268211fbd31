//! Collecting the scan plans of a query while it is planned.

use std::sync::Arc;

use datafusion::catalog::Session;
use parking_lot::Mutex;

use crate::scan::plan::ScanPlan;
use crate::scan::probe::Probe;
use crate::table::Table;

/// The scan plans and probe outcomes of one query. `EXPLAIN INDEXES` puts it in the session's config before planning.
#[derive(Debug, Default)]
pub(crate) struct ExplainLog {
    scans: Mutex<Vec<Arc<ScanPlan>>>,
    probes: Mutex<Vec<(Arc<Probe>, ProbeOutcome)>>,
}

/// What the `ProbeJoins` rule did with a probe that a join or subquery could reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeOutcome {
    OtherSideIsLarger,
    Taken,
}

impl ExplainLog {
    pub fn of(session: &dyn Session) -> Option<Arc<Self>> {
        session.config().get_extension()
    }

    pub fn record_scan(&self, plan: &Arc<ScanPlan>) {
        self.scans.lock().push(plan.clone());
    }

    /// A later outcome replaces an earlier one.
    pub fn record_probe(&self, probe: &Arc<Probe>, outcome: ProbeOutcome) {
        self.probes.lock().push((probe.clone(), outcome));
    }

    pub(crate) fn scans_of(&self, table: &dyn Table) -> Vec<Arc<ScanPlan>> {
        self.scans.lock().iter().filter(|plan| plan.table.is(table)).cloned().collect()
    }

    pub(crate) fn outcome_of(&self, probe: &Arc<Probe>) -> Option<ProbeOutcome> {
        self.probes.lock().iter().rfind(|(recorded, _)| Arc::ptr_eq(recorded, probe)).map(|(_, outcome)| *outcome)
    }
}
