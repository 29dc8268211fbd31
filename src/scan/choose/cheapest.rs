//! Picking the cheapest access, and limiting what a wrong estimate of it can cost.

use crate::lookup::{Size, Work};
use crate::scan::access::{Access, EstimateKind, RowSource, exact_sizes};
use crate::scan::cost::comparison::{MAX_COST_RATIO, NEGLIGIBLE_COST_MICROS};
use crate::scan::cost::model::CostModel;
use crate::scan::plan::TrialPlan;

/// The cost that may be wasted on a trial, before switching to a plan that costs `fallback`.
fn trial_allowance(fallback: f64) -> f64 {
    0.12 * fallback + NEGLIGIBLE_COST_MICROS
}

/// How many blocks of postings may be read, to learn whether their rows beat the scan.
pub(crate) fn postings_budget(model: &CostModel) -> usize {
    /// The rarest few tokens do most of the work, and seldom take more.
    const MIN_BLOCKS: usize = 12;
    MIN_BLOCKS.max((trial_allowance(model.scan_cost(0.0)) / model.postings_block_cost()) as usize)
}

pub(crate) struct Costs {
    /// The expected and worst-case cost of each access.
    pub expected: Vec<f64>,
    pub worst: Vec<f64>,
    pub scan: f64,
    matches: f64,
}

pub(crate) struct Selection {
    /// `None` for the scan.
    pub best: Option<usize>,
    pub trial: Option<TrialPlan>,
}

impl Costs {
    pub fn of(accesses: &[Access], model: &CostModel) -> Self {
        // No more rows pass than the most selective index finds, which the scan's own cost depends on.
        let rows = model.rows();
        let matches = accesses.iter().map(|access| access.source.matches(rows)).fold(rows, f64::min);
        let costs =
            |estimate_kind| accesses.iter().map(|access| model.access_cost(access, estimate_kind, matches)).collect();
        Self {
            expected: costs(EstimateKind::Expected),
            worst: costs(EstimateKind::Worst),
            scan: model.scan_cost(matches),
            matches,
        }
    }
}

impl Selection {
    /// Picks the cheapest safe access, or a cheaper unsafe one as a trial if a wrong estimate is cheap to detect.
    pub fn cheapest(accesses: &[Access], costs: &Costs, is_safe: impl Fn(usize) -> bool, model: &CostModel) -> Self {
        let cheapest = |admits: &dyn Fn(usize) -> bool| {
            (0..accesses.len())
                .filter(|&at| admits(at))
                .min_by(|&a, &b| costs.expected[a].total_cmp(&costs.expected[b]))
        };
        let safe = cheapest(&is_safe);
        let fallback = safe.map_or(costs.scan, |safe| costs.expected[safe]);
        let is_worth_trying = |at: usize| {
            costs.expected[at] < MAX_COST_RATIO * fallback
                && model.cost_before_fetch(&accesses[at], costs.matches) <= trial_allowance(fallback)
        };
        let Some(tried) = cheapest(&is_worth_trying) else {
            return Self { best: safe, trial: None };
        };
        let budget = trial_budget(&accesses[tried], fallback, costs.matches, model);
        Self { best: Some(tried), trial: Some(TrialPlan { budget, fallback: safe.map(|safe| accesses[safe].clone()) }) }
    }
}

/// The work limits of a trial. Finding entries may use the trial allowance. That cost is then sunk, so the fetch need
/// only be cheaper than the fallback.
fn trial_budget(access: &Access, fallback: f64, matches: f64, model: &CostModel) -> Work {
    let first = access.source.lookups()[0];
    let expected = first.sizes.expected;
    let resized =
        |size: Size| Access { source: RowSource::lookup(first.lookup.clone(), exact_sizes(size)), ..access.clone() };
    let largest = |from: f64, fits: &dyn Fn(f64) -> bool| {
        let larger = std::iter::successors(Some(from.max(1.0)), |amount| Some(amount * 1.5));
        let last = larger.take_while(|&amount| amount <= 2.0 * model.rows() && fits(amount)).last();
        (last.unwrap_or(from).ceil() * access.passes()) as usize
    };
    let entries = access.source.entries(model.rows(), EstimateKind::Expected);
    let fetched = largest(entries, &|entries| {
        model.access_cost(&resized(Size { entries, ..expected }), EstimateKind::Expected, matches) <= fallback
    });
    if !access.stops_early() {
        return Work { fetched, ..Work::UNLIMITED };
    }
    let is_within_allowance =
        |size: Size| model.cost_before_fetch(&resized(size), matches) <= trial_allowance(fallback);
    Work {
        fetched,
        // An ordered read runs ahead of what is needed, since it doubles its reads.
        blocks: largest(expected.blocks, &|blocks| is_within_allowance(expected.with_blocks(blocks)))
            .max(4 * expected.blocks.ceil() as usize),
        checked: largest(expected.checked, &|checked| is_within_allowance(Size { checked, ..expected })),
    }
}
