//! Why each index was or was not used. It only puts into words what the planner has recorded.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::catalog::Session;
use itertools::Itertools;

use super::advice::{missing_index, not_implied, not_narrowed, obstructed, unserved_branch};
use super::log::{ExplainLog, ProbeOutcome};
use crate::runtime::{OpenIndex, Snapshot};
use crate::scan::access::{Access, RowSource};
use crate::scan::bound_request::BoundRequest;
use crate::scan::plan::{Choice, Estimate, IndexOutcome, ScanPlan, Veto};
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
    let open = snapshot.indexes.iter().filter_map(|slot| slot.open.as_deref().ok()).collect_vec();
    let mut verdicts = Vec::new();
    for slot in &snapshot.indexes {
        let Finding { standing, reason } = match &slot.open {
            Err(problem) => Standing::Unusable.because(problem.to_string()),
            Ok(index) => {
                let judge = |plan: &Arc<ScanPlan>| {
                    let ScanPlan { request, choice, .. } = plan.as_ref();
                    let mut finding = Case { index, snapshot, request, choice, log, session }.judge();
                    if finding.standing == Standing::Unusable && !plan.may_use_an_index() {
                        finding.reason.extend(missing_index(&open, request, session).map(|own| format!("; {own}")));
                    }
                    finding
                };
                // A table that is read twice gets the first of the findings that go furthest.
                let furthest = scans.iter().map(judge).min_by_key(|finding| Reverse(finding.standing));
                furthest.unwrap_or_else(|| {
                    Standing::Usable.because("the query needs no row of this table, so nothing is read")
                })
            }
        };
        verdicts.push(IndexVerdict {
            table: name.into(),
            index: slot.name.clone(),
            usable: standing >= Standing::Usable,
            chosen: standing == Standing::Chosen,
            reason,
        });
    }
    verdicts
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
    index: &'a OpenIndex,
    snapshot: &'a Snapshot,
    request: &'a BoundRequest,
    choice: &'a Choice,
    log: &'a ExplainLog,
    session: &'a dyn Session,
}

