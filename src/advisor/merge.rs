//! Chooses a few indexes that serve many slow scans.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;

use super::candidate::{Candidate, Evaluator};
use super::design::designs;
use super::slow_scan::SlowScan;
use crate::scan::WhatIfEstimate;

/// An index within this factor of the fastest is as good. Then a smaller index wins, and one index beats two.
const TOLERATED_SLOWDOWN: f64 = 2.0;
/// An index that takes no longer than this is also as good, however fast another is.
const NEGLIGIBLE_MILLIS: f64 = 0.2;
/// Among indexes no larger than this share of their table's bytes, only speed counts.
const NEGLIGIBLE_SIZE_SHARE: f64 = 0.01;

pub(super) struct Proposal<'a> {
    pub candidate: Arc<Candidate>,
    pub served: Vec<ServedScan<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct ServedScan<'a> {
    pub scan: &'a SlowScan,
    pub estimate: WhatIfEstimate,
}

/// A slow scan paired with one candidate.
struct Pairing<'a> {
    candidate: Arc<Candidate>,
    served: ServedScan<'a>,
}

pub(super) async fn choose_proposals<'a>(
    scans: &'a [SlowScan],
    evaluator: &mut Evaluator<'_>,
) -> Result<Vec<Proposal<'a>>> {
    let mut bests = Vec::new();
    for scan in scans {
        bests.extend(best_candidate(scan, evaluator).await?);
    }
    let saving = |pair: &Pairing| {
        pair.served.scan.weight * (pair.served.estimate.milliseconds_before - pair.served.estimate.milliseconds)
    };
    bests.sort_by(|a, b| saving(b).total_cmp(&saving(a)));

    let mut proposals: Vec<Proposal> = Vec::new();
    for best in &bests {
        if !add_to_existing(&mut proposals, best, evaluator).await? {
            proposals.push(Proposal { candidate: best.candidate.clone(), served: vec![best.served] });
        }
    }
    // The planner takes the fastest index, whichever was meant for the query. Drop those that it would never take.
    proposals.iter_mut().for_each(|proposal| proposal.served.clear());
    for best in bests {
        let mut fastest: Option<(usize, WhatIfEstimate)> = None;
        for (at, proposal) in proposals.iter().enumerate() {
            let estimate = evaluator.estimate(&proposal.candidate, best.served.scan)?;
            let is_faster =
                |new: &WhatIfEstimate| fastest.is_none_or(|(_, other)| new.milliseconds < other.milliseconds);
            fastest = estimate.filter(is_faster).map(|estimate| (at, estimate)).or(fastest);
        }
        if let Some((at, estimate)) = fastest {
            proposals[at].served.push(ServedScan { estimate, ..best.served });
        }
    }
    proposals.retain(|proposal| !proposal.served.is_empty());
    Ok(proposals)
}

/// Finds the smallest candidate that is as good as the fastest.
async fn best_candidate<'a>(scan: &'a SlowScan, evaluator: &mut Evaluator<'_>) -> Result<Option<Pairing<'a>>> {
    let mut pairings = Vec::new();
    for design in designs(scan, &mut evaluator.sample, evaluator.session.execution_props()) {
        if let Some(candidate) = evaluator.candidate(design).await
            && let Some(estimate) = evaluator.estimate(&candidate, scan)?
        {
            pairings.push(Pairing { candidate, served: ServedScan { scan, estimate } });
        }
    }
    let enough =
        tolerated_millis(pairings.iter().map(|pair| pair.served.estimate.milliseconds).fold(f64::INFINITY, f64::min));
    pairings.retain(|pair| pair.served.estimate.milliseconds <= enough);
    // A typical key has few rows, but one that has many needs them in order to stop early.
    let order = scan.what_if.request.hints.order.first();
    let gives_the_order = |pair: &Pairing| order.is_some_and(|sort| pair.candidate.design.keys.contains(&sort.expr));
    if pairings.iter().any(gives_the_order) {
        pairings.retain(gives_the_order);
    }
    let price = |pair: &Pairing| {
        (pair.candidate.bytes.max(NEGLIGIBLE_SIZE_SHARE * evaluator.table_bytes()), pair.served.estimate.milliseconds)
    };
    Ok(pairings.into_iter().min_by(|a, b| price(a).partial_cmp(&price(b)).unwrap_or(Ordering::Equal)))
}

fn tolerated_millis(milliseconds: f64) -> f64 {
    (TOLERATED_SLOWDOWN * milliseconds).max(NEGLIGIBLE_MILLIS)
}

/// Adds `best`'s scan to a proposal that serves it, either as it is or merged with `best`'s candidate.
async fn add_to_existing<'a>(
    proposals: &mut [Proposal<'a>],
    best: &Pairing<'a>,
    evaluator: &mut Evaluator<'_>,
) -> Result<bool> {
    for proposal in proposals.iter_mut() {
        if serves_all(&proposal.candidate, &[best.served], evaluator)? {
            proposal.served.push(best.served);
            return Ok(true);
        }
    }
    for proposal in proposals {
        let served = proposal.served.iter().copied().chain([best.served]).collect_vec();
        if let Some(design) = proposal.candidate.design.merged(&best.candidate.design)
            && let Some(candidate) = evaluator.candidate(design).await
            && serves_all(&candidate, &served, evaluator)?
        {
            *proposal = Proposal { candidate, served };
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `candidate` is as good, for each scan, as that scan's best candidate.
fn serves_all(candidate: &Candidate, served: &[ServedScan], evaluator: &mut Evaluator) -> Result<bool> {
    for ServedScan { scan, estimate: best } in served {
        if evaluator
            .estimate(candidate, scan)?
            .is_none_or(|cost| cost.milliseconds > tolerated_millis(best.milliseconds))
        {
            return Ok(false);
        }
    }
    Ok(true)
}
