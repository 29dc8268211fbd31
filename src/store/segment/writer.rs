//! Streaming sorted entries into one segment.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::partition;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowWriter;

use super::directory::{Directory, lower_bound, upper_bound};
use super::encode::BlockEncoder;
use super::sink::{Destination, Sink};
use super::{Block, Extent, Key, Segment};
use crate::batch::row_widths;
use crate::definition::BoundIndex;
use crate::key::Value;

/// The most entries in a block. A lookup decodes a whole block, so blocks are small.
pub(crate) const BLOCK_ENTRIES: usize = 1024;
/// A block of wide entries ends once it has this many bytes, as they are in memory.
const BLOCK_BYTES: usize = 256 << 10;
/// The byte limit for a block of postings, which is lower because a search reads the blocks of several tokens.
pub(crate) const POSTINGS_BLOCK_BYTES: usize = 32 << 10;
/// The number of leading key parts whose distinct values are counted.
const COUNTED_PARTS: usize = 3;

pub(crate) struct SegmentWriter {
    pub group: u32,
    key_parts: usize,
    block_bytes: usize,
    /// Encodes into memory, which is drained to `sink` after each block.
    encoder: BlockEncoder<Vec<u8>>,
    sink: Sink,
    uploaded: u64,
    whole_checksum: crc32fast::Hasher,
    empty_file: Vec<u8>,
    blocks: Vec<Block>,
    open: Option<OpenBlock>,
    /// The segment's first and last keys so far, not shortened.
    ends: Option<[Key; 2]>,
}

struct OpenBlock {
    parts: Vec<RecordBatch>,
    entries: usize,
    first: Key,
    last: Key,
    distinct: Vec<u32>,
    bytes: usize,
}

impl SegmentWriter {
    pub async fn try_new(destination: &Destination, index: &BoundIndex, group: u32) -> Result<Self> {
        let schema = &index.entry_schema;
        let mut writer = Self {
            sink: Sink::open(destination),
            group,
            key_parts: index.key_types.len(),
            block_bytes: if index.definition.has_postings() { POSTINGS_BLOCK_BYTES } else { BLOCK_BYTES },
            encoder: BlockEncoder::try_new(Vec::new(), index)?,
            uploaded: 0,
            whole_checksum: Default::default(),
            empty_file: ArrowWriter::try_new(Vec::new(), schema.clone(), None)?.into_inner()?,
            blocks: Vec::new(),
            open: None,
            ends: None,
        };
        // Sends the magic number, so that the next bytes are the first block's alone.
        writer.drain().await?;
        Ok(writer)
    }

    /// Appends entries that sort at or after those before them.
    pub async fn write(&mut self, entries: &RecordBatch) -> Result<()> {
        let widths = row_widths(entries);
        let mut done = 0;
        while done < entries.num_rows() {
            let room = BLOCK_ENTRIES - self.open.as_ref().map_or(0, |open| open.entries);
            let mut bytes = self.open.as_ref().map_or(0, |open| open.bytes);
            let mut rows = 0;
            while rows < room
                && bytes < self.block_bytes
                && let Some(width) = widths.get(done + rows)
            {
                bytes += width;
                rows += 1;
            }
            let step = entries.slice(done, rows);
            done += rows;
            self.add_to_block(step, bytes)?;
            if rows == room || bytes >= self.block_bytes {
                self.end_block().await?;
            }
        }
        Ok(())
    }

    fn add_to_block(&mut self, entries: RecordBatch, bytes: usize) -> Result<()> {
        let keys = &entries.columns()[..self.key_parts];
        let key_at = |row| keys.iter().map(|column| Value::at(column, row).into_owned()).collect::<Key>();
        let first = key_at(0);
        let open = self.open.get_or_insert_with(|| OpenBlock {
            parts: Vec::new(),
            entries: 0,
            first: first.clone(),
            last: first.clone(),
            distinct: vec![1; keys.len().min(COUNTED_PARTS)],
            bytes: 0,
        });
        open.bytes = bytes;
        for (part, distinct) in open.distinct.iter_mut().enumerate() {
            *distinct += partition(&keys[..=part])?.len() as u32 - u32::from(open.last[..=part] == first[..=part]);
        }
        open.last = key_at(entries.num_rows() - 1);
        open.entries += entries.num_rows();
        open.parts.push(entries);
        Ok(())
    }

    async fn end_block(&mut self) -> Result<()> {
        let Some(OpenBlock { parts, first, last, distinct, bytes, .. }) = self.open.take() else {
            return Ok(());
        };
        let row_group = self.encoder.write_block(&parts)?;
        let extent = self.drain().await?;
        if row_group.compressed_size() as u64 != extent.length {
            return internal_err!("the Parquet writer put other bytes between a block's column chunks");
        }
        self.blocks.push(Block {
            extent,
            entries: row_group.num_rows() as u32,
            chunks: row_group.columns().iter().map(|chunk| chunk.compressed_size() as u32).collect(),
            first: lower_bound(&first),
            last: upper_bound(&last),
            distinct,
            wide_bytes: Some(bytes).filter(|bytes| *bytes > BLOCK_BYTES / 4),
        });
        self.ends = Some([self.ends.take().map_or(first, |[first, _]| first), last]);
        Ok(())
    }

    /// Uploads what has been encoded since the last call.
    async fn drain(&mut self) -> Result<Extent> {
        self.encoder.file.flush()?;
        let bytes = std::mem::take(self.encoder.file.inner_mut());
        let extent = Extent::of(&bytes, self.uploaded);
        self.uploaded = extent.end();
        self.whole_checksum.update(&bytes);
        self.sink.write(&bytes).await?;
        Ok(extent)
    }

    pub async fn finish(mut self) -> Result<Segment> {
        self.end_block().await?;
        self.encoder.file.write_all(&Directory::encode(&self.empty_file, &self.blocks)?)?;
        let directory = self.drain().await?;
        self.encoder.file.finish()?;
        self.drain().await?;
        let Some([first, last]) = self.ends else {
            return internal_err!("a segment was opened for no entries");
        };
        let (name, memory) = self.sink.finish().await?;
        Ok(Segment {
            name,
            group: if memory.is_some() { Segment::ALL_GROUPS } else { self.group },
            memory,
            entries: self.blocks.iter().map(|block| u64::from(block.entries)).sum(),
            first,
            last,
            whole: Extent { offset: 0, length: self.uploaded, checksum: self.whole_checksum.finalize() },
            directory,
        })
    }
}

/// The size of the blocks that the sorted `entries` would make.
pub(crate) fn encoded_bytes(entries: &RecordBatch, index: &BoundIndex) -> Result<u64> {
    let mut encoder = BlockEncoder::try_new(std::io::sink(), index)?;
    let block_bytes = |start| {
        let block = entries.slice(start, BLOCK_ENTRIES.min(entries.num_rows() - start));
        Ok(encoder.write_block(&[block])?.compressed_size() as u64)
    };
    (0..entries.num_rows()).step_by(BLOCK_ENTRIES).map(block_bytes).sum()
}
