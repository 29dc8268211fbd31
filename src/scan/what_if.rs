//! Costing a hypothetical index with the planner's own paths and cost model.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use itertools::Itertools;

use super::access::{Access, EstimateKind, exact_sizes};
use super::bound_request::BoundRequest;
use super::choose::steps::choose_access;
use super::cost::comparison::CostComparison;
use super::cost::model::CostModel;
use super::path::{Guards, IndexPath};
use super::request::{ScanHints, ScanRequest};
use crate::definition::TableColumns;
use crate::lookup::{Lookup, Matches, Size, Sizes, WIDEST_KEY_RUN};

use crate::runtime::{OpenIndex, RecordedScan, Snapshot};
use crate::store::{BLOCK_ENTRIES, is_worth_mapping};

/// The fixed overhead of a planned query, and of one from the plan cache.
const PLANNING_MILLIS: f64 = 0.6;
const CACHED_PLAN_MILLIS: f64 = 0.03;
/// The planner's costs assume a first read. A small lookup that runs often finds its dictionaries already decoded.
const WARM_COST_FACTOR: f64 = 0.5;
/// The assumed number of repeated lookups. A block that is read again comes from the cache.
const REPEATED_LOOKUPS: f64 = 1_000.0;
/// A search reads the postings of its rarest tokens, and stops.
const MAX_TOKENS_READ: usize = 6;

/// One scan of a query, ready to be costed with any hypothetical index.
pub(crate) struct WhatIf {
    /// The request, bound to the hypothetical snapshot.
    pub request: BoundRequest,
    model: CostModel,
    /// The same, for a scan that a top-N does not prune. Only if the request has a limit.
    whole_scan: Option<CostModel>,
    /// The time of the access that the planner takes today. `None` for the scan.
    current_milliseconds: Option<f64>,
    /// The existing indexes that match the request, whether chosen or not.
    matching_indexes: Vec<Arc<OpenIndex>>,
}

/// The size of a lookup over the whole table, extrapolated from a sample.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SampledLookup {
    pub rows: f64,
    pub table_rows: f64,
    pub index_entries: f64,
    pub entry_bytes: f64,
    pub granule_rows: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct WhatIfEstimate {
    pub milliseconds_before: f64,
    pub milliseconds: f64,
    /// The rows that the lookup returns, after any limit.
    pub rows: f64,
    pub reads_data_files: bool,
}

impl WhatIf {
    /// Prepares `wanted` for costing. `None` if an existing index leaves little to gain, or a column is gone.
    pub async fn try_new(
        wanted: &RecordedScan,
        table: &TableColumns,
        real: &Arc<Snapshot>,
        hypothetical: &Arc<Snapshot>,
        session: &dyn Session,
    ) -> Result<Option<Self>> {
        let exprs = wanted.filters.iter().chain(wanted.order.iter().map(|sort| &sort.expr));
        let mut read = exprs.flat_map(|expr| expr.column_refs()).map(|column| &column.name).chain(&wanted.columns);
        if read.any(|name| table.schema.index_of(name).is_err()) {
            return Ok(None);
        }
        let request_on = |snapshot: &Snapshot| {
            let projection = wanted.columns.iter().flat_map(|name| table.schema.index_of(name)).collect();
            let hints = ScanHints { order: wanted.order.clone(), limit: wanted.limit, ..ScanHints::default() };
            let request = ScanRequest { filters: wanted.filters.clone(), projection, hints, ..ScanRequest::default() };
            BoundRequest::try_new(table, snapshot, request)?.prune_partitions(table, snapshot, session)
        };
        let props = session.execution_props();
        let current = request_on(real)?;
        let choice = choose_access(real, &current, session).await?;
        if choice.access.as_ref().is_some_and(Access::is_small) {
            return Ok(None);
        }
        let mut matching_indexes = Vec::new();
        for index in real.indexes.iter().flat_map(|slot| &slot.open) {
            matching_indexes.extend(useful_path(index, &current, props)?.map(|_| index.clone()));
        }

        let request = request_on(hypothetical)?;
        let bounds = request.bounds(&mut request.premise(props));
        let comparison = CostComparison::new(hypothetical, &request, &request.files, bounds, session);
        let mut model = comparison.with_footers(None).await?;
        for profile in &mut model.profiles {
            profile.has_seek_map =
                profile.ids.iter().filter_map(|id| hypothetical.lineage.get(id)).any(is_worth_mapping);
        }
        let whole_scan = match request.hints.limit {
            Some(_) => Some(comparison.without_top_n().with_footers(None).await?),
            None => None,
        };
        Ok(Some(Self {
            request,
            model,
            whole_scan,
            current_milliseconds: choice.access.map(|_| choice.milliseconds),
            matching_indexes,
        }))
    }

