//! Seeded fuzzing of the decoders in this folder. `FUZZ_SEEDS` and `FIRST_SEED` choose the seeds.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::physical_plan::metrics::Count;
use datafusion::prelude::SessionContext;
use itertools::{Itertools, iproduct};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::build::stored_range;
use super::map::{ChunkId, Cut, SeekMap, Storage, Width};
use super::map_chunk::{PageMapper, map_chunk};
use super::read::ExtractedRows;
use super::runs::{MAX_LEVELS, decode_levels, encode_levels, runs};
use super::snappy;
use super::window::windows;
use crate::batch::BatchSize;
use crate::cache::{Cached, Scope, SharedCache, StoreId};
use crate::fuzz::{corrupt, seeds};
use crate::table::{DataReader, FetchMetrics, FileColumns, Footer, Listing, OpenFile, WantedRows, open_table};

/// Random literals mixed with repeats of earlier bytes.
fn compressible(length: usize, rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = vec![0];
    while bytes.len() < length {
        let (from, count) = (rng.random_range(0..bytes.len()), rng.random_range(1..200));
        match rng.random() {
            true => bytes.extend_from_within(from..bytes.len().min(from + count)),
            false => bytes.extend((0..count).map(|_| rng.random::<u8>())),
        }
    }
    bytes
}

/// Decodes from the last restart point to each cut, giving the plain range and its bytes.
fn decode_to_each_cut(stream: &[u8], cuts: &[Cut]) -> Vec<(Range<usize>, Option<Vec<u8>>)> {
    let (mut stored, mut plain, mut restart) = (0, 0, None);
    let mut parts = Vec::new();
    for cut in cuts {
        (stored, plain) = (stored + cut.stored as usize, plain + cut.plain as usize);
        if let Some((stored_start, start)) = restart {
            parts.push((start..plain, snappy::decode(&stream[stored_start..stored], plain - start)));
        }
        restart = if cut.is_restart { Some((stored, plain)) } else { restart };
    }
    parts
}

#[test]
fn snappy_decodes_from_any_restart_point_to_any_cut() {
    for (_, mut rng) in seeds(20) {
        let plain = compressible(rng.random_range(0..200_000), &mut rng);
        let stream = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let stops = (0..5).map(|_| rng.random_range(0..plain.len())).sorted();
        let parts = decode_to_each_cut(&stream, &snappy::cuts(&stream, stops).unwrap());
        assert_eq!(parts.last().unwrap().0.end, plain.len());
        assert!(parts.into_iter().all(|(range, bytes)| range.len() <= 64 << 10 && bytes.unwrap() == plain[range]));
    }
}

#[test]
fn corrupt_snappy_gives_bounded_output_that_agrees_with_snap() {
    for (_, mut rng) in seeds(2000) {
        let valid = snap::raw::Encoder::new().compress_vec(&compressible(600, &mut rng)).unwrap();
        let stream = corrupt(&valid, &mut rng);
        assert_eq!(snappy::decode(&stream, u32::MAX as usize), None);
        let is_small = snap::raw::decompress_len(&stream).is_ok_and(|length| length < 1 << 16);
        let expected = is_small.then(|| snap::raw::Decoder::new().decompress_vec(&stream).ok()).flatten();
        let Some(cuts) = snappy::cuts(&stream, (0..).step_by(100)) else {
            assert!(expected.is_none() || stream.is_empty());
            continue;
        };
        assert!(cuts.len() <= stream.len());
        for (range, bytes) in decode_to_each_cut(&stream, &cuts) {
            assert!(bytes.as_ref().is_none_or(|bytes| bytes.len() == range.len() && bytes.len() <= 22 * stream.len()));
            assert!(expected.as_ref().is_none_or(|expected| bytes.as_deref() == Some(&expected[range])));
        }
    }
}

