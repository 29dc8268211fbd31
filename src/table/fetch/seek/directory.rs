//! A data file's seek map: a directory of its column chunks' maps, and the records that those refer to.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::files::Records;
use super::map::{ChunkMap, Coding, PageMap, Storage};
use crate::cache::{CacheKind, Cached};

/// The microseconds of decompressing a page of the usual size.
const WHOLE_PAGE_COST: usize = 200;

#[derive(Debug, Default)]
pub(crate) struct SeekMap {
    chunks: BTreeMap<ChunkId, StoredChunk>,
    pub records_length: u64,
    pub records_checksum: u32,
    /// The checkpoints and value lengths, which are most of the map and are read a little at a time.
    pub records: Records,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ChunkId {
    pub row_group: u32,
    pub leaf: u32,
}

/// A chunk's map. It is parsed when it is first used, since a query needs few of a file's chunks.
#[derive(Debug)]
pub(super) struct StoredChunk {
    /// The offset among the records from which this chunk's extents count.
    pub records_start: u64,
    bytes: Bytes,
    parsed: OnceLock<Option<Box<ChunkMap>>>,
}

impl StoredChunk {
    pub fn map(&self) -> Option<&ChunkMap> {
        self.parsed.get_or_init(|| postcard::from_bytes(&self.bytes).ok()).as_deref()
    }
}

/// The directory as it is stored.
#[derive(Serialize, Deserialize)]
struct Directory<'a> {
    #[serde(borrow)]
    chunks: Vec<(ChunkId, u64, &'a [u8])>,
    records_length: u64,
    records_checksum: u32,
}

/// How a map finds the rows of one column chunk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ChunkSeek {
    /// It does not: the chunk reader does.
    Unmapped,
    /// The library decodes a window around each.
    Windows,
    /// Through checkpoints, which take about this many microseconds for a row.
    Checkpoints(f64),
}

impl ChunkSeek {
    /// How the rows of a nested column are found, if two of its leaves have these.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unmapped, _) | (_, Self::Unmapped) => Self::Unmapped,
            (Self::Checkpoints(a), Self::Checkpoints(b)) => Self::Checkpoints(a + b),
            (Self::Windows, either) | (either, Self::Windows) => either,
        }
    }
}

impl SeekMap {
    /// A map of `chunks`, each with its records.
    pub(super) fn of(chunks: impl Iterator<Item = (ChunkId, ChunkMap, Vec<u8>)>) -> Self {
        let (mut stored, mut records) = (BTreeMap::new(), Vec::new());
        for (id, map, own_records) in chunks {
            let Ok(bytes) = postcard::to_allocvec(&map) else { continue };
            let records_start = records.len() as u64;
            stored.insert(id, StoredChunk { records_start, bytes: bytes.into(), parsed: OnceLock::new() });
            records.extend(own_records);
        }
        let (records_length, records_checksum) = (records.len() as u64, crc32fast::hash(&records));
        Self { chunks: stored, records_length, records_checksum, records: Records::InMemory(records.into()) }
    }

    /// The caller says where the records are.
    pub fn from_directory(bytes: &Bytes) -> postcard::Result<Self> {
        let Directory { chunks, records_length, records_checksum } = postcard::from_bytes(bytes)?;
        let stored = |(id, records_start, map)| {
            (id, StoredChunk { records_start, bytes: bytes.slice_ref(map), parsed: OnceLock::new() })
        };
        let chunks = chunks.into_iter().map(stored).collect();
        Ok(Self { chunks, records_length, records_checksum, records: Records::Unavailable })
    }

    pub fn to_directory(&self) -> postcard::Result<Vec<u8>> {
        let chunks = self.chunks.iter().map(|(id, chunk)| (*id, chunk.records_start, chunk.bytes.as_ref())).collect();
        let Self { records_length, records_checksum, .. } = *self;
        postcard::to_allocvec(&Directory { chunks, records_length, records_checksum })
    }

    /// About how many microseconds a value takes to read. Writers give all columns one codec.
    pub fn value_cost(&self) -> usize {
        let first_chunk =
            self.chunks.values().next().and_then(StoredChunk::map).map_or([].as_slice(), |chunk| &chunk.pages);
        let is_compressed = |page: &&PageMap| !matches!(page.storage, Storage::Uncompressed);
        match (first_chunk.iter().rfind(is_compressed).map(|page| &page.storage), self.records.are_readable()) {
            (None | Some(Storage::Snappy(_)), true) => 5,
            (None | Some(Storage::Snappy(_)), false) | (Some(_), true) => 20,
            (Some(_), false) => WHOLE_PAGE_COST,
        }
    }

    /// Whether a value can be read without most of its page.
    pub fn seeks_within_pages(&self) -> bool {
        self.value_cost() < WHOLE_PAGE_COST
    }

    /// The plain bytes of the dictionaries of `leaves`, in one row group.
    pub fn dictionary_bytes(&self, row_group: usize, leaves: &[usize]) -> usize {
        let dictionaries = leaves.iter().filter_map(|leaf| self.chunk(row_group, *leaf)?.dictionary.as_ref());
        dictionaries.map(|page| page.plain_length as usize).sum()
    }

    pub fn has_chunk(&self, row_group: usize, leaf: usize) -> bool {
        self.stored_chunk(row_group, leaf).is_some()
    }

    pub fn seek_of(&self, row_group: usize, leaf: usize) -> ChunkSeek {
        let Some(chunk) = self.chunk(row_group, leaf) else {
            return ChunkSeek::Unmapped;
        };
        let cost = |page: &PageMap| Some(f64::from(page.checkpoints.as_ref()?.cost_of(1)) / 1_000.0);
        // A page that has none beside one that has is small, or hardly compressed.
        let in_dictionary = chunk.dictionary.as_ref().and_then(cost).unwrap_or(0.0);
        let page_cost = |page: &PageMap| {
            cost(page).unwrap_or(0.0) + if matches!(page.coding, Coding::Runs(_)) { in_dictionary } else { 0.0 }
        };
        match chunk.pages.iter().map(page_cost).sum::<f64>() {
            total if total > 0.0 && self.records.are_readable() => {
                ChunkSeek::Checkpoints(total / chunk.pages.len() as f64)
            }
            _ => ChunkSeek::Windows,
        }
    }

    pub(super) fn stored_chunk(&self, row_group: usize, leaf: usize) -> Option<&StoredChunk> {
        self.chunks.get(&ChunkId { row_group: row_group.try_into().ok()?, leaf: leaf.try_into().ok()? })
    }

    fn chunk(&self, row_group: usize, leaf: usize) -> Option<&ChunkMap> {
        self.stored_chunk(row_group, leaf)?.map()
    }
}

impl Cached for SeekMap {
    const CACHE_KIND: CacheKind = CacheKind::SeekMaps;

    /// As if every chunk had been parsed, since a cached value's size is taken only once.
    fn bytes(&self) -> usize {
        const GROWTH_WHEN_PARSED: usize = 5;
        let chunk_bytes = |chunk: &StoredChunk| size_of::<ChunkMap>() + GROWTH_WHEN_PARSED * chunk.bytes.len();
        self.chunks.values().map(chunk_bytes).sum::<usize>() + self.records.in_memory().len()
    }
}
