//! Maps a column chunk. The library decompresses each page once, and all else is worked out from that.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::budget::{Budget, need};
use super::check::SamplePages;
use super::column::SMALL_DICTIONARY;
use super::cuts::CutFinder;
use super::lengths::write_lengths;
use super::map::{ChunkMap, Coding, Leaf, PageMap, Storage};
use super::map_page::{SteppedPage, map_steps};
use crate::table::checkpoints::{Batch, CheckpointWriter, Checkpoints, Codec, Parser, Scratch};
use crate::table::read_pages;

/// The library decodes a shorter stream about as quickly as one record is read.
const MIN_SEEKABLE_BYTES: usize = 8 << 10;
const MIN_RECORD_BYTES: usize = 64;

/// What a map may hold besides positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MapContent {
    /// Checkpoints, and the numbers and prefixes from which delta encodings go on.
    Everything,
    /// No checkpoints, since only a local disk is read through them.
    NoCheckpoints,
    /// Nothing of any row's values, since some rows have been purged.
    NoValues,
}

/// Maps the chunks of one file.
pub(super) struct ChunkMapper {
    content: MapContent,
    budget: Budget,
    batch: Batch,
    scratch: Scratch,
}

pub(super) struct MappedChunk {
    pub map: ChunkMap,
    pub records: Vec<u8>,
}

impl ChunkMapper {
    pub fn new(content: MapContent, budget: Budget) -> Self {
        Self { content, budget, batch: Batch::default(), scratch: Scratch::default() }
    }

    /// Maps the chunk in `bytes`. `None` if it cannot be read through a map, or if that disagrees with the parquet crate.
    pub fn map(&mut self, chunk: &ColumnChunkMetaData, rows: usize, bytes: &Bytes) -> Option<MappedChunk> {
        let (column, codec) = (chunk.column_descr_ptr(), chunk.compression());
        let leaf = Leaf::of(&column)?;
        let pages_as = |codec| read_pages(Arc::new(bytes.clone()), 0..bytes.len(), column.clone(), codec).ok();
        let mut mapped = MappedChunk { map: ChunkMap::default(), records: Vec::new() };
        let mut samples = SamplePages::default();
        let (mut offset, mut end_row) = (0, 0_usize);
        // Read as uncompressed, a page is a slice of `bytes`, which shows where its header ends.
        for (stored, page) in pages_as(Compression::UNCOMPRESSED)?.zip(pages_as(codec)?) {
            let (stored, page) = (stored.ok()?, page.ok()?);
            let body = stored.buffer();
            let body_start =
                body.as_ptr().addr().checked_sub(bytes.as_ptr().addr()).filter(|start| *start <= bytes.len())?;
            let leaf = if page.is_dictionary_page() { leaf.in_dictionary() } else { leaf };
            let SteppedPage { mut map, .. } = self.map_page(&page, body, leaf, codec, &mut mapped.records)?;
            let continues_row = map.continues_row;
            (map.offset, map.header_length) = (offset as u32, body_start.checked_sub(offset)? as u32);
            match page.is_dictionary_page() {
                true if offset == 0 => mapped.map.dictionary = Some(map),
                true => return None,
                false if map.rows() == 0 => {}
                false => {
                    map.first_row = end_row.checked_sub(continues_row.into())?.try_into().ok()?;
                    end_row = map.first_row as usize + map.rows();
                    mapped.map.pages.push(map);
                }
            }
            if !continues_row {
                samples.offer(page, mapped.map.pages.len());
            }
            offset = body_start + body.len();
        }
        (end_row == rows && samples.agree_with(&mapped, chunk, bytes)).then_some(mapped)
    }

    /// Maps `page`, whose bytes in the file are `stored`.
    pub fn map_page(
        &mut self,
        page: &Page,
        stored: &[u8],
        leaf: Leaf,
        compression: Compression,
        records: &mut Vec<u8>,
    ) -> Option<SteppedPage> {
        let plain = page.buffer();
        let (prefix, is_compressed) = match page {
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, is_compressed, .. } => {
                (rep_levels_byte_len.checked_add(*def_levels_byte_len)? as usize, *is_compressed)
            }
            _ => (0, true),
        };
        let (storage, codec) = match compression {
            _ if !is_compressed || prefix >= plain.len() => (Storage::Uncompressed, None),
            Compression::UNCOMPRESSED => (Storage::Uncompressed, None),
            Compression::SNAPPY => (Storage::Whole, Some(Codec::Snappy)),
            Compression::ZSTD(_) => (Storage::Zstd, Some(Codec::Zstd)),
            Compression::LZ4_RAW => (Storage::Whole, Some(Codec::Lz4)),
            _ => (Storage::Whole, None),
        };
        let budget = self.budget.allot(need(stored.len() as u64, plain.len() as u64));
        let min_bytes = if page.is_dictionary_page() { SMALL_DICTIONARY } else { MIN_SEEKABLE_BYTES };
        let wants_checkpoints = self.content == MapContent::Everything
            && codec.is_some()
            && budget >= MIN_RECORD_BYTES
            && plain.len() - prefix > min_bytes;