#[test]
fn levels_round_trip_and_corrupt_runs_stay_within_their_bytes() {
    for (_, mut rng) in seeds(2000) {
        let bits: BooleanBuffer = (0..rng.random_range(0..300)).map(|_| rng.random::<bool>()).collect();
        let valid = &encode_levels(&bits).unwrap()[4..];
        assert_eq!(decode_levels(valid, bits.len()), Some(bits.clone()));

        let (bytes, width) = (corrupt(valid, &mut rng), rng.random_range(0..40));
        assert!(decode_levels(&bytes, bits.len()).is_none_or(|levels| levels.len() == bits.len()));
        let mut consumed = 0;
        for run in runs(&bytes, width) {
            consumed += run.length;
            assert!(run.length > 0 && consumed <= bytes.len());
            let mut values = [0, run.count / 2, run.count.saturating_sub(1)].into_iter().filter_map(|at| run.get(at));
            assert!(values.all(|value| u64::from(value) < 1 << width));
        }
    }
}

#[test]
fn a_tiny_run_cannot_claim_billions_of_levels() {
    let run = [0xfe, 0xff, 0xff, 0xff, 0x0f, 1];
    assert_eq!(decode_levels(&run, 100).unwrap().count_set_bits(), 100);
    assert!(decode_levels(&run, MAX_LEVELS + 1).is_none());
}

fn data_page(body: Vec<u8>, num_values: u32, encoding: Encoding) -> Page {
    let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
    Page::DataPage { buf: body.into(), num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None }
}

#[test]
fn a_corrupt_page_is_refused_or_mapped_within_its_bytes() {
    let widths = [Width::Bit, Width::Bytes(8), Width::Bytes(i32::MAX as usize), Width::Prefixed];
    for (_, mut rng) in seeds(1000) {
        let (width, is_nullable) = (*widths.choose(&mut rng).unwrap(), rng.random());
        let present: BooleanBuffer = (0..1000).map(|row| row % 3 > 0).collect();
        let mut body = if is_nullable { encode_levels(&present).unwrap() } else { Vec::new() };
        // Zeros are valid in every coding: as numbers, as empty strings, and as runs of no values.
        body.resize(body.len() + rng.random_range(0..30_000), 0);
        body.extend([0xd0, 0x0f, 0]);
        let rows = *[1000, 1000, rng.random_range(0..100_000), i32::MAX as u32].choose(&mut rng).unwrap();
        let encoding = *[Encoding::PLAIN, Encoding::RLE_DICTIONARY, Encoding::RLE].choose(&mut rng).unwrap();
        let page = data_page(corrupt(&body, &mut rng), rows, encoding);

        let mapper = PageMapper { width, is_nullable, codec: Compression::UNCOMPRESSED };
        if let Some(map) = mapper.map_page(&page, page.buffer(), 0) {
            assert_eq!((map.rows(), map.plain_length()), (rows as usize, page.buffer().len()));
            assert!(map.steps.len() <= 1 + page.buffer().len() / (8 << 10));
        }
    }
}

const ROWS: usize = 6000;

/// A Parquet file from the parquet crate's writer, with a map of every chunk.
struct MappedFile {
    batch: RecordBatch,
    reader: DataReader,
    footer: Arc<Footer>,
    /// The serialized map of each column alone.
    maps: Vec<Vec<u8>>,
    _folder: TempDir,
}

fn sample_batch() -> RecordBatch {
    let rng = &mut StdRng::seed_from_u64(0);
    let text = |number: u32| format!("{number:09} is a fairly long text");
    let numbers = Int64Array::from_iter_values((0..ROWS).map(|_| rng.random::<i64>()));
    let texts = StringArray::from_iter((0..ROWS).map(|row| (row % 7 > 0).then(|| text(rng.random()))));
    let repeats = StringArray::from_iter((0..ROWS).map(|row| (row / 500 != 3).then(|| text(row as u32 / 20))));
    let flags = BooleanArray::from_iter((0..ROWS).map(|row| (row % 5 > 0).then(|| row > 3000 || rng.random())));
    let fixed = FixedSizeBinaryArray::try_from_iter((0..ROWS).map(|_| rng.random::<[u8; 3]>())).unwrap();
    let columns: [ArrayRef; 5] =
        [Arc::new(numbers), Arc::new(texts), Arc::new(repeats), Arc::new(flags), Arc::new(fixed)];
    RecordBatch::try_from_iter(["a", "b", "c", "d", "e"].into_iter().zip(columns)).unwrap()
}

