//! The cost of reading a block, a row group or some of its rows, in microseconds of one core.

use std::iter::Sum;
use std::ops::{Add, Mul};

use super::row_groups::{Chunk, Codec, RowGroupProfile};
use crate::lookup::Size;
use crate::table::{ChunkSeek, MIN_ROWS_PER_SEEK};

/// Setting up a reader for a block, and decoding one of its bytes.
const BLOCK_COST: f64 = 50.0;
const BLOCK_BYTE_COST: f64 = 0.006;
/// Opening a row group with the parquet crate's reader.
const ROW_GROUP_COST: f64 = 200.0;
/// Through a seek map: opening a row group, and starting on one of its columns.
const MAPPED_ROW_GROUP_COST: f64 = 30.0;
const MAPPED_CHUNK_COST: f64 = 15.0;
const SCANNED_VALUE_COST: f64 = 0.001;
/// Picking out one value, between values that are skipped.
const FETCHED_VALUE_COST: f64 = 0.08;
/// The distance between restart points of a Snappy stream.
const SNAPPY_RESTART_BYTES: f64 = 65_536.0;
/// A scan that prunes pages still decodes about this many rows, and a dictionary.
const PAGE_ROWS: f64 = 20_000.0;
/// Past this many ranges of one row group, those within `COALESCE_GAP_BYTES` of each other share a request.
const SEPARATE_REQUESTS: f64 = 32.0;
const COALESCE_GAP_BYTES: f64 = 1_048_576.0;

/// The CPU time and I/O of a read, independent of the object store.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReadCost {
    pub cpu: f64,
    pub requests: f64,
    /// The bytes read from the store.
    pub bytes: f64,
}

/// How the wanted rows are distributed in a row group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowDistribution {
    /// The share of the row group's rows that is wanted.
    pub density: f64,
    /// The length of a run of consecutive wanted rows.
    pub run: f64,
    /// Whether all wanted rows are adjacent.
    pub is_clustered: bool,
}

impl ReadCost {
    pub fn of_lookup(size: &Size) -> Self {
        let cpu = size.blocks * BLOCK_COST + size.block_bytes * BLOCK_BYTE_COST;
        Self { cpu, requests: size.requests, bytes: size.block_bytes }
    }

    pub fn of_opening() -> Self {
        Self { cpu: ROW_GROUP_COST, requests: 1.0, bytes: 0.0 }
    }

    /// The cost of decoding `share` of `columns` in one row group.
    pub fn of_scan(group: &RowGroupProfile, columns: &[usize], share: f64) -> Self {
        let chunk_cost = |chunk: &Chunk| Self {
            cpu: chunk.uncompressed_bytes * group.codec.byte_cost() + group.rows * SCANNED_VALUE_COST,
            requests: 0.0,
            bytes: chunk.compressed_bytes,
        };
        columns.iter().map(|&column| chunk_cost(&group.chunks[column])).sum::<Self>() * share
    }

