//! Why each index was or was not used, worded from what the planner recorded.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::catalog::Session;
use itertools::Itertools;

use super::advice::{missing_index, not_implied, not_narrowed, obstructed, unindexed_branch};
use super::log::{ExplainLog, ProbeOutcome};
use crate::runtime::{IndexSlot, OpenIndex, Snapshot};
use crate::scan::access::{Access, RowSource};
use crate::scan::bound_request::BoundRequest;
use crate::scan::plan::{Choice, DisabledBy, Estimate, IndexOutcome, ScanPlan};
use crate::scan::probe::Probe;
use crate::table::Table;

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

/// A verdict on each index of a table, from the plans of its scans in `log`.
pub(crate) fn verdicts(
    name: &str,
    table: &dyn Table,
    snapshot: &Snapshot,
    log: &ExplainLog,
    session: &dyn Session,
) -> Vec<IndexVerdict> {
    let scans = log.scans_of(table);
    let mut verdicts = Vec::new();
    for slot in &snapshot.indexes {
        let Assessment { status, reason } = match &slot.open {
            Err(problem) => Status::Unusable.because(problem.to_string()),
            Ok(index) => {
                let assess = |plan: &Arc<ScanPlan>| {
                    let ScanPlan { request, choice, .. } = plan.as_ref();
                    let mut assessment =
                        Explainer { index, snapshot, request, choice, log: Some(log), session }.assess();
                    if assessment.status == Status::Unusable && !plan.may_use_an_index() {
                        let advice = plan.missing_index(session);
                        assessment.reason.extend(advice.map(|advice| format!("; {advice}")));
                    }
                    assessment
                };
                // A table that is scanned twice gets the first assessment with the best status.
                let best = scans.iter().map(assess).min_by_key(|assessment| Reverse(assessment.status));
                best.unwrap_or_else(|| {
                    Status::Usable.because("the query needs no row of this table, so nothing is read")
                })
            }
        };
        verdicts.push(IndexVerdict {
            table: name.into(),
            index: slot.name.clone(),
            usable: status >= Status::Usable,
            chosen: status == Status::Chosen,
            reason,
        });
    }
    verdicts
}

impl ScanPlan {
    /// Why some or all of the table's files are scanned, in words that hold none of the query's values.
    pub fn why_scanned(&self, session: &dyn Session) -> Option<String> {
        let Self { snapshot, request, choice, .. } = self;
        if let Some(access) = &choice.access {
            return uncovered_files(access, request);
        }
        let reason_of = |slot: &IndexSlot| match &slot.open {
            Err(problem) => format!("index {}: {problem}", slot.name),
            Ok(index) => {
                let explainer = Explainer { index, snapshot, request, choice, log: None, session };
                format!("index {}: {}", slot.name, explainer.assess().reason)
            }
        };
        let mut reasons = snapshot.indexes.iter().map(reason_of).chain(self.missing_index(session));
        Some(reasons.join("; ")).filter(|reasons| !reasons.is_empty())
    }

    /// The indexes that the table lacks, and that could serve the request.
    pub fn missing_index(&self, session: &dyn Session) -> Option<String> {
        missing_index(&self.snapshot.open_indexes().map(Arc::as_ref).collect_vec(), &self.request, session)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Unusable,
    Usable,
    Chosen,
}

impl Status {
    fn because(self, reason: impl Into<String>) -> Assessment {
        Assessment { status: self, reason: reason.into() }
    }
}

struct Assessment {
    status: Status,
    reason: String,
}

/// Explains the planner's decision about one index, for one scan.
struct Explainer<'a> {
    index: &'a OpenIndex,
    snapshot: &'a Snapshot,
    request: &'a BoundRequest,
    choice: &'a Choice,
    /// `None` outside `EXPLAIN INDEXES`. The reason must then quote no value, and needs no counterexample.
    log: Option<&'a ExplainLog>,
    session: &'a dyn Session,
}

