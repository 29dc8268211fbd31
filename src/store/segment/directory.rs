//! A segment's list of blocks, and the search for the blocks that hold a range.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::{Buf, Bytes};
use datafusion::error::Result;

use super::decode::BlockDecoder;
use super::{Block, Key, key_bytes};
use crate::cache::{CacheKind, Cached};
use crate::error::{BoxedError, external};
use crate::key::{Bounds, KeyRange, Value};

/// The format's limit, which bounds what decoding a block allocates.
const MAX_BLOCK_ENTRIES: u32 = 65_536;

/// A bound's part is cut to this many bytes, or a directory of long keys would be as large as its blocks.
const MAX_BOUND_BYTES: usize = 1024;

pub(super) fn lower_bound(key: &Key) -> Key {
    shorten_key(key, |prefix| Some(prefix.to_vec()))
}

pub(super) fn upper_bound(key: &Key) -> Key {
    shorten_key(key, |prefix| {
        let last = prefix.iter().rposition(|byte| *byte < u8::MAX)?;
        Some([&prefix[..last], &[prefix[last] + 1]].concat())
    })
}

/// Replaces the first long part of `key` with `bound` of its prefix, and later parts with NULL. Keys with the same
/// prefix get the same bound, so bounds ascend as keys do.
fn shorten_key(key: &Key, bound: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Key {
    let long = key.iter().enumerate().find_map(|(position, part)| match part {
        Value::Bytes(bytes) => Some((position, bytes.get(..MAX_BOUND_BYTES)?)),
        _ => None,
    });
    let Some((position, bound)) = long.and_then(|(position, prefix)| Some((position, bound(prefix)?))) else {
        return key.clone();
    };
    let parts = key[..position].iter().cloned().chain([Value::bytes(bound)]);
    parts.chain(std::iter::repeat(Value::Null)).take(key.len()).collect()
}

#[derive(Debug)]
pub(crate) struct Directory {
    pub blocks: Vec<Block>,
    pub(super) decoder: BlockDecoder,
}

/// A block, and which of a lookup's ranges reach into it.
#[derive(Debug, Clone)]
pub(crate) struct BlockRead {
    pub block: usize,
    pub ranges: Range<usize>,
}

impl Cached for Directory {
    const CACHE_KIND: CacheKind = CacheKind::IndexDirectories;

    fn bytes(&self) -> usize {
        let block_bytes = |block: &Block| {
            size_of::<Block>() + key_bytes(&block.first) + key_bytes(&block.last) + 4 * block.chunks.len() + 64
        };
        4096 + self.blocks.iter().map(block_bytes).sum::<usize>()
    }
}

impl Directory {
    /// Encodes a directory. `schema` is a Parquet file with the entries' schema and no rows.
    pub(super) fn encode(schema: &[u8], blocks: &[Block]) -> Result<Vec<u8>> {
        let mut bytes = [&(schema.len() as u32).to_le_bytes(), schema].concat();
        serde_json::to_writer(&mut bytes, blocks).map_err(external)?;
        Ok(bytes)
    }

    pub(super) fn decode(mut bytes: Bytes, key_parts: usize) -> Result<Self, BoxedError> {
        let schema_length = bytes.try_get_u32_le()? as usize;
        let blocks: Vec<Block> =
            serde_json::from_slice(bytes.get(schema_length..).ok_or("its directory is cut short")?)?;
        if blocks.iter().any(|block| block.first.len() != key_parts || block.last.len() != key_parts) {
            return Err("its keys are not this index's".into());
        }
        if blocks.iter().any(|block| !(1..=MAX_BLOCK_ENTRIES).contains(&block.entries)) {
            return Err("a block has an impossible number of entries".into());
        }
        Ok(Self { blocks, decoder: BlockDecoder::try_new(bytes.slice(..schema_length))? })
    }

    /// The blocks that can hold keys in the ascending `ranges`, in order.
    pub fn search(&self, ranges: &[KeyRange]) -> Vec<BlockRead> {
        let mut reads: Vec<BlockRead> = Vec::new();
        for (position, range) in ranges.iter().enumerate() {
            let start = self.blocks.partition_point(|block| range.locate_key(&block.last) == Ordering::Less);
            let is_reached = |block: &usize| range.locate_key(&self.blocks[*block].first) != Ordering::Greater;
            for block in (start..self.blocks.len()).take_while(is_reached) {
                match reads.last_mut() {
                    Some(read) if read.block == block => read.ranges.end = position + 1,
                    _ => reads.push(BlockRead { block, ranges: position..position + 1 }),
                }
            }
        }
        reads
    }

    /// How many of `reads` fit in about `bytes` once decoded. The result is at least 1.
    pub fn count_within<'a>(&self, reads: impl Iterator<Item = &'a BlockRead>, bytes: usize) -> usize {
        const EXPANSION: usize = 4;
        let mut total = 0_usize;
        let fits = |read: &&BlockRead| {
            let block = &self.blocks[read.block];
            total = total
                .saturating_add(block.wide_bytes.unwrap_or(EXPANSION.saturating_mul(block.extent.length as usize)));
            total <= bytes
        };
        reads.take_while(fits).count().max(1)
    }

    /// Estimates how many entries share the first `parts` of their keys, among the first `count` entries of `reads` and
    /// their ties. A key that fills whole blocks counts in full, however short the runs beside it.
    pub fn run_length(&self, reads: &[BlockRead], parts: usize, count: f64) -> f64 {
        let (mut entries, mut runs) = (0.0, 1.0);
        let (mut in_whole_blocks, mut longest) = (0.0, 0.0_f64);
        for block in reads.iter().map(|read| &self.blocks[read.block]) {
            let distinct = block.distinct.get(parts - 1).or(block.distinct.last()).map_or(1, |count| (*count).max(1));
            entries += f64::from(block.entries);
            runs += f64::from(distinct - 1);
            in_whole_blocks = if distinct == 1 { in_whole_blocks + f64::from(block.entries) } else { 0.0 };
            longest = longest.max(in_whole_blocks);
            if entries >= count && distinct > 1 {
                break;
            }
        }
        longest.max(entries / runs)
    }

    /// Estimates how many entries of a block lie in its ranges.
    pub fn estimate(&self, read: &BlockRead, ranges: &[KeyRange]) -> f64 {
        let block = &self.blocks[read.block];
        let share: f64 = ranges[read.ranges.clone()].iter().map(|range| block.fraction_in(range)).sum();
        share.min(1.0) * f64::from(block.entries)
    }
}

