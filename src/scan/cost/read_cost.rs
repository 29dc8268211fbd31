//! What reading a block, a row group or some of its rows takes, in microseconds of one core.

use std::iter::Sum;
use std::ops::{Add, Mul};

use super::row_groups::{Chunk, Codec, RowGroupProfile};
use crate::lookup::Size;
use crate::table::DENSEST_SEEK;

/// CostInputs up a reader for a block, and decoding one of its bytes.
const BLOCK: f64 = 50.0;
const BLOCK_BYTE: f64 = 0.006;
/// Opening a row group with the parquet crate's reader.
const ROW_GROUP: f64 = 200.0;
/// Through a seek map: opening a row group, and starting on one of its columns.
const MAPPED_ROW_GROUP: f64 = 30.0;
const MAPPED_CHUNK: f64 = 15.0;
const SCANNED_VALUE: f64 = 0.001;
/// Picking out one value, between values that are skipped.
const FETCHED_VALUE: f64 = 0.08;
/// From one restart point of a Snappy stream to the next.
const STRETCH_BYTES: f64 = 65_536.0;
/// A scan that prunes pages still decodes about this many rows, and a dictionary.
const PAGE_ROWS: f64 = 20_000.0;
/// Past so many ranges of one row group, those that lie within `JOINED_GAP` bytes share a request.
const SEPARATE_REQUESTS: f64 = 32.0;
const JOINED_GAP: f64 = 1_048_576.0;

/// Work, apart from what the store makes of it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReadCost {
    pub computing: f64,
    pub requests: f64,
    /// That are read from the store.
    pub bytes: f64,
}

/// How the wanted rows lie in a row group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spread {
    /// Their share of its rows.
    pub density: f64,
    /// How many follow each other.
    pub run: f64,
    /// Whether all are neighbours.
    pub is_clustered: bool,
}

impl ReadCost {
    pub fn of_lookup(size: &Size) -> Self {
        let computing = size.blocks * BLOCK + size.block_bytes * BLOCK_BYTE;
        Self { computing, requests: size.requests, bytes: size.block_bytes }
    }

    pub fn of_opening() -> Self {
        Self { computing: ROW_GROUP, requests: 1.0, bytes: 0.0 }
    }

    /// Decoding `share` of `columns` in one row group.
    pub fn of_scan(group: &RowGroupProfile, columns: &[usize], share: f64) -> Self {
        let of_chunk = |chunk: &Chunk| Self {
            computing: chunk.plain_bytes * group.codec.byte() + group.rows * SCANNED_VALUE,
            requests: 0.0,
            bytes: chunk.stored_bytes,
        };
        columns.iter().map(|&column| of_chunk(&group.chunks[column])).sum::<Self>() * share
    }

    /// Fetching `columns` of the wanted rows of one row group.
    pub fn of_fetch(group: &RowGroupProfile, columns: &[usize], spread: Spread, is_remote: bool) -> Self {
        let chunks = || columns.iter().map(|&column| &group.chunks[column]);
        let touched = spread.share_of(1.0, group);
        let values = spread.density * group.rows * columns.len() as f64 * FETCHED_VALUE;
        let unmapped = |chunk: &Chunk| {
            // The reader passes over the pages that it can, and needs an offset index not to fetch them. With none, it
            // must decode a list to count its rows.
            let counts_rows = chunk.repeats && !group.has_page_index;
            let share = if counts_rows { touched } else { spread.share_of(chunk.pages, group) };
            let bytes = chunk.stored_bytes * if group.has_page_index { share } else { touched };
            Self { computing: chunk.plain_bytes * share * group.codec.byte(), requests: 0.0, bytes }
        };
        if !group.has_seek_map || spread.density * DENSEST_SEEK as f64 > 1.0 {
            return Self::of_opening() * touched
                + chunks().map(unmapped).sum()
                + Self { computing: values, ..Self::default() };
        }
        let of_chunk = |chunk: &Chunk| {
            if chunk.repeats {
                return unmapped(chunk);
            }
            let units = if group.codec == Codec::Snappy {
                chunk.pages.max(chunk.plain_bytes / STRETCH_BYTES)
            } else {
                chunk.pages
            };
            let (hit, reached) = (spread.share_of(units, group), spread.reach_in(units, group));
            let decoded = if group.codec == Codec::Other { hit } else { reached };
            Self {
                computing: touched * MAPPED_CHUNK + chunk.plain_bytes * decoded * group.codec.byte(),
                requests: (units * hit * (1.0 - hit)).max(touched),
                bytes: chunk.stored_bytes * if group.codec == Codec::Snappy { reached } else { hit },
            }
        };
        let mut effort = chunks().map(of_chunk).sum::<Self>();
        effort.computing += touched * MAPPED_ROW_GROUP + values;
        if is_remote && effort.requests > SEPARATE_REQUESTS * touched {
            let joined = |chunk: &Chunk| chunk.stored_bytes * spread.share_of(chunk.stored_bytes / JOINED_GAP, group);
            effort.bytes = effort.bytes.max(chunks().map(joined).sum());
            effort.requests = effort.requests.min((effort.bytes / JOINED_GAP).max(columns.len() as f64));
        }
        effort
    }
}

impl Codec {
    /// Decompressing and decoding one plain byte.
    fn byte(self) -> f64 {
        match self {
            Self::Snappy => 0.001,
            Self::Zstd | Self::Other => 0.002,
        }
    }
}

impl Spread {
    /// Of the equal `units` of a row group, the share that holds a wanted row.
    pub fn share_of(self, units: f64, group: &RowGroupProfile) -> f64 {
        let units = units.max(1.0);
        let scattered = 1.0 - (-self.density / self.run * group.rows / units).exp();
        if self.is_clustered { scattered.min(self.density + 1.0 / units) } else { scattered }
    }

    /// The share that lies before the last wanted row of each unit.
    fn reach_in(self, units: f64, group: &RowGroupProfile) -> f64 {
        let in_each = self.density / self.run * group.rows / units.max(1.0);
        let scattered = if in_each > 1e-3 { 1.0 - (1.0 - (-in_each).exp()) / in_each } else { in_each / 2.0 };
        scattered.min(self.share_of(units, group))
    }

    /// The share of a row group that a scan decodes, if it can prune pages.
    pub fn share_scanned(self, group: &RowGroupProfile) -> f64 {
        match self.is_clustered && group.has_page_index {
            true => (self.density + first_pages(group)).min(1.0),
            false => 1.0,
        }
    }
}

/// The least share of a row group that a scan decodes.
pub(crate) fn first_pages(group: &RowGroupProfile) -> f64 {
    (PAGE_ROWS / group.rows.max(1.0)).min(1.0)
}

impl Add for ReadCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            computing: self.computing + other.computing,
            requests: self.requests + other.requests,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Mul<f64> for ReadCost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self { computing: self.computing * times, requests: self.requests * times, bytes: self.bytes * times }
    }
}

impl Sum for ReadCost {
    fn sum<I: Iterator<Item = Self>>(efforts: I) -> Self {
        efforts.fold(Self::default(), Add::add)
    }
}
