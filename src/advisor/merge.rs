//! Choosing few indexes that serve many needs.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;

use super::Need;
use super::candidate::{Candidate, Workbench};
use super::design::designs;
use crate::scan::Weighed;

/// So much slower than the fastest, an index is as good. Then the smaller one is better, and one is better than two.
const AS_GOOD: f64 = 2.0;
/// In milliseconds. So is one that takes no longer than this, however fast another is.
const INSTANT: f64 = 0.2;
/// Among indexes of no more than this share of their table's bytes, only the time counts.
const SLIGHT_SHARE: f64 = 0.01;

pub(super) struct Proposal<'a> {
    pub candidate: Arc<Candidate>,
    pub served: Vec<Served<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Served<'a> {
    pub need: &'a Need,
    pub weighed: Weighed,
    /// The most that any proposal may take for it.
    enough_milliseconds: f64,
}

/// A need with one candidate.
struct Pairing<'a> {
    candidate: Arc<Candidate>,
    served: Served<'a>,
}

pub(super) async fn proposals<'a>(needs: &'a [Need], bench: &mut Workbench<'_>) -> Result<Vec<Proposal<'a>>> {
    let mut bests = Vec::new();
    for need in needs {
        bests.extend(best_for(need, bench).await?);
    }
    let saving = |own: &Pairing| {
        own.served.need.weight * (own.served.weighed.milliseconds_before - own.served.weighed.milliseconds)
    };
    bests.sort_by(|a, b| saving(b).total_cmp(&saving(a)));

    let mut proposals: Vec<Proposal> = Vec::new();
    for best in &bests {
        if !joins_one_of(&mut proposals, best, bench).await? {
            proposals.push(Proposal { candidate: best.candidate.clone(), served: vec![best.served] });
        }
    }
    // The planner takes the fastest, whichever was meant for the query. One that is then left over goes.
    proposals.iter_mut().for_each(|proposal| proposal.served.clear());
    for best in bests {
        let mut fastest: Option<(usize, Weighed)> = None;
        for (at, proposal) in proposals.iter().enumerate() {
            let weighed = bench.weigh(&proposal.candidate, best.served.need)?;
            let is_faster = |own: &Weighed| fastest.is_none_or(|(_, other)| own.milliseconds < other.milliseconds);
            fastest = weighed.filter(is_faster).map(|own| (at, own)).or(fastest);
        }
        if let Some((at, weighed)) = fastest {
            proposals[at].served.push(Served { weighed, ..best.served });
        }
    }
    proposals.retain(|proposal| !proposal.served.is_empty());
    Ok(proposals)
}

/// The smallest candidate that is as good as any.
async fn best_for<'a>(need: &'a Need, bench: &mut Workbench<'_>) -> Result<Option<Pairing<'a>>> {
    let mut pairings = Vec::new();
    for design in designs(need, &mut bench.sample, bench.session.execution_props()) {
        if let Some(candidate) = bench.candidate(design).await
            && let Some(weighed) = bench.weigh(&candidate, need)?
        {
            pairings.push(Pairing { candidate, served: Served { need, weighed, enough_milliseconds: 0.0 } });
        }
    }
    let enough = as_good_as(pairings.iter().map(|own| own.served.weighed.milliseconds).fold(f64::INFINITY, f64::min));
    pairings.retain(|own| own.served.weighed.milliseconds <= enough);
    let price =
        |own: &Pairing| (own.candidate.bytes.max(SLIGHT_SHARE * bench.table_bytes()), own.served.weighed.milliseconds);
    let smallest = pairings.into_iter().min_by(|a, b| price(a).partial_cmp(&price(b)).unwrap_or(Ordering::Equal));
    Ok(smallest.map(|Pairing { candidate, served }| Pairing {
        candidate,
        served: Served { enough_milliseconds: as_good_as(served.weighed.milliseconds), ..served },
    }))
}

fn as_good_as(milliseconds: f64) -> f64 {
    (AS_GOOD * milliseconds).max(INSTANT)
}

/// Adds `best`'s need to a proposal that serves it as it is, or once it is merged with `best`'s candidate.
async fn joins_one_of<'a>(
    proposals: &mut [Proposal<'a>],
    best: &Pairing<'a>,
    bench: &mut Workbench<'_>,
) -> Result<bool> {
    for proposal in proposals.iter_mut() {
        if serves_all(&proposal.candidate, &[best.served], bench)? {
            proposal.served.push(best.served);
            return Ok(true);
        }
    }
    for proposal in proposals {
        let served = proposal.served.iter().copied().chain([best.served]).collect_vec();
        if let Some(design) = proposal.candidate.design.merged(&best.candidate.design)
            && let Some(candidate) = bench.candidate(design).await
            && serves_all(&candidate, &served, bench)?
        {
            *proposal = Proposal { candidate, served };
            return Ok(true);
        }
    }
    Ok(false)
}

fn serves_all(candidate: &Candidate, served: &[Served], bench: &mut Workbench) -> Result<bool> {
    for own in served {
        if bench.weigh(candidate, own.need)?.is_none_or(|weighed| weighed.milliseconds > own.enough_milliseconds) {
            return Ok(false);
        }
    }
    Ok(true)
}
