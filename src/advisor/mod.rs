//! `SUGGEST INDEXES`: the indexes that some queries lack.
//!
//! ```text
//! SlowScan    one scan of one query that no index serves well
//! Design      an index that might serve it
//! Candidate   a design that is bound to the table, and sized from the Sample
//! Proposal    a candidate, and the slow scans that it serves best
//! ```

mod candidate;
mod design;
mod merge;
mod sample;
mod slow_scan;
mod terms;
mod typical_values;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::config::{IndexConfig, IndexMode};
use crate::definition::IndexSpec;
use crate::runtime::{IndexRuntime, QueryPattern, RecordedScan, Snapshot};
use crate::scan::WhatIf;
use crate::table::Table;
use candidate::Evaluator;
use merge::{Proposal, choose_proposals};
use sample::Sample;
use slow_scan::{QueryId, SlowScan};
pub(crate) use typical_values::with_typical_values;

/// A row of `SUGGEST INDEXES`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Suggestion {
    /// The table's name.
    pub table: String,
    /// The statement that creates the index.
    pub definition: String,
    /// The same, for [`TableIndexes::create`](crate::TableIndexes::create).
    pub spec: IndexSpec,
    /// How many of the queries the index would serve.
    pub queries: u64,
    /// How many times faster those queries would read the table.
    pub estimated_speedup: f64,
    /// The size of the index, without the seek maps that a table's indexes share.
    pub estimated_bytes: u64,
    /// What the index would do for those queries.
    pub reason: String,
    /// The total time saved, by which suggestions are sorted.
    pub(crate) milliseconds_saved: f64,
}

/// Suggests indexes for one table.
pub(crate) struct Advisor<'a> {
    pub session: &'a SessionState,
    pub runtime: &'a IndexRuntime,
    pub table: &'a Arc<dyn Table>,
    pub table_name: &'a str,
}

impl Advisor<'_> {
    pub async fn suggest(&self, statements: &[QueryPattern]) -> Result<Vec<Suggestion>> {
        let location = self.runtime.table_key(self.table.as_ref(), self.session)?;
        let is_ours =
            |scan: &RecordedScan| scan.table == location && !(scan.filters.is_empty() && scan.order.is_empty());
        if !statements.iter().flat_map(|statement| &statement.examples).any(|example| example.iter().any(is_ours)) {
            return Ok(Vec::new());
        }
        // Advise for the default mode, whatever `index.mode` is set to now.
        let mut session = self.session.clone();
        if let Some(config) = session.config_mut().options_mut().extensions.get_mut::<IndexConfig>() {
            config.mode = IndexMode::Auto;
        }
        let columns = self.table.columns();
        let real = self.runtime.current(self.table, &session).await?;
        let hypothetical = Arc::new(real.hypothetical(&columns, &session).await?);

        let mut slow_scans = Vec::new();
        for (statement, QueryPattern { queries, examples }) in statements.iter().enumerate() {
            for (example, scans) in examples.iter().enumerate() {
                for (at, scan) in scans.iter().enumerate().filter(|(_, scan)| is_ours(scan)) {
                    let Some(what_if) = WhatIf::try_new(scan, &columns, &real, &hypothetical, &session).await? else {
                        continue;
                    };
                    let is_constant = |filter: &&Expr| {
                        !scan.made_up.contains(filter)
                            && examples
                                .iter()
                                .all(|other| other.get(at).is_some_and(|other| other.filters.contains(filter)))
                    };
                    slow_scans.push(SlowScan {
                        constant_filters: what_if.request.row_filters.iter().filter(is_constant).cloned().collect(),
                        made_up_filters: scan.made_up.clone(),
                        what_if,
                        query: QueryId { statement, example },
                        weight: *queries as f64 / examples.len() as f64,
                    });
                }
            }
        }
        if slow_scans.is_empty() {
            return Ok(Vec::new());
        }
        let wanted =
            slow_scans.iter().flat_map(|scan| design::columns_to_sample(&scan.what_if.request)).sorted().dedup();
        let sample = Sample::take(self.table, &hypothetical, wanted.collect(), &session).await?;
        let mut evaluator = Evaluator::new(columns, &hypothetical, sample, &session);
        let proposals = choose_proposals(&slow_scans, &mut evaluator).await?;
        Ok(self.describe(&proposals, &real, evaluator.sample.table_rows))
    }

    fn describe(&self, proposals: &[Proposal], real: &Snapshot, table_rows: f64) -> Vec<Suggestion> {
        let mut suggestions: Vec<Suggestion> = Vec::new();
        for Proposal { candidate, served } in proposals {
            let is_taken =
                |name: &str| real.slot(name).is_some() || suggestions.iter().any(|earlier| earlier.spec.name == name);
            let name = candidate.spec.default_name(self.table_name, is_taken);
            let weight: f64 = served.iter().map(|served| served.scan.weight).sum();
            let mean = |value: fn(&merge::ServedScan) -> f64| {
                served.iter().map(|served| served.scan.weight * value(served)).sum::<f64>() / weight
            };
            let before = mean(|served| served.estimate.milliseconds_before);
            let after = mean(|served| served.estimate.milliseconds);
            let rows = round_estimate(mean(|served| served.estimate.rows).max(1.0)).round();
            let fetches = served.iter().any(|served| served.estimate.reads_data_files);
            let queries: f64 =
                served.iter().map(|served| served.scan).unique_by(|scan| scan.query).map(|scan| scan.weight).sum();
            suggestions.push(Suggestion {
                table: self.table_name.into(),
                definition: candidate.index.bound.definition.clone().named(&name).to_sql(self.table_name),
                spec: IndexSpec { name, ..candidate.spec.clone() },
                queries: queries.round().max(1.0) as u64,
                estimated_speedup: round_estimate(before / after),
                estimated_bytes: round_estimate(candidate.bytes) as u64,
                reason: format!(
                    "it finds about {rows} of {table_rows} rows{}, in about {} ms in place of {}",
                    if fetches { "" } else { " and reads no data file" },
                    round_estimate(after),
                    round_estimate(before)
                ),
                milliseconds_saved: weight * (before - after),
            });
        }
        suggestions
    }
}

/// Rounds to two significant digits, which is already more than an estimate's precision.
fn round_estimate(number: f64) -> f64 {
    format!("{number:.1e}").parse().unwrap_or(number)
}
