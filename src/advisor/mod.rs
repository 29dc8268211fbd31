//! `SUGGEST INDEXES`: the indexes that some queries lack.
//!
//! ```text
//! Need        one scan of one query that no index serves well
//! Design      an index that might serve it
//! Candidate   a design that is bound to the table, and sized from the Sample
//! Proposal    a candidate, and the needs that it serves best
//! ```

mod candidate;
mod design;
mod merge;
mod sample;
mod terms;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::config::{IndexConfig, IndexMode};
use crate::definition::IndexSpec;
use crate::runtime::{IndexRuntime, SeenShape, Snapshot, WantedScan};
use crate::scan::WhatIf;
use crate::table::Table;
use candidate::Workbench;
use merge::{Proposal, proposals};
use sample::Sample;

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
    /// How many of the queries it would serve.
    pub queries: u64,
    /// How many times faster their reading of the table would be.
    pub estimated_speedup: f64,
    /// The size of the index, without the seek maps that a table's indexes share.
    pub estimated_bytes: u64,
    /// What it would do for them.
    pub reason: String,
    /// By which the rows are ordered.
    pub(crate) milliseconds_saved: f64,
}

/// Suggests for one table.
pub(crate) struct Advisor<'a> {
    pub session: &'a SessionState,
    pub runtime: &'a IndexRuntime,
    pub table: &'a Arc<dyn Table>,
    pub table_name: &'a str,
}

/// Stands for a query among all that were seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueryNumber {
    shape: usize,
    example: usize,
}

struct Need {
    what_if: WhatIf,
    query: QueryNumber,
    /// How many queries it stands for.
    weight: f64,
    /// The conditions that every example of its shape has, values and all.
    constant: Vec<Expr>,
}

impl Advisor<'_> {
    pub async fn suggest(&self, shapes: &[SeenShape]) -> Result<Vec<Suggestion>> {
        let place = self.runtime.place_of_table(self.table.as_ref(), self.session)?;
        let is_ours = |scan: &WantedScan| scan.table == place && !(scan.filters.is_empty() && scan.order.is_empty());
        if !shapes.iter().flat_map(|shape| &shape.examples).any(|example| example.iter().any(is_ours)) {
            return Ok(Vec::new());
        }
        // The advice is for the default mode, whichever is set for the moment.
        let mut session = self.session.clone();
        if let Some(config) = session.config_mut().options_mut().extensions.get_mut::<IndexConfig>() {
            config.mode = IndexMode::Auto;
        }
        let columns = self.table.columns();
        let real = self.runtime.current(self.table, &session).await?;
        let imagined = Arc::new(real.imagined(&columns, &session).await?);

        let mut needs = Vec::new();
        for (shape, SeenShape { queries, examples }) in shapes.iter().enumerate() {
            for (example, scans) in examples.iter().enumerate() {
                for (at, scan) in scans.iter().enumerate().filter(|(_, scan)| is_ours(scan)) {
                    let Some(what_if) = WhatIf::try_new(scan, &columns, &real, &imagined, &session).await? else {
                        continue;
                    };
                    let is_constant = |filter: &&Expr| {
                        examples.iter().all(|other| other.get(at).is_some_and(|other| other.filters.contains(filter)))
                    };
                    needs.push(Need {
                        constant: what_if.request.row_filters.iter().filter(is_constant).cloned().collect(),
                        what_if,
                        query: QueryNumber { shape, example },
                        weight: *queries as f64 / examples.len() as f64,
                    });
                }
            }
        }
        if needs.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = needs.iter().flat_map(|need| design::columns_to_sample(&need.what_if.request)).sorted().dedup();
        let sample = Sample::take(self.table, &imagined, wanted.collect(), &session).await?;
        let mut bench = Workbench::new(columns, &imagined, sample, &session);
        let proposals = proposals(&needs, &mut bench).await?;
        Ok(self.describe(&proposals, &real, bench.sample.table_rows))
    }

    fn describe(&self, proposals: &[Proposal], real: &Snapshot, table_rows: f64) -> Vec<Suggestion> {
        let mut suggestions: Vec<Suggestion> = Vec::new();
        for Proposal { candidate, served } in proposals {
            let is_taken =
                |name: &str| real.slot(name).is_some() || suggestions.iter().any(|own| own.spec.name == name);
            let name = candidate.spec.default_name(self.table_name, is_taken);
            let weight: f64 = served.iter().map(|own| own.need.weight).sum();
            let mean = |value: fn(&merge::Served) -> f64| {
                served.iter().map(|own| own.need.weight * value(own)).sum::<f64>() / weight
            };
            let before = mean(|own| own.weighed.milliseconds_before);
            let after = mean(|own| own.weighed.milliseconds);
            let rows = rounded(mean(|own| own.weighed.rows).max(1.0)).round();
            let fetches = served.iter().any(|own| own.weighed.reads_data_files);
            let queries: f64 =
                served.iter().map(|own| own.need).unique_by(|need| need.query).map(|need| need.weight).sum();
            suggestions.push(Suggestion {
                table: self.table_name.into(),
                definition: candidate.index.bound.definition.clone().named(&name).to_sql(self.table_name),
                spec: IndexSpec { name, ..candidate.spec.clone() },
                queries: queries.round().max(1.0) as u64,
                estimated_speedup: rounded(before / after),
                estimated_bytes: rounded(candidate.bytes) as u64,
                reason: format!(
                    "it finds about {rows} of {table_rows} rows{}, in about {} ms in place of {}",
                    if fetches { "" } else { " and reads no data file" },
                    rounded(after),
                    rounded(before)
                ),
                milliseconds_saved: weight * (before - after),
            });
        }
        suggestions
    }
}

/// To two digits, which is more than an estimate knows.
fn rounded(number: f64) -> f64 {
    format!("{number:.1e}").parse().unwrap_or(number)
}
