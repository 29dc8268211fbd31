//! Structs that differ from file to file, and dictionaries at any depth.

use crate::support::{Fixture, assert_mentions, take_warnings};

fn rows(ids: &str, b: &str) -> String {
    format!(
        "SELECT value AS k, named_struct('a', value * 2, 'b', {b}, 'deep', named_struct('x', value, 'y', {b})) AS st \
         FROM range({ids})"
    )
}

/// Its second and third files have a `b` and a `y` that no cast makes numbers of.
async fn of_mixed_types() -> Fixture {
    let mut t = Fixture::on_disk();
    t.write("0.parquet", &rows("0, 10", "value")).await;
    t.write("1.parquet", &rows("5, 15", "'text'")).await;
    t.write("2.parquet", &rows("7, 8", "'other'")).await;
    let columns = "(k BIGINT, st STRUCT<a BIGINT, b BIGINT, deep STRUCT<x BIGINT, y BIGINT>>)";
    t.register(&format!("{columns} STORED AS PARQUET LOCATION '{{}}'")).await;
    t
}

#[tokio::test]
async fn a_field_is_read_without_its_siblings() {
    for (key, pushdown) in [("k", false), ("k", true), ("st['a']", false), ("st['deep']['x']", false)] {
        let t = of_mixed_types().await;
        t.run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}")).await;
        t.run(&format!("CREATE INDEX i ON t ({key})")).await;
        assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
        t.write("new.parquet", &rows("7, 9", "'text'")).await;
        // No twin can hold these files, so DataFusion's own scan is the judge.
        let filter = "k = 7 AND st['a'] = 14 AND st['deep']['x'] = 7";
        for (columns, row) in [("st['a']", "14"), ("k, st['deep']['x'] + st['a']", "7|21"), ("k", "7")] {
            let sql = format!("SELECT {columns} FROM t WHERE {filter}");
            let stock = crate::support::Outcome::of(t.stock().await.sql(&sql).await.unwrap()).await.unwrap();
            let outcome = t.query(&sql).await;
            assert!(
                outcome.rows == [row; 4] && stock.rows == outcome.rows && outcome.indexes.len() == 1,
                "{outcome:?}"
            );
        }
        assert_mentions(&t.error(&format!("SELECT st FROM t WHERE {filter}")).await, &["cast"]);
    }
}

#[tokio::test]
async fn a_fetch_leaves_a_wide_sibling_unread() {
    let rows = "SELECT value AS k, named_struct('a', value, 'b', md5('' || value) || md5('b' || value)) AS st FROM range(3000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    for (column, leaves) in [("st['a']", 1), ("st", 2)] {
        let outcome = t.uses("i", &format!("SELECT {column} FROM t WHERE k = 7")).await;
        assert_eq!(outcome.metric("chunks_sought"), leaves);
    }
}

#[tokio::test]
async fn a_new_sibling_leaves_an_index_on_a_field_usable() {
    let mut t = Fixture::on_disk().with(&["SELECT named_struct('x', value) AS s, value AS k FROM range(10)"]).await;
    t.run("CREATE INDEX i ON t (s['x'])").await;
    t.run("CREATE INDEX whole ON t (k) INCLUDE (s)").await;
    t.write("1.parquet", "SELECT named_struct('x', 7, 'y', 'new') AS s, 70 AS k").await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    assert_eq!(t.uses("i", "SELECT k, s['y'] FROM t WHERE s['x'] = 7").await.rows, ["70|new", "7|NULL"]);
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["1"]);
    t.uses("i", "SELECT * FROM t WHERE s['x'] = 7").await;
    // Its entries lack the new field.
    t.scans("SELECT s FROM t WHERE k = 70").await;

    take_warnings();
    t.register("(s STRUCT<x INT, y VARCHAR>, k BIGINT) STORED AS PARQUET LOCATION '{}'").await;
    t.scans("SELECT k FROM t WHERE s['x'] = 7").await;
    assert_mentions(&take_warnings(), &["not using index i", "the type of column s changed"]);
}

#[tokio::test]
async fn narrow_dictionaries_of_many_files_are_never_joined_into_one() {
    let word = "arrow_cast('w' || value, 'Dictionary(Int8, Utf8)')";
    let in_a_list = "arrow_cast(['w' || value, 'w' || value], 'List(Dictionary(Int8, Utf8))')";
    for column in [word.into(), format!("named_struct('d', {word})"), in_a_list.to_owned()] {
        let file =
            |first: u64| format!("SELECT 1 AS k, value AS id, {column} AS c FROM range({first}, {})", first + 100);
        let t = Fixture::on_disk().with(&[&file(0), &file(100), &file(200)]).await;
        for definition in ["(k) INCLUDE (c)", "(k)", "(k) INCLUDE (c) WHERE id >= 0"] {
            t.run(&format!("CREATE INDEX i ON t {definition}")).await;
            assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
            t.load_twin().await;
            let mut all = crate::support::Outcome::of(t.twin.sql("SELECT c FROM t").await.unwrap()).await.unwrap().rows;
            let mut outcome = t.query("SELECT c FROM t WHERE k = 1 AND id >= 0").await;
            all.sort();
            outcome.rows.sort();
            assert!(outcome.rows == all && all.len() == 300 && outcome.indexes.contains("i"), "{column} {definition}");
            t.run("DROP INDEX i").await;
        }
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn a_filter_on_partitions_takes_more_files_than_a_dictionary_has_keys() {
    use datafusion::arrow::datatypes::DataType;
    let t = Fixture::remote();
    for number in 0..300 {
        t.write(&format!("p={number}/0.parquet"), &format!("SELECT {number} % 2 AS k")).await;
    }
    // `CREATE EXTERNAL TABLE` gives 16-bit keys, which would take 65,537 files.
    let narrow = DataType::Dictionary(Box::new(DataType::UInt8), Box::new(DataType::Utf8));
    let options = datafusion::prelude::ParquetReadOptions::new().table_partition_cols(vec![("p".into(), narrow)]);
    t.context.register_parquet("t", &t.url, options).await.unwrap();
    t.run("SET index.mode = 'force'").await;
    t.run("CREATE INDEX i ON t (k)").await;
    let outcome = t.query("SELECT k, p FROM t WHERE p = '299' AND k = 1").await;
    assert_eq!((outcome.rows, outcome.indexes.len()), (vec!["1|299".into()], 1));
}
