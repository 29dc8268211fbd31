//! Why each index was or was not used, in words that a person can act on.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::decide::Estimate;
use super::path::{Guards, IndexPath};
use super::{Access, Choice, Request, RowSource};
use crate::config::{IndexConfig, IndexMode};
use crate::predicate::{Implication, Premise};
use crate::runtime::{OpenIndex, Snapshot};

/// A row of `EXPLAIN INDEXES`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexVerdict {
    /// The table's name.
    pub table: String,
    /// The index's name.
    pub index: String,
    /// Whether the plan could use the index.
    pub usable: bool,
    /// Whether it does.
    pub chosen: bool,
    /// Why. The wording may change between releases.
    pub reason: String,
}

/// A scan, and how it is served.
#[derive(Debug)]
pub(crate) struct DecidedScan {
    pub request: Request,
    pub choice: Choice,
}

/// A verdict on each index of the table, which the query reads in `scans`. `probed` names the indexes
/// that joins have taken up.
pub(crate) fn verdicts(
    table: &str,
    snapshot: &Snapshot,
    scans: &[&DecidedScan],
    probed: &HashSet<&str>,
    session: &dyn Session,
) -> Result<Vec<IndexVerdict>> {
    let mut verdicts = Vec::new();
    for slot in &snapshot.indexes {
        let Finding { standing, reason } = match &slot.open {
            Err(problem) => Standing::Unusable.because(problem.to_string()),
            Ok(index) => {
                let judge = |DecidedScan { request, choice }: &DecidedScan| {
                    Case { index, snapshot, request, choice, session }.judge(probed.contains(slot.name.as_str()))
                };
                // A table that is read twice gets the first of the findings that go furthest.
                let findings: Vec<_> = scans.iter().copied().map(judge).try_collect()?;
                let furthest = findings.into_iter().min_by_key(|finding| Reverse(finding.standing));
                furthest.unwrap_or_else(|| {
                    Standing::Usable.because("the query needs no row of this table, so nothing is read")
                })
            }
        };
        verdicts.push(IndexVerdict {
            table: table.into(),
            index: slot.name.clone(),
            usable: standing >= Standing::Usable,
            chosen: standing == Standing::Chosen,
            reason,
        });
    }
    Ok(verdicts)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Unusable,
    Usable,
    Chosen,
}

impl Standing {
    fn because(self, reason: impl Into<String>) -> Finding {
        Finding { standing: self, reason: reason.into() }
    }
}

struct Finding {
    standing: Standing,
    reason: String,
}

/// One index, for one scan.
struct Case<'a> {
    index: &'a Arc<OpenIndex>,
    snapshot: &'a Snapshot,
    request: &'a Request,
    choice: &'a Choice,
    session: &'a dyn Session,
}

