//! What a plan has read, from its operators' metrics.

use std::sync::Arc;

use datafusion::physical_plan::metrics::{Metric, MetricValue, MetricsSet};
use itertools::Itertools;
use smallvec::SmallVec;

use crate::batch::Plan;
use crate::planner::exec::index_read::{IndexLookupExec, LineageJoinExec};
use crate::planner::exec::trial::IndexTrialExec;
use crate::table::parquet_scan_config;

/// Inline, since freeing an old record's cold memory would take a hundredth of a warm lookup.
pub(crate) type IndexNames = SmallVec<[Arc<str>; 2]>;

/// Why the planner left some or all of a table to a scan.
#[derive(Debug, Clone)]
pub(crate) struct ScanReason {
    pub text: String,
    /// The indexes that a join's keys may drive. If one of them is read, the table was not scanned after all.
    pub unless_read: Vec<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Reads {
    pub indexes: IndexNames,
    pub files_scanned: u64,
    /// Of data files, by scans and fetches.
    pub bytes: u64,
    has_given_up_a_lookup: bool,
}

impl Reads {
    pub fn of(plan: &Plan) -> Self {
        let mut reads = Self::default();
        reads.add(plan);
        reads
    }

    #[recursive::recursive]
    fn add(&mut self, plan: &Plan) {
        if let Some(lookup) = plan.downcast_ref::<IndexLookupExec>() {
            let (metrics, index) = (lookup.metrics.clone_inner(), &lookup.operator.lookup.index.bound.shared_name);
            // An operator has no metrics until it runs.
            if metrics.iter().next().is_some() && !self.indexes.contains(index) {
                self.indexes.push(index.clone());
            }
            self.bytes += total(&metrics, "data_bytes_read");
            return;
        } else if let Some(fetch) = plan.downcast_ref::<LineageJoinExec>() {
            self.bytes += total(&fetch.metrics.clone_inner(), "data_bytes_read");
        } else if plan.is::<IndexTrialExec>() {
            self.has_given_up_a_lookup |= total(&plan.metrics().unwrap_or_default(), "fell_back") > 0;
        } else if parquet_scan_config(plan).is_some() {
            let metrics = plan.metrics().unwrap_or_default();
            let reads = metrics.iter().filter(|metric| count_of(metric, "bytes_scanned") > 0);
            let files = reads.flat_map(|metric| metric.labels()).filter(|label| label.name() == "filename");
            self.files_scanned += files.map(|label| label.value()).unique().count() as u64;
            self.bytes += total(&metrics, "bytes_scanned");
        }
        plan.children().into_iter().for_each(|input| self.add(input));
    }

    /// Why the query failed, and why it scanned.
    pub fn reason(&self, failure: Option<&str>, planned: &[ScanReason]) -> Option<String> {
        let holds = |reason: &&ScanReason| !reason.unless_read.iter().any(|index| self.indexes.contains(index));
        let mut reasons = planned.iter().filter(holds).map(|reason| reason.text.as_str()).collect_vec();
        if self.has_given_up_a_lookup {
            reasons.push("a lookup proved much larger than its estimate, and was given up");
        } else if reasons.is_empty() && self.files_scanned > 0 {
            reasons.push("it scanned a small table, or files that an index lacks: SHOW INDEXES gives the coverage");
        }
        (failure.is_some() || !reasons.is_empty()).then(|| failure.into_iter().chain(reasons).unique().join("; "))
    }
}

fn count_of(metric: &Metric, wanted: &str) -> u64 {
    match metric.value() {
        MetricValue::Count { name, count } if name == wanted => count.value() as u64,
        _ => 0,
    }
}

fn total(metrics: &MetricsSet, name: &str) -> u64 {
    metrics.iter().map(|metric| count_of(metric, name)).sum()
}