impl Block {
    fn fraction_in(&self, range: &KeyRange) -> f64 {
        if range.locate_key(&self.first).is_eq() && range.locate_key(&self.last).is_eq() {
            return 1.0;
        }
        let part = range.prefix.len();
        let distinct = part.checked_sub(1).and_then(|last| self.distinct.get(last).or(self.distinct.last()));
        let with_prefix = 1.0 / f64::from(distinct.copied().unwrap_or(1).max(1));
        let Some(Bounds { start, end }) = &range.bounds else {
            return with_prefix;
        };
        let place = |value| interpolate(value, &self.first[part], &self.last[part]);
        let within = (self.first[..part] == self.last[..part])
            .then(|| Some(end.as_ref().map_or(Some(1.0), place)? - place(start)?));
        with_prefix * within.flatten().unwrap_or(0.5)
    }
}

/// Where `value` lies from `first` (0) to `last` (1), if the keys between are evenly spread.
fn interpolate(value: &Value, first: &Value, last: &Value) -> Option<f64> {
    if value <= first || value > last {
        return Some(if value > last { 1.0 } else { 0.0 });
    }
    let (offset, span) = match (value, first, last) {
        (Value::Int(value), Value::Int(first), Value::Int(last)) => {
            (value.checked_sub(*first)?.to_i128()?, last.checked_sub(*first)?.to_i128()?)
        }
        (Value::Bytes(value), Value::Bytes(first), Value::Bytes(last)) => {
            let shared = first.iter().zip(last.iter()).take_while(|(a, b)| a == b).count();
            let number = |bytes: &[u8]| {
                (shared..shared + 8).fold(0, |number, at| number << 8 | i128::from(bytes.get(at).copied().unwrap_or(0)))
            };
            (number(value) - number(first), number(last) - number(first))
        }
        _ => return None,
    };
    Some(offset as f64 / (span as f64 + 1.0))
}
