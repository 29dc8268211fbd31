//! The header of a block's record. Its lists, anchors and distances lie in the record's body.

use serde::{Deserialize, Serialize};

use super::packed::Packed;
use super::zstd::TableDescription;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub sequences: SequenceCoding,
    pub literals: LiteralCoding,
    /// The bytes of output in each group but the last.
    pub group_length: u32,
    pub groups: Groups,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum SequenceCoding {
    /// The tables are copied, since the block may have taken them over from an earlier one.
    Zstd {
        tables: [TableDescription; 3],
        last_match_end: u32,
    },
    Snappy,
    Lz4,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum LiteralCoding {
    /// The literals lie in the block's stored bytes, from this offset on.
    Raw(u32),
    Repeated(u8),
    Huffman(HuffmanMarks),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct HuffmanMarks {
    pub description: Vec<u8>,
    /// The literals in each stream but the last.
    pub stream_length: u32,
    /// The literals from one mark to the next.
    pub stride: u32,
    /// For each stream, the bit position of each mark.
    pub streams: Vec<Packed>,
}

/// The checkpoints, as a list for each field. A group's checkpoint is at the sequence that has its first byte.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Groups {
    /// How many bytes of that sequence come before the group.
    pub lead: Packed,
    /// This list has one more number: the position of the block's last sequence.
    pub position: Packed,
    /// Only for zstd: the sequence's first literal, and the decoder's states.
    pub literal_start: Packed,
    pub states: Packed,
    /// Where each group's notes start in the body, and then where the last one's end. First come the distances that its
    /// sequences repeat from before the checkpoint, which take `distance_bytes`. The rest are anchors, from last to
    /// first: the gap from the end of the group or the start of the later anchor, a length, and that many bytes.
    pub notes: Packed,
    pub distance_bytes: Packed,
}

/// Takes a varint from the start of `bytes`.
#[inline]
pub(crate) fn split_number(bytes: &mut &[u8]) -> Option<u32> {
    let (number, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(number)
}

pub(crate) fn push_number(number: usize, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(postcard::to_slice(&number, &mut [0; 10]).map_or(&[], |written| written));
}
