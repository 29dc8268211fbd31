//! Maps a column chunk by decoding it once.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::map::{ChunkMap, Coding, Levels, PageMap, Step, Storage, Width, prefixed_end};
use super::runs::{decode_levels, runs};
use super::snappy;
use crate::table::read_pages;

/// The target size of a step, in plain bytes. A read stops at the end of a step, so shorter steps decode less.
const STEP: usize = 8 << 10;
/// Steps are lengthened to hold about this many stored bytes, which bounds the map's size.
const MIN_STORED_STEP: usize = 4 << 10;

/// Maps the chunk in `bytes`. `None` if it has a page that cannot be read through a map.
pub(super) fn map_chunk(chunk: &ColumnChunkMetaData, rows: usize, bytes: Bytes) -> Option<ChunkMap> {
    let column = chunk.column_descr_ptr();
    let codec = chunk.compression();
    let mapper = PageMapper { width: Width::of(&column)?, is_nullable: column.max_def_level() > 0, codec };
    let pages_as = |codec| read_pages(Arc::new(bytes.clone()), 0..bytes.len(), column.clone(), codec).ok();
    let mut map = ChunkMap { dictionary: None, pages: Vec::new() };
    let mut page_start = 0;
    // Read as uncompressed, a page is a slice of `bytes`, which shows where its header ends.
    for (stored, page) in pages_as(Compression::UNCOMPRESSED)?.zip(pages_as(codec)?) {
        let stored = stored.ok()?;
        let page = page.ok()?;
        let body = stored.buffer();
        let body_start =
            body.as_ptr().addr().checked_sub(bytes.as_ptr().addr()).filter(|start| *start <= bytes.len())?;
        let mapped = mapper.map_page(&page, body, body_start.checked_sub(page_start)?)?;
        match page.is_dictionary_page() {
            true if page_start == 0 => map.dictionary = Some(mapped),
            true => return None,
            false => map.pages.push(mapped),
        }
        page_start = body_start + body.len();
    }
    (map.pages.iter().map(PageMap::rows).sum::<usize>() == rows).then_some(map)
}

pub(super) struct PageMapper {
    pub width: Width,
    pub is_nullable: bool,
    pub codec: Compression,
}

struct StepStart {
    /// The first value's number, which becomes a row number once NULLs are counted in.
    number: usize,
    /// The offset from the page's first value, in plain bytes.
    offset: usize,
}

impl PageMapper {
    pub fn map_page(&self, page: &Page, stored: &[u8], header_length: usize) -> Option<PageMap> {
        let plain = page.buffer();
        let rows = page.num_values() as usize;
        let (levels, prefix, is_compressed) = match page {
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } if self.is_nullable => {
                (4..prefixed_end(plain, 0)?, 0, true)
            }
            Page::DataPage { .. } if self.is_nullable => return None,
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, is_compressed, .. } => {
                let end = rep_levels_byte_len.checked_add(*def_levels_byte_len)? as usize;
                (*rep_levels_byte_len as usize..end, end, *is_compressed && end < plain.len())
            }
            _ => (0..0, 0, true),
        };
        let present = match self.is_nullable && page.is_data_page() {
            true => {
                Some(decode_levels(plain.get(levels.clone())?, rows)?).filter(|present| present.count_set_bits() < rows)
            }
            false => None,
        };
        let values = present.as_ref().map_or(rows, |present| present.count_set_bits());
        let (coding, values_start) = match page.encoding() {
            _ if values == 0 => (Coding::Plain, levels.end),
            Encoding::PLAIN => (Coding::Plain, levels.end),
            Encoding::PLAIN_DICTIONARY if page.is_dictionary_page() => (Coding::Plain, 0),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY if self.width != Width::Bit => {
                (Coding::Runs(*plain.get(levels.end)?), levels.end + 1)
            }
            Encoding::RLE if self.width == Width::Bit => (Coding::Runs(1), levels.end + 4),
            _ => return None,
        };

        let step = STEP.max(MIN_STORED_STEP * plain.len() / stored.len().max(1));
        let mut starts = self.step_starts(plain.get(values_start..)?, coding, values, step)?;
        if let Some(present) = &present {
            let mut rows_with_values = present.set_indices();
            let mut passed = 0;
            for start in starts.iter_mut().skip(1) {
                let value = start.number;
                start.number = rows_with_values.nth(value.checked_sub(passed)?)?;
                passed = value + 1;
            }
        }
        starts.push(StepStart { number: rows, offset: plain.len() - values_start });

        let storage = match self.codec {
            _ if !is_compressed => Storage::Uncompressed,
            Compression::UNCOMPRESSED => Storage::Uncompressed,
            Compression::SNAPPY => {
                let ends = starts.iter().skip(usize::from(present.is_none()));
                let stops = ends.map(|end| values_start + end.offset - prefix);
                Storage::Snappy { prefix: prefix.try_into().ok()?, cuts: snappy::cuts(stored.get(prefix..)?, stops)? }
            }
            Compression::ZSTD(_) => Storage::Zstd { prefix: prefix.try_into().ok()? },
            _ => Storage::Whole,
        };
        // A page's header holds its sizes and counts in 32 bits.
        let step = |[from, to]: &[StepStart; 2]| Step {
            rows: (to.number - from.number) as u32,
            length: (to.offset - from.offset) as u32,
        };
        Some(PageMap {
            header_length: header_length.try_into().ok()?,
            stored_length: stored.len() as u32,
            storage,
            coding,
            levels: present.map(|_| Levels { start: levels.start as u32, length: levels.len() as u32 }),
            values_start: values_start as u32,
            steps: starts.array_windows().map(step).collect(),
        })
    }

    /// Finds where steps start: at the first value, and about every `step` bytes.
    fn step_starts(&self, bytes: &[u8], coding: Coding, values: usize, step: usize) -> Option<Vec<StepStart>> {
        let mut starts = vec![StepStart { number: 0, offset: 0 }];
        let mut runs = if let Coding::Runs(width) = coding { Some(runs(bytes, width)) } else { None };
        let mut value = 0;
        let mut offset = 0;
        let mut step_end = step;
        while value < values {
            if offset >= step_end {
                // A damaged header can claim far more values than the page holds.
                if offset > bytes.len() {
                    return None;
                }
                starts.push(StepStart { number: value, offset });
                step_end = (offset + 1).next_multiple_of(step);
            }
            let (count, length) = match (&mut runs, self.width) {
                (Some(runs), _) => runs.next().map(|run| (run.count, run.length))?,
                (None, Width::Prefixed) => (1, prefixed_end(bytes, offset)? - offset),
                (None, Width::Bit) => (8 * step, step.min((values - value).div_ceil(8))),
                (None, Width::Bytes(width)) => {
                    let count = (step_end - offset).div_ceil(width).min(values - value);
                    (count, count * width)
                }
            };
            value += count;
            offset += length;
        }
        (offset <= bytes.len()).then_some(starts)
    }
}
