//! Seeded fuzzing of the decoders in this folder. `FUZZ_SEEDS` and `FIRST_SEED` choose the seeds.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    UInt64Array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::physical_plan::metrics::Count;
use datafusion::prelude::SessionContext;
use itertools::{Itertools, iproduct};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::budget::Budget;
use super::build::stored_range;
use super::cuts::{self, CutFinder};
use super::directory::{ChunkId, SeekMap};
use super::files::Records;
use super::map::{Leaf, PageMap, Storage, Width};
use super::map_chunk::{ChunkMapper, MapContent};
use super::map_page::{MAX_LEVELS, map_steps};
use super::read::ExtractedRows;
use super::window::windows;
use crate::batch::BatchSize;
use crate::cache::{Scope, SharedCache, StoreId};
use crate::fuzz::{corrupt, seeds};
use crate::table::checkpoints::tests::sample_bytes;
use crate::table::checkpoints::{Batch, Codec, Parser};
use crate::table::{DataReader, FetchMetrics, FileColumns, Footer, Listing, OpenFile, WantedRows, open_table};

fn snappy_page(stream: &[u8], plain: &[u8]) -> PageMap {
    let (mut parser, mut batch) = (Parser::new(Codec::Snappy, stream, plain).unwrap(), Batch::default());
    let mut cuts = CutFinder::new(stream, 0).unwrap();
    while !parser.is_done() {
        parser.next(&mut batch).unwrap();
        cuts.add(&batch);
    }
    let (stored_length, plain_length) = (stream.len() as u32, plain.len() as u32);
    PageMap { stored_length, plain_length, storage: Storage::Snappy(cuts.finish()), ..PageMap::default() }
}

#[test]
fn snappy_windows_hold_the_wanted_bytes_and_those_of_a_corrupt_map_stay_within_their_page() {
    for (_, mut rng) in seeds(30) {
        let plain = sample_bytes(rng.random_range(1..300_000), &mut rng);
        let stream = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let mut page = snappy_page(&stream, &plain);
        for round in 0..60 {
            let starts = (0..rng.random_range(1..6)).map(|_| rng.random_range(0..plain.len())).sorted();
            let wanted =
                starts.map(|start| start..plain.len().min(start + (1 << rng.random_range(0..15)))).collect_vec();
            if let (30.., Storage::Snappy(cuts)) = (round, &mut page.storage) {
                let (at, number) = (rng.random_range(0..cuts.len()), rng.random::<u32>() >> rng.random_range(0..32));
                let cut = &mut cuts[at];
                *[&mut cut.stored, &mut cut.plain, &mut cut.literal][round % 3] = number;
                let found = windows(&page, 0, wanted).unwrap_or_default();
                let widened = found.iter().filter_map(|window| window.widened(&page, 0)).collect_vec();
                assert!(
                    found
                        .iter()
                        .chain(&widened)
                        .all(|it| !it.stored.is_empty() && it.stored.end <= stream.len() as u64)
                );
                continue;
            }
            let found = windows(&page, 0, wanted.clone()).unwrap();
            for window in &found {
                let stored = &stream[window.stored.start as usize..window.stored.end as usize];
                let decoded =
                    if window.is_verbatim { Some(stored.to_vec()) } else { cuts::decode(stored, window.plain.len()) };
                assert!(decoded.unwrap() == plain[window.plain.clone()]);
            }
            for range in wanted {
                let last = found.iter().rfind(|window| window.plain.start <= range.start).unwrap();
                assert!(range.end <= last.plain.end);
            }
        }
    }
}

#[test]
fn a_tiny_run_cannot_claim_billions_of_levels() {
    let leaf = Leaf { width: Width::Bytes(4), max_repetition: 0, max_definition: 1 };
    let rows = |num_values| {
        let (buf, encoding) = (vec![6, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 0x0f, 0].into(), Encoding::PLAIN);
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        let page =
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None };
        map_steps(&page, leaf, 10, false).map(|page| page.map.rows())
    };
    assert_eq!((rows(100), rows(MAX_LEVELS as u32 + 1)), (Some(100), None));
}

const ROWS: usize = 6000;

