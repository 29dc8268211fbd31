//! Choosing between the indexes and the scan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::combine::{DamagedIndex, Disjunction, Finder, intersections};
use super::cost::CostModel;
use super::footprint::Footprint;
use super::path::{Guards, IndexPath};
use super::{Access, Request, RowSource};
use crate::config::{IndexConfig, IndexMode};
use crate::key::ValueSet;
use crate::lookup::{Lookup, Size};
use crate::predicate::Premise;
use crate::runtime::Snapshot;
use crate::table::DENSEST_SEEK;

/// An index must be estimated at no more than this share of the scan: the estimates are rough,
/// and the scan is the safe choice.
const MARGIN: f64 = 0.9;

#[derive(Debug, Default)]
pub(crate) struct Choice {
    /// `None` for the scan.
    pub access: Option<Access>,
    /// Lookups that a join's keys could drive in its place, best first.
    pub probes: Vec<Probe>,
    /// Every access that was weighed.
    pub(super) estimates: Vec<Estimate>,
    pub(super) scan_milliseconds: f64,
    pub(super) damaged: Vec<DamagedIndex>,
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
}

/// A lookup whose keys are known only once a join has read its other input.
#[derive(Debug, Clone)]
pub(crate) struct Probe {
    /// The position of the joined key.
    pub key: usize,
    pub lookup: Lookup,
    pub access: Access,
    model: Arc<CostModel>,
    /// The cost to come in under, or `None` to take the index at any cost.
    ceiling: Option<f64>,
}

impl Probe {
    /// The lookup of `keys`, unless they are so many that the other plan is cheaper.
    pub async fn weigh(&self, keys: &ValueSet) -> Result<Option<Lookup>> {
        let lookup = self.lookup.narrowed(self.key, keys);
        let Some(ceiling) = self.ceiling else {
            return Ok(Some(lookup));
        };
        let size = lookup.size().await?;
        let access = Access { source: RowSource::lookup(lookup.clone(), size), ..self.access.clone() };
        Ok((is_tiny(&access, &self.model) || self.model.access(&access) <= ceiling).then_some(lookup))
    }
}

/// Chooses how to serve `request`. Each step is taken only if the ones before leave a question open, so a
/// query that no index fits reads nothing, and a point lookup reads no footer.
pub(crate) async fn choose(snapshot: &Snapshot, request: &Request, session: &dyn Session) -> Result<Choice> {
    let mode = IndexConfig::of(session.config_options()).mode;
    if mode == IndexMode::Off || request.intent.scan_only.is_some() {
        return Ok(Choice::default());
    }

    // 1. Prove which indexes hold every wanted row, and see what each has to offer.
    let mut finder = Finder::new(snapshot, request, session.execution_props());
    let mut premise = finder.premise(None);
    let Offers { direct, disjunctions, joined } = Offers::find(&finder, &mut premise, request)?;

    // 2. Size the lookups, from directories that running them would need anyway.
    let mut accesses = finder.sized(direct).await?;
    if accesses.is_empty() && disjunctions.is_empty() && joined.is_empty() {
        return Ok(Choice { damaged: finder.damaged, ..Choice::default() });
    }

    // 3. Give each branch of an OR its cheapest index. The average file is enough to rank indexes.
    let rough = CostModel::new(vec![Footprint::rough(snapshot, request)], request, snapshot, session);
    for disjunction in disjunctions {
        accesses.extend(finder.union(disjunction, &rough).await?);
    }

    // 4. Only where the scan could win, read the footers to see how much of it pruning would spare.
    let has_tiny = accesses.iter().any(|access| is_tiny(access, &rough));
    let scan_may_win = mode == IndexMode::Auto && !has_tiny;
    let model = match scan_may_win {
        true => CostModel::new(Footprint::pruned(snapshot, request, &mut premise).await?, request, snapshot, session),
        false => rough,
    };

    // 5. Weigh each access, and the intersections of the most selective, against the scan.
    accesses.extend(intersections(&accesses, request, &model));
    let costs = Costs::of(&accesses, &model);
    let best = costs.cheapest().filter(|&best| !scan_may_win || costs.accesses[best] <= MARGIN * costs.scan);

    // 6. Leave a join's keys to run time, with the cost that they must beat. Nothing beats a tiny lookup.
    let ceiling = scan_may_win.then(|| best.map_or(MARGIN * costs.scan, |best| costs.accesses[best]));
    let model = Arc::new(model);
    let probes = if has_tiny { Vec::new() } else { probes(joined, ceiling, &model, request) };

    let estimate = |(access, cost)| Estimate { access, milliseconds: model.milliseconds(cost) };
    Ok(Choice {
        access: best.map(|best| accesses[best].clone()),
        probes,
        estimates: accesses.into_iter().zip(costs.accesses).map(estimate).collect(),
        scan_milliseconds: model.milliseconds(costs.scan),
        damaged: finder.damaged,
    })
}

