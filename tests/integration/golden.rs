//! Tables that each format version stored, which every later release must open and use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};

use crate::support::{Fixture, assert_mentions, parquet_bytes, select, take_warnings};

const TABLE: &str = "STORED AS PARQUET LOCATION '{}'";

/// Each index, and a filter that only it serves.
const INDEXES: [(&str, &str, &str); 5] = [
    ("INDEX", "hash_v2 ON t (k) INCLUDE (list) WITH (file_groups = 4)", "k = 7"),
    ("INDEX", "hash_v1 ON t (x) WITH (version = 'V1', file_groups = 2)", "x = 0.0"),
    ("INDEX", "btree ON t USING BTREE (day, id DESC) WITH (file_groups = 2)", "day > '1970-01-25' AND id < 900"),
    ("LOCAL INDEX", "local ON t (id)", "id = 2222"),
    (
        "INDEX",
        "partial ON t (upper(v)) WITH (file_groups = 2) WHERE v IS NOT NULL AND id % 2 = 0 AND v < '1'",
        "upper(v) LIKE '0A%' AND id % 2 = 0 AND v < '1'",
    ),
];

fn golden(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/golden").join(version)
}

/// A file's identity includes its time, which git does not keep.
fn restore_time(path: impl AsRef<Path>) {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), &target),
            false => std::fs::copy(entry.path(), &target).map(|_| restore_time(target)).unwrap(),
        }
    }
}

#[tokio::test]
async fn format_1_opens_serves_and_can_be_maintained() {
    opens_serves_and_can_be_maintained("format-1").await;
}

/// The checked-out files have new inodes, so they are recognised by their hashes.
#[tokio::test]
async fn a_lineage_with_stamps_opens_serves_and_can_be_maintained() {
    opens_serves_and_can_be_maintained("format-1-stamps").await;
}

async fn opens_serves_and_can_be_maintained(version: &str) {
    let mut t = Fixture::on_disk();
    copy_tree(&golden(version), t.url.as_ref());
    t.register(TABLE).await;
    for (_, definition, filter) in INDEXES {
        let name = definition.split(' ').next().unwrap();
        let outcome = t.uses(name, &format!("SELECT * FROM t WHERE {filter}")).await;
        assert!(
            !outcome.rows.is_empty() && outcome.metric("chunks_sought") > 0 && !outcome.plan.contains("UnionExec"),
            "{name}"
        );
        assert_eq!(t.get(&format!("VERIFY INDEX {name}"), "status").await, ["ok"]);
    }
    assert_eq!(t.run("SELECT id FROM table_snapshot('t', 2) WHERE _row_id = 5").await, ["5"]);
    t.run("OPTIMIZE INDEX hash_v2").await;
    t.run("CALL restore_savepoint('t', 'first')").await;
    assert_eq!(take_warnings(), "");

    // The old maps go on serving the flat columns, and a full refresh adds the list.
    let sought = async || t.uses("hash_v1", "SELECT list FROM t WHERE x = 0.0").await.metric("chunks_sought");
    t.run("REFRESH INDEX hash_v2").await;
    assert_mentions(&take_warnings(), &["seek maps of an earlier release", "REFRESH INDEX hash_v2 FULL"]);
    assert_mentions(&t.run("SELECT advice FROM index_status('t')").await[0], &["rebuild: 1 of its files"]);
    assert!(t.uses("hash_v2", "SELECT * FROM t WHERE k = 7").await.metric("chunks_sought") > 0);
    assert_eq!(sought().await, 0);
    t.run("REFRESH INDEX hash_v2 FULL").await;
    t.run("REFRESH INDEXES ON t").await;
    assert_eq!((sought().await, take_warnings()), (1, String::new()));
}

/// Format 1 as first written has no content hashes.
#[tokio::test]
async fn a_copy_of_a_file_with_no_recorded_hash_is_indexed_again() {
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-1"), t.url.as_ref());
    t.register(TABLE).await;
    t.put("1.parquet", t.bytes("1.parquet").await).await;
    assert_eq!(t.get("REFRESH INDEX hash_v2", "files_indexed, files_removed").await, ["1|1"]);
    assert_eq!(t.get("CALL purge('t')", "status, savepoints_dropped").await, ["purged|"]);
    t.run("VERIFY INDEXES ON t STRICT").await;
    t.uses("hash_v2", "SELECT * FROM t WHERE k = 7").await;
}

