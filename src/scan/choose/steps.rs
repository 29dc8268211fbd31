//! Choosing between the indexes and the scan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::OptionFuture;
use itertools::Itertools;

use super::candidates::Candidates;
use super::cheapest::{Costs, Selection, postings_budget};
use super::path_finder::{PathFinder, ProbedAccess, intersections};
use crate::config::{IndexConfig, IndexMode};
use crate::runtime::Snapshot;
use crate::scan::access::{Access, EstimateKind};
use crate::scan::bound_request::BoundRequest;
use crate::scan::cost::comparison::CostComparison;
use crate::scan::plan::{Choice, DisabledBy, Estimate, ScanPlan};
use crate::scan::probe::{Alternatives, Probe};
use crate::scan::request::ScanRequest;
use crate::table::Table;

/// A lookup in file order buffers its rows to sort them. If it may exceed these limits, the scan is used.
const MAX_SORTED_ROWS: f64 = (1 << 20) as f64;
const MAX_SORTED_BYTES: f64 = (128 << 20) as f64;

impl ScanPlan {
    /// Chooses how to answer `request` from `snapshot`.
    pub async fn choose(
        request: ScanRequest,
        table: &Arc<dyn Table>,
        snapshot: &Arc<Snapshot>,
        session: &dyn Session,
    ) -> Result<Self> {
        let (columns, in_file_order) = (table.columns(), request.in_file_order);
        let request = BoundRequest::try_new(&columns, snapshot, request)?;
        let request = request.prune_partitions(&columns, snapshot, session)?;
        let mut choice = choose_access(snapshot, &request, session).await?;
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

impl DisabledBy {
    fn of(request: &BoundRequest, session: &dyn Session) -> Option<Self> {
        let is_off = IndexConfig::of(session.config_options()).mode == IndexMode::Off;
        request.hints.scan_only.map(Self::ScanOnlyFunction).or(is_off.then_some(Self::ModeOff))
    }
}

/// Whether some index of `snapshot` is a candidate for `request`. Does no I/O.
pub(crate) fn has_candidates(
    request: ScanRequest,
    table: &dyn Table,
    snapshot: &Snapshot,
    session: &dyn Session,
) -> Result<bool> {
    let request = BoundRequest::try_new(&table.columns(), snapshot, request)?;
    let mut finder = PathFinder::new(snapshot, &request, session.execution_props());
    let mut premise = finder.premise([]);
    Ok(DisabledBy::of(&request, session).is_none()
        && !Candidates::find(&mut finder, &mut premise, &request)?.is_empty())
}

/// Chooses between the indexes and the scan. Each step runs only if the earlier ones leave the choice open, so a query
/// that matches no index reads nothing, and a point lookup reads no footer.
pub(crate) async fn choose_access(
    snapshot: &Arc<Snapshot>,
    request: &BoundRequest,
    session: &dyn Session,
) -> Result<Choice> {
    let mode = IndexConfig::of(session.config_options()).mode;

    // 1. Prove which indexes hold every wanted row, and find their paths.
    let mut finder = PathFinder::new(snapshot, request, session.execution_props());
    let mut premise = finder.premise([]);
    let candidates = Candidates::find(&mut finder, &mut premise, request)?;
    let disabled_by = DisabledBy::of(request, session);
    if disabled_by.is_some() || candidates.is_empty() {
        return Ok(Choice { diagnostics: finder.diagnostics, disabled_by, ..Choice::default() });
    }
    let searched = request.columns_in(candidates.searched_keys());
    let Candidates { direct, checked, searches, disjunctions, runtime } = candidates;

    // 2. Size the lookups, from directories and postings that running them would need anyway. Each branch of an OR
    // gets its cheapest index, and the average file is enough to rank those.
    let has_only_simple_paths = checked.is_empty() && disjunctions.is_empty();
    let mut accesses = finder.sized(direct, 1.0).await?;
    if has_only_simple_paths && matches!(&accesses[..], [only] if only.is_obviously_best(request)) {
        return Ok(Choice { access: accesses.pop(), diagnostics: finder.diagnostics, ..Choice::default() });
    }
    let bounds = request.bounds(&mut premise);
    let comparison = Arc::new(CostComparison::new(snapshot, request, &request.files, bounds.clone(), session));
    let rough = &comparison.rough;
    if mode == IndexMode::Auto && !searched.is_empty() {
        let may_prune = comparison.may_prune(&searched);
        let with_footers = OptionFuture::from(may_prune.then(|| comparison.with_footers(None))).await.transpose()?;
        finder.postings_budget = postings_budget(with_footers.as_ref().unwrap_or(rough));
    }
    if !accesses.iter().any(|access| access.is_point_lookup() && access.covers_all_files(request)) {
        accesses.extend(finder.sized(searches, 1.0).await?);
    }
    for disjunction in disjunctions {
        accesses.extend(finder.union(disjunction, rough).await?.map(|union| union.access));
    }
    for path in checked {
        let selectivity = path.residual_selectivity(&accesses, rough.rows());
        accesses.extend(finder.sized(vec![path], selectivity).await?);
    }

    // 3. Only if the scan could win, read the footers to see how much of it would be pruned.
    let scan_may_win = mode == IndexMode::Auto && !accesses.iter().any(|access| comparison.clearly_wins(access));
    let needs_footers = scan_may_win && !accesses.is_empty();
    let with_footers = OptionFuture::from(needs_footers.then(|| comparison.with_footers(None))).await.transpose()?;
    let model = with_footers.as_ref().unwrap_or(rough);

    // 4. Cost each access, and the intersections of the most selective, against the scan.
    accesses.extend(intersections(&accesses, request, model));
    let costs = Costs::of(&accesses, model);
    let is_safe = |at: usize| {
        let access = &accesses[at];
        mode == IndexMode::Force
            || costs.worst[at] <= model.max_cost(access, costs.scan)
            || comparison.clearly_wins(access)
    };
    let Selection { best, trial } = Selection::cheapest(&accesses, &costs, is_safe, model);
    let access = best.map(|best| accesses[best].clone());

    // 5. Leave joins and subqueries to run time, with the plan that they must beat. Nothing beats a small lookup.
    let mut probed = Vec::new();
    for disjunction in runtime.into_iter().filter(|_| !access.as_ref().is_some_and(Access::is_small)) {
        probed.extend(finder.union(disjunction, rough).await?);
    }
    let alternatives = || {
        let budget = Arc::default();
        (mode == IndexMode::Auto).then(|| Alternatives {
            comparison: comparison.clone(),
            access: access.clone(),
            budget,
        })
    };
    let fallback_rows =
        access.as_ref().map_or(model.rows(), |access| access.source.entries(model.rows(), EstimateKind::Expected));

    let estimate = |(at, access): (usize, Access)| Estimate {
        access,
        milliseconds: model.milliseconds(costs.expected[at]),
        worst_milliseconds: model.milliseconds(costs.worst[at]),
    };
    Ok(Choice {
        probes: ranked_probes(probed, alternatives, fallback_rows, request),
        access,
        trial,
        bounds,
        estimates: accesses.into_iter().enumerate().map(estimate).collect(),
        milliseconds: model.milliseconds(best.map_or(costs.scan, |best| costs.expected[best])),
        diagnostics: finder.diagnostics,
        disabled_by: None,
    })
}

/// Ranks the probes. Their sizes are not known yet, so the best covers the most files, and then the most columns.
fn ranked_probes(
    probed: Vec<ProbedAccess>,
    alternatives: impl Fn() -> Option<Alternatives>,
    fallback_rows: f64,
    request: &BoundRequest,
) -> Vec<Arc<Probe>> {
    let probe = |ProbedAccess { access, branches }| {
        let schema = request.schema.clone();
        Arc::new(Probe { access, branches, schema, alternatives: alternatives(), fallback_rows })
    };
    let rank =
        |candidate: &ProbedAccess| (std::cmp::Reverse(candidate.access.files.len()), candidate.access.fetched.len());
    probed.into_iter().sorted_by_key(rank).map(probe).collect()
}
