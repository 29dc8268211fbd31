//! Weighing an index that does not exist, by the paths and costs that the planner would use.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use itertools::Itertools;

use super::access::{Access, EstimateKind};
use super::bound_request::BoundRequest;
use super::choose::steps::{FooterPolicy, choose_access};
use super::cost::comparison::CostComparison;
use super::cost::model::CostModel;
use super::path::{Guards, IndexPath};
use super::request::{ScanHints, ScanRequest};
use crate::definition::TableColumns;
use crate::lookup::{Lookup, Matches, Size, Sizes, WIDEST_KEY_RUN};
use crate::predicate::Premise;
use crate::runtime::{OpenIndex, Snapshot, WantedScan};
use crate::store::{BLOCK_ENTRIES, is_worth_mapping};

/// What any planned query takes, and what a shortcut does, in milliseconds.
const PLANNING: f64 = 0.6;
const SHORTCUT: f64 = 0.03;
/// The planner's costs are those of a first read. A tiny lookup that is run often finds its dictionaries decoded.
const WARM: f64 = 0.5;
/// How many lookups such a run has. Those that meet a block again find it in the cache.
const WARM_RUN: f64 = 1_000.0;
/// A search reads the postings of its rarest tokens, and stops.
const MOST_TOKENS_READ: usize = 6;

/// One scan of a query, ready to be weighed with any index.
pub(crate) struct WhatIf {
    /// On the imagined snapshot.
    pub request: BoundRequest,
    model: CostModel,
    /// The time of the access that the planner takes today. `None` for the scan.
    present_milliseconds: Option<f64>,
    /// The table's own indexes that fit the request, taken or not.
    fitting: Vec<Arc<OpenIndex>>,
}

/// What a sample says that a lookup would find, in the whole table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Found {
    pub rows: f64,
    pub table_rows: f64,
    pub index_entries: f64,
    pub entry_bytes: f64,
    pub granule_rows: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Weighed {
    pub milliseconds_before: f64,
    pub milliseconds: f64,
    /// That it finds, or at which its limit stops it.
    pub rows: f64,
    pub reads_data_files: bool,
}

impl WhatIf {
    /// `None` if an index of `real` leaves little to gain, or the table no longer has the scan's columns.
    pub async fn try_new(
        wanted: &WantedScan,
        table: &TableColumns,
        real: &Arc<Snapshot>,
        imagined: &Arc<Snapshot>,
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
            let request = ScanRequest { filters: wanted.filters.clone(), projection, hints, in_file_order: false };
            BoundRequest::try_new(table, snapshot, request)?.in_wanted_partitions(table, snapshot, session)
        };
        let props = session.execution_props();
        let today = request_on(real)?;
        let choice = choose_access(real, &today, FooterPolicy::ReadIfNeeded, session).await?;
        if choice.access.as_ref().is_some_and(Access::is_small) {
            return Ok(None);
        }
        let mut fitting = Vec::new();
        for index in real.indexes.iter().flat_map(|slot| &slot.open) {
            fitting.extend(path_through(index, &today, props)?.map(|_| index.clone()));
        }

