//! The cost of a whole scan or access, in microseconds of one core. Only their ratios matter.

use std::sync::Arc;

use itertools::Itertools;

use super::read_cost::{ReadCost, Spread, first_pages};
use super::row_groups::{BoundSet, RowGroupProfile};
use crate::lookup::Size;
use crate::scan::access::{Access, EstimateKind, RowSource, SizedLookup};
use crate::store::POSTINGS_BLOCK_BYTES;
use crate::table::ColumnBound;

/// Planning to scan a file, whether or not it is then pruned.
pub(crate) const FILE: f64 = 20.0;
/// Sorting one entry, or adding it to a row set. The other cores wait meanwhile.
const ORDERED_ENTRY: f64 = 0.06;
const DISK: Prices = Prices { request: 5.0, byte: 0.000_15, latency: 0.0 };
/// A remote store may be next door or far away. Lookups read fewer bytes than a scan. They make more round
/// trips one after another than a scan of a few files does, and far fewer than a scan of many.
const NEAR: Prices = Prices { request: 1_000.0, byte: 0.001, latency: 500.0 };
const FAR: Prices = Prices { request: 1_000.0, byte: 0.005, latency: 30_000.0 };
/// How many reads of row groups, or of runs of blocks, a lookup has in flight on a remote store.
const IN_FLIGHT: f64 = 32.0;

/// What the costs of one request depend on, besides its files.
#[derive(Debug)]
pub(crate) struct CostInputs {
    pub files: f64,
    pub filtered_columns: Vec<usize>,
    /// Returned, and not also filtered.
    pub other_columns: Vec<usize>,
    /// An unordered limit, at which a scan stops too.
    pub limit: Option<f64>,
    /// Whether the scan decodes `other_columns` only where rows pass.
    pub filters_first: bool,
    pub cores: f64,
    /// Fewer than the most, under a small memory limit.
    pub entries_per_pass: f64,
    pub data_is_remote: bool,
    pub index_is_remote: bool,
}

#[derive(Debug)]
pub(crate) struct CostModel {
    pub setting: Arc<CostInputs>,
    pub footprints: Vec<RowGroupProfile>,
    pub bounds: Vec<ColumnBound>,
}

/// What a store makes of an [`ReadCost`].
#[derive(Clone, Copy)]
struct Prices {
    request: f64,
    byte: f64,
    latency: f64,
}

/// One way in which what is not known may turn out.
#[derive(Clone, Copy)]
struct Scenario {
    data: Prices,
    index: Prices,
    /// Set if the limit is reached as early as it can be.
    limit: Option<f64>,
}

/// So many row groups with one footprint.
#[derive(Clone, Copy)]
struct Part<'a> {
    group: &'a RowGroupProfile,
    count: f64,
}

/// The row groups of the files that an access serves, and those of the others.
struct Division<'a> {
    served: Vec<Part<'a>>,
    rest: Vec<Part<'a>>,
}

impl CostModel {
    pub fn rows(&self) -> f64 {
        rows_of(&self.parts())
    }

    /// The time that passes while `cost` is spent.
    pub fn milliseconds(&self, cost: f64) -> f64 {
        cost / self.setting.cores / 1_000.0
    }

    pub fn prunes_everything(&self) -> bool {
        self.footprints.iter().all(|group| group.ruled_out_by != 0)
    }

    /// Scanning the whole request, of whose rows about `matches` pass.
    pub fn scan(&self, matches: f64) -> f64 {
        self.setting.files * FILE + self.scan_of(&self.parts(), matches, self.scenario(NEAR, None))
    }

    /// The lookups, the join-back, and the scan of the files that `access` does not serve. It stands to
    /// [`Self::scan`] as it would in the scenario that favours the scan most.
    pub fn access(&self, access: &Access, estimate_kind: EstimateKind, matches: f64) -> f64 {
        let Division { served, rest } = self.divide(access);
        let unserved = (self.setting.files - access.files.len() as f64) * FILE;
        let matches_in_rest = matches * rows_of(&rest) / self.rows().max(1.0);
        self.beside_the_scan(access, matches, |scenario| {
            let enough = scenario.limit.map_or(f64::MAX, |limit| limit * access.source.granule_rows() as f64);
            let entries = access.source.entries(self.rows(), estimate_kind).min(enough);
            let fetch = self.fetch(&served, access, &access.fetched, entries, scenario);
            let indexed = self.lookups(&served, access, estimate_kind, scenario) + fetch;
            access.ends * indexed + unserved + self.scan_of(&rest, matches_in_rest, scenario)
        })
    }

