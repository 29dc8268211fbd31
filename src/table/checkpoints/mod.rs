//! Checkpoints: reading a few bytes of a zstd, Snappy or LZ4 stream without decoding what comes before them.
//!
//! All three codecs write *sequences*: some literal bytes, and then a *match*, which repeats earlier output. A
//! checkpoint is the decoder's state at one sequence, so the *group* of sequences up to the next checkpoint can be
//! decoded by itself. A read decodes the group that covers its bytes, and follows each match back until it ends in
//! literals. A match may repeat another match, thousands deep, so the bytes that many such chains pass through are kept
//! as they are. Those are the *anchors*.
//!
//! A stream is divided into *blocks*. Each has a record of its checkpoints and anchors, which is read when needed.
//!
//! A function here gives `None` for bytes that it does not understand. The codec's library then decodes the page.

mod anchors;
mod block;
mod build;
mod check;
mod lz4;
mod packed;
mod parse;
mod read;
mod record;
mod sequence;
mod snappy;
mod source;
#[cfg(test)]
pub(super) mod tests;
mod zstd;

use serde::{Deserialize, Serialize};

pub(super) use build::{CheckpointWriter, Scratch};
pub(super) use packed::Packed;
pub(super) use parse::{Batch, Codec, Parser};
pub(super) use read::CheckpointReader;
pub(super) use record::{push_number, split_number};
use sequence::Sequence;
pub(super) use source::{Extent, ReadAt, read_cost};

/// Where to find the checkpoints of one compressed stream.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Checkpoints {
    blocks: Vec<BlockEntry>,
    /// The estimated nanoseconds of reading one value, and of reading another from the same blocks.
    first_cost: u32,
    next_cost: u32,
    /// The same for the library's decoding the whole stream.
    pub stream_cost: u32,
}

/// A block, which starts where the one before it ends.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct BlockEntry {
    plain_end: u32,
    stored_end: u32,
    record: Extent,
}

impl Checkpoints {
    /// The estimated nanoseconds of `reads` scattered reads. No block is opened twice for them.
    pub fn cost_of(&self, reads: usize) -> u32 {
        /// Reading a block's record, and building its tables.
        const BLOCK_COST: usize = 5_000;
        let stored = self.blocks.last().map_or(0, |block| block.stored_end as usize);
        let opening = reads * self.first_cost.saturating_sub(self.next_cost) as usize;
        let cost = opening.min(self.blocks.len() * BLOCK_COST + read_cost(stored)) + reads * self.next_cost as usize;
        cost.try_into().unwrap_or(u32::MAX)
    }
}
