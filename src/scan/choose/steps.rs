//! Choosing between the indexes and the scan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::OptionFuture;
use itertools::Itertools;

use super::candidates::Candidates;
use super::cheapest::{Costs, Pick, postings_budget};
use super::path_finder::{PathFinder, ProbedAccess, intersections};
use crate::config::{IndexConfig, IndexMode};
use crate::runtime::Snapshot;
use crate::scan::access::{Access, EstimateKind};
use crate::scan::bound_request::BoundRequest;
use crate::scan::cost::comparison::CostComparison;
use crate::scan::plan::{Choice, Estimate, ScanPlan, Veto};
use crate::scan::probe::{Alternatives, Probe};
use crate::scan::request::ScanRequest;
use crate::table::Table;

/// The rows of a lookup in file order are held to be sorted. One that may have more than these is left to the scan.
const MAX_SORTED_ROWS: f64 = (1 << 20) as f64;
const MAX_SORTED_BYTES: f64 = (128 << 20) as f64;

/// Whether planning may read the data files' footers, to see how much of the scan their statistics would prune.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FooterPolicy {
    ReadIfNeeded,
    /// If only the footers could settle the choice, the scan is chosen.
    NeverRead,
}

impl ScanPlan {
    /// Chooses how `snapshot` serves `request`.
    pub async fn choose(
        request: ScanRequest,
        table: &Arc<dyn Table>,
        snapshot: &Arc<Snapshot>,
        footers: FooterPolicy,
        session: &dyn Session,
    ) -> Result<Self> {
        let (columns, in_file_order) = (table.columns(), request.in_file_order);
        let request = BoundRequest::try_new(&columns, snapshot, request)?;
        let request = request.in_wanted_partitions(&columns, snapshot, session)?;
        let mut choice = choose_access(snapshot, &request, footers, session).await?;
        // A sort or a join above, as in a view, leaves no order to keep.
        let in_file_order =
            in_file_order && choice.probes.is_empty() && !choice.access.as_ref().is_some_and(Access::stops_early);
        if in_file_order {
            choice.access.take_if(|access| !fits_in_a_sort(access, snapshot, &request));
            choice.trial = None;
        }
        Ok(Self { table: table.clone(), snapshot: snapshot.clone(), request, choice, in_file_order })
    }
}

fn fits_in_a_sort(access: &Access, snapshot: &Snapshot, request: &BoundRequest) -> bool {
    let file = snapshot.average_file;
    let rows = access.source.entries(file.rows * request.files.positions.len() as f64, EstimateKind::Worst);
    rows <= MAX_SORTED_ROWS && rows * file.bytes / file.rows.max(1.0) <= MAX_SORTED_BYTES
}

impl Veto {
    fn of(request: &BoundRequest, session: &dyn Session) -> Option<Self> {
        let is_off = IndexConfig::of(session.config_options()).mode == IndexMode::Off;
        request.hints.scan_only.map(Self::OnlyAScanEvaluates).or(is_off.then_some(Self::ModeIsOff))
    }
}

/// Whether some index of `snapshot` could serve `request`. Nothing is read.
pub(crate) fn has_candidates(
    request: ScanRequest,
    table: &dyn Table,
    snapshot: &Snapshot,
    session: &dyn Session,
) -> Result<bool> {
    let request = BoundRequest::try_new(&table.columns(), snapshot, request)?;
    let mut finder = PathFinder::new(snapshot, &request, session.execution_props());
    let mut premise = finder.premise([]);
    Ok(Veto::of(&request, session).is_none() && !Candidates::find(&mut finder, &mut premise, &request)?.is_empty())
}