/// What the indexes whose predicates are proved could do for a request.
struct Offers {
    /// Those that the filter narrows, or that give the wanted order.
    direct: Vec<IndexPath>,
    disjunctions: Vec<Disjunction>,
    joined: Vec<JoinedPath>,
}

/// An index one of whose keys is compared with another input.
struct JoinedPath {
    key: usize,
    path: IndexPath,
}

impl Offers {
    fn find<'a>(finder: &Finder<'a>, premise: &mut Premise<'a>, request: &'a Request) -> Result<Self> {
        let guards = if request.intent.is_rechecked { Guards::Elsewhere } else { Guards::AmongTheFilters };
        let paths = finder.paths(premise, &request.row_filters.iter().collect_vec(), guards)?;
        let joined = |path: &IndexPath| Some(JoinedPath { key: path.joined_key(request)?, path: path.clone() });
        let is_direct = |path: &IndexPath| path.narrows_the_table() || path.ordering_key(request).is_some();
        Ok(Self {
            joined: paths.iter().filter_map(joined).collect(),
            disjunctions: finder.disjunctions(&paths)?,
            direct: paths.into_iter().filter(is_direct).map(|path| path.with_limit_of(request)).collect(),
        })
    }
}

struct Costs {
    accesses: Vec<f64>,
    scan: f64,
}

impl Costs {
    fn of(accesses: &[Access], model: &CostModel) -> Self {
        // No more rows pass than the most selective index finds, which the scan's own cost depends on.
        let rows = model.rows();
        let matches = accesses.iter().map(|access| access.source.matches(rows)).fold(rows, f64::min);
        Self { accesses: accesses.iter().map(|access| model.access(access)).collect(), scan: model.scan(matches) }
    }

    fn cheapest(&self) -> Option<usize> {
        self.accesses.iter().position_min_by(|a, b| a.total_cmp(b))
    }
}

/// Their sizes are not known yet, so the best is the one that covers the most files, and then the most columns.
fn probes(joined: Vec<JoinedPath>, ceiling: Option<f64>, model: &Arc<CostModel>, request: &Request) -> Vec<Probe> {
    let probe = |JoinedPath { key, path }| Probe {
        key,
        lookup: path.lookup.clone(),
        access: Access::through(path, Size::default(), request),
        model: model.clone(),
        ceiling,
    };
    let rank = |probe: &Probe| (std::cmp::Reverse(probe.access.files.len()), probe.access.fetched.len());
    joined.into_iter().map(probe).sorted_by_key(rank).collect()
}

/// A lookup of a block or two costs less than opening a row group, and a scan must decode the
/// matching rows' pages too. So it is taken without weighing the scan, which needs every footer.
fn is_tiny(access: &Access, model: &CostModel) -> bool {
    /// So few are tiny in a table of any size.
    const FEW_ENTRIES: f64 = 100.0;
    /// Past this share of a small table, the fetch decodes whole chunks as the scan does.
    const LARGEST_SHARE: f64 = 1.0 / DENSEST_SEEK as f64;
    let lookups = access.source.lookups();
    let is_selective = access.source.entries(model.rows()) <= FEW_ENTRIES.max(model.rows() * LARGEST_SHARE);
    is_selective && lookups.iter().map(|lookup| lookup.size.blocks).sum::<f64>() <= 2.0
}