    /// The part of [`Self::access`] that comes before the join-back.
    pub fn before_fetch(&self, access: &Access, matches: f64) -> f64 {
        let served = self.divide(access).served;
        self.beside_the_scan(access, matches, |scenario| {
            access.ends * self.lookups(&served, access, EstimateKind::Expected, scenario)
        })
    }

    pub fn block_of_postings(&self) -> f64 {
        let size =
            Size { requests: 1.0, blocks: 1.0, block_bytes: POSTINGS_BLOCK_BYTES as f64 / 2.0, ..Size::default() };
        self.scenario(NEAR, None).index.of(ReadCost::of_lookup(&size))
    }

    fn beside_the_scan(&self, access: &Access, matches: f64, cost: impl Fn(Scenario) -> f64) -> f64 {
        let CostInputs { files, limit, data_is_remote, index_is_remote, .. } = *self.setting;
        let remotes = &[NEAR, FAR][..if data_is_remote || index_is_remote { 2 } else { 1 }];
        // An access that counts its own rows reaches the limit whenever the scan does.
        let is_sure_to_stop = access.stops_early() && limit.is_some();
        let limits = [None, limit].into_iter().skip(is_sure_to_stop.into()).dedup();
        let parts = self.parts();
        let share = |(limit, &remote)| {
            let scenario = self.scenario(remote, limit);
            cost(scenario) / (files * FILE + self.scan_of(&parts, matches, scenario)).max(1.0)
        };
        limits.cartesian_product(remotes).map(share).fold(0.0, f64::max) * self.scan(matches)
    }

    fn scenario(&self, remote: Prices, limit: Option<f64>) -> Scenario {
        let prices = |is_remote| if is_remote { remote } else { DISK };
        Scenario { data: prices(self.setting.data_is_remote), index: prices(self.setting.index_is_remote), limit }
    }