/// A Parquet file from the parquet crate's writer, with a map of every chunk.
struct MappedFile {
    batch: RecordBatch,
    bytes: Bytes,
    reader: DataReader,
    footer: Arc<Footer>,
    /// The directory and records of each column alone.
    maps: Vec<(Vec<u8>, Bytes)>,
    _folder: TempDir,
}

fn sample_batch() -> RecordBatch {
    let rng = &mut StdRng::seed_from_u64(0);
    let text = |number: u32| format!("a fairly long text that has {number} in it");
    let numbers = Int64Array::from_iter_values((0..ROWS).map(|_| rng.random_range(0..1 << 20)));
    let texts = StringArray::from_iter((0..ROWS).map(|row| (row % 7 > 0).then(|| text(rng.random()))));
    let repeats = StringArray::from_iter((0..ROWS).map(|row| (row / 500 != 3).then(|| text(row as u32 / 20))));
    let flags = BooleanArray::from_iter((0..ROWS).map(|row| (row % 5 > 0).then(|| row > 3000 || rng.random())));
    let fixed = FixedSizeBinaryArray::try_from_iter((0..ROWS).map(|_| rng.random::<[u8; 3]>())).unwrap();
    let list = |row: usize| {
        (!row.is_multiple_of(9)).then(|| (0..row % 6).map(|at| (at != 2).then_some(row as i64)).collect_vec())
    };
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>((0..ROWS).map(list));
    let small = Int32Array::from_iter((0..ROWS).map(|row| (row % 11 > 0).then(|| rng.random())));
    let columns: [ArrayRef; 7] = [
        Arc::new(numbers),
        Arc::new(texts),
        Arc::new(repeats),
        Arc::new(flags),
        Arc::new(fixed),
        Arc::new(lists),
        Arc::new(small),
    ];
    RecordBatch::try_from_iter(["a", "b", "c", "d", "e", "f", "g"].into_iter().zip(columns)).unwrap()
}

/// A mapper whose budget is ample for these small pages.
fn mapper() -> ChunkMapper {
    ChunkMapper::new(MapContent::Everything, Budget::new(u64::MAX, 1 << 30, 1 << 30))
}

impl MappedFile {
    /// A file for each kind of storage, page version and coding.
    async fn all() -> Vec<Self> {
        use Encoding::*;
        let codecs =
            [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(<_>::default()), Compression::LZ4_RAW];
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let others = [
            DELTA_BINARY_PACKED,
            DELTA_LENGTH_BYTE_ARRAY,
            DELTA_BYTE_ARRAY,
            RLE,
            DELTA_BYTE_ARRAY,
            PLAIN,
            BYTE_STREAM_SPLIT,
        ];
        let (batch, mut files) = (sample_batch(), Vec::new());
        for (codec, version, style) in iproduct!(codecs, versions, 0..3) {
            let mut properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_dictionary_enabled(style == 0)
                .set_data_page_row_count_limit(4000);
            for (field, other) in batch.schema().fields().iter().zip(others) {
                properties = properties
                    .set_column_encoding(field.name().as_str().into(), if style == 2 { other } else { PLAIN });
            }
            files.push(Self::write(batch.clone(), properties.build()).await);
        }
        files
    }

    async fn write(batch: RecordBatch, properties: WriterProperties) -> Self {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let bytes = Bytes::from(writer.into_inner().unwrap());
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.parquet");
        std::fs::write(&path, &bytes).unwrap();

        let ctx = SessionContext::new();
        ctx.register_parquet("t", path.to_str().unwrap(), Default::default()).await.unwrap();
        let (table, session) = (open_table(&ctx.table_provider("t").await.unwrap()).unwrap(), ctx.state());
        let listing = Arc::new(Listing::read(&table, &table.locate(&session).await.unwrap(), &session).await.unwrap());
        let footer = Arc::new(Footer::load(&listing, &listing.files[0]).await.unwrap());
        let reader = DataReader::try_new(&table, &listing).await.unwrap();
        let mut file = Self { batch, bytes, reader, footer, maps: Vec::new(), _folder: folder };
        for leaf in 0..file.batch.num_columns() {
            let (chunk, stored) = file.chunk(leaf);
            let mapped = mapper().map(chunk, ROWS, &stored).unwrap_or_else(|| panic!("{chunk:?}"));
            let map =
                SeekMap::of([(ChunkId { row_group: 0, leaf: leaf as u32 }, mapped.map, mapped.records)].into_iter());
            file.maps.push((map.to_directory().unwrap(), map.records.in_memory().to_vec().into()));
        }
        file
    }

