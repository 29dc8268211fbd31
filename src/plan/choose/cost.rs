//! Estimated times, in microseconds of one core. Only their ratios matter.

use datafusion::catalog::Session;

use super::footprint::{Files, Footprint, Seeking};
use super::{Access, Request, RowSource, SizedLookup};
use crate::batch::allowance_in;
use crate::lookup::{ENTRIES_PER_PASS, Size};
use crate::runtime::Snapshot;
use crate::table::DENSEST_SEEK;

/// What a pass reserves for an entry that carries no column.
const PASS_BYTES_PER_ENTRY: usize = 40;

const LOCAL_REQUEST: f64 = 30.0;
/// A remote request's latency, shared among those that are in flight together.
const REMOTE_REQUEST: f64 = 2_000.0;
const REMOTE_BYTE: f64 = 0.005;
/// Setting up a reader for a block, and decoding one of its bytes.
const BLOCK: f64 = 50.0;
const BLOCK_BYTE: f64 = 0.006;
/// Planning for a file, whether or not it is then pruned, and opening one of its row groups.
const FILE: f64 = 20.0;
const ROW_GROUP: f64 = 200.0;
const DATA_BYTE: f64 = 0.001;
const SCANNED_VALUE: f64 = 0.001;
/// Picking out one value, between values that are skipped.
const FETCHED_VALUE: f64 = 0.08;
/// Sorting one entry, or adding it to a row set. The other cores wait meanwhile.
const ORDERED_ENTRY: f64 = 0.06;
const PAGE_BYTES: f64 = 1_048_576.0;
const PAGE_ROWS: f64 = 20_000.0;
/// Through a seek map: opening a row group, starting on one of its columns, and the bytes that a
/// value's Snappy stretch takes to reach on average.
const MAPPED_ROW_GROUP: f64 = 30.0;
const MAPPED_CHUNK: f64 = 15.0;
const STRETCH_BYTES: f64 = 40_000.0;

/// So many files with one footprint.
struct Part<'a> {
    file: &'a Footprint,
    count: f64,
}

#[derive(Debug)]
pub(super) struct CostModel {
    files: Vec<Footprint>,
    filtered_columns: Vec<usize>,
    /// Returned, and not also filtered.
    other_columns: Vec<usize>,
    /// An unordered limit, at which a scan stops too.
    limit: Option<f64>,
    /// Whether the scan decodes `other_columns` only where rows pass.
    filters_first: bool,
    cores: f64,
    /// Fewer than the most, under a small memory limit.
    entries_per_pass: f64,
    data_is_remote: bool,
    index_is_remote: bool,
}

impl CostModel {
    pub fn new(files: Vec<Footprint>, request: &Request, snapshot: &Snapshot, session: &dyn Session) -> Self {
        let filtered = request.columns_in(&request.row_filters);
        let pass_bytes = allowance_in(session.runtime_env().memory_pool.as_ref());
        Self {
            files,
            entries_per_pass: (pass_bytes / PASS_BYTES_PER_ENTRY).clamp(1, ENTRIES_PER_PASS) as f64,
            other_columns: request.columns.iter().copied().filter(|column| !filtered.contains(column)).collect(),
            limit: request.intent.limit.filter(|_| request.intent.order.is_empty()).map(|limit| limit as f64),
            filters_first: session.config_options().execution.parquet.pushdown_filters && !filtered.is_empty(),
            filtered_columns: filtered.into_iter().collect(),
            cores: session.config().target_partitions() as f64,
            data_is_remote: !snapshot.listing.is_local,
            index_is_remote: !snapshot.log.folder.is_local(),
        }
    }

    pub fn rows(&self) -> f64 {
        total(&self.parts(), |file| file.rows + file.pruned_rows)
    }