impl Case<'_> {
    fn judge(&self) -> Finding {
        let name = self.index.bound.name();
        let choice = self.choice;
        if let Some(problem) = choice.findings.damaged.get(name) {
            return Standing::Unusable.because(problem);
        }
        let probes = choice.probes.iter().filter(|probe| probe.access.uses(name)).collect_vec();
        let probe_with = |outcome| probes.iter().find(|probe| self.log.outcome_of(probe) == Some(outcome));
        if let Some(probe) = probe_with(ProbeOutcome::Taken) {
            return Standing::Chosen.because(self.probed(probe));
        }
        if let Some(access) = choice.access.as_ref().filter(|access| access.uses(name)) {
            return Standing::Chosen.because(format!(
                "{}{}{}",
                self.reads(access),
                self.on_trial(),
                self.details(access)
            ));
        }
        if probe_with(ProbeOutcome::OtherSideIsLarger).is_some() {
            return Standing::Usable.because(
                "the join's other side is expected to be too large for its keys to be looked up: filter that side",
            );
        }
        let weighed = choice.estimates.iter().filter(|estimate| estimate.access.uses(name));
        if let Some(estimate) = weighed.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)) {
            return Standing::Usable.because(self.outweighed(estimate));
        }
        if !probes.is_empty() {
            return Standing::Usable.because(
                match choice.probes.iter().find(|probe| self.log.outcome_of(probe) == Some(ProbeOutcome::Taken)) {
                    Some(taken) => format!("the keys of the join or subquery go to index {}", names(&taken.access)),
                    None => {
                        "the keys of the join or subquery cannot pass the operators above this table: join it first"
                            .into()
                    }
                },
            );
        }
        self.not_weighed()
    }

    fn probed(&self, probe: &Probe) -> String {
        let unless =
            if probe.is_forced() { "they are too many to hold" } else { "a scan or another index is then cheaper" };
        let together =
            if probe.branches.len() > 1 { format!(", in a union of {}", names(&probe.access)) } else { String::new() };
        format!(
            "left to run time: the keys of the join or subquery are looked up{together}, unless {unless}{}",
            self.details(&probe.access)
        )
    }

    fn on_trial(&self) -> String {
        self.choice.trial.as_ref().map_or(String::new(), |trial| {
            format!("; if at run time it proves much larger, {} takes over", plan_of(trial.otherwise.as_ref()))
        })
    }

    fn outweighed(&self, Estimate { access, milliseconds, worst_milliseconds }: &Estimate) -> String {
        let best = self.choice.milliseconds;
        let (comparison, at_worst) = match best <= *milliseconds {
            true => ("is cheaper", String::new()),
            false if worst_milliseconds > milliseconds => ("is safer", format!(" (at worst {worst_milliseconds:.2})")),
            false => ("is about as cheap, and safer", String::new()),
        };
        format!(
            "{} {comparison}: an estimated {best:.2} ms, against {milliseconds:.2} ms{at_worst} with this index, which {}{}",
            plan_of(self.choice.access.as_ref()),
            self.reads(access),
            self.details(access)
        )
    }

    fn not_weighed(&self) -> Finding {
        let Self { index, request, choice, .. } = self;
        let name = index.bound.name();
        let passed = choice.findings.proved.get(name);
        let unserved_branch = choice.findings.lacking_a_partner.get(name).map(|own| unserved_branch(own));
        Standing::Usable.because(match (passed, choice.veto) {
            (None, _) => {
                let not_implied = not_implied(index, request, self.session);
                return Standing::Unusable.because([not_implied].into_iter().chain(unserved_branch).join("; "));
            }
            (Some(IndexOutcome::NotNarrowed), _) => {
                return Standing::Unusable.because(unserved_branch.unwrap_or_else(|| not_narrowed(index, request)));
            }
            (Some(IndexOutcome::Obstructed(obstacle)), _) => {
                return Standing::Unusable.because(obstructed(*obstacle));
            }
            (_, Some(Veto::OnlyAScanEvaluates(function))) => {
                format!("the query calls {function}(), which only a scan can evaluate")
            }
            (_, Some(Veto::ModeIsOff)) => "index.mode is 'off'".into(),
            (Some(IndexOutcome::CoversNoFile), _) => self.covers_no_file().into(),
            (Some(IndexOutcome::TooManyPostings), _) => {
                "its postings would take too long to read, beside the scan: search for fewer or rarer things".into()
            }
            (Some(IndexOutcome::Offered), _) => {
                let spared = if index.kind.is_ordered() { "no join is consulted" } else { "no postings are read" };
                format!("{} reads so little that {spared}", plan_of(choice.access.as_ref()))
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

    fn reads(&self, access: &Access) -> String {
        let mut own = access.source.lookups();
        own.retain(|lookup| lookup.index_name() == self.index.bound.name());
        let entries = own.iter().map(|lookup| lookup.sizes.expected.entries).sum::<f64>().ceil() as usize;
        let blocks = own.iter().map(|lookup| lookup.sizes.expected.blocks).sum::<f64>().ceil() as usize;
        let together = match access.source {
            RowSource::Lookup(..) if access.stops_early() => ", and stops once it has enough rows".into(),
            RowSource::Lookup(..) => String::new(),
            RowSource::Union(_) => format!(", in a union of {}", names(access)),
            RowSource::Intersection(_) => format!(", in an intersection of {}", names(access)),
        };
        let matches = own.iter().filter_map(|sized| sized.lookup.matches.as_deref()).collect_vec();
        if !matches.is_empty() {
            let kind = if matches.iter().all(|own| own.is_exact) { "row" } else { "candidate row" };
            let rows = self.snapshot.average_file.rows * access.files.len() as f64;
            return format!(
                "finds {} from {} of postings{}{together}",
                counted(entries, kind, &format!("{kind}s")),
                counted(matches.iter().map(|own| own.blocks_read).sum(), "block", "blocks"),
                if entries as f64 > rows / 2.0 { ", since what is searched for is nearly everywhere" } else { "" },
            );
        }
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
            RowSource::Lookup(..) if self.index.kind.is_ordered() => {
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

fn plan_of(access: Option<&Access>) -> String {
    access.map_or("the scan".into(), |access| format!("index {}", names(access)))
}

fn names(access: &Access) -> String {
    access.source.lookups().iter().map(|lookup| lookup.index_name()).unique().join(" and ")
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