        let mut stepped = map_steps(page, leaf, stored.len(), wants_checkpoints)?;
        let holds_values =
            matches!(stepped.map.coding, Coding::Deltas(_) | Coding::DeltaLengths(_) | Coding::DeltaStrings { .. });
        if holds_values && self.content == MapContent::NoValues {
            return None;
        }
        (stepped.map.stored_length, stepped.map.prefix) = (stored.len().try_into().ok()?, prefix as u32);
        stepped.map.storage = storage;
        if let Some(codec) = codec.filter(|codec| wants_checkpoints || *codec == Codec::Snappy) {
            let (stream, start) =
                (Stream { codec, stored: stored.get(prefix..)?, plain: &plain[prefix..] }, records.len());
            let read_length =
                if wants_checkpoints { Some(add_lengths(&mut stepped, leaf, budget, records)) } else { None };
            let budget = budget.saturating_sub(records.len() - start);
            stepped.map.checkpoints = self.map_stream(stream, &mut stepped.map, read_length.zip(Some(budget)), records);
            if stepped.map.checkpoints.is_none() {
                stepped.map.lengths.clear();
                records.truncate(start);
            }
            self.budget.spend(records.len() - start);
        }
        Some(stepped)
    }

    /// Gives a Snappy page its cuts. Given the bytes of a typical read and a budget, it also returns checkpoints, if
    /// they repay their bytes.
    fn map_stream(
        &mut self,
        Stream { codec, stored, plain }: Stream,
        page: &mut PageMap,
        wanted: Option<(usize, usize)>,
        records: &mut Vec<u8>,
    ) -> Option<Checkpoints> {
        let mut parser = Parser::new(codec, stored, plain)?;
        let mut cuts = if codec == Codec::Snappy { CutFinder::new(stored, page.prefix) } else { None };
        let mut writer = wanted.map(|(_, budget)| CheckpointWriter::new(stored, plain, budget));
        while !parser.is_done() {
            parser.next(&mut self.batch)?;
            cuts.iter_mut().for_each(|cuts| cuts.add(&self.batch));
            if let Some(writer) = &mut writer {
                writer.write(&self.batch, &mut self.scratch, records)?;
            }
        }
        if let Some(cuts) = cuts {
            page.storage = Storage::Snappy(cuts.finish());
        }
        let checkpoints = writer?.finish(wanted?.0, records)?;
        // What the library would decode for one value, on average.
        let window = match codec {
            Codec::Snappy => 36 << 10,
            Codec::Zstd => plain.len() / 2 + (64 << 10),
            Codec::Lz4 => plain.len(),
        };
        let library_cost = checkpoints.stream_cost as usize * window.min(plain.len()) / plain.len();
        (3 * checkpoints.cost_of(1) as usize <= 2 * library_cost).then_some(checkpoints)
    }
}

/// A page's compressed stream, and the library's output for it.
struct Stream<'a> {
    codec: Codec,
    stored: &'a [u8],
    plain: &'a [u8],
}

/// Records the lengths of the page's byte arrays, if it has any. Returns how many plain bytes a row's read takes.
fn add_lengths(page: &mut SteppedPage, leaf: Leaf, budget: usize, records: &mut Vec<u8>) -> usize {
    let mut rows_per_read = 1;
    if !page.lengths.is_empty() {
        let mut rest = page.lengths.as_slice();
        let steps: Vec<_> = page.step_values.iter().filter_map(|count| rest.split_off(..*count)).collect();
        (page.map.lengths, rows_per_read) = write_lengths(&steps, budget * 2 / 5, records).unwrap_or_default();
    }
    let reads = if page.map.reads_single_values(leaf) { page.map.rows() / rows_per_read } else { page.map.steps.len() };
    ((page.map.plain_length - page.map.prefix) as usize / reads.max(1)).max(1)
}
