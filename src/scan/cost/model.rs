//! The cost of a whole scan or access, in microseconds of one core. Only their ratios matter.

use std::sync::Arc;

use itertools::Itertools;

use super::read_cost::{ReadCost, RowDistribution, min_scanned_share};
use super::row_groups::{BoundSet, RowGroupProfile};
use crate::lookup::Size;
use crate::scan::access::{Access, EstimateKind, RowSource, SizedLookup};
use crate::store::POSTINGS_BLOCK_BYTES;
use crate::table::ColumnBound;

/// The cost of planning to scan a file, whether or not it is then pruned.
pub(crate) const FILE_COST: f64 = 20.0;
/// What each operator or list item of a filter adds to that. DataFusion simplifies the filter again for each file.
pub(crate) const FILTER_TERM_COST: f64 = 1.0;
/// The cost of sorting one entry, or adding it to a row set. The other cores wait meanwhile.
const SORT_ENTRY_COST: f64 = 0.06;
/// The cost of one operator of a filter, on one row.
pub(crate) const OPERATOR_COST: f64 = 0.000_4;

const DISK: StoreCosts = StoreCosts { request: 5.0, byte: 0.000_15, latency: 0.0 };
/// A remote store's latency is unknown, so both extremes are costed. Lookups read fewer bytes than a scan. They make
/// more sequential round trips than a scan of a few files, and far fewer than a scan of many.
const NEAR: StoreCosts = StoreCosts { request: 1_000.0, byte: 0.001, latency: 500.0 };
const FAR: StoreCosts = StoreCosts { request: 1_000.0, byte: 0.005, latency: 30_000.0 };
/// How many reads of row groups, or of runs of blocks, a lookup has in flight on a remote store.
const IN_FLIGHT: f64 = 32.0;

/// What the costs of one request depend on, besides its files.
#[derive(Debug)]
pub(crate) struct CostInputs {
    pub files: f64,
    /// The cost of planning to scan one, with this filter.
    pub file_cost: f64,
    pub filtered_columns: Vec<usize>,
    /// The cost of the filter on one row, beyond the one comparison that decoding is costed with.
    pub filter_cost: f64,
    /// The columns that are returned but not filtered on.
    pub other_columns: Vec<usize>,
    /// An unordered limit, at which a scan stops too.
    pub limit: Option<f64>,
    /// Whether the scan decodes `other_columns` only where rows pass.
    pub filters_first: bool,
    pub cores: f64,
    /// The entries in a fetch batch, which a small memory limit reduces.
    pub entries_per_batch: f64,
    pub data_is_remote: bool,
    pub index_is_remote: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct CostModel {
    pub inputs: Arc<CostInputs>,
    pub profiles: Vec<RowGroupProfile>,
    pub bounds: Vec<ColumnBound>,
}

/// The unit costs of an object store, by which a [`ReadCost`] is converted to microseconds.
#[derive(Clone, Copy)]
struct StoreCosts {
    request: f64,
    byte: f64,
    latency: f64,
}

/// One combination of the unknowns: the stores' latency, and how early a limit is reached.
#[derive(Clone, Copy)]
struct Scenario {
    data: StoreCosts,
    index: StoreCosts,
    /// Set if the limit is reached as early as it can be.
    limit: Option<f64>,
}

/// A number of row groups with the same profile.
#[derive(Clone, Copy)]
struct RowGroups<'a> {
    group: &'a RowGroupProfile,
    count: f64,
}

/// The row groups of the files that an access covers, and those of the other files.
struct Coverage<'a> {
    covered: Vec<RowGroups<'a>>,
    uncovered: Vec<RowGroups<'a>>,
}

impl CostModel {
    pub fn rows(&self) -> f64 {
        total_rows(&self.row_groups())
    }

    /// Converts `cost` to elapsed time.
    pub fn milliseconds(&self, cost: f64) -> f64 {
        cost / self.inputs.cores / 1_000.0
    }

    pub fn prunes_everything(&self) -> bool {
        self.profiles.iter().all(|group| group.pruned_by != 0)
    }

    /// The cost of scanning all the request's files, in which about `matches` rows pass.
    pub fn scan_cost(&self, matches: f64) -> f64 {
        self.inputs.files * self.inputs.file_cost
            + self.scan_cost_of(&self.row_groups(), matches, self.scenario(NEAR, None))
    }

    /// The cost of the lookups, the fetch, and the scan of the files that `access` does not cover. Its ratio to
    /// [`Self::scan_cost`] is that of the scenario that most favours the scan.
    pub fn access_cost(&self, access: &Access, estimate_kind: EstimateKind, matches: f64) -> f64 {
        let Coverage { covered, uncovered } = self.split_by_coverage(access);
        let planning = (self.inputs.files - access.files.len() as f64) * self.inputs.file_cost;
        let uncovered_matches = matches * total_rows(&uncovered) / self.rows().max(1.0);
        self.worst_scenario_cost(access, matches, |scenario| {
            let max_entries = scenario.limit.map_or(f64::MAX, |limit| limit * access.source.granule_rows() as f64);
            let entries = access.source.entries(self.rows(), estimate_kind).min(max_entries);
            let fetch = self.fetch_cost(&covered, access, &access.fetched, entries, scenario);
            let indexed = self.lookup_cost(&covered, access, estimate_kind, scenario) + fetch;
            access.passes() * indexed + planning + self.scan_cost_of(&uncovered, uncovered_matches, scenario)
        })
    }

