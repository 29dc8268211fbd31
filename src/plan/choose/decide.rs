//! Choosing between the indexes and the scan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::OptionFuture;
use itertools::Itertools;

use super::access::Luck;
use super::combine::{Finder, Findings, ProbedAccess, intersections};
use super::offers::Offers;
use super::pick::{Costs, OnTrial, Pick, postings_budget};
use super::probe::Rivals;
use super::scales::Scales;
use super::{Access, Probe, Request};
use crate::config::{IndexConfig, IndexMode};
use crate::runtime::Snapshot;
use crate::table::ColumnBound;

#[derive(Debug, Default)]
pub(crate) struct Choice {
    /// `None` for the scan.
    pub access: Option<Access>,
    /// Set if the access may prove far dearer than its estimate.
    pub trial: Option<OnTrial>,
    /// Lookups that a join or a subquery could drive in its place, best first.
    pub probes: Vec<Arc<Probe>>,
    /// What the filter leaves of each column.
    pub bounds: Vec<ColumnBound>,
    /// Every access that was weighed.
    pub(super) estimates: Vec<Estimate>,
    /// Of the access, or else the scan.
    pub(super) milliseconds: f64,
    pub(super) findings: Findings,
    /// Set if no index was allowed.
    pub(super) veto: Option<Veto>,
}

impl Choice {
    pub fn may_use_an_index(&self) -> bool {
        self.access.is_some() || !self.probes.is_empty()
    }
}

