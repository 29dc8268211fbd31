//! Rows read through seek maps, against the parquet crate's own reader.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Int64Array, ListArray, MapArray, RecordBatch, StringArray,
    StructArray, UInt32Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, concat_batches, nullif, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use datafusion::parquet::column::writer::{ColumnCloseResult, get_column_writer, get_typed_column_writer};
use datafusion::parquet::data_type::Int64Type;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::parser::parse_message_type;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use crate::support::{Fixture, Outcome, assert_mentions, parquet_bytes, rows_of, seeds, select, take_warnings};

/// A table of one file, with an index on its column `id`, which counts the rows.
async fn indexed(file: &Bytes) -> Fixture {
    indexed_in(Fixture::on_disk(), file).await
}

async fn indexed_in(mut t: Fixture, file: &Bytes) -> Fixture {
    t.put("0.parquet", file.clone()).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (id)").await;
    t
}

fn read_all(file: &Bytes) -> RecordBatch {
    let batches: Vec<_> =
        ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap().build().unwrap().try_collect().unwrap();
    concat_batches(&batches[0].schema(), &batches).unwrap()
}

async fn fetch(t: &Fixture, all: &RecordBatch, rows: &[u32]) -> Outcome {
    let outcome = t.query(&format!("SELECT * FROM t WHERE id IN ({}) ORDER BY id", rows.iter().join(", "))).await;
    let expected =
        take_record_batch(all, &UInt32Array::from_iter_values(rows.iter().copied().sorted().dedup())).unwrap();
    assert!(outcome.rows == rows_of(&[expected]), "rows {rows:?}");
    assert!(outcome.indexes.contains("i"));
    outcome
}

fn random_column(rng: &mut StdRng, data_type: &str, rows: usize) -> ArrayRef {
    let (distinct, run) = (*[1, 3, 300, 1 << 30].choose(rng).unwrap(), *[1, 1, 50].choose(rng).unwrap());
    let numbers = std::iter::repeat_with(|| rng.random_range(0..distinct)).flat_map(|number| [number].repeat(run));
    let numbers: Vec<i64> = numbers.take(rows).collect();
    // Now and then a value longer than a Snappy block.
    let text = |(row, number): (usize, &i64)| {
        format!("é{number:x}").repeat(if row % 7001 == 7000 { 20_000 } else { *number as usize % 5 })
    };
    let data_type: DataType = data_type.parse().unwrap();
    let values: ArrayRef = match data_type {
        DataType::Boolean => Arc::new(numbers.iter().map(|number| Some(number % 2 == 1)).collect::<BooleanArray>()),
        DataType::Utf8 | DataType::Binary | DataType::Dictionary(..) => {
            Arc::new(StringArray::from_iter_values(numbers.iter().enumerate().map(text)))
        }
        _ => Arc::new(Int64Array::from(numbers)),
    };
    let (pattern, share) = (rng.random_range(0..6), *[0.001, 0.5, 0.99].choose(rng).unwrap());
    let is_null = (0..rows).map(|row| match pattern {
        0 | 1 => Some(false),
        2 => Some(row / 3000 % 2 == 1),
        _ => Some(rng.random_bool(share)),
    });
    cast(&nullif(&values, &is_null.collect()).unwrap(), &data_type).unwrap()
}

const TYPES: [&str; 11] = [
    "Boolean",
    "Int32",
    "Int64",
    "Float32",
    "Float64",
    "Utf8",
    "Binary",
    "Decimal128(30, 2)",
    "Timestamp(Microsecond, None)",
    "Dictionary(Int32, Utf8)",
    "UInt16",
];

