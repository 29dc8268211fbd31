//! Choosing between the indexes and the scan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::combine::{Finder, intersections};
use super::cost::CostModel;
use super::footprint::Footprint;
use super::lookup::{Guards, Size};
use super::{Access, Lookup, Request, RowSource};
use crate::config::{IndexConfig, IndexMode};
use crate::key::ValueSet;
use crate::log::Snapshot;

/// An index must be estimated at no more than this share of the scan: the estimates are rough,
/// and the scan is the safe choice.
const MARGIN: f64 = 0.9;

#[derive(Debug, Default)]
pub(crate) struct Choice {
    /// `None` for the scan.
    pub access: Option<Access>,
    /// Lookups that a join's keys could drive in its place, best first.
    pub probes: Vec<Probe>,
    /// Every access that was weighed, with its estimate in milliseconds.
    pub(super) estimates: Vec<(Access, f64)>,
    pub(super) scan_estimate: f64,
    pub(super) damaged: Vec<(String, String)>,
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
        let access = Access { source: RowSource::Lookup(lookup.clone().into(), size), ..self.access.clone() };
        Ok((is_tiny(&access, &self.model) || self.model.access(&access) <= ceiling).then_some(lookup))
    }
}

pub(crate) async fn choose(snapshot: &Snapshot, request: &Request, session: &dyn Session) -> Result<Choice> {
    let mode = IndexConfig::of(session.config_options()).mode;
    if mode == IndexMode::Off || request.intent.scan_only.is_some() {
        return Ok(Choice::default());
    }
    let finder = Finder {
        indexes: snapshot.indexes.iter().filter_map(|slot| slot.open.as_ref().ok()).collect(),
        request,

        props: session.execution_props(),
        damaged: Default::default(),
    };
    let mut premise = finder.premise(None);
    let guards = if request.intent.is_rechecked { Guards::Elsewhere } else { Guards::AmongTheFilters };
    let lookups = finder.lookups(&mut premise, &request.row_filters.iter().collect_vec(), guards)?;
    let joined = lookups.iter().filter_map(|lookup| Some((lookup.joined_key(request)?, lookup.clone()))).collect_vec();
    let disjunctions = finder.branches(&lookups)?;
    let usable =
        lookups.into_iter().filter(|lookup| lookup.narrows_the_table() || lookup.ordering_key(request).is_some());
    let mut accesses = finder.sized(usable.map(|lookup| lookup.with_limit_of(request)).collect()).await?;
    if accesses.is_empty() && disjunctions.is_empty() && joined.is_empty() {
        return Ok(Choice { damaged: finder.damaged.into_inner(), ..Default::default() });
    }

    let mut model = CostModel::new(vec![Footprint::rough(snapshot, request)], request, snapshot, session);
    for branches in disjunctions {
        accesses.extend(finder.union(branches, &model).await?);
    }
    let has_tiny = accesses.iter().any(|access| is_tiny(access, &model));
    if !has_tiny && mode == IndexMode::Auto {
        let bounds = Footprint::bounds(request, &mut premise);
        model = CostModel::new(Footprint::pruned(snapshot, request, &bounds).await?, request, snapshot, session);
    }
    accesses.extend(intersections(&accesses, request, &model));

    let rows = model.rows();
    let scan = model.scan(accesses.iter().map(|access| access.source.matches(rows)).fold(rows, f64::min));
    let costs = accesses.iter().map(|access| model.access(access)).collect_vec();
    let best = costs.iter().position_min_by(|a, b| a.total_cmp(b));
    let best = best.filter(|&best| has_tiny || mode == IndexMode::Force || costs[best] <= MARGIN * scan);

    let model = Arc::new(model);
    let ceiling = (mode == IndexMode::Auto).then(|| best.map_or(MARGIN * scan, |best| costs[best]));
    let probe = |(key, lookup): (usize, Lookup)| Probe {
        key,
        access: Access::new(RowSource::Lookup(lookup.clone().into(), Size::default()), request),
        lookup,
        model: model.clone(),
        ceiling,
    };
    let probes = joined.into_iter().filter(|_| !has_tiny).map(probe);
    Ok(Choice {
        access: best.map(|best| accesses[best].clone()),
        probes: probes
            .sorted_by_key(|probe| (std::cmp::Reverse(probe.access.files.len()), probe.access.fetched.len()))
            .collect(),
        estimates: accesses.into_iter().zip(costs.into_iter().map(|cost| model.milliseconds(cost))).collect(),
        scan_estimate: model.milliseconds(scan),
        damaged: finder.damaged.into_inner(),
    })
}

/// A lookup of a block or two costs less than opening a row group, and a scan must decode the
/// matching rows' pages too. So it is taken without weighing the scan, which needs every footer.
fn is_tiny(access: &Access, model: &CostModel) -> bool {
    const FEW_ENTRIES: f64 = 100.0;
    let lookups = access.source.lookups();
    let is_selective = access.source.entries(model.rows()) <= FEW_ENTRIES.max(model.rows() / 8.0);
    is_selective && lookups.iter().map(|(_, size)| size.blocks).sum::<f64>() <= 2.0
}
