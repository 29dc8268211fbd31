//! Builds the seek map of a data file, within a budget that is a fraction of the file's size.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;
use object_store::ObjectStore;

use super::map::{ChunkId, ChunkMap, SeekMap, Width};
use super::map_chunk::map_chunk;
use crate::batch::SharedMemory;
use crate::table::{ContentHasher, DataFile, Listing, PinnedStore, read_footer};

/// A map may take one byte for this many bytes of its data file.
const DATA_BYTES_PER_BYTE: u64 = 201;
/// The most stored bytes that mapping holds at once. A larger column chunk is left out.
const MAX_CHUNK_BYTES: u64 = 256 << 20;
const BYTES_PER_READ: u64 = 16 << 20;

/// A column chunk that may be worth mapping.
struct Unmapped<'a> {
    id: ChunkId,
    rows: usize,
    metadata: &'a ColumnChunkMetaData,
    stored: Range<u64>,
}

struct Mapped {
    id: ChunkId,
    chunk_bytes: u64,
    map: ChunkMap,
    /// What the map and its place take in the seek map's file.
    map_bytes: u64,
}

impl SeekMap {
    /// Builds the map of `file`. Given a `hasher`, it reads through that, so that the file is read only once.
    pub async fn build(
        listing: &Arc<Listing>,
        file: &DataFile,
        hasher: Option<&mut ContentHasher<'_>>,
        memory: &SharedMemory,
    ) -> Result<Self> {
        const FILE_HEADER_BYTES: u64 = 16;
        let mut chunks = map_chunks(listing, file, hasher, memory).await?;
        // If over budget, drop the chunks whose maps cover the fewest bytes for their size.
        chunks.sort_by_key(|chunk| std::cmp::Reverse(chunk.chunk_bytes / chunk.map_bytes));
        let mut room = (file.meta.size / DATA_BYTES_PER_BYTE).saturating_sub(FILE_HEADER_BYTES);
        chunks.retain(|chunk| room.checked_sub(chunk.map_bytes).map(|left| room = left).is_some());
        Ok(Self(chunks.into_iter().map(|chunk| (chunk.id, chunk.map)).collect()))
    }
}

/// Maps each column chunk that can be read through a map.
async fn map_chunks(
    listing: &Arc<Listing>,
    file: &DataFile,
    mut hasher: Option<&mut ContentHasher<'_>>,
    memory: &SharedMemory,
) -> Result<Vec<Mapped>> {
    const CHUNK_ID_BYTES: u64 = 6;
    let footer = read_footer(listing, file).await?.metadata;
    let store = PinnedStore::new(listing.clone());
    let mut unmapped = Vec::new();
    for (row_group, group) in (0..).zip(footer.row_groups()) {
        for (leaf, metadata) in (0..).zip(group.columns()).filter(|(_, chunk)| may_be_seekable(chunk)) {
            let id = ChunkId { row_group, leaf };
            let stored = stored_range(metadata).filter(|range| range.end <= file.meta.size && !range.is_empty());
            unmapped.extend(stored.map(|stored| Unmapped { id, rows: group.num_rows() as usize, metadata, stored }));
        }
    }
    let mut mapped = Vec::new();
    let reads = unmapped.chunk_by(|a, b| a.stored.start / BYTES_PER_READ == b.stored.start / BYTES_PER_READ);
    for chunks in reads.collect_vec() {
        let ranges = chunks.iter().map(|chunk| chunk.stored.clone()).collect_vec();
        let span = ranges.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let _held = memory.take((span.end - span.start) as usize).await;
        let fetched = match &mut hasher {
            Some(hasher) => {
                let whole = hasher.read(span.clone()).await?;
                let within = |offset: u64| ((offset - span.start) as usize).min(whole.len());
                ranges.iter().map(|range| whole.slice(within(range.start)..within(range.end))).collect()
            }
            None => store
                .get_ranges(&file.meta.location, &ranges)
                .await
                .map_err(|error| file.name_in_error(error.into()))?,
        };
        for (chunk, bytes) in chunks.iter().zip(fetched) {
            let chunk_bytes = bytes.len() as u64;
            if let Some(map) = map_chunk(chunk.metadata, chunk.rows, bytes) {
                let map_bytes =
                    postcard::to_allocvec(&map).map_or(u64::MAX, |bytes| bytes.len() as u64 + CHUNK_ID_BYTES);
                mapped.push(Mapped { id: chunk.id, chunk_bytes, map, map_bytes });
            }
        }
    }
    Ok(mapped)
}

fn may_be_seekable(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::*;
    let is_other = |encoding| {
        matches!(encoding, DELTA_BINARY_PACKED | DELTA_BYTE_ARRAY | DELTA_LENGTH_BYTE_ARRAY | BYTE_STREAM_SPLIT)
    };
    Width::of(chunk.column_descr()).is_some()
        && !chunk.encodings().any(is_other)
        && chunk.compressed_size() as u64 <= MAX_CHUNK_BYTES
}

/// Like `ColumnChunkMetaData::byte_range`, but gives `None` where that panics on a negative number.
pub(super) fn stored_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}