    fn parts(&self) -> Vec<Part<'_>> {
        let part = |file| Part { file, count: if let Files::Alike(count) = file.files { count } else { 1.0 } };
        self.files.iter().map(part).collect()
    }

    /// The time that passes while `cost` is spent.
    pub fn milliseconds(&self, cost: f64) -> f64 {
        cost / self.cores / 1_000.0
    }

    /// Scanning the whole request, of whose rows about `matches` pass.
    pub fn scan(&self, matches: f64) -> f64 {
        self.scan_of(&self.parts(), matches)
    }

    /// The lookups, the join-back, and the scan of the files that `access` does not serve.
    pub fn access(&self, access: &Access) -> f64 {
        let mut served = Vec::new();
        let mut rest = Vec::new();
        for Part { file, count } in self.parts() {
            let own = match file.files {
                Files::One(id) => f64::from(id.is_some_and(|id| access.files.contains(id))),
                Files::Alike(_) => access.files.len() as f64,
            };
            served.extend((own > 0.0).then_some(Part { file, count: own }));
            rest.extend((own < count).then_some(Part { file, count: count - own }));
        }
        let entries = access.source.entries(self.rows());
        let is_combined = !matches!(access.source, RowSource::Lookup(..));
        let lookup = |SizedLookup { size, .. }: &SizedLookup| {
            self.lookup(size) + if is_combined { size.entries * ORDERED_ENTRY * self.cores } else { 0.0 }
        };
        let lookups: f64 = access.source.lookups().into_iter().map(lookup).sum();
        let matches_in_rest = access.source.matches(self.rows()) * rows_of(&rest) / rows_of(&served).max(1.0);
        lookups + self.fetch(&served, &access.fetched, entries) + self.scan_of(&rest, matches_in_rest)
    }

    fn lookup(&self, size: &Size) -> f64 {
        let Transport { request, byte } = transport(self.index_is_remote);
        size.requests * request + size.blocks * BLOCK + size.block_bytes * (BLOCK_BYTE + byte)
    }

    fn fetch(&self, files: &[Part], columns: &[usize], entries: f64) -> f64 {
        if columns.is_empty() {
            return 0.0;
        }
        let Transport { request, byte } = transport(self.data_is_remote);
        let passes = (entries / self.entries_per_pass).ceil().max(1.0);
        let spread = Spread::new(files, entries / passes);
        let in_file = |file: &Footprint| {
            let share = touched(spread.density * file.rows / file.row_groups.max(1.0));
            let seeking = if spread.density * DENSEST_SEEK as f64 > 1.0 { Seeking::None } else { file.seeking };
            let unit = if seeking == Seeking::WithinPages { STRETCH_BYTES } else { PAGE_BYTES };
            let decoded = spread.decoded_bytes(file, columns, unit);
            // With no map or offset index, whole column chunks are fetched and their other pages passed over.
            let (opening, fetched) = match seeking {
                Seeking::None => {
                    (ROW_GROUP, if file.has_page_index { decoded } else { share * bytes_of(file, columns) })
                }
                _ => (MAPPED_ROW_GROUP + MAPPED_CHUNK * columns.len() as f64, decoded),
            };
            share * file.row_groups * (opening + request)
                + decoded * DATA_BYTE * file.decode_cost
                + fetched * (byte + DATA_BYTE / 8.0)
        };
        passes * total(files, in_file) + entries * (ORDERED_ENTRY * self.cores + FETCHED_VALUE * columns.len() as f64)
    }

    fn scan_of(&self, files: &[Part], matches: f64) -> f64 {
        let Transport { request, byte } = transport(self.data_is_remote);
        let spread = Spread::new(files, matches);
        let in_file = |file: &Footprint| {
            let byte = byte + DATA_BYTE * file.decode_cost;
            let share = if spread.is_clustered && file.has_page_index { spread.clustered_share(file) } else { 1.0 };
            let whole = |columns: &[usize]| {
                share * (bytes_of(file, columns) * byte + file.rows * columns.len() as f64 * SCANNED_VALUE)
            };
            let others = match self.filters_first {
                true => {
                    whole(&self.other_columns).min(spread.decoded_bytes(file, &self.other_columns, PAGE_BYTES) * byte)
                }
                false => whole(&self.other_columns),
            };
            file.row_groups * (ROW_GROUP + request) + whole(&self.filtered_columns) + others
        };
        let first_pages = PAGE_ROWS * self.cores / rows_of(files).max(1.0);
        let share_read = self.limit.map_or(1.0, |limit| (limit / matches.max(1.0) + first_pages).min(1.0));
        total(files, |file| FILE + share_read * in_file(file))
    }
}

/// How matching rows lie in the row groups that pruning leaves.
struct Spread {
    /// Matches per row.
    density: f64,
    /// If pruning removed most rows, the data is ordered by the filter, and matches are neighbours.
    is_clustered: bool,
}

impl Spread {
    fn new(files: &[Part], matches: f64) -> Self {
        let left = rows_of(files);
        Self {
            density: (matches / left.max(1.0)).min(1.0),
            is_clustered: total(files, |file| file.pruned_rows) >= left,
        }
    }

    fn clustered_share(&self, file: &Footprint) -> f64 {
        (self.density + PAGE_ROWS / file.rows.max(1.0)).min(1.0)
    }

    /// The bytes of the pages, each of at most `unit` bytes, that hold a match.
    fn decoded_bytes(&self, file: &Footprint, columns: &[usize], unit: f64) -> f64 {
        let of_column = |&column: &usize| {
            let bytes = file.column_bytes[column];
            let pages = (bytes / unit).max(file.row_groups).max(1.0);
            let scattered = touched(self.density * file.rows / pages);
            bytes * if self.is_clustered { scattered.min(self.density + 1.0 / pages) } else { scattered }
        };
        columns.iter().map(of_column).sum()
    }
}

/// The chance that something is hit, when it is hit `expected` times on average.
fn touched(expected: f64) -> f64 {
    1.0 - (-expected).exp()
}

/// The cost of a request, and of each byte that it moves.
struct Transport {
    request: f64,
    byte: f64,
}

fn transport(is_remote: bool) -> Transport {
    match is_remote {
        true => Transport { request: REMOTE_REQUEST, byte: REMOTE_BYTE },
        false => Transport { request: LOCAL_REQUEST, byte: 0.0 },
    }
}

fn rows_of(files: &[Part]) -> f64 {
    total(files, |file| file.rows)
}

fn total(files: &[Part], of_one: impl Fn(&Footprint) -> f64) -> f64 {
    files.iter().map(|part| part.count * of_one(part.file)).sum()
}

fn bytes_of(file: &Footprint, columns: &[usize]) -> f64 {
    columns.iter().map(|&column| file.column_bytes[column]).sum()
}