/// The table's file was renamed after the index was built.
#[tokio::test]
async fn a_copied_table_has_its_seek_map_and_can_be_copied_again() {
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-1-copied"), t.url.as_ref());
    t.register(TABLE).await;
    for status in ["skipped|0", "refreshed|0"] {
        assert_eq!(t.get("REFRESH INDEX i", "status, files_indexed").await, [status]);
        assert!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.metric("chunks_sought") > 0);
        t.run("VERIFY INDEX i STRICT").await;
        t.put("copy.parquet", t.bytes("copy.parquet").await).await;
    }
    let warnings = take_warnings();
    assert!(warnings.lines().all(|line| line.contains("seek maps of an earlier release")), "{warnings}");
}

/// Each table has deleted rows, and its key column was renamed after the index was built. In one they are erased.
#[cfg(all(feature = "delta", feature = "iceberg"))]
#[tokio::test]
async fn the_indexes_of_delta_and_iceberg_tables_open_and_serve() {
    for (name, format) in [("delta", "delta"), ("iceberg", "iceberg"), ("purged", "delta")] {
        let mut t = Fixture::on_disk();
        copy_tree(&golden(&format!("format-1-{name}")), t.url.as_ref());
        t.register(&format!("STORED AS {format} LOCATION '{{}}'")).await;
        let outcome = t.uses("by_k", "SELECT id, v FROM t WHERE key = 7").await;
        assert_eq!(outcome.rows, ["107|v107", "157|v157", "57|v57"]);
        assert_eq!(t.get("REFRESH INDEX by_k", "status").await, ["skipped"]);
        assert_eq!(t.get("VERIFY INDEX by_k", "status").await, ["ok"]);
        assert_eq!(take_warnings(), "");
    }
}

/// This index numbers the rows of each row group from 0, because all of them have the same ordinal.
#[tokio::test]
async fn an_index_of_format_1_that_misnumbers_rows_is_passed_over_until_rebuilt() {
    const QUERY: &str = "SELECT v FROM t WHERE id IN (5, 205)";
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-1-repeated-ordinals"), t.url.as_ref());
    t.register(TABLE).await;
    assert_eq!(t.uses("i", QUERY).await.rows, ["row-205", "row-5"]);
    assert!(take_warnings().contains("misnumbers the rows"));
    assert_ne!(t.get("VERIFY INDEX i", "status").await, ["ok"]);

    t.run("REFRESH INDEX i FULL").await;
    take_warnings();
    assert_eq!(t.uses("i", QUERY).await.rows, ["row-205", "row-5"]);
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
    assert_eq!(take_warnings(), "");
}

/// The table's lineage and manifests are patched. Most of the files that they list are gone, to keep it small.
#[tokio::test]
async fn format_2_opens_serves_and_can_be_maintained() {
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-2"), t.url.as_ref());
    t.register(TABLE).await;
    let serves = async || {
        let outcome = t.uses("i", "SELECT id FROM t WHERE k = 7").await;
        assert!(outcome.reads_no_data_file() && outcome.rows == ["107", "207", "7"]);
        assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
    };
    serves().await;
    for statement in ["CALL restore_savepoint('t', 'first')", "REFRESH INDEX i", "OPTIMIZE INDEX i"] {
        t.run(statement).await;
    }
    serves().await;
    assert_eq!(take_warnings(), "");
}

/// Each index has a delta, and the text has letters whose case is folded.
#[tokio::test]
async fn indexes_of_tokens_open_serve_and_can_be_maintained() {
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-1-tokens"), t.url.as_ref());
    t.register(TABLE).await;
    for statement in ["VERIFY INDEX {} STRICT", "OPTIMIZE INDEX {}"] {
        for (name, filter) in [
            ("text", "text ILIKE '%ПРИВЕТ 777 ΣΟΦΌΣ%'"),
            ("text", "contains(text, 'Привет 1050')"),
            ("list", "array_has(list, -77)"),
            ("map", "m['k7'] = 'v1057'"),
            ("map", "array_has(map_keys(m), 'k3')"),
        ] {
            t.run(&statement.replace("{}", name)).await;
            let outcome = t.uses(name, &format!("SELECT * FROM t WHERE {filter}")).await;
            assert!(!outcome.rows.is_empty() && !outcome.plan.contains("UnionExec"), "{filter}");
        }
    }
    assert_eq!(take_warnings(), "");
}

