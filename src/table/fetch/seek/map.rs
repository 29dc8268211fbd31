//! The structure of a column chunk's map. "Stored" bytes are the file's, and "plain" bytes are a page's body once decompressed.

use std::ops::Range;

use datafusion::parquet::basic::Type;
use datafusion::parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};

use crate::table::checkpoints::{Checkpoints, Extent};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ChunkMap {
    /// The dictionary page, whose "rows" are its entries.
    pub dictionary: Option<PageMap>,
    pub pages: Vec<PageMap>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PageMap {
    /// The offset of the page's header in its chunk.
    pub offset: u32,
    pub header_length: u32,
    pub stored_length: u32,
    pub plain_length: u32,
    /// The length of a V2 page's levels, which come first and are not compressed.
    pub prefix: u32,
    pub first_row: u32,
    /// A V1 page of lists can start within a row, which then counts as a row of both pages.
    pub continues_row: bool,
    pub storage: Storage,
    pub coding: Coding,
    /// False if every value is present, even though the column has definition levels.
    pub has_definition: bool,
    pub steps: Vec<Step>,
    /// For each step in turn: the marks of its repetition levels, definition levels and values, of those that it has.
    pub marks: Vec<Mark>,
    pub checkpoints: Option<Checkpoints>,
    /// For each step, the lengths of its PLAIN byte arrays. Empty unless the page has checkpoints.
    pub lengths: Vec<Extent>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) enum Storage {
    #[default]
    Uncompressed,
    Snappy(Vec<Cut>),
    /// Any other codec: the library decodes the page as a whole.
    Whole,
    /// The library decodes the stream from its start, and only as far as needed.
    Zstd,
}

/// A boundary between two elements of a Snappy stream, at its offsets in the page's stored and plain bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cut {
    pub stored: u32,
    pub plain: u32,
    /// How many bytes before it are one literal, and so are stored as they are.
    pub literal: u32,
    /// Whether decoding can start here: no later element refers to earlier bytes.
    pub is_restart: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) enum Coding {
    #[default]
    Plain,
    /// Runs of numbers of this many bits: dictionary codes, or booleans.
    Runs(u8),
    /// PLAIN byte arrays that all have this length.
    SameLength(u32),
    /// BYTE_STREAM_SPLIT, with this many values in the page. The mark is for the stream of first bytes.
    Split(u32),
    /// DELTA_BINARY_PACKED.
    Deltas(DeltaLayout),
    /// DELTA_LENGTH_BYTE_ARRAY. It has two marks: for the lengths, and for the bytes.
    DeltaLengths(DeltaLayout),
    /// DELTA_BYTE_ARRAY. It has three marks: for the lengths of the prefixes and of the suffixes, and for the suffixes.
    DeltaStrings {
        layouts: [DeltaLayout; 2],
        /// For each step, the bytes that its first value shares with the one before.
        first_prefixes: Vec<Vec<u8>>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct DeltaLayout {
    pub miniblocks: u32,
    pub miniblock_values: u32,
}

/// Some consecutive rows, which can be decoded without those before them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Step {
    /// Counted from the page's first row.
    pub end_row: u32,
    /// The number of repetition levels, or zero if the column has none.
    pub levels: u32,
}

/// The plain bytes that a step needs of one stream, and how to start decoding them.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub start: u32,
    pub length: u32,
    /// How many of the numbers that the bytes give belong to earlier steps.
    pub skip: u32,
    /// The run that the bytes start within, or the number from which their deltas count.
    pub state: i64,
}

impl Mark {
    pub fn over(range: Range<usize>) -> Self {
        Self { start: range.start as u32, length: range.len() as u32, ..Self::default() }
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

impl Coding {
    /// The number of marks that a step has for its values.
    pub fn streams(&self) -> usize {
        match self {
            Self::DeltaLengths(_) => 2,
            Self::DeltaStrings { .. } => 3,
            _ => 1,
        }
    }
}

/// How a column's PLAIN values are laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    Bit,
    Bytes(usize),
    /// Four bytes of length, and then that many bytes.
    Prefixed,
}

/// What must be known of a leaf column to find its values.
#[derive(Debug, Clone, Copy)]
pub(super) struct Leaf {
    pub width: Width,
    pub max_repetition: u8,
    pub max_definition: u8,
}

impl Leaf {
    pub fn of(column: &ColumnDescriptor) -> Option<Self> {
        let width = match column.physical_type() {
            Type::BOOLEAN => Width::Bit,
            Type::INT32 | Type::FLOAT => Width::Bytes(4),
            Type::INT64 | Type::DOUBLE => Width::Bytes(8),
            Type::INT96 => Width::Bytes(12),
            Type::FIXED_LEN_BYTE_ARRAY => {
                Width::Bytes(column.type_length().try_into().ok().filter(|bytes| *bytes > 0)?)
            }
            Type::BYTE_ARRAY => Width::Prefixed,
        };
        let (max_repetition, max_definition) = (column.max_rep_level(), column.max_def_level());
        Some(Self {
            width,
            max_repetition: max_repetition.try_into().ok()?,
            max_definition: max_definition.try_into().ok()?,
        })
    }

    /// The same values as a dictionary page holds them, with no levels.
    pub fn in_dictionary(self) -> Self {
        Self { max_repetition: 0, max_definition: 0, ..self }
    }
}

/// Where the length-prefixed value that begins at `start` ends.
#[inline]
pub(super) fn prefixed_end(bytes: &[u8], start: usize) -> Option<usize> {
    let length = u32::from_le_bytes(*bytes.get(start..)?.first_chunk()?);
    Some(start + 4 + length as usize).filter(|end| *end <= bytes.len())
}

impl PageMap {
    pub fn rows(&self) -> usize {
        self.steps.last().map_or(0, |step| step.end_row as usize)
    }

    /// The offsets in the chunk of the page's stored bytes, without its header.
    pub fn body(&self) -> Range<u64> {
        let start = u64::from(self.offset) + u64::from(self.header_length);
        start..start + u64::from(self.stored_length)
    }

    /// The number of marks that a step has for its levels.
    pub fn level_streams(&self, leaf: Leaf) -> usize {
        usize::from(leaf.max_repetition > 0) + usize::from(self.has_definition)
    }

    pub fn marks_of(&self, step: usize, leaf: Leaf) -> Option<&[Mark]> {
        let streams = self.level_streams(leaf) + self.coding.streams();
        self.marks.get(step * streams..(step + 1) * streams)
    }

    /// The bytes of each value, if they all have as many and lie one after another.
    pub fn value_width(&self, leaf: Leaf) -> Option<usize> {
        match (&self.coding, leaf.width) {
            (Coding::Plain, Width::Bytes(width)) => Some(width),
            (Coding::SameLength(length), Width::Prefixed) => Some(4 + *length as usize),
            _ => None,
        }
    }

    /// Whether a row's value is read alone, and not with the rest of its step.
    pub fn reads_single_values(&self, leaf: Leaf) -> bool {
        self.value_width(leaf).is_some()
            || !self.lengths.is_empty()
            || matches!(self.coding, Coding::Split(_) | Coding::DeltaLengths(_) | Coding::DeltaStrings { .. })
    }

    /// Whether the library can decode a small part of the page.
    pub fn has_short_windows(&self) -> bool {
        matches!(self.storage, Storage::Uncompressed | Storage::Snappy(_))
    }
}