impl Case<'_> {
    fn judge(&self, is_probed: bool) -> Result<Finding> {
        let name = self.index.bound.name();
        let choice = self.choice;
        if let Some(damaged) = choice.damaged.iter().find(|damaged| damaged.name == name) {
            return Ok(Standing::Unusable.because(&damaged.problem));
        }
        if let Some(probe) = choice.probes.iter().find(|probe| is_probed && probe.access.uses(name)) {
            let reason = "the keys of the join or subquery are looked up, unless at run time a scan turns out cheaper";
            return Ok(Standing::Chosen.because(format!("{reason}{}", self.details(&probe.access))));
        }
        if let Some(access) = choice.access.as_ref().filter(|access| access.uses(name)) {
            return Ok(Standing::Chosen.because(format!("{}{}", self.reads(access), self.details(access))));
        }
        let weighed = choice.estimates.iter().filter(|estimate| estimate.access.uses(name));
        match weighed.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)) {
            Some(estimate) => Ok(Standing::Usable.because(self.outweighed(estimate))),
            None => self.not_weighed(),
        }
    }

    fn outweighed(&self, Estimate { access, milliseconds }: &Estimate) -> String {
        let choice = self.choice;
        let winner = choice.access.as_ref().map_or("the scan".into(), |best| format!("index {}", names(best)));
        let best = match choice.access {
            Some(_) => choice.estimates.iter().map(|estimate| estimate.milliseconds).fold(f64::MAX, f64::min),
            None => choice.scan_milliseconds,
        };
        let comparison = if best <= *milliseconds { "is cheaper" } else { "is about as cheap, and safer" };
        format!(
            "{winner} {comparison}: an estimated {best:.2} ms, against {milliseconds:.2} ms with this index, which {}{}",
            self.reads(access),
            self.details(access)
        )
    }

    fn not_weighed(&self) -> Result<Finding> {
        let Self { request, choice, .. } = self;
        let props = self.session.execution_props();
        let mut premise = Premise::new(request.filters(), &request.schema, props);
        let filters = request.row_filters.iter().collect_vec();
        let Some(path) = IndexPath::try_new(self.index, &mut premise, &filters, Guards::Elsewhere, request, props)?
        else {
            return Ok(Standing::Unusable.because(self.not_implied(premise)));
        };
        if !path.narrows_the_table() && path.joined_key(request).is_none() && path.ordering_key(request).is_none() {
            let key = self.index.bound.definition.key_sql(0);
            let reason = format!("the query does not constrain the leading key, {key}: filter, join or order by it");
            return Ok(Standing::Unusable.because(reason));
        }
        if let Some(function) = request.intent.scan_only {
            return Ok(
                Standing::Usable.because(format!("the query calls {function}(), which only a scan can evaluate"))
            );
        }
        let reason = if IndexConfig::of(self.session.config_options()).mode == IndexMode::Off {
            "index.mode is 'off'"
        } else if self.index.live_files.is_empty() && !self.snapshot.listing.files.is_empty() {
            "it covers no current file: run REFRESH INDEX"
        } else if request.files.positions.is_empty() {
            "the query reads no file"
        } else if self.uncovered(&self.index.live_files) == request.files.positions.len() {
            "it covers none of the files that the query reads: run REFRESH INDEX"
        } else if choice.access.is_some() || choice.probes.len() > 1 {
            "another index serves this table"
        } else if !self.session.config_options().optimizer.prefer_hash_join {
            "only a hash join looks up its keys: SET datafusion.optimizer.prefer_hash_join = true"
        } else {
            "the join reads this table first, or keeps its unmatched rows, so the other side's keys cannot be looked up"
        };
        Ok(Standing::Usable.because(reason))
    }

    fn not_implied<'a>(&'a self, mut premise: Premise<'a>) -> String {
        let sql = self.index.bound.definition.predicate_sql().unwrap_or_default();
        let finding =
            match self.index.bound.predicate.as_ref().map(|predicate| (premise.implication(predicate), predicate)) {
                Some((Implication::Refuted(row), predicate)) => {
                    format!("the query can return rows with {}, which the index leaves out", row.about(predicate))
                }
                Some((Implication::NotProved(row), predicate)) => {
                    format!(
                        "not proved: the query may return rows with {}, which the index leaves out",
                        row.about(predicate)
                    )
                }
                _ => "not proved: the conditions are too complex for the prover's work budget".into(),
            };
        format!("{finding}; to use the index, add its predicate to the filter: {sql}")
    }

    fn reads(&self, access: &Access) -> String {
        let mut own = access.source.lookups();
        own.retain(|lookup| lookup.index_name() == self.index.bound.name());
        let entries = own.iter().map(|lookup| lookup.size.entries).sum::<f64>().ceil() as usize;
        let blocks = own.iter().map(|lookup| lookup.size.blocks).sum::<f64>().ceil() as usize;
        let together = match access.source {
            RowSource::Lookup(..) => String::new(),
            RowSource::Union(_) => format!(", in a union of {}", names(access)),
            RowSource::Intersection(_) => format!(", in an intersection of {}", names(access)),
        };
        format!(
            "reads about {} in {}{together}",
            counted(entries, "entry", "entries"),
            counted(blocks, "block", "blocks")
        )
    }

    /// What keeps the access from being the whole answer.
    fn details(&self, access: &Access) -> String {
        let missing = access.fetched.iter().map(|&column| self.request.schema.field(column).name()).join(", ");
        let mut details = match &access.source {
            RowSource::Lookup(..) if missing.is_empty() => "; it covers the query".into(),
            RowSource::Lookup(..) => {
                format!("; it is not covering, since it lacks {missing}: add to INCLUDE to read no data file")
            }
            _ => String::new(),
        };
        let uncovered = self.uncovered(&access.files);
        if uncovered > 0 {
            details += &format!(
                "; {} to be scanned: run REFRESH INDEX",
                counted(uncovered, "newer file has", "newer files have")
            );
        }
        details
    }

    fn uncovered(&self, covered: &roaring::RoaringBitmap) -> usize {
        self.request.files.positions.len() - self.request.files.ids.intersection_len(covered) as usize
    }
}

fn names(access: &Access) -> String {
    access.source.lookups().iter().map(|lookup| lookup.index_name()).unique().join(" and ")
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