    fn chunk(&self, column: usize) -> (&ColumnChunkMetaData, Bytes) {
        let chunk = self.footer.metadata.row_group(0).column(column);
        let stored = stored_range(chunk).unwrap();
        (chunk, self.bytes.slice(stored.start as usize..stored.end as usize))
    }

    fn map_from(&self, column: usize, directory: &[u8], has_records: bool) -> Option<SeekMap> {
        let records = if has_records { Records::InMemory(self.maps[column].1.clone()) } else { Records::Unavailable };
        let mut map = SeekMap::from_directory(&directory.to_vec().into()).ok()?;
        map.records = records;
        Some(map)
    }

    /// A read of a few random rows of one column, with an empty cache.
    fn random_read(&self, column: usize, map: SeekMap, rng: &mut StdRng) -> WantedRows {
        let listing = self.reader.listing.clone();
        let columns = FileColumns::try_new(&self.reader, &listing.files[0], &self.footer.metadata, &[column]).unwrap();
        let file = OpenFile {
            listing,
            position: 0,
            footer: self.footer.clone(),
            columns: Arc::new(columns),
            seek_map: Some(Arc::new(map)),
            cache: SharedCache::new(16 << 20).within(Scope { data: StoreId::PlainDisk, indexes: StoreId::PlainDisk }),
            cache_key: String::new(),
        };
        WantedRows {
            file: Arc::new(file),
            row_group: 0,
            rows: (0..rng.random_range(1..8)).map(|_| rng.random_range(0..ROWS)).sorted().dedup().collect(),
            batch: BatchSize { rows: 8192, bytes: 1 << 20 },
            is_small_fetch: rng.random_ratio(3, 4),
            requests: Arc::new(Semaphore::new(1)),
            metrics: FetchMetrics { bytes_read: Count::new(), mapped_chunks_read: Count::new() },
        }
    }
}

/// Panics on an error: a bad map must give `None`, so that the chunk reader takes over.
async fn read_through_map(wanted: &WantedRows) -> Option<ArrayRef> {
    ExtractedRows::of(wanted, 0..1).await.unwrap()?.into_columns()?.pop()
}

#[tokio::test]
async fn a_valid_map_reads_the_written_values_and_a_corrupt_map_or_page_stays_within_its_chunk() {
    // The cache treats the first, second and third read of a window differently.
    const READS: usize = 3;
    let files = MappedFile::all().await;
    assert!(files.iter().flat_map(|file| &file.maps).filter(|(_, records)| !records.is_empty()).count() >= 10);
    for (seed, mut rng) in seeds(168) {
        let file = &files[seed as usize % files.len()];
        let column = seed as usize / files.len() % file.maps.len();
        let (directory, (chunk, stored)) = (&file.maps[column].0, file.chunk(column));
        for has_records in [true, false] {
            let wanted = file.random_read(column, file.map_from(column, directory, has_records).unwrap(), &mut rng);
            let rows = UInt64Array::from_iter_values(wanted.rows.iter().map(|&row| row as u64));
            let expected = take(file.batch.column(column), &rows, None).unwrap();
            for _ in 0..READS {
                assert_eq!(&cast(&read_through_map(&wanted).await.unwrap(), expected.data_type()).unwrap(), &expected);
            }
        }

        for _ in 0..20 {
            let bytes = corrupt(directory, &mut rng);
            let Some(map) = file.map_from(column, &bytes, rng.random()) else { continue };
            let wanted = file.random_read(column, map, &mut rng);
            for _ in 0..READS {
                assert!(read_through_map(&wanted).await.is_none_or(|values| values.len() == wanted.rows.len()));
            }
            assert!(wanted.metrics.bytes_read.value() <= 4 * READS * (wanted.rows.len() + 1) * stored.len());
        }

        for _ in 0..3 {
            let damaged = Bytes::from(corrupt(&stored, &mut rng));
            let last_page = mapper().map(chunk, ROWS, &damaged).and_then(|mut mapped| mapped.map.pages.pop());
            assert!(last_page.is_none_or(|page| page.body().end <= damaged.len() as u64));
        }
    }
}