    /// The part of [`Self::access_cost`] that comes before the fetch.
    pub fn cost_before_fetch(&self, access: &Access, matches: f64) -> f64 {
        let covered = self.split_by_coverage(access).covered;
        self.worst_scenario_cost(access, matches, |scenario| {
            access.passes() * self.lookup_cost(&covered, access, EstimateKind::Expected, scenario)
        })
    }

    /// The cost of decoding all of `columns`, in every row group.
    pub fn read_cost(&self, columns: &[usize]) -> f64 {
        let cost = |set: RowGroups| (ReadCost::of_opening() + ReadCost::of_scan(set.group, columns, 1.0)) * set.count;
        self.scenario(NEAR, None).data.total(self.row_groups().into_iter().map(cost).sum())
    }

    /// The bytes of `columns` once they are decompressed.
    pub fn bytes_of(&self, columns: &[usize]) -> f64 {
        let bytes =
            |group: &RowGroupProfile| columns.iter().map(|&at| group.chunks[at].uncompressed_bytes).sum::<f64>();
        self.row_groups().iter().map(|set| set.count * bytes(set.group)).sum()
    }

    pub fn postings_block_cost(&self) -> f64 {
        let size =
            Size { requests: 1.0, blocks: 1.0, block_bytes: POSTINGS_BLOCK_BYTES as f64 / 2.0, ..Size::default() };
        self.scenario(NEAR, None).index.total(ReadCost::of_lookup(&size))
    }

    fn worst_scenario_cost(&self, access: &Access, matches: f64, cost: impl Fn(Scenario) -> f64) -> f64 {
        let CostInputs { files, limit, data_is_remote, index_is_remote, .. } = *self.inputs;
        let remotes = &[NEAR, FAR][..if data_is_remote || index_is_remote { 2 } else { 1 }];
        // An access that counts its own rows reaches the limit whenever the scan does.
        let is_sure_to_stop = access.stops_early() && limit.is_some();
        let limits = [None, limit].into_iter().skip(is_sure_to_stop.into()).dedup();
        let groups = self.row_groups();
        let share = |(limit, &remote)| {
            let scenario = self.scenario(remote, limit);
            cost(scenario) / (files * self.inputs.file_cost + self.scan_cost_of(&groups, matches, scenario)).max(1.0)
        };
        limits.cartesian_product(remotes).map(share).fold(0.0, f64::max) * self.scan_cost(matches)
    }

    fn scenario(&self, remote: StoreCosts, limit: Option<f64>) -> Scenario {
        let costs = |is_remote| if is_remote { remote } else { DISK };
        Scenario { data: costs(self.inputs.data_is_remote), index: costs(self.inputs.index_is_remote), limit }
    }

