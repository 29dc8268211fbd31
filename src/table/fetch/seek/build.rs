//! Builds the seek map of a data file, within a budget that is a fraction of the file's size.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;
use object_store::ObjectStore;

use super::budget::{Budget, max_directory_bytes, max_map_bytes, need};
use super::directory::{ChunkId, SeekMap};
use super::map_chunk::{ChunkMapper, MapContent, MappedChunk};
use crate::batch::SharedMemory;
use crate::table::{ContentHasher, DataFile, Listing, PinnedStore, read_footer};

/// The bytes of a map's file that belong to no chunk, at most.
const FILE_OVERHEAD: u64 = 32;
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
    chunk: MappedChunk,
    /// What the chunk takes in the map's directory.
    directory_bytes: u64,
}

impl SeekMap {
    /// Builds the map of `file`. Given a `hasher`, it reads through that, so that the file is read only once.
    pub async fn build(
        listing: &Arc<Listing>,
        file: &DataFile,
        content: MapContent,
        hasher: Option<&mut ContentHasher<'_>>,
        memory: &SharedMemory,
    ) -> Result<Self> {
        let mut chunks = map_chunks(listing, file, content, hasher, memory).await?;
        keep_within_budget(&mut chunks, file.meta.size);
        Ok(Self::of(chunks.into_iter().map(|mapped| (mapped.id, mapped.chunk.map, mapped.chunk.records))))
    }
}

/// Only tiny pages take a map over its budget. The chunks whose maps cover the fewest bytes for their size are dropped,
/// and then the smallest records.
fn keep_within_budget(chunks: &mut Vec<Mapped>, data_bytes: u64) {
    let fits = |bytes: u64, room: &mut u64| room.checked_sub(bytes).map(|left| *room = left).is_some();
    chunks.sort_by_key(|mapped| Reverse(mapped.chunk_bytes / mapped.directory_bytes));
    let mut room = max_directory_bytes(data_bytes).saturating_sub(FILE_OVERHEAD);
    chunks.retain(|mapped| fits(mapped.directory_bytes, &mut room));

    room += max_map_bytes(data_bytes) - max_directory_bytes(data_bytes);
    chunks.sort_by_key(|mapped| Reverse(mapped.chunk.records.len()));
    for Mapped { chunk, .. } in chunks {
        if !fits(chunk.records.len() as u64, &mut room) {
            chunk.records.clear();
            for page in chunk.map.dictionary.iter_mut().chain(&mut chunk.map.pages) {
                (page.checkpoints, page.lengths) = (None, Vec::new());
            }
        }
    }
}

/// Maps each column chunk that can be read through a map.
async fn map_chunks(
    listing: &Arc<Listing>,
    file: &DataFile,
    content: MapContent,
    mut hasher: Option<&mut ContentHasher<'_>>,
    memory: &SharedMemory,
) -> Result<Vec<Mapped>> {
    /// A chunk's id, the offset of its records, and the length of its map.
    const CHUNK_OVERHEAD: u64 = 14;
    /// The records are held until the map is written, and several files are mapped at once.
    const MEMORY_SHARES: usize = 16;
    let footer = read_footer(listing, file).await?.metadata;
    let store = PinnedStore::new(listing.clone());
    let mut unmapped = Vec::new();
    for (row_group, group) in (0..).zip(footer.row_groups()) {
        for (leaf, metadata) in
            (0..).zip(group.columns()).filter(|(_, chunk)| chunk.compressed_size() as u64 <= MAX_CHUNK_BYTES)
        {
            let id = ChunkId { row_group, leaf };
            let stored = stored_range(metadata).filter(|range| range.end <= file.meta.size && !range.is_empty());
            unmapped.extend(stored.map(|stored| Unmapped { id, rows: group.num_rows() as usize, metadata, stored }));
        }
    }
    let need_of =
        |chunk: &Unmapped| need(chunk.stored.end - chunk.stored.start, chunk.metadata.uncompressed_size() as u64);
    let budget =
        Budget::new(file.meta.size, (memory.bytes() / MEMORY_SHARES) as u64, unmapped.iter().map(need_of).sum());
    let mut mapper = ChunkMapper::new(content, budget);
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
            if let Some(own) = mapper.map(chunk.metadata, chunk.rows, &bytes) {
                let directory_bytes =
                    postcard::to_allocvec(&own.map).map_or(u64::MAX, |bytes| bytes.len() as u64 + CHUNK_OVERHEAD);
                mapped.push(Mapped { id: chunk.id, chunk_bytes: bytes.len() as u64, chunk: own, directory_bytes });
            }
        }
    }
    Ok(mapped)
}

/// Like `ColumnChunkMetaData::byte_range`, but gives `None` where that panics on a negative number.
pub(super) fn stored_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}