/// A column of lists, structs and maps that nest up to `depth` deep.
fn random_nested(rng: &mut StdRng, depth: usize, rows: usize) -> ArrayRef {
    if depth == 0 {
        // The parquet crate cannot read back every nested dictionary.
        let data_type = TYPES.iter().filter(|name| !name.starts_with("Dictionary")).choose(rng).unwrap();
        return random_column(rng, data_type, rows);
    }
    let present = *[1.0, 0.9, 0.1].choose(rng).unwrap();
    let nulls = (present < 1.0).then(|| (0..rows).map(|_| rng.random_bool(present)).collect::<NullBuffer>());
    let field =
        |name: &str, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), values.null_count() > 0));
    let length = |row| if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { 0 } else { rng.random_range(0..4) };
    let offsets = OffsetBuffer::<i32>::from_lengths((0..rows).map(length).collect_vec());
    let (items, kind) = (offsets[rows] as usize, rng.random_range(0..4));
    let mut child = |rows| {
        let depth = rng.random_range(0..depth);
        random_nested(rng, depth, rows)
    };
    match kind {
        0 => {
            let values = child(items);
            Arc::new(ListArray::new(field("item", &values), offsets, values, nulls))
        }
        1 => {
            let values = child(2 * rows);
            Arc::new(FixedSizeListArray::new(field("item", &values), 2, values, nulls))
        }
        2 => {
            let (a, b) = (child(rows), child(rows));
            Arc::new(StructArray::new([field("a", &a), field("b", &b)].into(), vec![a, b], nulls))
        }
        _ => {
            let (keys, values): (ArrayRef, _) = (Arc::new(Int64Array::from_iter_values(0..items as i64)), child(items));
            let entries =
                StructArray::new([field("key", &keys), field("value", &values)].into(), vec![keys, values], None);
            let entry = Field::new("entries", entries.data_type().clone(), false);
            Arc::new(MapArray::new(entry.into(), offsets, entries, nulls, false))
        }
    }
}

