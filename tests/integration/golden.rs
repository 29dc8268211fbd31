//! Tables that each format version stored, which every later release must open and use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;

use crate::support::{Fixture, parquet_bytes, select, take_warnings};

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
    t.run("REFRESH INDEX hash_v2").await;
    t.uses("hash_v2", "SELECT * FROM t WHERE k = 7").await;
    assert_eq!(take_warnings(), "");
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
    assert_eq!(take_warnings(), "");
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