#[derive(Debug)]
pub(super) struct Estimate {
    pub access: Access,
    pub milliseconds: f64,
    pub worst_milliseconds: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Veto {
    ModeIsOff,
    OnlyAScanEvaluates(&'static str),
}

impl Veto {
    fn of(request: &Request, session: &dyn Session) -> Option<Self> {
        let is_off = IndexConfig::of(session.config_options()).mode == IndexMode::Off;
        request.intent.scan_only.map(Self::OnlyAScanEvaluates).or(is_off.then_some(Self::ModeIsOff))
    }
}

/// Whether [`choose`] would get past its first step.
pub(crate) fn has_offers(snapshot: &Snapshot, request: &Request, session: &dyn Session) -> Result<bool> {
    let mut finder = Finder::new(snapshot, request, session.execution_props());
    let mut premise = finder.premise([]);
    Ok(Veto::of(request, session).is_none() && !Offers::find(&mut finder, &mut premise, request)?.is_empty())
}

/// Chooses how to serve `request`. Each step is taken only if the ones before leave a question open, so a
/// query that no index fits reads nothing, and a point lookup reads no footer.
pub(crate) async fn choose(snapshot: &Arc<Snapshot>, request: &Request, session: &dyn Session) -> Result<Choice> {
    weigh(snapshot, request, Footers::MayBeRead, session).await
}

/// What [`choose`] would take, if that is tiny, serves every file, and needs no footer to tell.
pub(crate) async fn obvious_access(
    snapshot: &Arc<Snapshot>,
    request: &Request,
    session: &dyn Session,
) -> Result<Option<Access>> {
    let Choice { access, trial, .. } = weigh(snapshot, request, Footers::MeanTheScan, session).await?;
    Ok(access.filter(|own| trial.is_none() && own.is_tiny() && own.serves_all_of(request)))
}

/// What happens if only the footers could settle a choice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Footers {
    MayBeRead,
    MeanTheScan,
}

async fn weigh(snapshot: &Arc<Snapshot>, request: &Request, footers: Footers, session: &dyn Session) -> Result<Choice> {
    let mode = IndexConfig::of(session.config_options()).mode;

    // 1. Prove which indexes hold every wanted row, and see what each has to offer.
    let mut finder = Finder::new(snapshot, request, session.execution_props());
    let mut premise = finder.premise([]);
    let offers = Offers::find(&mut finder, &mut premise, request)?;
    let veto = Veto::of(request, session);
    if veto.is_some() || offers.is_empty() {
        return Ok(Choice { findings: finder.findings, veto, ..Choice::default() });
    }
    let searched = request.columns_in(offers.searched_keys());
    let Offers { direct, checked, searches, disjunctions, late } = offers;

    // 2. Size the lookups, from directories and postings that running them would need anyway. Each branch of an OR
    // gets its cheapest index, and the average file is enough to rank those.
    let is_alone = checked.is_empty() && disjunctions.is_empty();
    let mut accesses = finder.sized(direct, 1.0).await?;
    if is_alone && matches!(&accesses[..], [only] if only.is_beyond_doubt(request)) {
        return Ok(Choice { access: accesses.pop(), findings: finder.findings, ..Choice::default() });
    }
    let bounds = request.bounds(&mut premise);
    let scales = Arc::new(Scales::new(snapshot, request, bounds.clone(), session));
    let rough = &scales.rough;
    if mode == IndexMode::Auto && !searched.is_empty() {
        let may_prune = footers == Footers::MayBeRead && bounds.iter().any(|bound| !searched.contains(&bound.column));
        let by_the_footers = OptionFuture::from(may_prune.then(|| scales.by_the_footers(None))).await.transpose()?;
        finder.postings_budget = postings_budget(by_the_footers.as_ref().unwrap_or(rough));
    }
    if !accesses.iter().any(|access| access.is_needle() && access.serves_all_of(request)) {
        accesses.extend(finder.sized(searches, 1.0).await?);
    }
    for disjunction in disjunctions {
        accesses.extend(finder.union(disjunction, rough).await?.map(|union| union.access));
    }
    for path in checked {
        let passing = path.share_passing(&accesses, rough.rows());
        accesses.extend(finder.sized(vec![path], passing).await?);
    }

    // 3. Only where the scan could win, read the footers to see how much of it pruning would spare.
    let scan_may_win = mode == IndexMode::Auto && !accesses.iter().any(|access| scales.clearly_wins(access));
    let by_the_footers = match scan_may_win && !accesses.is_empty() {
        true if footers == Footers::MeanTheScan => return Ok(Choice::default()),
        true => Some(scales.by_the_footers(None).await?),
        false => None,
    };
    let model = by_the_footers.as_ref().unwrap_or(rough);

    // 4. Weigh each access, and the intersections of the most selective, against the scan.
    accesses.extend(intersections(&accesses, request, model));
    let costs = Costs::of(&accesses, model);
    let is_safe = |at: usize| {
        let access = &accesses[at];
        mode == IndexMode::Force || costs.worst[at] <= model.ceiling(access, costs.scan) || scales.clearly_wins(access)
    };
    let Pick { best, trial } = Pick::among(&accesses, &costs, is_safe, model);
    let access = best.map(|best| accesses[best].clone());

    // 5. Leave joins and subqueries to run time, with the plan that they must beat. Nothing beats a tiny lookup.
    let mut probed = Vec::new();
    for disjunction in late.into_iter().filter(|_| !access.as_ref().is_some_and(Access::is_tiny)) {
        probed.extend(finder.union(disjunction, rough).await?);
    }
    let rivals = (mode == IndexMode::Auto).then(|| Rivals { scales: scales.clone(), access: access.clone() });
    let rows_otherwise =
        access.as_ref().map_or(model.rows(), |access| access.source.entries(model.rows(), Luck::Expected));

    let estimate = |(at, access): (usize, Access)| Estimate {
        access,
        milliseconds: model.milliseconds(costs.expected[at]),
        worst_milliseconds: model.milliseconds(costs.worst[at]),
    };
    Ok(Choice {
        access,
        trial,
        probes: probes(probed, rivals, rows_otherwise, request),
        bounds,
        estimates: accesses.into_iter().enumerate().map(estimate).collect(),
        milliseconds: model.milliseconds(best.map_or(costs.scan, |best| costs.expected[best])),
        findings: finder.findings,
        veto: None,
    })
}

/// Their sizes are not known yet, so the best is the one that covers the most files, and then the most columns.
fn probes(
    probed: Vec<ProbedAccess>,
    rivals: Option<Rivals>,
    rows_otherwise: f64,
    request: &Request,
) -> Vec<Arc<Probe>> {
    let probe = |ProbedAccess { access, branches }| {
        let schema = request.schema.clone();
        Arc::new(Probe { access, branches, schema, rivals: rivals.clone(), rows_otherwise, fate: Default::default() })
    };
    let rank = |own: &ProbedAccess| (std::cmp::Reverse(own.access.files.len()), own.access.fetched.len());
    probed.into_iter().sorted_by_key(rank).map(probe).collect()
}