        let request = request_on(imagined)?;
        let bounds = request.bounds(&mut Premise::new(request.filters(), &request.schema, props));
        let mut model = CostComparison::new(imagined, &request, bounds, session).from_footers(None).await?;
        for footprint in &mut model.footprints {
            footprint.has_seek_map =
                footprint.ids.iter().filter_map(|id| imagined.lineage.get(id)).any(is_worth_mapping);
        }
        Ok(Some(Self { request, model, present_milliseconds: choice.access.map(|_| choice.milliseconds), fitting }))
    }

    /// `None` if `index` does not fit, if the table has one like it that does, or if the planner would not take it.
    /// `count` is asked what its lookup finds.
    pub fn weigh(
        &self,
        index: &Arc<OpenIndex>,
        props: &ExecutionProps,
        count: impl FnOnce(&Lookup) -> Option<Found>,
    ) -> Result<Option<Weighed>> {
        let is_alike = |own: &Arc<OpenIndex>| {
            own.bound.definition.kind() == index.bound.definition.kind() && own.bound.keys()[0] == index.bound.keys()[0]
        };
        let Some(mut path) = path_through(index, &self.request, props)?.filter(|_| !self.fitting.iter().any(is_alike))
        else {
            return Ok(None);
        };
        let Some(found) = count(&path.lookup) else {
            return Ok(None);
        };
        let model = &self.model;
        // Only those in the wanted partitions are fetched.
        let matches = found.rows * model.rows() / found.table_rows.max(1.0);
        let mut searching = 0.0;
        let limit = path.lookup.first.map_or(f64::MAX, |first| first.count as f64);
        let access = if let Some(search) = path.search.take() {
            let tokens = path.lookup.key_sets[0].ranges().count();
            searching = tokens.min(MOST_TOKENS_READ) as f64 * model.block_of_postings();
            let all = model.rows() / found.granule_rows;
            let granules = (all * (1.0 - (-matches / all.max(1.0)).exp())).ceil();
            let imagined = Matches::imagined(granules as u64, found.granule_rows as u64);
            path.with_matches(imagined, search.residual_if_exact, &self.request)
        } else {
            let sizes = sizes_of(&path.lookup, found, matches, limit);
            path.into_access(sizes, &self.request)
        };
        let scan = model.scan(matches);
        let cost = model.access(&access, EstimateKind::Expected, matches);
        let milliseconds = match access.is_small() {
            // It runs on one core.
            true => {
                let spared = share_cached(found) * model.before_fetch(&access, matches);
                (searching + WARM * (cost - spared)) / 1_000.0 + SHORTCUT
            }
            false => searching / 1_000.0 + model.milliseconds(cost) + PLANNING,
        };
        Ok((cost <= model.ceiling(&access, scan)).then_some(Weighed {
            milliseconds_before: self.present_milliseconds.unwrap_or(model.milliseconds(scan)) + PLANNING,
            milliseconds,
            rows: matches.min(limit),
            reads_data_files: !access.fetched.is_empty(),
        }))
    }
}

/// `None` unless `index` holds the request's rows, and narrows them or gives their order.
fn path_through(index: &Arc<OpenIndex>, request: &BoundRequest, props: &ExecutionProps) -> Result<Option<IndexPath>> {
    let mut premise = Premise::new(request.filters(), &request.schema, props);
    let filters = request.row_filters.iter().collect_vec();
    let path = IndexPath::try_new(index, &mut premise, &filters, Guards::AmongTheFilters, request, props)?;
    let path = path.filter(|path| path.narrows_the_table() || path.ordering_key(request).is_some());
    Ok(path.map(|path| path.with_limit_of(request)))
}

/// Of the blocks that a warm run reads, with keys from all over the index.
fn share_cached(found: Found) -> f64 {
    let reads_per_block = WARM_RUN / (found.index_entries / BLOCK_ENTRIES as f64).max(1.0);
    1.0 - (1.0 - (-reads_per_block).exp()) / reads_per_block
}

/// What the directories would tell.
fn sizes_of(lookup: &Lookup, found: Found, matches: f64, limit: f64) -> Sizes {
    let leading = &lookup.key_sets[0];
    let requests = leading.members(WIDEST_KEY_RUN).map_or_else(|| leading.ranges().count(), |keys| keys.len()) as f64;
    let blocks = requests + (found.rows.min(limit) / BLOCK_ENTRIES as f64).floor();
    let block_bytes = blocks * BLOCK_ENTRIES as f64 * found.entry_bytes;
    let size = Size { requests, blocks, block_bytes, entries: matches.min(limit), checked: 0.0, matches };
    Sizes { expected: size, worst: size, deltas: 0 }
}
