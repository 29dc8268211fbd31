//! Why each index was or was not used, in words that a person can act on.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::lookup::Guards;
use super::{Access, Choice, Lookup, Request, RowSource};
use crate::config::{IndexConfig, IndexMode};
use crate::log::{OpenIndex, Snapshot};
use crate::predicate::{Implication, Premise};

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

/// A verdict on each index of the table. `scan` is `None` if the query turned out to read no row
/// of it. `probed` names the indexes that joins were wired to.
pub(crate) fn verdicts(
    table: &str,
    snapshot: &Snapshot,
    scan: Option<(&Request, &Choice)>,
    probed: &HashSet<&str>,
    session: &dyn Session,
) -> Result<Vec<IndexVerdict>> {
    let mut verdicts = Vec::new();
    for slot in &snapshot.indexes {
        let (usable, chosen, reason) = match (&slot.open, scan) {
            (Err(problem), _) => (false, false, problem.to_string()),
            (Ok(_), None) => (true, false, "the query needs no row of this table, so nothing is read".into()),
            (Ok(index), Some((request, choice))) => {
                let case = Case { index, snapshot, request, choice, session };
                case.judge(probed.contains(slot.name.as_str()))?
            }
        };
        verdicts.push(IndexVerdict { table: table.into(), index: slot.name.clone(), usable, chosen, reason });
    }
    Ok(verdicts)
}

struct Case<'a> {
    index: &'a Arc<OpenIndex>,
    snapshot: &'a Snapshot,
    request: &'a Request,
    choice: &'a Choice,
    session: &'a dyn Session,
}

impl Case<'_> {
    /// Whether the index is usable, whether it is chosen, and why.
    fn judge(&self, is_probed: bool) -> Result<(bool, bool, String)> {
        let (name, choice, request) = (self.index.bound.name(), self.choice, self.request);
        if let Some((_, problem)) = choice.damaged.iter().find(|(damaged, _)| damaged == name) {
            return Ok((false, false, problem.clone()));
        }
        if let Some(probe) = choice.probes.iter().find(|probe| is_probed && probe.access.uses(name)) {
            let reason = "the keys of the join or subquery are looked up, unless at run time a scan turns out cheaper";
            return Ok((true, true, format!("{reason}{}", self.details(&probe.access))));
        }
        let weighed =
            choice.estimates.iter().filter(|(access, _)| access.uses(name)).min_by(|a, b| a.1.total_cmp(&b.1));
        if let Some(access) = choice.access.as_ref().filter(|access| access.uses(name)) {
            return Ok((true, true, format!("{}{}", self.reads(access), self.details(access))));
        }
        if let Some((access, estimate)) = weighed {
            let (winner, best) = match &choice.access {
                Some(best) => (
                    format!("index {}", names(best)),
                    choice.estimates.iter().map(|(_, estimate)| *estimate).fold(f64::MAX, f64::min),
                ),
                None => ("the scan".into(), choice.scan_estimate),
            };
            let comparison = if best <= *estimate { "is cheaper" } else { "is about as cheap, and safer" };
            let reason = format!(
                "{winner} {comparison}: an estimated {best:.2} ms, against {estimate:.2} ms with this index, which {}",
                self.reads(access)
            );
            return Ok((true, false, format!("{reason}{}", self.details(access))));
        }

        let props = self.session.execution_props();
        let mut premise = Premise::new(request.filters(), &request.schema, props);
        let Some(lookup) =
            Lookup::try_new(self.index, &mut premise, &[], Guards::Elsewhere, request, &Default::default(), props)?
        else {
            return Ok((false, false, self.not_implied(premise)));
        };
        let is_joined = lookup.joined_key(request).is_some();
        if !lookup.narrows_the_table() && !is_joined && lookup.ordering_key(request).is_none() {
            let key = self.index.bound.definition.key_sql(0);
            return Ok((
                false,
                false,
                format!("the query does not constrain the leading key, {key}: filter, join or order by it"),
            ));
        }
        if let Some(function) = request.intent.scan_only {
            return Ok((true, false, format!("the query calls {function}(), which only a scan can evaluate")));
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
        Ok((true, false, reason.into()))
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
        let own = access.source.lookups().into_iter().filter(|(lookup, _)| Arc::ptr_eq(&lookup.index, self.index));
        let (entries, blocks) =
            own.fold((0.0, 0.0), |(entries, blocks), (_, size)| (entries + size.entries, blocks + size.blocks));
        let together = match access.source {
            RowSource::Lookup(..) => String::new(),
            RowSource::Union(_) => format!(", in a union of {}", names(access)),
            RowSource::Intersection(_) => format!(", in an intersection of {}", names(access)),
        };
        let (entries, blocks) = (entries.ceil() as usize, blocks.ceil() as usize);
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
    access.source.lookups().iter().map(|(lookup, _)| lookup.index.bound.name()).unique().join(" and ")
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