/// Each step is taken only if the ones before leave the choice open, so a query that no index fits reads nothing, and
/// a point lookup reads no footer.
pub(crate) async fn choose_access(
    snapshot: &Arc<Snapshot>,
    request: &BoundRequest,
    footers: FooterPolicy,
    session: &dyn Session,
) -> Result<Choice> {
    let mode = IndexConfig::of(session.config_options()).mode;

    // 1. Prove which indexes hold every wanted row, and see what each has to offer.
    let mut finder = PathFinder::new(snapshot, request, session.execution_props());
    let mut premise = finder.premise([]);
    let offers = Candidates::find(&mut finder, &mut premise, request)?;
    let veto = Veto::of(request, session);
    if veto.is_some() || offers.is_empty() {
        return Ok(Choice { findings: finder.findings, veto, ..Choice::default() });
    }
    let searched = request.columns_in(offers.searched_keys());
    let Candidates { direct, checked, searches, disjunctions, late } = offers;

    // 2. Size the lookups, from directories and postings that running them would need anyway. Each branch of an OR
    // gets its cheapest index, and the average file is enough to rank those.
    let is_alone = checked.is_empty() && disjunctions.is_empty();
    let mut accesses = finder.sized(direct, 1.0).await?;
    if is_alone && matches!(&accesses[..], [only] if only.is_beyond_doubt(request)) {
        return Ok(Choice { access: accesses.pop(), findings: finder.findings, ..Choice::default() });
    }
    let bounds = request.bounds(&mut premise);
    let comparison = Arc::new(CostComparison::new(snapshot, request, bounds.clone(), session));
    let rough = &comparison.rough;
    if mode == IndexMode::Auto && !searched.is_empty() {
        let may_prune =
            footers == FooterPolicy::ReadIfNeeded && bounds.iter().any(|bound| !searched.contains(&bound.column));
        let from_footers = OptionFuture::from(may_prune.then(|| comparison.from_footers(None))).await.transpose()?;
        finder.postings_budget = postings_budget(from_footers.as_ref().unwrap_or(rough));
    }
    if !accesses.iter().any(|access| access.is_point_lookup() && access.serves_all_of(request)) {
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
    let scan_may_win = mode == IndexMode::Auto && !accesses.iter().any(|access| comparison.clearly_wins(access));
    let from_footers = match scan_may_win && !accesses.is_empty() {
        true if footers == FooterPolicy::NeverRead => return Ok(Choice::default()),
        true => Some(comparison.from_footers(None).await?),
        false => None,
    };
    let model = from_footers.as_ref().unwrap_or(rough);

    // 4. Weigh each access, and the intersections of the most selective, against the scan.
    accesses.extend(intersections(&accesses, request, model));
    let costs = Costs::of(&accesses, model);
    let is_safe = |at: usize| {
        let access = &accesses[at];
        mode == IndexMode::Force
            || costs.worst[at] <= model.ceiling(access, costs.scan)
            || comparison.clearly_wins(access)
    };
    let Pick { best, trial } = Pick::among(&accesses, &costs, is_safe, model);
    let access = best.map(|best| accesses[best].clone());

    // 5. Leave joins and subqueries to run time, with the plan that they must beat. Nothing beats a tiny lookup.
    let mut probed = Vec::new();
    for disjunction in late.into_iter().filter(|_| !access.as_ref().is_some_and(Access::is_small)) {
        probed.extend(finder.union(disjunction, rough).await?);
    }
    let alternatives =
        (mode == IndexMode::Auto).then(|| Alternatives { comparison: comparison.clone(), access: access.clone() });
    let rows_otherwise =
        access.as_ref().map_or(model.rows(), |access| access.source.entries(model.rows(), EstimateKind::Expected));

    let estimate = |(at, access): (usize, Access)| Estimate {
        access,
        milliseconds: model.milliseconds(costs.expected[at]),
        worst_milliseconds: model.milliseconds(costs.worst[at]),
    };
    Ok(Choice {
        access,
        trial,
        probes: probes(probed, alternatives, rows_otherwise, request),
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
    alternatives: Option<Alternatives>,
    rows_otherwise: f64,
    request: &BoundRequest,
) -> Vec<Arc<Probe>> {
    let probe = |ProbedAccess { access, branches }| {
        let schema = request.schema.clone();
        Arc::new(Probe { access, branches, schema, alternatives: alternatives.clone(), rows_otherwise })
    };
    let rank = |own: &ProbedAccess| (std::cmp::Reverse(own.access.files.len()), own.access.fetched.len());
    probed.into_iter().sorted_by_key(rank).map(probe).collect()
}
