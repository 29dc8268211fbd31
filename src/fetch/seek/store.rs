//! A seek map's file: naming, making and reading it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;
use object_store::ObjectStore;
use twox_hash::XxHash64;

use super::map::{ChunkMap, SeekMap, Width};
use super::survey::map_chunk;
use crate::batch::SharedMemory;
use crate::folder::{FileKind, IndexFolder, RandomName, damaged};
use crate::lineage::SourceFile;
use crate::source::{DataFile, Listing, PinnedStore, read_footer};

const MAGIC: &[u8; 4] = b"DFS1";
/// The stock reader decodes a file smaller than this in no more time than it takes to fetch its map.
const SMALLEST_MAPPED_FILE: u64 = 64 << 10;
/// A map takes at most a byte for this many of its file's.
const DATA_BYTES_PER_BYTE: u64 = 201;
/// The most stored bytes that mapping holds at once. A larger column chunk is left out.
const LARGEST_CHUNK: u64 = 256 << 20;
const BYTES_PER_READ: u64 = 16 << 20;

pub(crate) fn is_worth_mapping(file: &SourceFile) -> bool {
    file.identity.size >= SMALLEST_MAPPED_FILE
}

/// By the file's identity and never its id, which a lost log can repeat (rule 4).
pub(crate) fn seek_map_name(file: &SourceFile) -> RandomName {
    let identity = &file.identity;
    let text = format!(
        "{}\n{}\n{}.{:09}\n{}\n{}",
        identity.path,
        identity.size,
        identity.modified.timestamp(),
        identity.modified.timestamp_subsec_nanos(),
        identity.etag.as_deref().unwrap_or_default(),
        file.footer_checksum
    );
    let hash = |seed| u128::from(XxHash64::oneshot(seed, text.as_bytes()));
    RandomName::from(hash(0) << 64 | hash(1))
}

/// The name takes part, so that one file's map cannot pass for another's.
fn checksum(name: &RandomName, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_str().as_bytes());
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

/// Fails as `Damaged` if the map is corrupt or missing.
pub(crate) async fn read_seek_map(folder: &IndexFolder, file: &SourceFile) -> Result<SeekMap> {
    let name = seek_map_name(file);
    let path = folder.file(FileKind::SeekMap, &name);
    let bytes = folder.get(&path).await?;
    let stored = bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk());
    match stored.filter(|(stored, body)| **stored == checksum(&name, body)) {
        Some((_, body)) => postcard::from_bytes(body).map_err(|error| damaged(&path, error)),
        None => Err(damaged(&path, "its checksum does not match")),
    }
}

/// Maps `file`, which the lineage knows as `source`.
pub(crate) async fn write_seek_map(
    folder: &IndexFolder,
    listing: &Arc<Listing>,
    file: &DataFile,
    source: &SourceFile,
    memory: &SharedMemory,
) -> Result<()> {
    let mut chunks = map_chunks(listing, file, memory).await?;
    let size_of = |chunk: &ChunkMap| postcard::to_allocvec(chunk).map_or(u64::MAX, |bytes| bytes.len() as u64 + 6);
    // Over budget, the chunks go whose maps cover the fewest bytes for their size.
    chunks.sort_by_cached_key(|(_, stored, chunk)| std::cmp::Reverse(stored / size_of(chunk)));
    let mut room = (file.meta.size / DATA_BYTES_PER_BYTE).saturating_sub(16);
    chunks.retain(|(_, _, chunk)| room.checked_sub(size_of(chunk)).map(|left| room = left).is_some());

    let map = SeekMap(chunks.into_iter().map(|(place, _, chunk)| (place, chunk)).collect());
    let body = postcard::to_allocvec(&map).map_err(|error| DataFusionError::External(error.to_string().into()))?;
    let name = seek_map_name(source);
    let bytes = [MAGIC, &checksum(&name, &body), body.as_slice()].concat();
    folder.put(&folder.file(FileKind::SeekMap, &name), bytes.into()).await
}

/// The place, stored size and map of each column chunk that the fast path can read.
async fn map_chunks(
    listing: &Arc<Listing>,
    file: &DataFile,
    memory: &SharedMemory,
) -> Result<Vec<((u32, u32), u64, ChunkMap)>> {
    let (metadata, _) = read_footer(listing, file).await?;
    let store = PinnedStore::new(listing.clone(), Vec::new());
    let mut wanted = Vec::new();
    for (group, row_group) in (0..).zip(metadata.row_groups()) {
        for (leaf, chunk) in (0..).zip(row_group.columns()).filter(|(_, chunk)| may_be_seekable(chunk)) {
            let range = stored_range(chunk).filter(|range| range.end <= file.meta.size && !range.is_empty());
            wanted.extend(range.map(|range| ((group, leaf), row_group.num_rows() as usize, chunk, range)));
        }
    }
    let mut mapped = Vec::new();
    for batch in wanted.chunk_by(|a, b| a.3.start / BYTES_PER_READ == b.3.start / BYTES_PER_READ).collect_vec() {
        let ranges = batch.iter().map(|(.., range)| range.clone()).collect_vec();
        let _held = memory.take(ranges.iter().map(|range| (range.end - range.start) as usize).sum()).await;
        let fetched = store.get_ranges(&file.meta.location, &ranges).await.map_err(|error| file.blame(error.into()))?;
        for ((place, rows, chunk, _), bytes) in batch.iter().zip(fetched) {
            let stored = bytes.len() as u64;
            mapped.extend(map_chunk(chunk, *rows, bytes).map(|map| (*place, stored, map)));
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
        && chunk.compressed_size() as u64 <= LARGEST_CHUNK
}

/// `ColumnChunkMetaData::byte_range`, which panics on a negative number.
pub(super) fn stored_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}