    fn parts(&self) -> Vec<Part<'_>> {
        self.footprints.iter().map(|group| Part { group, count: group.files * group.row_groups }).collect()
    }

    fn divide(&self, access: &Access) -> Division<'_> {
        let mut division = Division { served: Vec::new(), rest: Vec::new() };
        for Part { group, count } in self.parts() {
            let own = group.ids.intersection_len(&access.files) as f64 * group.row_groups;
            division.served.extend((own > 0.0).then_some(Part { group, count: own }));
            division.rest.extend((own < count).then_some(Part { group, count: count - own }));
        }
        division
    }

    fn lookups(&self, served: &[Part], access: &Access, estimate_kind: EstimateKind, scenario: Scenario) -> f64 {
        let is_combined = !matches!(access.source, RowSource::Lookup(..));
        let mut cost = 0.0;
        let mut reads = 0.0;
        for sized @ SizedLookup { lookup, .. } in access.source.lookups() {
            let size = sized.size(estimate_kind);
            // Under a limit, the reads that are in flight are all there is.
            let most_blocks = scenario.limit.filter(|_| !is_combined && !access.stops_early()).map(|_| 4.0 * IN_FLIGHT);
            let size = size.with_blocks(size.blocks.min(most_blocks.unwrap_or(f64::MAX)));
            let check = |entries| self.fetch(served, access, &access.checked, entries, scenario);
            cost += scenario.index.of(ReadCost::of_lookup(&size)) + lookup.rounds(size.checked).map(check).sum::<f64>();
            cost += if is_combined { size.entries * ORDERED_ENTRY * self.setting.cores } else { 0.0 };
            reads += size.blocks / IN_FLIGHT;
        }
        cost + self.waiting((reads / IN_FLIGHT).ceil(), scenario.index)
    }

    fn fetch(&self, served: &[Part], access: &Access, columns: &[usize], entries: f64, scenario: Scenario) -> f64 {
        if columns.is_empty() || entries == 0.0 {
            return 0.0;
        }
        let CostInputs { entries_per_pass, cores, data_is_remote, .. } = *self.setting;
        // Entries lie only where the searched columns allow. Any other bound that is sound spares their fetch.
        let searched = self.bounds_where(|bound| access.searched.contains(&bound.column));
        let spared = searched | self.bounds_where(|bound| !bound.may_hold_nan);
        let passes = (entries / entries_per_pass).ceil().max(1.0);
        let spread = Spread { run: access.source.granule_rows() as f64, ..spread(served, searched, entries / passes) };
        let read = left_by(served, spared);
        let effort =
            read.iter().map(|part| ReadCost::of_fetch(part.group, columns, spread, data_is_remote) * part.count);
        let row_groups: f64 = read.iter().map(|part| spread.share_of(1.0, part.group) * part.count).sum();
        // Pages, and then dictionaries.
        let round_trips = 2.0 * (row_groups / IN_FLIGHT).ceil();
        passes * (scenario.data.of(effort.sum()) + self.waiting(round_trips, scenario.data))
            + entries * ORDERED_ENTRY * cores
    }

    fn scan_of(&self, parts: &[Part], matches: f64, scenario: Scenario) -> f64 {
        let CostInputs { filtered_columns, other_columns, filters_first, cores, .. } = self.setting.as_ref();
        let spread = spread(parts, BoundSet::MAX, matches);
        let read = left_by(parts, BoundSet::MAX);
        let of_group = |group: &RowGroupProfile, share: f64| {
            let pages = other_columns.iter().map(|&column| group.chunks[column].pages).fold(1.0, f64::max);
            let of_others = if *filters_first { share.min(spread.share_of(pages, group)) } else { share };
            ReadCost::of_opening()
                + ReadCost::of_scan(group, filtered_columns, share)
                + ReadCost::of_scan(group, other_columns, of_others)
        };
        let whole_of = |part: &Part| of_group(part.group, spread.share_scanned(part.group));
        let row_groups: f64 = read.iter().map(|part| part.count).sum();
        // Each core waits for one row group after another.
        let whole = scenario.data.of(read.iter().map(|part| whole_of(part) * part.count).sum())
            + self.waiting((row_groups / cores).ceil(), scenario.data);
        let (Some(limit), Some(first)) = (scenario.limit, read.first()) else {
            return whole;
        };
        // Each core fetches a whole row group before it decodes any.
        let start = ReadCost { bytes: whole_of(first).bytes, ..of_group(first.group, first_pages(first.group)) };
        let start = scenario.data.of(start) * cores + self.waiting(1.0, scenario.data);
        whole.min(start + whole * limit / matches.max(1.0))
    }

    fn waiting(&self, round_trips: f64, store: Prices) -> f64 {
        round_trips * store.latency * self.setting.cores
    }

    fn bounds_where(&self, test: impl Fn(&ColumnBound) -> bool) -> BoundSet {
        self.bounds.iter().take(BoundSet::BITS as usize).positions(test).fold(0, |set, bit| set | 1 << bit)
    }
}

impl Prices {
    fn of(self, effort: ReadCost) -> f64 {
        effort.computing + effort.requests * self.request + effort.bytes * self.byte
    }
}

/// How `matches` lie in the row groups that `bounds` leave. If they leave few, the data is ordered by them.
fn spread(parts: &[Part], bounds: BoundSet, matches: f64) -> Spread {
    let left = rows_of(&left_by(parts, bounds));
    Spread { density: (matches / left.max(1.0)).min(1.0), run: 1.0, is_clustered: 2.0 * left <= rows_of(parts) }
}

fn left_by<'a>(parts: &[Part<'a>], bounds: BoundSet) -> Vec<Part<'a>> {
    parts.iter().filter(|part| part.group.ruled_out_by & bounds == 0).copied().collect()
}

fn rows_of(parts: &[Part]) -> f64 {
    parts.iter().map(|part| part.count * part.group.rows).sum()
}
