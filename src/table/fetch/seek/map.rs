//! The structure of a seek map. Positions are stored as lengths to be added up, which keeps the numbers small.

use std::collections::BTreeMap;

use datafusion::parquet::basic::Type;
use datafusion::parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};

use crate::cache::Cached;

/// The mapped column chunks of one data file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SeekMap(pub(super) BTreeMap<ChunkId, ChunkMap>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ChunkId {
    pub row_group: u32,
    pub leaf: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ChunkMap {
    /// The dictionary page, which comes first in the chunk. Its "rows" are its entries.
    pub dictionary: Option<PageMap>,
    pub pages: Vec<PageMap>,
}

/// The map of one page. "Stored" bytes are the file's, and "plain" bytes are the page's body once decompressed.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PageMap {
    pub header_length: u32,
    pub stored_length: u32,
    pub storage: Storage,
    pub coding: Coding,
    /// Only if the page has a NULL.
    pub levels: Option<Levels>,
    /// The plain offset of the first step.
    pub values_start: u32,
    pub steps: Vec<Step>,
}

/// Where a page's definition levels are, in its plain bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Levels {
    pub start: u32,
    pub length: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Storage {
    Uncompressed,
    /// The first `prefix` bytes, a V2 page's levels, are outside the stream.
    Snappy {
        prefix: u32,
        cuts: Vec<Cut>,
    },
    /// Any other codec: the page is decompressed as a whole.
    Whole,
    /// The stream is decoded from its start, and only as far as needed. `prefix` is as for Snappy.
    Zstd {
        prefix: u32,
    },
}

impl Storage {
    pub fn seeks_within_pages(&self) -> bool {
        matches!(self, Self::Uncompressed | Self::Snappy { .. })
    }

    /// Whether the plain byte at `offset` is stored as it is.
    pub fn is_verbatim(&self, offset: usize) -> bool {
        match self {
            Self::Uncompressed => true,
            Self::Snappy { prefix, .. } | Self::Zstd { prefix } => offset < *prefix as usize,
            Self::Whole => false,
        }
    }
}

/// A boundary between two elements of a Snappy stream, as distances from the previous cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cut {
    pub stored: u32,
    pub plain: u32,
    /// Whether decoding can start here: no later element refers to earlier bytes.
    pub is_restart: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Coding {
    Plain,
    /// Runs of numbers of this many bits: dictionary codes, or booleans.
    Runs(u8),
}

/// Some consecutive rows, whose values can be decoded without those before them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Step {
    pub rows: u32,
    /// The length in plain bytes.
    pub length: u32,
}

/// How a column's PLAIN values are laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    Bit,
    Bytes(usize),
    /// Four bytes of length, and then that many bytes.
    Prefixed,
}

impl Width {
    /// The layout of `column`. `None` if it is nested or repeated.
    pub fn of(column: &ColumnDescriptor) -> Option<Self> {
        if column.path().parts().len() != 1 || column.max_rep_level() != 0 {
            return None;
        }
        Some(match column.physical_type() {
            Type::BOOLEAN => Self::Bit,
            Type::INT32 | Type::FLOAT => Self::Bytes(4),
            Type::INT64 | Type::DOUBLE => Self::Bytes(8),
            Type::INT96 => Self::Bytes(12),
            Type::FIXED_LEN_BYTE_ARRAY => Self::Bytes(column.type_length().try_into().ok().filter(|bytes| *bytes > 0)?),
            Type::BYTE_ARRAY => Self::Prefixed,
        })
    }
}

/// Where the length-prefixed value that begins at `start` ends.
pub(super) fn prefixed_end(bytes: &[u8], start: usize) -> Option<usize> {
    let length = u32::from_le_bytes(*bytes.get(start..)?.first_chunk()?);
    Some(start + 4 + length as usize).filter(|end| *end <= bytes.len())
}

impl PageMap {
    pub fn rows(&self) -> usize {
        self.steps.iter().map(|step| step.rows as usize).sum()
    }

    /// The stored length, header included.
    pub fn extent(&self) -> u64 {
        u64::from(self.header_length) + u64::from(self.stored_length)
    }

    pub fn plain_length(&self) -> usize {
        self.values_start as usize + self.steps.iter().map(|step| step.length as usize).sum::<usize>()
    }
}

impl SeekMap {
    /// Whether a value can be read without its whole page. Writers give all columns one codec.
    pub fn seeks_within_pages(&self) -> bool {
        let first_page = self.0.values().next().and_then(|chunk| chunk.pages.first());
        first_page.is_some_and(|page| page.storage.seeks_within_pages())
    }

    pub fn has_chunk(&self, row_group: usize, leaf: usize) -> bool {
        self.chunk(row_group, leaf).is_some()
    }

    pub(super) fn chunk(&self, row_group: usize, leaf: usize) -> Option<&ChunkMap> {
        self.0.get(&ChunkId { row_group: row_group.try_into().ok()?, leaf: leaf.try_into().ok()? })
    }
}

impl Cached for SeekMap {
    fn bytes(&self) -> usize {
        let page_bytes = |page: &PageMap| {
            let cuts = if let Storage::Snappy { cuts, .. } = &page.storage { size_of_val(cuts.as_slice()) } else { 0 };
            size_of::<PageMap>() + size_of_val(page.steps.as_slice()) + cuts
        };
        let pages = self.0.values().flat_map(|chunk| chunk.dictionary.iter().chain(&chunk.pages));
        self.0.len() * size_of::<ChunkMap>() + pages.map(page_bytes).sum::<usize>()
    }
}
