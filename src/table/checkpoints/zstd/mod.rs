//! The parts of a zstd decoder (RFC 8878) that must be able to start in the middle of a block.
//!
//! `zrip-core` parses the headers and builds the entropy tables. Its own decoders start only at a block's start.

mod bits;
mod frame;
mod literals;
mod sequences;

pub(super) use frame::{Frame, MAX_BLOCK_BYTES, StoredLiterals};
pub(super) use literals::HuffmanTable;
pub(super) use sequences::{Coded, RepeatOffsets, SequenceDecoder, SequenceTables, TableDescription};