/// A file, its number of leaf columns besides `id`, and how it was written.
fn random_file(seed: u64, rng: &mut StdRng) -> (Bytes, usize, WriterProperties) {
    const ROWS: usize = 24_000;
    let mut columns: Vec<ArrayRef> = TYPES.choose_multiple(rng, 6).map(|name| random_column(rng, name, ROWS)).collect();
    columns.extend((1..4).map(|depth| random_nested(rng, depth, ROWS)));
    let id: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
    let named = columns.into_iter().enumerate().map(|(number, column)| (format!("c{number}"), column));
    let batch = RecordBatch::try_from_iter([("id".into(), id)].into_iter().chain(named)).unwrap();
    let mut zstd = || Compression::ZSTD(ZstdLevel::try_new(*[1, 3, 9, 19].choose(rng).unwrap()).unwrap());
    let gzip = Compression::GZIP(<_>::default());
    let codecs = [zstd(), Compression::SNAPPY, Compression::LZ4_RAW, zstd(), Compression::UNCOMPRESSED, zstd(), gzip];
    let mut properties = WriterProperties::builder()
        .set_compression(codecs[seed as usize % codecs.len()])
        .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][seed as usize % 2])
        .set_dictionary_page_size_limit(*[10_000, 1 << 20].choose(rng).unwrap())
        .set_data_page_size_limit(*[20_000, 1 << 24].choose(rng).unwrap())
        .set_data_page_row_count_limit(*[3_000, 1 << 20].choose(rng).unwrap())
        .set_max_row_group_row_count(Some(*[13_000, ROWS].choose(rng).unwrap()))
        .set_offset_index_disabled(rng.random_bool(0.5));
    let schema = ArrowSchemaConverter::new().convert(&batch.schema()).unwrap();
    for leaf in schema.columns() {
        use Encoding::*;
        let encodings: &[_] = match leaf.physical_type() {
            Type::BOOLEAN => &[PLAIN, RLE],
            Type::INT32 | Type::INT64 => &[PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Type::BYTE_ARRAY => &[PLAIN, PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            Type::FIXED_LEN_BYTE_ARRAY => &[PLAIN, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
            _ => &[PLAIN, BYTE_STREAM_SPLIT],
        };
        properties = properties
            .set_column_encoding(leaf.path().clone(), *encodings.choose(rng).unwrap())
            .set_column_dictionary_enabled(leaf.path().clone(), rng.random_bool(0.4));
    }
    let properties = properties.build();
    (parquet_bytes(&batch, properties.clone()).into(), schema.num_columns() - 1, properties)
}

#[tokio::test]
async fn any_rows_of_any_file_are_the_parquet_crates() {
    for seed in seeds("PROPERTY_SEEDS", 14) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (file, leaves, properties) = random_file(seed, rng);
        println!("seed {seed}: {properties:?}");
        if file.len() < 64 << 10 {
            continue;
        }
        let t = indexed_in(if seed % 3 == 2 { Fixture::remote() } else { Fixture::on_disk() }, &file).await;
        let all = read_all(&file);
        let last = all.num_rows() as u32 - 1;
        let scattered = [1, 1, 3, 10, 600].map(|count| (0..count).map(|_| rng.random_range(0..=last)).collect_vec());
        // A run of rows crosses steps and blocks, so one of its values straddles a boundary.
        let start = rng.random_range(0..last - 1500);
        let (mut sought, mut wanted) = (0, 0);
        for rows in scattered
            .into_iter()
            .chain([vec![0, 6999, 7000, 7001, 12_999, 13_000, last], (start..start + 1300).collect()])
        {
            let outcome = fetch(&t, &all, &rows).await;
            sought += outcome.metric("chunks_sought");
            wanted += leaves * outcome.metric("row_groups_read");
        }
        let map = t.bytes(&t.list("_indexes/seek").await[0]).await;
        assert!(map.len() * 100 <= file.len() * 8, "{} bytes for {}", map.len(), file.len());
        // The steps of a file that compresses very well can fill its directory, and one leaf takes its whole column along.
        let directory = u32::from_le_bytes(map[8..12].try_into().unwrap()) as usize;
        let is_full = directory * 100 > file.len();
        assert!(
            sought == wanted || (is_full && sought > 0),
            "{sought} of {wanted}: {directory} of {} bytes",
            file.len()
        );
        assert_eq!(take_warnings(), "");
    }
}

async fn unique_strings(properties: WriterProperties) -> Bytes {
    parquet_bytes(&select("SELECT value AS id, md5('' || value) AS trace FROM range(100000)").await, properties).into()
}

#[tokio::test]
async fn one_value_takes_one_window_and_no_dictionary_that_it_does_not_use() {
    for (codec, most_bytes) in [(Compression::SNAPPY, 80_000), (Compression::UNCOMPRESSED, 10_000)] {
        let file =
            unique_strings(WriterProperties::builder().set_compression(codec).set_offset_index_disabled(true).build())
                .await;
        let (t, all) = (indexed(&file).await, read_all(&file));
        // The first rows are dictionary-coded, and the writer falls back to PLAIN for the later ones.
        for (row, requests) in [(5_555, 2), (77_777, 1)] {
            let outcome = fetch(&t, &all, &[row]).await;
            assert!(
                outcome.metric("data_bytes_read") < requests * most_bytes,
                "{codec}: {}",
                outcome.metric("data_bytes_read")
            );
        }
    }
}

#[tokio::test]
async fn another_codec_reads_one_page_and_keeps_the_dictionary() {
    let file =
        unique_strings(WriterProperties::builder().set_compression(Compression::GZIP(<_>::default())).build()).await;
    let (t, all) = (indexed(&file).await, read_all(&file));
    let (cold, warm) = (fetch(&t, &all, &[5]).await, fetch(&t, &all, &[9_000]).await);
    assert!(warm.metric("data_bytes_read") * 5 < cold.metric("data_bytes_read"));
}

/// One page of 9 MB, whose texts repeat earlier ones in long chains.
async fn one_large_page(codec: Compression) -> Bytes {
    let rows = "SELECT value AS id, 'user ' || (value % 977) || ' opened /items/' || md5('' || value) || repeat(' again', value % 5) AS line FROM range(120000)";
    let properties = WriterProperties::builder().set_compression(codec).set_dictionary_enabled(false);
    let properties = properties.set_data_page_size_limit(usize::MAX).set_data_page_row_count_limit(usize::MAX);
    parquet_bytes(&select(rows).await, properties.build()).into()
}

#[tokio::test]
async fn checkpoints_read_a_small_part_of_a_large_page() {
    for codec in [Compression::ZSTD(<_>::default()), Compression::LZ4_RAW] {
        let file = one_large_page(codec).await;
        let (t, all) = (indexed(&file).await, read_all(&file));
        for row in [0, 60_000, 119_999] {
            let bytes = fetch(&t, &all, &[row]).await.metric("data_bytes_read");
            assert!(bytes * 3 < file.len(), "{codec}: {bytes} of {}", file.len());
        }
    }
}

#[tokio::test]
async fn damaged_checkpoints_give_a_warning_and_the_right_rows_until_a_rebuild() {
    let file = one_large_page(Compression::ZSTD(<_>::default())).await;
    let (t, all) = (indexed(&file).await, read_all(&file));
    let name = t.list("_indexes/seek").await.remove(0);
    let mut map = t.bytes(&name).await.to_vec();
    let half = map.len() / 2;
    map[half..].iter_mut().step_by(50).for_each(|byte| *byte ^= 1);
    t.put(&name, map).await;
    assert_eq!(fetch(&t, &all, &[119_000]).await.metric("chunks_sought"), 1);
    assert_mentions(&take_warnings(), &[&name, "REFRESH INDEX … FULL"]);
    assert_mentions(&t.get("VERIFY INDEX i", "status, detail").await[0], &["damaged", &name]);

    t.run("REFRESH INDEX i FULL").await;
    assert!(fetch(&t, &all, &[119_000]).await.metric("data_bytes_read") * 3 < file.len());
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_dictionary_coded_page_of_only_nulls_is_mapped() {
    let rows =
        "SELECT value AS id, CASE WHEN value BETWEEN 2000 AND 6000 THEN md5('' || value) END AS v FROM range(9000)";
    let properties = WriterProperties::builder().set_data_page_row_count_limit(1_000).build();
    let file = parquet_bytes(&select(rows).await, properties).into();
    let (t, all) = (indexed(&file).await, read_all(&file));
    assert_eq!(fetch(&t, &all, &[7, 3000, 8999]).await.metric("chunks_sought"), 1);
}

#[tokio::test]
async fn a_dense_selection_goes_to_the_parquet_crates_reader() {
    let rows = select("SELECT value AS id, [value] AS list, md5('' || value) AS plain FROM range(9000)").await;
    let file = parquet_bytes(&rows, WriterProperties::default()).into();
    let (t, all) = (indexed(&file).await, read_all(&file));
    assert_eq!(fetch(&t, &all, &[7, 8000]).await.metric("chunks_sought"), 2);
    assert_eq!(fetch(&t, &all, &(0..3000).collect_vec()).await.metric("chunks_sought"), 0);
}

/// Older writers end a V1 page wherever it is full. Here a row takes up to three pages.
#[tokio::test]
async fn a_row_can_span_pages() {
    const ROWS: i64 = 200;
    const PAGE_VALUES: usize = 700;
    let schema = Arc::new(parse_message_type("message m { required int64 id; repeated int64 items; }").unwrap());
    let properties = WriterProperties::builder().set_offset_index_disabled(true);
    let properties = properties.set_statistics_enabled(EnabledStatistics::None).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.into()).unwrap();
    let column = file.schema_descr().column(1);
    let mut group = file.next_row_group().unwrap();
    let mut ids = group.next_column().unwrap().unwrap();
    ids.typed::<Int64Type>().write_batch(&(0..ROWS).collect_vec(), None, None).unwrap();
    ids.close().unwrap();

    let items = (0..ROWS)
        .flat_map(|row| (0..=row * 37 % 1500).map(move |at| (u8::from(at > 0), row * 10_000 + at)))
        .collect_vec();
    let mut chunk = TrackedWrite::new(Vec::new());
    for page in items.chunks(PAGE_VALUES) {
        let as_runs = |levels: Vec<u8>| {
            (2 * levels.len() as u32).to_le_bytes().into_iter().chain(levels.into_iter().flat_map(|level| [2, level]))
        };
        let levels = as_runs(page.iter().map(|(level, _)| *level).collect()).chain(as_runs(vec![1; page.len()]));
        let buf: Bytes = levels.chain(page.iter().flat_map(|(_, item)| item.to_le_bytes())).collect();
        let (length, num_values, encoding) = (buf.len(), page.len() as u32, Encoding::PLAIN);
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        let page =
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None };
        SerializedPageWriter::new(&mut chunk).write_page(CompressedPage::new(page, length)).unwrap();
    }
    let chunk = Bytes::from(chunk.into_inner().unwrap());
    let metadata = ColumnChunkMetaData::builder(column).set_num_values(items.len() as i64).set_data_page_offset(0);
    let metadata =
        metadata.set_total_compressed_size(chunk.len() as i64).set_total_uncompressed_size(chunk.len() as i64);
    let closed = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: ROWS as u64,
        metadata: metadata.build().unwrap(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    group.append_column(&chunk, closed).unwrap();
    group.close().unwrap();
    let file = file.into_inner().unwrap().into();
    let (t, all) = (indexed(&file).await, read_all(&file));
    for rows in (0..ROWS as u32).collect_vec().chunks(8) {
        assert_eq!(fetch(&t, &all, rows).await.metric("chunks_sought"), 1);
    }
}

#[tokio::test]
async fn maps_are_optional_shared_and_outlive_an_index() {
    let t = Fixture::remote().with(&["SELECT value AS id, md5('' || value) AS v FROM range(9000)"]).await;
    let sought = async |index| t.uses(index, "SELECT * FROM t WHERE id = 7").await.metric("chunks_sought");
    t.run("CREATE INDEX i ON t (id) WITH (seek_map = false)").await;
    assert!(sought("i").await == 0 && t.list("_indexes/seek").await.is_empty());
    t.run("ALTER INDEX i SET (seek_map = true)").await;
    assert_eq!(sought("i").await, 1);
    t.run("DROP INDEX i").await;
    t.store.take_requests();
    t.run("CREATE INDEX j ON t (id)").await;
    assert!(!t.store.take_requests().iter().any(|request| request.is(crate::support::Kind::Put, "seek")));
    assert_eq!((sought("j").await, take_warnings()), (1, String::new()));
}

/// Compresses a page as a valid Snappy stream whose second half is copied from its first, far back.
struct FarReaching<'a>(SerializedPageWriter<'a, Vec<u8>>);

