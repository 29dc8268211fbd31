//! Checks a new chunk map by reading some rows through it, and the same rows with the parquet crate.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use datafusion::parquet::data_type::{AsBytes, DataType};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use itertools::Itertools;

use super::column::{Chunk, Column};
use super::files::Sources;
use super::map_chunk::MappedChunk;
use super::read::MAX_ROW_BYTES;
use crate::table::Pages;

/// A chunk's dictionary, and its first and last data pages. Those two differ if the writer gave the dictionary up.
#[derive(Default)]
pub(super) struct SamplePages {
    dictionary: Option<Page>,
    /// Each with its position among the map's pages.
    data: Vec<(usize, Page)>,
}

/// Some rows as the parquet crate decodes them.
#[derive(Default, PartialEq)]
struct Decoded {
    repetition: Vec<i16>,
    definition: Vec<i16>,
    values: Vec<Vec<u8>>,
}

impl SamplePages {
    /// Offers a page that starts at a row, once the map has `mapped_pages` data pages.
    pub fn offer(&mut self, page: Page, mapped_pages: usize) {
        if page.is_dictionary_page() {
            self.dictionary = Some(page);
        } else if page.num_values() > 0 {
            self.data.truncate(1);
            self.data.push((mapped_pages - 1, page));
        }
    }

    pub fn agree_with(self, mapped: &MappedChunk, metadata: &ColumnChunkMetaData, stored: &Bytes) -> bool {
        let agrees = |(position, page): (usize, Page)| {
            let (map, next) = (&mapped.map.pages[position], mapped.map.pages.get(position + 1));
            let whole_rows = next.map_or(map.rows(), |next| (next.first_row - map.first_row) as usize);
            let Some(last) = whole_rows.checked_sub(1) else { return Some(true) };
            let rows = [last / 3, last].into_iter().dedup().collect_vec();
            let in_chunk = rows.iter().map(|row| map.first_row as usize + row).collect_vec();
            let ours = read_through_map(mapped, metadata, stored, &in_chunk)?;
            // A page of only NULLs has no codes, but the parquet crate still wants its dictionary.
            let is_coded = matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
            let dictionary = self.dictionary.clone().filter(|_| is_coded);
            let theirs = decode(metadata, dictionary.into_iter().chain([page]).collect(), &rows)?;
            Some(theirs == decode(metadata, [ours].into(), &(0..rows.len()).collect_vec())?)
        };
        // The parquet crate can panic on a corrupt page, and no other part of a build reads this column.
        catch_unwind(AssertUnwindSafe(|| self.data.iter().cloned().all(|page| agrees(page) == Some(true))))
            .unwrap_or(false)
    }
}

fn read_through_map(
    mapped: &MappedChunk,
    metadata: &ColumnChunkMetaData,
    stored: &Bytes,
    rows: &[usize],
) -> Option<Page> {
    let chunk = Chunk {
        metadata,
        map: &mapped.map,
        start: 0,
        records_start: 0,
        fetch: None,
        uses_checkpoints: true,
        max_bytes: MAX_ROW_BYTES,
    };
    let sources = Sources { data: &stored.as_ref(), records: &mapped.records.as_slice() };
    let fetch = |column: &Column| {
        let mut ranges = Vec::new();
        column.add_ranges(&mut ranges);
        ranges.into_iter().map(|range| stored.slice(range.start as usize..range.end as usize))
    };
    let mut column = Column::try_new(chunk, rows)?;
    column.read_pages(&mut fetch(&column), sources)?;
    let mut fetched = fetch(&column);
    column.finish(&mut fetched, sources)?.page()
}

/// Decodes the ascending `rows` of `pages`.
fn decode(metadata: &ColumnChunkMetaData, pages: VecDeque<Page>, rows: &[usize]) -> Option<Decoded> {
    match get_column_reader(metadata.column_descr_ptr(), Box::new(Pages(pages))) {
        ColumnReader::BoolColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::Int32ColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::Int64ColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::Int96ColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::FloatColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::DoubleColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::ByteArrayColumnReader(reader) => decode_with(reader, rows),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => decode_with(reader, rows),
    }
}

fn decode_with<T: DataType>(mut reader: ColumnReaderImpl<T>, rows: &[usize]) -> Option<Decoded> {
    let (mut decoded, mut values, mut done) = (Decoded::default(), Vec::new(), 0);
    for &row in rows {
        reader.skip_records(row - done).ok()?;
        reader.read_records(1, Some(&mut decoded.definition), Some(&mut decoded.repetition), &mut values).ok()?;
        done = row + 1;
    }
    Some(Decoded { values: values.iter().map(|value| value.as_bytes().to_vec()).collect(), ..decoded })
}
