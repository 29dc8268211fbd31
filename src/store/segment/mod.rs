//! Index files. A segment is one such file: the base or a delta of one file group.
//!
//! A segment is a Parquet file, with a small row group for each block of sorted entries. A directory, placed before the
//! footer, gives each block's boundary keys, position and checksum, so a reader never parses the footer.

mod compress;
mod decode;
mod directory;
mod encode;
mod grouping;
mod hot_blocks;
mod in_memory;
mod page_check;
mod reader;
mod sink;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use directory::{BlockRead, Directory};
pub(crate) use grouping::{Grouping, SegmentRead};
pub(crate) use hot_blocks::EntryColumns;
pub(crate) use reader::{BLOCKS_PER_READ, SegmentReader};
pub(crate) use sink::Destination;
pub(crate) use writer::{BLOCK_ENTRIES, POSTINGS_BLOCK_BYTES, SegmentWriter, encoded_bytes};

use crate::cache::Name;
use crate::key::Value;
use crate::store::RandomName;

/// A whole key, with a part for each key column.
pub(crate) type Key = Vec<Value<'static>>;

/// A segment's record in a manifest. A segment is never empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub name: RandomName,
    pub group: u32,
    pub entries: u64,
    pub first: Key,
    pub last: Key,
    /// The extent of the whole file.
    pub whole: Extent,
    directory: Extent,
    /// Set if the segment is in no store. No stored manifest has such a segment.
    #[serde(skip)]
    memory: Option<Arc<in_memory::InMemory>>,
}

impl Segment {
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + key_bytes(&self.first) + key_bytes(&self.last)
    }

    /// The cache key of a block. It includes the checksum, so the cache serves only what a read would have accepted.
    fn cache_name(&self, block: usize) -> Name<'_> {
        Name { of: self.name.as_str(), part: u64::from(self.directory.checksum) << 32 | block as u64 }
    }
}

/// A block's record in a segment's directory.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    extent: Extent,
    pub entries: u32,
    /// The length of each leaf column's chunk.
    chunks: Vec<u32>,
    /// A lower bound on the block's keys.
    first: Key,
    /// An upper bound on the block's keys.
    last: Key,
    /// About how many distinct values the first key part has, the first two together, and so on.
    distinct: Vec<u32>,
    /// The size of the entries in memory, if it is large. The compressed extent does not show that.
    #[serde(rename = "bytes", skip_serializing_if = "Option::is_none")]
    wide_bytes: Option<usize>,
}

/// A byte range of a file, and its CRC-32.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    offset: u64,
    pub length: u64,
    checksum: u32,
}

impl Extent {
    fn of(bytes: &[u8], offset: u64) -> Self {
        Self { offset, length: bytes.len() as u64, checksum: crc32fast::hash(bytes) }
    }

    fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

fn key_bytes(key: &Key) -> usize {
    key.iter().map(|part| size_of::<Value>() + part.heap_bytes()).sum()
}