impl PageWriter for FarReaching<'_> {
    fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec> {
        let plain = snap::raw::Decoder::new().decompress_vec(page.data()).unwrap();
        let half = plain.len() / 2;
        let mut stream = postcard::to_allocvec(&(plain.len() as u32)).unwrap();
        for (number, piece) in plain.chunks(32).enumerate() {
            match (number * 32).checked_sub(half).filter(|source| plain[*source..].starts_with(piece)) {
                Some(_) => stream.extend([31 << 2 | 3].into_iter().chain((half as u32).to_le_bytes())),
                None => stream.extend([31 << 2].iter().chain(piece)),
            }
        }
        let mut rewritten = page.compressed_page().clone();
        if let Page::DataPage { buf, .. } = &mut rewritten {
            *buf = stream.into();
        }
        self.0.write_page(CompressedPage::new(rewritten, plain.len()))
    }

    fn close(&mut self) -> Result<()> {
        self.0.close()
    }
}

#[tokio::test]
async fn a_snappy_stream_that_cannot_be_restarted_is_read_from_its_start() {
    const ROWS: i64 = 40_000;
    let schema = Arc::new(parse_message_type("message m { required int64 id; required int64 twice; }").unwrap());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false);
    let properties = Arc::new(properties.set_data_page_row_count_limit(usize::MAX).build());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.clone()).unwrap();
    let columns = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group().unwrap();
    for (column, period) in columns.into_iter().zip([ROWS, ROWS / 2]) {
        let mut chunk = TrackedWrite::new(Vec::new());
        let pages = Box::new(FarReaching(SerializedPageWriter::new(&mut chunk)));
        let mut writer = get_typed_column_writer::<Int64Type>(get_column_writer(column, properties.clone(), pages));
        writer.write_batch(&(0..ROWS).map(|row| row % period).collect_vec(), None, None).unwrap();
        let closed = writer.close().unwrap();
        group.append_column(&Bytes::from(chunk.into_inner().unwrap()), closed).unwrap();
    }
    group.close().unwrap();
    let file = file.into_inner().unwrap().into();
    let (t, all) = (indexed(&file).await, read_all(&file));
    for rows in [&[39_000][..], &[9_000], &[100, 8_191, 8_192, 20_000, 33_000]] {
        assert_eq!(fetch(&t, &all, rows).await.metric("chunks_sought"), 1);
    }
}