    /// The cost of fetching `columns` of the wanted rows of one row group.
    pub fn of_fetch(group: &RowGroupProfile, columns: &[usize], spread: RowDistribution, is_remote: bool) -> Self {
        let chunks = || columns.iter().map(|&column| &group.chunks[column]);
        let touched = spread.share_of(1.0, group);
        let values = spread.density * group.rows * columns.len() as f64 * FETCHED_VALUE_COST;
        let unmapped = |chunk: &Chunk| {
            // The reader skips the pages that it can, but needs an offset index to avoid downloading them. Without one,
            // it must also decode a list to count its rows.
            let counts_rows = chunk.repeats && !group.has_page_index;
            let share = if counts_rows { touched } else { spread.share_of(chunk.pages, group) };
            let bytes = chunk.compressed_bytes * if group.has_page_index { share } else { touched };
            Self { cpu: chunk.uncompressed_bytes * share * group.codec.byte_cost(), requests: 0.0, bytes }
        };
        if !group.has_seek_map || spread.density * MIN_ROWS_PER_SEEK as f64 > 1.0 {
            return Self::of_opening() * touched
                + chunks().map(unmapped).sum()
                + Self { cpu: values, ..Self::default() };
        }
        let chunk_cost = |chunk: &Chunk| {
            if chunk.seek == Some(ChunkSeek::Unmapped) {
                return unmapped(chunk);
            }
            let units = if group.codec == Codec::Snappy {
                chunk.pages.max(chunk.uncompressed_bytes / SNAPPY_RESTART_BYTES)
            } else {
                chunk.pages
            };
            let (hit, reached) = (spread.share_of(units, group), spread.prefix_share(units, group));
            let decoded = if group.codec == Codec::Other { hit } else { reached };
            let by_windows = chunk.uncompressed_bytes * decoded * group.codec.byte_cost();
            // Each page is read in the cheaper way. Adjacent rows share about half of the work.
            if let Some(ChunkSeek::Checkpoints(row_cost)) = chunk.seek
                && let by_checkpoints = spread.density * group.rows * row_cost * (0.5 + 0.5 / spread.run)
                && by_checkpoints < by_windows
            {
                return Self { cpu: touched * MAPPED_CHUNK_COST + by_checkpoints, ..Self::default() };
            }
            Self {
                cpu: touched * MAPPED_CHUNK_COST + by_windows,
                requests: (units * hit * (1.0 - hit)).max(touched),
                bytes: chunk.compressed_bytes * if group.codec == Codec::Snappy { reached } else { hit },
            }
        };
        let mut cost = chunks().map(chunk_cost).sum::<Self>();
        cost.cpu += touched * MAPPED_ROW_GROUP_COST + values;
        if is_remote && cost.requests > SEPARATE_REQUESTS * touched {
            let coalesced = |chunk: &Chunk| {
                chunk.compressed_bytes * spread.share_of(chunk.compressed_bytes / COALESCE_GAP_BYTES, group)
            };
            cost.bytes = cost.bytes.max(chunks().map(coalesced).sum());
            cost.requests = cost.requests.min((cost.bytes / COALESCE_GAP_BYTES).max(columns.len() as f64));
        }
        cost
    }
}

impl Codec {
    /// The cost of decompressing and decoding one uncompressed byte.
    fn byte_cost(self) -> f64 {
        match self {
            Self::Snappy => 0.001,
            Self::Zstd | Self::Other => 0.002,
        }
    }
}

impl RowDistribution {
    /// The share of a row group's equal `units` that hold a wanted row.
    pub fn share_of(self, units: f64, group: &RowGroupProfile) -> f64 {
        let units = units.max(1.0);
        let scattered = 1.0 - (-self.density / self.run * group.rows / units).exp();
        if self.is_clustered { scattered.min(self.density + 1.0 / units) } else { scattered }
    }

    /// The share that lies before the last wanted row of each unit.
    fn prefix_share(self, units: f64, group: &RowGroupProfile) -> f64 {
        let in_each = self.density / self.run * group.rows / units.max(1.0);
        let scattered = if in_each > 1e-3 { 1.0 - (1.0 - (-in_each).exp()) / in_each } else { in_each / 2.0 };
        scattered.min(self.share_of(units, group))
    }

    /// The share of a row group that a scan decodes, if it can prune pages.
    pub fn share_scanned(self, group: &RowGroupProfile) -> f64 {
        match self.is_clustered && group.has_page_index {
            true => (self.density + min_scanned_share(group)).min(1.0),
            false => 1.0,
        }
    }
}

/// The least share of a row group that a scan decodes.
pub(crate) fn min_scanned_share(group: &RowGroupProfile) -> f64 {
    (PAGE_ROWS / group.rows.max(1.0)).min(1.0)
}

impl Add for ReadCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, requests: self.requests + other.requests, bytes: self.bytes + other.bytes }
    }
}

impl Mul<f64> for ReadCost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self { cpu: self.cpu * times, requests: self.requests * times, bytes: self.bytes * times }
    }
}

impl Sum for ReadCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}