    fn row_groups(&self) -> Vec<RowGroups<'_>> {
        self.profiles.iter().map(|group| RowGroups { group, count: group.files * group.row_groups }).collect()
    }

    fn split_by_coverage(&self, access: &Access) -> Coverage<'_> {
        let mut coverage = Coverage { covered: Vec::new(), uncovered: Vec::new() };
        for RowGroups { group, count } in self.row_groups() {
            let covered = group.ids.intersection_len(&access.files) as f64 * group.row_groups;
            coverage.covered.extend((covered > 0.0).then_some(RowGroups { group, count: covered }));
            coverage.uncovered.extend((covered < count).then_some(RowGroups { group, count: count - covered }));
        }
        coverage
    }

    fn lookup_cost(
        &self,
        covered: &[RowGroups],
        access: &Access,
        estimate_kind: EstimateKind,
        scenario: Scenario,
    ) -> f64 {
        let is_combined = !matches!(access.source, RowSource::Lookup(..));
        let mut cost = 0.0;
        let mut reads = 0.0;
        for sized @ SizedLookup { lookup, .. } in access.source.lookups() {
            let size = sized.size(estimate_kind);
            // Under a limit, only the reads already in flight are made.
            let max_blocks = scenario.limit.filter(|_| !is_combined && !access.stops_early()).map(|_| 4.0 * IN_FLIGHT);
            let size = size.with_blocks(size.blocks.min(max_blocks.unwrap_or(f64::MAX)));
            let check = |entries| self.fetch_cost(covered, access, &access.checked, entries, scenario);
            cost +=
                scenario.index.total(ReadCost::of_lookup(&size)) + lookup.rounds(size.checked).map(check).sum::<f64>();
            cost += if is_combined { size.entries * SORT_ENTRY_COST * self.inputs.cores } else { 0.0 };
            cost += size.entries.max(size.checked) * self.inputs.filter_cost;
            reads += size.blocks / IN_FLIGHT;
        }
        cost + self.latency_cost((reads / IN_FLIGHT).ceil(), scenario.index)
    }

    fn fetch_cost(
        &self,
        covered: &[RowGroups],
        access: &Access,
        columns: &[usize],
        entries: f64,
        scenario: Scenario,
    ) -> f64 {
        if columns.is_empty() || entries == 0.0 {
            return 0.0;
        }
        let CostInputs { entries_per_batch, cores, data_is_remote, .. } = *self.inputs;
        // Entries lie only where the searched columns allow. Any other sound bound prunes their fetch.
        let searched = self.bounds_where(|bound| access.searched.contains(&bound.column));
        let pruning = searched | self.bounds_where(|bound| !bound.may_hold_nan);
        let batches = (entries / entries_per_batch).ceil().max(1.0);
        let spread = RowDistribution {
            run: access.source.granule_rows() as f64,
            ..distribution_of(covered, searched, entries / batches)
        };
        let read = unpruned(covered, pruning);
        let read_cost =
            read.iter().map(|set| ReadCost::of_fetch(set.group, columns, spread, data_is_remote) * set.count);
        let row_groups: f64 = read.iter().map(|set| spread.share_of(1.0, set.group) * set.count).sum();
        // Pages, and then dictionaries.
        let round_trips = 2.0 * (row_groups / IN_FLIGHT).ceil();
        batches * (scenario.data.total(read_cost.sum()) + self.latency_cost(round_trips, scenario.data))
            + entries * SORT_ENTRY_COST * cores
    }

    fn scan_cost_of(&self, groups: &[RowGroups], matches: f64, scenario: Scenario) -> f64 {
        let CostInputs { filtered_columns, other_columns, filters_first, cores, .. } = self.inputs.as_ref();
        let spread = distribution_of(groups, BoundSet::MAX, matches);
        let read = unpruned(groups, BoundSet::MAX);
        let group_cost = |group: &RowGroupProfile, share: f64| {
            let pages = other_columns.iter().map(|&column| group.chunks[column].pages).fold(1.0, f64::max);
            let other_share = if *filters_first { share.min(spread.share_of(pages, group)) } else { share };
            ReadCost::of_opening()
                + ReadCost { cpu: group.rows * share * self.inputs.filter_cost, ..ReadCost::default() }
                + ReadCost::of_scan(group, filtered_columns, share)
                + ReadCost::of_scan(group, other_columns, other_share)
        };
        let full_cost = |set: &RowGroups| group_cost(set.group, spread.share_scanned(set.group));
        let row_groups: f64 = read.iter().map(|set| set.count).sum();
        // Each core waits for one row group after another.
        let whole = scenario.data.total(read.iter().map(|set| full_cost(set) * set.count).sum())
            + self.latency_cost((row_groups / cores).ceil(), scenario.data);
        let (Some(limit), Some(first)) = (scenario.limit, read.first()) else {
            return whole;
        };
        // Each core fetches a whole row group before it decodes any.
        let start =
            ReadCost { bytes: full_cost(first).bytes, ..group_cost(first.group, min_scanned_share(first.group)) };
        let start = scenario.data.total(start) * cores + self.latency_cost(1.0, scenario.data);
        whole.min(start + whole * limit / matches.max(1.0))
    }

    fn latency_cost(&self, round_trips: f64, store: StoreCosts) -> f64 {
        round_trips * store.latency * self.inputs.cores
    }

    fn bounds_where(&self, test: impl Fn(&ColumnBound) -> bool) -> BoundSet {
        self.bounds.iter().take(BoundSet::BITS as usize).positions(test).fold(0, |set, bit| set | 1 << bit)
    }
}

impl StoreCosts {
    fn total(self, read_cost: ReadCost) -> f64 {
        read_cost.cpu + read_cost.requests * self.request + read_cost.bytes * self.byte
    }
}

/// How `matches` rows are distributed over the row groups that `bounds` keep. If few are kept, the data is clustered.
fn distribution_of(groups: &[RowGroups], bounds: BoundSet, matches: f64) -> RowDistribution {
    let kept_rows = total_rows(&unpruned(groups, bounds));
    RowDistribution {
        density: (matches / kept_rows.max(1.0)).min(1.0),
        run: 1.0,
        is_clustered: 2.0 * kept_rows <= total_rows(groups),
    }
}

fn unpruned<'a>(groups: &[RowGroups<'a>], bounds: BoundSet) -> Vec<RowGroups<'a>> {
    groups.iter().filter(|set| set.group.pruned_by & bounds == 0).copied().collect()
}

fn total_rows(groups: &[RowGroups]) -> f64 {
    groups.iter().map(|set| set.count * set.group.rows).sum()
}