impl MappedFile {
    /// A file for each kind of storage, page version and coding.
    async fn all() -> Vec<Self> {
        let codecs =
            [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(<_>::default()), Compression::LZ4_RAW];
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let (batch, mut files) = (sample_batch(), Vec::new());
        for (codec, version, has_dictionary) in iproduct!(codecs, versions, [false, true]) {
            let mut properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_dictionary_enabled(has_dictionary)
                .set_data_page_row_count_limit(4000);
            for column in ["a", "b", "c", "e"] {
                properties = properties.set_column_encoding(column.into(), Encoding::PLAIN);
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
        let maps = (0..).zip(footer.metadata.row_group(0).columns()).map(|(leaf, chunk)| {
            let stored = stored_range(chunk).unwrap();
            let map = map_chunk(chunk, ROWS, bytes.slice(stored.start as usize..stored.end as usize)).unwrap();
            postcard::to_allocvec(&SeekMap([(ChunkId { row_group: 0, leaf }, map)].into())).unwrap()
        });
        let maps = maps.collect();
        let reader = DataReader::try_new(&table, &listing).await.unwrap();
        Self { batch, reader, footer, maps, _folder: folder }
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
async fn a_valid_map_reads_the_written_values_and_a_corrupt_one_stays_within_its_chunk() {
    // The cache treats the first, second and third read of a window differently.
    const READS: usize = 3;
    let files = MappedFile::all().await;
    for (seed, mut rng) in seeds(160) {
        let file = &files[seed as usize % files.len()];
        let column = seed as usize / files.len() % file.maps.len();
        let wanted = file.random_read(column, postcard::from_bytes(&file.maps[column]).unwrap(), &mut rng);
        let rows = UInt64Array::from_iter_values(wanted.rows.iter().map(|&row| row as u64));
        let expected = take(file.batch.column(column), &rows, None).unwrap();
        for _ in 0..READS {
            assert_eq!(&cast(&read_through_map(&wanted).await.unwrap(), expected.data_type()).unwrap(), &expected);
        }

        let chunk_bytes = file.footer.metadata.row_group(0).column(column).compressed_size() as usize;
        for _ in 0..20 {
            let bytes = corrupt(&file.maps[column], &mut rng);
            let Ok(map) = postcard::from_bytes::<SeekMap>(&bytes) else { continue };
            assert!(map.bytes() <= 64 * bytes.len());
            let wanted = file.random_read(column, map, &mut rng);
            for _ in 0..READS {
                assert!(read_through_map(&wanted).await.is_none_or(|values| values.len() == wanted.rows.len()));
            }
            assert!(wanted.metrics.bytes_read.value() <= READS * (wanted.rows.len() + 1) * chunk_bytes);
        }
    }
}

#[test]
fn the_windows_of_a_corrupt_snappy_map_stay_within_their_page() {
    const START: u64 = 1 << 20;
    let plain = compressible(200_000, &mut StdRng::seed_from_u64(0));
    let stored = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    let mapper = PageMapper { width: Width::Bytes(8), is_nullable: false, codec: Compression::SNAPPY };
    let mut page = mapper.map_page(&data_page(plain, 25_000, Encoding::PLAIN), &stored, 20).unwrap();
    let Storage::Snappy { cuts: valid, .. } = std::mem::replace(&mut page.storage, Storage::Whole) else { panic!() };
    for (_, mut rng) in seeds(2000) {
        let mut cuts = valid.clone();
        let cut = &mut cuts[rng.random_range(0..valid.len())];
        *if rng.random() { &mut cut.stored } else { &mut cut.plain } = rng.random::<u32>() >> rng.random_range(0..32);
        page.storage = Storage::Snappy { prefix: 0, cuts };
        let step = rng.random_range(0..page.steps.len());
        let from: usize = page.steps[..step].iter().map(|step| step.length as usize).sum();
        let wanted = from..from + page.steps[step].length as usize;
        for window in windows(&page, START, std::iter::once(wanted)).into_iter().flatten() {
            let widened = window.widened(&page, START).filter(|_| !window.is_verbatim);
            for Range { start, end } in widened.into_iter().chain([window]).map(|window| window.stored) {
                assert!(START <= start && start < end && end <= START + page.extent());
            }
        }
    }
}
