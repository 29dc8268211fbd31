//! Picking the cheapest access, and limiting what a wrong estimate of it can cost.

use crate::lookup::{Size, Sizes, Work};
use crate::scan::access::{Access, EstimateKind, RowSource};
use crate::scan::cost::comparison::{MARGIN, NEGLIGIBLE_COST_MICROS};
use crate::scan::cost::model::CostModel;
use crate::scan::plan::TrialPlan;

/// What may be spent before changing to a plan that costs `otherwise`.
fn stake(otherwise: f64) -> f64 {
    0.12 * otherwise + NEGLIGIBLE_COST_MICROS
}

/// How many blocks of postings may be read, to learn whether their rows beat the scan.
pub(crate) fn postings_budget(model: &CostModel) -> usize {
    /// The rarest few tokens do most of the work, and seldom take more.
    const LEAST: usize = 12;
    LEAST.max((stake(model.scan(0.0)) / model.block_of_postings()) as usize)
}

pub(crate) struct Costs {
    /// For each access.
    pub expected: Vec<f64>,
    pub worst: Vec<f64>,
    pub scan: f64,
    matches: f64,
}

pub(crate) struct Pick {
    /// `None` for the scan.
    pub best: Option<usize>,
    pub trial: Option<TrialPlan>,
}

impl Costs {
    pub fn of(accesses: &[Access], model: &CostModel) -> Self {
        // No more rows pass than the most selective index finds, which the scan's own cost depends on.
        let rows = model.rows();
        let matches = accesses.iter().map(|access| access.source.matches(rows)).fold(rows, f64::min);
        let with = |estimate_kind| accesses.iter().map(|access| model.access(access, estimate_kind, matches)).collect();
        Self {
            expected: with(EstimateKind::Expected),
            worst: with(EstimateKind::Worst),
            scan: model.scan(matches),
            matches,
        }
    }
}

impl Pick {
    /// An access that is not safe may still be tried, if it is cheap to find out.
    pub fn among(accesses: &[Access], costs: &Costs, is_safe: impl Fn(usize) -> bool, model: &CostModel) -> Self {
        let cheapest = |admits: &dyn Fn(usize) -> bool| {
            (0..accesses.len())
                .filter(|&at| admits(at))
                .min_by(|&a, &b| costs.expected[a].total_cmp(&costs.expected[b]))
        };
        let safe = cheapest(&is_safe);
        let otherwise = safe.map_or(costs.scan, |safe| costs.expected[safe]);
        let is_worth_trying = |at: usize| {
            costs.expected[at] < MARGIN * otherwise
                && model.before_fetch(&accesses[at], costs.matches) <= stake(otherwise)
        };
        let Some(tried) = cheapest(&is_worth_trying) else {
            return Self { best: safe, trial: None };
        };
        let budget = budget(&accesses[tried], otherwise, costs.matches, model);
        Self {
            best: Some(tried),
            trial: Some(TrialPlan { budget, otherwise: safe.map(|safe| accesses[safe].clone()) }),
        }
    }
}

/// Finding entries may take the stake. Once they are counted, that is spent either way, so fetching them
/// need only be cheaper than the other plan.
fn budget(access: &Access, otherwise: f64, matches: f64, model: &CostModel) -> Work {
    let first = access.source.lookups()[0];
    let expected = first.sizes.expected;
    let with = |size: Size| Access {
        source: RowSource::lookup(first.lookup.clone(), Sizes { expected: size, worst: size, deltas: 0 }),
        ..access.clone()
    };
    let most = |from: f64, fits: &dyn Fn(f64) -> bool| {
        let larger = std::iter::successors(Some(from.max(1.0)), |amount| Some(amount * 1.5));
        let last = larger.take_while(|&amount| amount <= 2.0 * model.rows() && fits(amount)).last();
        (last.unwrap_or(from).ceil() * access.ends) as usize
    };
    let entries = access.source.entries(model.rows(), EstimateKind::Expected);
    let fetched = most(entries, &|entries| {
        model.access(&with(Size { entries, ..expected }), EstimateKind::Expected, matches) <= otherwise
    });
    if !access.stops_early() {
        return Work { fetched, ..Work::UNLIMITED };
    }
    let is_within_stake = |size: Size| model.before_fetch(&with(size), matches) <= stake(otherwise);
    Work {
        fetched,
        // An ordered read runs ahead of what is needed, since it doubles its reads.
        blocks: most(expected.blocks, &|blocks| is_within_stake(expected.with_blocks(blocks)))
            .max(4 * expected.blocks.ceil() as usize),
        checked: most(expected.checked, &|checked| is_within_stake(Size { checked, ..expected })),
    }
}
