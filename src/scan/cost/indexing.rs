//! What a query loses by scanning files that an index lacks, and what indexing them in memory would cost.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::comparison::{CostComparison, NEGLIGIBLE_COST_MICROS};
use crate::runtime::{FileSet, OpenIndex};
use crate::scan::access::{Access, EstimateKind};
use crate::scan::plan::{IndexOutcome, ScanPlan};

/// A lookup that finds at most this share of the rows would beat the scan, if its index had every file.
const SELECTIVE_SHARE: f64 = 0.001;
/// Starting a build, and planning queries again for the snapshot that it makes.
const BUILD_COST: f64 = 400.0;
/// Sorting and encoding one entry, and each of its bytes.
const ENTRY_COST: f64 = 0.1;
const ENTRY_BYTE_COST: f64 = 0.004;
/// Turning one byte of a key into postings.
const TOKENIZED_BYTE_COST: f64 = 0.015;

/// In microseconds of one core.
pub(crate) struct IndexingCosts {
    /// What this query would save.
    pub scan: f64,
    build: f64,
    pub rows: u64,
}

impl IndexingCosts {
    /// The cost of a build that also rewrites `merged_entries` of earlier ones.
    pub fn build(&self, merged_entries: u64) -> f64 {
        self.build + merged_entries as f64 * 2.0 * ENTRY_COST
    }
}

impl ScanPlan {
    /// The indexes that lack some file, and that would serve this request if they did not.
    pub fn wanted_indexes(&self) -> Vec<&Arc<OpenIndex>> {
        let (snapshot, choice) = (&self.snapshot, &self.choice);
        let lacks_a_file = |index: &&Arc<OpenIndex>| (index.live_files.len() as usize) < snapshot.file_ids.len();
        if choice.disabled_by.is_some() || !snapshot.open_indexes().any(|index| lacks_a_file(&index)) {
            return Vec::new();
        }
        let is_selective = |access: &&Access| {
            let rows = snapshot.average_file.rows * access.files.len() as f64;
            access.is_small() || access.source.entries(rows, EstimateKind::Expected) <= SELECTIVE_SHARE * rows
        };
        // An index can lose to the scan for the very reason that it has too few files.
        let passed_over = || choice.estimates.iter().map(|estimate| &estimate.access).find(is_selective);
        let best = choice.access.as_ref().or(choice.probes.first().map(|probe| &probe.access)).or_else(passed_over);
        let is_wanted = |index: &&Arc<OpenIndex>| match best {
            Some(access) => access.uses(index.bound.name()),
            None => matches!(choice.diagnostics.outcomes.get(index.bound.name()), Some(IndexOutcome::CoversNoFile)),
        };
        snapshot.open_indexes().filter(lacks_a_file).filter(is_wanted).collect()
    }

    /// Costs the files at `positions`, from their footers.
    pub async fn indexing_costs(
        &self,
        index: &OpenIndex,
        positions: &[usize],
        session: &dyn Session,
    ) -> Result<IndexingCosts> {
        let (request, bound) = (&self.request, &index.bound);
        let files = FileSet::new(positions.into(), &self.snapshot.file_ids);
        let bounds = request.bounds(&mut request.premise(session.execution_props()));
        let model = CostComparison::new(&self.snapshot, request, &files, bounds, session).with_footers(None).await?;

        let columns = request.columns_in(bound.stored().map(|(expr, _)| expr).chain(&bound.predicate));
        let columns = columns.into_iter().collect_vec();
        let mapped = (0..request.schema.fields().len()).filter(|_| bound.definition.index_options.seek_map);
        let byte_cost = if index.kind.is_ordered() { ENTRY_BYTE_COST } else { TOKENIZED_BYTE_COST };
        let reading = model.read_cost(&columns) + model.read_cost(&mapped.collect_vec());
        Ok(IndexingCosts {
            // Even a file that is pruned keeps the query from its cached plan.
            scan: model.scan_cost(1.0) + NEGLIGIBLE_COST_MICROS,
            build: BUILD_COST + reading + model.rows() * ENTRY_COST + model.bytes_of(&columns) * byte_cost,
            rows: model.rows() as u64,
        })
    }
}