/// Random bytes make long Snappy literals, whose parts are read alone.
#[tokio::test]
async fn few_rows_of_several_files_are_read_again_and_again_among_literals() {
    const ROWS: i64 = 40_000;
    let rng = &mut StdRng::seed_from_u64(0);
    let mut t = Fixture::on_disk();
    for (file, version) in [(0, WriterVersion::PARQUET_1_0), (1, WriterVersion::PARQUET_2_0)] {
        let mut column = |value: &mut dyn FnMut(i64, i64) -> Option<i64>| {
            Arc::new((0..ROWS).map(|row| value(row, rng.random())).collect::<Int64Array>()) as ArrayRef
        };
        let rows = RecordBatch::try_from_iter([
            ("id", column(&mut |row, _| Some(file * ROWS + row))),
            ("noise", column(&mut |_, random| Some(random))),
            ("patchy", column(&mut |row, random| Some(if row / 3_000 % 2 == 0 { random } else { 7 }))),
            ("holes", column(&mut |_, random| (random % 5 != 0).then_some(random))),
        ]);
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::PLAIN)
            .set_compression(Compression::SNAPPY);
        t.put(&format!("{file}.parquet"), parquet_bytes(&rows.unwrap(), properties.build())).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (id)").await;
    assert!(t.uses("i", "SELECT noise FROM t WHERE id = 4000").await.metric("data_bytes_read") <= 8 << 10);
    for count in (1..30).cycle().take(60) {
        let first = rng.random_range(0..2 * ROWS);
        let ids = (0..count).map(|_| (first + rng.random_range(0..30_000)) % (2 * ROWS)).join(", ");
        let query = format!("SELECT * FROM t WHERE id IN ({ids})");
        assert!(t.uses("i", &query).await.metric("chunks_sought") >= 3, "{query}");
    }
}

#[tokio::test]
async fn a_remote_window_of_a_dictionary_or_a_zstd_page_is_cached_once_it_is_read_twice() {
    let rows = select("SELECT value AS id, value * 7919 % 50000 AS price FROM range(50000)").await;
    for codec in [Compression::SNAPPY, Compression::ZSTD(Default::default())] {
        let properties = WriterProperties::builder().set_compression(codec);
        let properties = properties.set_dictionary_enabled(codec == Compression::SNAPPY);
        let t = indexed_in(Fixture::remote(), &parquet_bytes(&rows, properties.build()).into()).await;
        let mut bytes = Vec::new();
        for id in [100, 4000, 7000] {
            bytes.push(t.uses("i", &format!("SELECT price FROM t WHERE id = {id}")).await.metric("data_bytes_read"));
        }
        assert!(bytes[2] < bytes[1] && (codec == Compression::SNAPPY || bytes[2] == 0), "{codec}: {bytes:?}");
    }
}