impl Explainer<'_> {
    fn assess(&self) -> Assessment {
        let name = self.index.bound.name();
        let choice = self.choice;
        if let Some(problem) = choice.diagnostics.damaged.get(name) {
            return Status::Unusable.because(problem);
        }
        let probes = choice.probes.iter().filter(|probe| probe.access.uses(name)).collect_vec();
        if self.log.is_none() && !probes.is_empty() {
            return Status::Usable.because("the keys of the join or subquery were too many, or could not reach it");
        }
        let outcome_of = |probe| self.log?.outcome_of(probe);
        let probe_with = |outcome| probes.iter().find(|probe| outcome_of(probe) == Some(outcome));
        if let Some(probe) = probe_with(ProbeOutcome::Taken) {
            return Status::Chosen.because(self.describe_probe(probe));
        }
        if let Some(access) = choice.access.as_ref().filter(|access| access.uses(name)) {
            let parts = [self.describe_reads(access), self.describe_trial(), self.describe_coverage(access)];
            return Status::Chosen.because(parts.concat());
        }
        if probe_with(ProbeOutcome::OtherSideIsLarger).is_some() {
            return Status::Usable.because(
                "the join's other side is expected to be too large for its keys to be looked up: filter that side",
            );
        }
        let estimates = choice.estimates.iter().filter(|estimate| estimate.access.uses(name));
        if let Some(estimate) = estimates.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)) {
            return Status::Usable.because(self.describe_rejected(estimate));
        }
        if !probes.is_empty() {
            return Status::Usable.because(
                match choice.probes.iter().find(|probe| outcome_of(probe) == Some(ProbeOutcome::Taken)) {
                    Some(taken) => format!("the keys of the join or subquery go to index {}", names(&taken.access)),
                    None => {
                        "the keys of the join or subquery cannot pass the operators above this table: join it first"
                            .into()
                    }
                },
            );
        }
        self.assess_uncosted()
    }

    fn describe_probe(&self, probe: &Probe) -> String {
        let unless =
            if probe.is_forced() { "they are too many to hold" } else { "a scan or another index is then cheaper" };
        let together =
            if probe.branches.len() > 1 { format!(", in a union of {}", names(&probe.access)) } else { String::new() };
        format!(
            "left to run time: the keys of the join or subquery are looked up{together}, unless {unless}{}",
            self.describe_coverage(&probe.access)
        )
    }

    fn describe_trial(&self) -> String {
        self.choice.trial.as_ref().map_or(String::new(), |trial| {
            format!("; if at run time it proves much larger, {} takes over", describe_plan(trial.fallback.as_ref()))
        })
    }

    fn describe_rejected(&self, Estimate { access, milliseconds, worst_milliseconds }: &Estimate) -> String {
        let best = self.choice.milliseconds;
        let (comparison, at_worst) = match best <= *milliseconds {
            true => ("is cheaper", String::new()),
            false if worst_milliseconds > milliseconds => ("is safer", format!(" (at worst {worst_milliseconds:.2})")),
            false => ("is about as cheap, and safer", String::new()),
        };
        format!(
            "{} {comparison}: an estimated {best:.2} ms, against {milliseconds:.2} ms{at_worst} with this index, which {}{}",
            describe_plan(self.choice.access.as_ref()),
            self.describe_reads(access),
            self.describe_coverage(access)
        )
    }

    fn assess_uncosted(&self) -> Assessment {
        let Self { index, request, choice, .. } = self;
        let name = index.bound.name();
        let outcome = choice.diagnostics.outcomes.get(name);
        let unindexed_branch = choice.diagnostics.unindexed_branches.get(name).map(|branch| unindexed_branch(branch));
        Status::Usable.because(match (outcome, choice.disabled_by) {
            (None, _) if self.log.is_none() => "the filter is not proved to imply its predicate".into(),
            (Some(IndexOutcome::NotNarrowed), _) if self.log.is_none() => {
                format!("the query does not narrow down its leading key, {}", index.bound.definition.key_sql(0))
            }
            (None, _) => {
                let not_implied = not_implied(index, request, self.session);
                return Status::Unusable.because([not_implied].into_iter().chain(unindexed_branch).join("; "));
            }
            (Some(IndexOutcome::NotNarrowed), _) => {
                return Status::Unusable.because(unindexed_branch.unwrap_or_else(|| not_narrowed(index, request)));
            }
            (Some(IndexOutcome::Obstructed(obstacle)), _) => {
                return Status::Unusable.because(obstructed(*obstacle));
            }
            (_, Some(DisabledBy::ScanOnlyFunction(function))) => {
                format!("the query calls {function}(), which only a scan can evaluate")
            }
            (_, Some(DisabledBy::ModeOff)) => "index.mode is 'off'".into(),
            (Some(IndexOutcome::CoversNoFile), _) => self.covers_no_file().into(),
            (Some(IndexOutcome::TooManyPostings), _) => {
                "its postings would take too long to read, beside the scan: search for fewer or rarer things".into()
            }
            (Some(IndexOutcome::Candidate), _) => {
                let skipped = if index.kind.is_ordered() { "no join is consulted" } else { "no postings are read" };
                format!("{} reads so little that {skipped}", describe_plan(choice.access.as_ref()))
            }
        })
    }

    fn covers_no_file(&self) -> &'static str {
        if self.index.live_files.is_empty() && !self.snapshot.listing.files.is_empty() {
            "it covers no current file: run REFRESH INDEX"
        } else if self.request.files.positions.is_empty() {
            "the query reads no file"
        } else {
            "it covers none of the files that the query reads: run REFRESH INDEX"
        }
    }

    fn describe_reads(&self, access: &Access) -> String {
        let mut lookups = access.source.lookups();
        lookups.retain(|lookup| lookup.index_name() == self.index.bound.name());
        let entries = lookups.iter().map(|lookup| lookup.sizes.expected.entries).sum::<f64>().ceil() as usize;
        let blocks = lookups.iter().map(|lookup| lookup.sizes.expected.blocks).sum::<f64>().ceil() as usize;
        let together = match access.source {
            RowSource::Lookup(..) if access.stops_early() => ", and stops once it has enough rows".into(),
            RowSource::Lookup(..) => String::new(),
            RowSource::Union(_) => format!(", in a union of {}", names(access)),
            RowSource::Intersection(_) => format!(", in an intersection of {}", names(access)),
        };
        let matches = lookups.iter().filter_map(|sized| sized.lookup.matches.as_deref()).collect_vec();
        if !matches.is_empty() {
            let kind = if matches.iter().all(|matches| matches.is_exact) { "row" } else { "candidate row" };
            let rows = self.snapshot.average_file.rows * access.files.len() as f64;
            return format!(
                "finds {} from {} of postings{}{together}",
                counted(entries, kind, &format!("{kind}s")),
                counted(matches.iter().map(|matches| matches.blocks_read).sum(), "block", "blocks"),
                if entries as f64 > rows / 2.0 { ", since what is searched for is nearly everywhere" } else { "" },
            );
        }
        format!(
            "reads about {} in {}{together}",
            counted(entries, "entry", "entries"),
            counted(blocks, "block", "blocks")
        )
    }

    /// Describes the columns and files that the access does not cover.
    fn describe_coverage(&self, access: &Access) -> String {
        let missing = access.fetched.iter().map(|&column| self.request.schema.field(column).name()).join(", ");
        let mut text = match &access.source {
            RowSource::Lookup(..) if missing.is_empty() => "; it covers the query".into(),
            RowSource::Lookup(..) if self.index.kind.is_ordered() => {
                format!("; it is not covering, since it lacks {missing}: add to INCLUDE to read no data file")
            }
            _ => String::new(),
        };
        text.extend(uncovered_files(access, self.request).map(|uncovered| format!("; {uncovered}")));
        text
    }
}

fn uncovered_files(access: &Access, BoundRequest { files, .. }: &BoundRequest) -> Option<String> {
    let uncovered = files.positions.len() - files.ids.intersection_len(&access.files) as usize;
    let newer = (uncovered > 0).then(|| counted(uncovered, "newer file has", "newer files have"))?;
    Some(format!("{newer} to be scanned: run REFRESH INDEX"))
}

fn describe_plan(access: Option<&Access>) -> String {
    access.map_or("the scan".into(), |access| format!("index {}", names(access)))
}

fn names(access: &Access) -> String {
    access.index_names(" and ")
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