/// The table's files have checkpoints for each codec, lists, NULLs and each encoding.
#[tokio::test]
async fn format_3_opens_and_its_seek_maps_serve_every_column() {
    let mut t = Fixture::on_disk();
    copy_tree(&golden("format-3"), t.url.as_ref());
    t.register(TABLE).await;
    for id in (0..3 * SEEKABLE_ROWS).step_by(997) {
        let outcome = t.uses("i", &format!("SELECT * FROM t WHERE id = {id}")).await;
        assert_eq!((outcome.rows.len(), outcome.metric("chunks_sought")), (1, 7));
    }
    assert_eq!(t.get("REFRESH INDEX i", "status").await, ["skipped"]);
    t.run("VERIFY INDEX i STRICT").await;
    assert_eq!(take_warnings(), "");

    // Those lookups did go through each map's checkpoints: they warn once the records are zeros.
    let maps = t.list("_indexes/seek").await;
    for name in &maps {
        let mut bytes = t.bytes(name).await.to_vec();
        let directory_end = 12 + u32::from_le_bytes(bytes[8..12].try_into().unwrap()) as usize;
        bytes[directory_end..].fill(0);
        t.put(name, bytes).await;
    }
    for id in (0..3 * SEEKABLE_ROWS).step_by(997) {
        t.uses("i", &format!("SELECT line FROM t WHERE id = {id}")).await;
    }
    assert_mentions(&take_warnings(), &maps.iter().map(String::as_str).collect::<Vec<_>>());
}

const SEEKABLE_ROWS: usize = 6_000;

#[tokio::test]
#[ignore = "writes the golden table of seek maps that GOLDEN_VERSION names"]
async fn write_a_golden_table_of_seek_maps() {
    let target = golden(&std::env::var("GOLDEN_VERSION").unwrap());
    assert!(!target.exists());
    let mut t = Fixture::on_disk();
    for (file, codec) in
        [Compression::ZSTD(<_>::default()), Compression::SNAPPY, Compression::LZ4_RAW].into_iter().enumerate()
    {
        let rows = format!(
            "SELECT value AS id, 'user ' || (value % 977) || ' opened the page /items/' || left(md5('' || value), 20 + value % 3) AS line, \
             CASE WHEN value % 9 > 0 THEN [value % 50, NULL] END AS list, value * value AS delta, 'n' || (value / 7) AS lengths, \
             'key-' || value AS prefixed, CAST(value % 100 AS FLOAT) AS split, value % 3 = 0 AS flag FROM range({}, {})",
            file * SEEKABLE_ROWS,
            (file + 1) * SEEKABLE_ROWS
        );
        let version = if file == 1 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 };
        let mut properties = WriterProperties::builder().set_compression(codec).set_writer_version(version);
        for (column, encoding) in [
            ("id", Encoding::DELTA_BINARY_PACKED),
            ("line", Encoding::PLAIN),
            ("delta", Encoding::DELTA_BINARY_PACKED),
            ("lengths", Encoding::DELTA_LENGTH_BYTE_ARRAY),
            ("prefixed", Encoding::DELTA_BYTE_ARRAY),
            ("split", Encoding::BYTE_STREAM_SPLIT),
        ] {
            properties = properties
                .set_column_dictionary_enabled(column.into(), false)
                .set_column_encoding(column.into(), encoding);
        }
        t.put(&format!("{file}.parquet"), parquet_bytes(&select(&rows).await, properties.build())).await;
        restore_time(format!("{}{file}.parquet", t.url));
    }
    t.register(TABLE).await;
    t.run("CREATE INDEX i ON t (id) WITH (file_groups = 1)").await;
    copy_tree(t.url.as_ref(), &target);
}

/// Run once for a new format version. A released version's files are never written again.
#[tokio::test]
#[ignore = "writes the golden table that GOLDEN_VERSION names"]
async fn write_a_golden_table() {
    let target = golden(&std::env::var("GOLDEN_VERSION").unwrap());
    assert!(!target.exists());
    let mut t = Fixture::on_disk();
    let write = async |t: &Fixture, name: &str, ids: &str| {
        let rows = format!(
            "SELECT value AS id, value % 100 AS k, (value % 200 - 100) * -0.5 AS x, CAST(CAST(value % 30 AS INT) AS DATE) AS day, \
             CASE WHEN value % 9 > 0 THEN md5('' || value) END AS v, [value] AS list FROM range({ids})"
        );
        t.put(
            name,
            parquet_bytes(
                &select(&rows).await,
                WriterProperties::builder().set_compression(Compression::SNAPPY).build(),
            ),
        )
        .await;
        restore_time(format!("{}{name}", t.url));
    };
    write(&t, "0.parquet", "0, 2500").await;
    t.register(TABLE).await;
    t.run("CALL set_clean_policy('t', mode => 'off')").await;
    for (kind, definition, _) in INDEXES {
        t.run(&format!("CREATE {kind} {definition}")).await;
    }
    t.run("CALL create_savepoint('t', 'first')").await;
    write(&t, "1.parquet", "2500, 2600").await;
    for (_, definition, _) in INDEXES {
        t.run(&format!("REFRESH INDEX {}", definition.split(' ').next().unwrap())).await;
    }
    copy_tree(t.url.as_ref(), &target);
}