    /// Estimates the scan's time with `index`, whose lookup `count` sizes. `None` if the index does not match, a
    /// similar existing one does, or the planner would not choose it.
    pub fn estimate(
        &self,
        index: &Arc<OpenIndex>,
        props: &ExecutionProps,
        count: impl FnOnce(&Lookup) -> Option<SampledLookup>,
    ) -> Result<Option<WhatIfEstimate>> {
        let is_similar = |existing: &Arc<OpenIndex>| {
            existing.bound.definition.kind() == index.bound.definition.kind()
                && existing.bound.keys()[0] == index.bound.keys()[0]
        };
        let Some(mut path) =
            useful_path(index, &self.request, props)?.filter(|_| !self.matching_indexes.iter().any(is_similar))
        else {
            return Ok(None);
        };
        let Some(sampled) = count(&path.lookup) else {
            return Ok(None);
        };
        let model = &self.model;
        // Only rows in partitions that pass the filter are fetched.
        let matches = sampled.rows * model.rows() / sampled.table_rows.max(1.0);
        let mut search_cost = 0.0;
        let limit = path.lookup.first.map_or(f64::MAX, |first| first.count as f64);
        let access = if let Some(search) = path.search.take() {
            let tokens = path.lookup.key_sets[0].ranges().count();
            search_cost = tokens.min(MAX_TOKENS_READ) as f64 * model.postings_block_cost();
            let all = model.rows() / sampled.granule_rows;
            let granules = (all * (1.0 - (-matches / all.max(1.0)).exp())).ceil();
            let granule_matches = Matches::hypothetical(granules as u64, sampled.granule_rows as u64);
            path.with_matches(granule_matches, search.residual_if_exact, &self.request)
        } else {
            let sizes = estimate_sizes(&path.lookup, sampled, matches, limit);
            path.into_access(sizes, &self.request)
        };
        let scan = model.scan_cost(matches);
        let cost = model.access_cost(&access, EstimateKind::Expected, matches);
        let milliseconds = match access.is_small() {
            // A small lookup runs on one core.
            true => {
                let saved = cache_hit_rate(sampled) * model.cost_before_fetch(&access, matches);
                (search_cost + WARM_COST_FACTOR * (cost - saved)) / 1_000.0 + CACHED_PLAN_MILLIS
            }
            false => search_cost / 1_000.0 + model.milliseconds(cost) + PLANNING_MILLIS,
        };
        // Even on files in its order, a top-N scan reads on until enough rows have passed its filter.
        let until_limit = self
            .request
            .hints
            .limit
            .zip(self.whole_scan.as_ref())
            .map_or(0.0, |(limit, whole)| (limit as f64 / matches.max(1.0)).min(1.0) * whole.scan_cost(matches));
        let scan_milliseconds = model.milliseconds(scan.max(until_limit));
        Ok((cost <= model.max_cost(&access, scan)).then_some(WhatIfEstimate {
            milliseconds_before: self.current_milliseconds.unwrap_or(scan_milliseconds) + PLANNING_MILLIS,
            milliseconds,
            rows: matches.min(limit),
            reads_data_files: !access.fetched.is_empty(),
        }))
    }
}

/// The path through `index`, if it holds the request's rows, and restricts them or gives their order.
fn useful_path(index: &Arc<OpenIndex>, request: &BoundRequest, props: &ExecutionProps) -> Result<Option<IndexPath>> {
    let mut premise = request.premise(props);
    let filters = request.row_filters.iter().collect_vec();
    let path = IndexPath::try_new(index, &mut premise, &filters, Guards::AmongTheFilters, request, props)?;
    let path = path.filter(|path| path.restricts_rows() || path.ordering_key(request).is_some());
    Ok(path.map(|path| path.apply_limit(request)))
}

/// The cache hit rate of repeated lookups whose keys are spread over the whole index.
fn cache_hit_rate(sampled: SampledLookup) -> f64 {
    let reads_per_block = REPEATED_LOOKUPS / (sampled.index_entries / BLOCK_ENTRIES as f64).max(1.0);
    1.0 - (1.0 - (-reads_per_block).exp()) / reads_per_block
}

/// The sizes that the index's directories would give.
fn estimate_sizes(lookup: &Lookup, sampled: SampledLookup, matches: f64, limit: f64) -> Sizes {
    let leading = &lookup.key_sets[0];
    let requests = leading.members(WIDEST_KEY_RUN).map_or_else(|| leading.ranges().count(), |keys| keys.len()) as f64;
    let blocks = requests + (sampled.rows.min(limit) / BLOCK_ENTRIES as f64).floor();
    let block_bytes = blocks * BLOCK_ENTRIES as f64 * sampled.entry_bytes;
    let size = Size { requests, blocks, block_bytes, entries: matches.min(limit), checked: 0.0, matches };
    exact_sizes(size)
}
