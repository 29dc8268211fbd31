//! Folders as other tools leave them, and locations as people type them.

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions};

const TABLE: &str = "STORED AS PARQUET LOCATION '{}'";

#[tokio::test]
async fn a_partition_column_that_the_files_hold_too_is_one_column() {
    for (mut t, clause) in [(Fixture::on_disk(), ""), (Fixture::remote(), "PARTITIONED BY (day, shop)")] {
        for (folder, day) in
            [("2026-01-01", "'2026-01-01'"), ("2026-01-02", "'2026-01-02'"), ("__HIVE_DEFAULT_PARTITION__", "NULL")]
        {
            let rows = format!("SELECT CAST({day} AS DATE) AS day, value AS k FROM range(3)");
            t.write(&format!("day={folder}/shop=a/0.parquet"), &rows).await;
        }
        t.register(&format!("{TABLE} {clause}")).await;
        t.run("CREATE INDEX i ON t (k)").await;
        assert_eq!(
            t.uses("i", "SELECT * FROM t WHERE k = 1").await.rows,
            ["1|2026-01-01|a", "1|2026-01-02|a", "1|NULL|a"]
        );
        assert_eq!(t.uses("i", "SELECT day + 1 FROM t WHERE k = 1 AND day > '2026-01-01'").await.rows, ["2026-01-03"]);
    }
}

#[tokio::test]
async fn such_a_column_is_text_if_its_folders_do_not_have_the_files_type() {
    let mut t = Fixture::on_disk();
    t.write("n=other/0.parquet", "SELECT 7 AS n, 1 AS k").await;
    t.register(TABLE).await;
    assert_eq!(t.run("SELECT * FROM t").await, ["1|other"]);
}

#[tokio::test]
async fn a_glob_reaches_into_folders() {
    let files = ["top", "a/one", "b/two", "b/deep/three", "x=1/four", "b/y=2/five"];
    for (glob, expected) in [
        ("*/*.parquet", &["a/one", "b/two"][..]),
        ("b/*/t*.parquet", &["b/deep/three"]),
        ("*/*/*.parquet", &["b/deep/three", "b/y=2/five"]),
        ("**/t*.parquet", &["b/deep/three", "b/two", "top"]),
        ("x=*/*.parquet", &["x=1/four"]),
    ] {
        for mut t in [Fixture::on_disk(), Fixture::remote()] {
            for name in files.iter().filter(|name| glob != "*/*.parquet" || !name.starts_with("x=")) {
                t.write(&format!("{name}.parquet"), &format!("SELECT 7 AS k, '{name}' AS name")).await;
            }
            t.put("a/notes.txt", "not data").await;
            t.register(&format!("STORED AS PARQUET LOCATION '{{}}{glob}'")).await;
            assert_eq!(t.scans("SELECT name FROM t WHERE k = 7").await.rows, expected, "{glob}");
            t.run("CREATE INDEX i ON t (k)").await;
            assert_eq!(t.check_in(&t.another_session().await, "SELECT name FROM t WHERE k = 7").await.indexes.len(), 1);
            assert_eq!(t.uses("i", "SELECT name FROM t WHERE k = 7").await.rows, expected);
        }
    }
}

#[tokio::test]
async fn a_glob_over_partition_folders_has_their_columns_and_sees_new_files() {
    let mut t = Fixture::on_disk();
    t.write("day=1/0.parquet", "SELECT 7 AS k").await;
    t.register("STORED AS PARQUET LOCATION '{}*/*.parquet'").await;
    t.write("day=2/0.parquet", "SELECT 7 AS k").await;
    assert_eq!(t.run("SELECT * FROM t WHERE day = '2'").await, ["7|2"]);
    t.run("INSERT INTO t VALUES (8, '3')").await;
    assert_eq!(t.run("SELECT * FROM t WHERE k = 8").await, ["8|3"]);

    t.write("plain/0.parquet", "SELECT 7 AS k").await;
    t.register("STORED AS PARQUET LOCATION '{}*/*.parquet'").await;
    assert_eq!(t.run("SELECT count(*) FROM t").await, ["4"]);
    assert_mentions(&t.error("INSERT INTO t VALUES (8)").await, &["glob", "COPY"]);
}

#[tokio::test]
async fn a_folder_of_a_table_format_is_refused_as_parquet() {
    for (marker, folder, format) in [
        ("_delta_log/00000000000000000000.json", "", "STORED AS DELTA"),
        ("_delta_log/00000000000000000000.json", "day=1/", "STORED AS DELTA"),
        ("metadata/v1.metadata.json", "data/", "STORED AS ICEBERG"),
        (".hoodie/hoodie.properties", "", "Hudi"),
    ] {
        for mut t in [Fixture::on_disk(), Fixture::remote()] {
            t.write(&format!("{folder}0.parquet"), &events(0, 10)).await;
            t.put("metadata/notes.json", "{}").await;
            t.register(&format!("STORED AS PARQUET LOCATION '{{}}{folder}'")).await;
            assert_eq!(t.run("SELECT count(*) FROM t").await, ["10"]);
            t.put(marker, "{}").await;
            let again = format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}{folder}'", t.url);
            assert_mentions(&t.error(&again).await, &[format, "deleted rows"]);
            // One file is only itself.
            t.run(&format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}{folder}0.parquet'", t.url)).await;
            assert_eq!(t.run("SELECT count(*) FROM u").await, ["10"]);
        }
    }
}

#[tokio::test]
async fn a_registration_that_fails_names_the_file() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let register = format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", t.url);
        t.write("a.parquet", "SELECT 1 AS k").await;
        t.write("c.parquet", "SELECT 1 AS k").await;
        t.put("b.parquet", "this is not a Parquet file").await;
        assert_mentions(&t.error(&register).await, &["t/b.parquet", "remove it"]);
        t.write("b.parquet", "SELECT 1.5 AS k").await;
        assert_mentions(
            &t.error(&register).await,
            &["column k", "Float64 in the data file", "t/b.parquet", "t/a.parquet"],
        );
    }
}
