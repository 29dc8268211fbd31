//! A table has the same rows however it is named, and with or without an index.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int8Array, Int64Array, RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;

use crate::support::{Fixture, Outcome, assert_mentions, parquet_bytes, rows_of};

/// The fixture's folder, under each kind of name.
struct Named {
    context: SessionContext,
    tables: Vec<String>,
}

impl Named {
    async fn new(t: &Fixture, partitions: &[(&str, DataType)]) -> Self {
        let context = SessionContext::new().enable_url_table().with_indexes();
        let columns = partitions.iter().map(|(name, data_type)| (name.to_string(), data_type.clone())).collect();
        let options = ParquetReadOptions::default().table_partition_cols(columns);
        let external = format!("CREATE EXTERNAL TABLE created STORED AS PARQUET LOCATION '{}'", t.url);
        context.sql(&external).await.unwrap();
        context.register_parquet("registered", &t.url, options.clone()).await.unwrap();
        context.register_table("viewed", context.read_parquet(&t.url, options).await.unwrap().into_view()).unwrap();
        context.sql("SET index.mode = 'force'").await.unwrap();
        Self { context, tables: vec!["created".into(), "registered".into(), "viewed".into(), format!("'{}'", t.url)] }
    }

    /// Checks `query` on each name against `rows` in memory, then again with an index on `key`.
    async fn agree(&self, rows: &str, key: &str, query: &str) -> Vec<String> {
        let twin = SessionContext::new().sql(&format!("WITH t AS ({rows}) {query}")).await.unwrap();
        let expected = rows_of(&twin.collect().await.unwrap()).into_iter().sorted().collect_vec();
        for is_indexed in [false, true] {
            if is_indexed {
                self.context.sql_with_indexes(&format!("CREATE INDEX i ON created ({key})")).await.unwrap();
            }
            for table in &self.tables {
                let outcome = self.run(&query.replace("FROM t", &format!("FROM {table}"))).await.unwrap();
                assert_eq!(outcome.rows.into_iter().sorted().collect_vec(), expected, "{query} on {table}");
                assert_eq!(outcome.indexes.contains("i"), is_indexed, "{query} on {table}\n{}", outcome.plan);
            }
        }
        self.context.sql_with_indexes("DROP INDEX i ON created").await.unwrap();
        expected
    }

    async fn run(&self, query: &str) -> datafusion::error::Result<Outcome> {
        Outcome::of(self.context.sql(query).await?).await
    }
}

async fn put(t: &Fixture, name: &str, columns: Vec<(&str, ArrayRef)>) {
    t.put(name, parquet_bytes(&RecordBatch::try_from_iter(columns).unwrap(), Default::default())).await;
}

#[tokio::test]
async fn a_new_file_is_seen_and_its_nan_is_kept() {
    let (first, second) = ("SELECT 1 AS id, 1.0 AS x", "SELECT 2 AS id, unnest([2.0, CAST('NaN' AS DOUBLE)]) AS x");
    let t = Fixture::on_disk().with(&[first]).await;
    let named = Named::new(&t, &[]).await;
    for table in &named.tables {
        assert_eq!(named.run(&format!("SELECT count(*) FROM {table}")).await.unwrap().rows, ["1"]);
    }
    t.write("1.parquet", second).await;
    let rows = format!("{first} UNION ALL {second}");
    assert_eq!(named.agree(&rows, "x", "SELECT id, x FROM t WHERE x > 5").await, ["2|NaN"]);
    for table in &named.tables {
        assert_eq!(named.run(&format!("SELECT count(*), max(x) FROM {table}")).await.unwrap().rows, ["3|NaN"]);
    }
}

#[tokio::test]
async fn a_column_that_is_required_in_the_first_file_can_be_null_or_absent_in_a_later_one() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS id, 5 AS v"]).await;
    let named = Named::new(&t, &[]).await;
    t.write("1.parquet", "SELECT 2 AS id, CAST(NULL AS BIGINT) AS v").await;
    t.write("2.parquet", "SELECT 3 AS id").await;
    let rows = "SELECT * FROM (VALUES (1, 5), (2, NULL), (3, NULL)) AS v (id, v)";
    assert_eq!(named.agree(rows, "v", "SELECT id, v FROM t WHERE v IS NULL").await, ["2|NULL", "3|NULL"]);
}

#[tokio::test]
async fn a_value_that_the_columns_type_cannot_hold_is_an_error_that_names_its_file() {
    for (first, fits, lossy) in [
        ("CAST(1 AS INT)", "6.0", "5.75"),
        ("CAST(1 AS DECIMAL(3, 2))", "CAST(5.75 AS DECIMAL(5, 4))", "CAST(5.7549 AS DECIMAL(5, 4))"),
        ("DATE '2026-01-01'", "TIMESTAMP '2026-01-02 00:00:00'", "TIMESTAMP '2026-01-02 03:04:05'"),
        ("CAST(1 AS FLOAT)", "0.5", "0.1"),
        ("[CAST(1 AS INT)]", "[6.0]", "[5.75]"),
    ] {
        let t = Fixture::on_disk().with(&[&format!("SELECT 1 AS id, {first} AS v")]).await;
        let named = Named::new(&t, &[]).await;
        t.write("1.parquet", &format!("SELECT 2 AS id, {fits} AS v")).await;
        // A path is opened anew by each statement, and so takes its types from all the files.
        for table in &named.tables[..3] {
            assert_eq!(named.run(&format!("SELECT id FROM {table} WHERE v = {fits}")).await.unwrap().rows, ["2"]);
        }
        t.write("2.parquet", &format!("SELECT 3 AS id, {lossy} AS v")).await;
        for (position, table) in named.tables[..3].iter().enumerate() {
            // The first has followed its files, if some type holds both.
            if position == 0 && !first.starts_with("DATE") {
                assert_eq!(named.run(&format!("SELECT id FROM {table} WHERE v = {lossy}")).await.unwrap().rows, ["3"]);
                continue;
            }
            let error = named.run(&format!("SELECT v FROM {table}")).await.unwrap_err();
            assert_mentions(&error.to_string(), &[&format!("{}2.parquet", t.url)]);
        }
    }
}

#[tokio::test]
async fn partition_folders_are_read_by_value_and_not_by_spelling() {
    let t = Fixture::on_disk();
    t.write("p=a%3Db/month=01/0.parquet", "SELECT 1 AS id").await;
    t.write("p=c/month=2/0.parquet", "SELECT 2 AS id").await;
    t.write("p=__HIVE_DEFAULT_PARTITION__/month=2/0.parquet", "SELECT 3 AS id").await;
    let named = Named::new(&t, &[("p", DataType::Utf8), ("month", DataType::Int32)]).await;
    let rows = "SELECT * FROM (VALUES (1, 'a=b', 1), (2, 'c', 2), (3, NULL, 2)) AS v (id, p, month)";
    for (filter, id) in [("p = 'a=b'", "1"), ("month = 1", "1"), ("p IS NULL", "3")] {
        assert_eq!(named.agree(rows, "id", &format!("SELECT id FROM t WHERE id > 0 AND {filter}")).await, [id]);
    }
}

#[tokio::test]
async fn a_required_member_of_a_null_struct_is_null() {
    let t = Fixture::on_disk();
    let fields = vec![Field::new("a", DataType::Int64, false)].into();
    let numbers = || Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef;
    let structs = StructArray::new(fields, vec![numbers()], Some(NullBuffer::from(vec![true, false])));
    put(&t, "0.parquet", vec![("id", numbers()), ("s", Arc::new(structs))]).await;
    let named = Named::new(&t, &[]).await;
    let rows = "SELECT 1 AS id, {'a': 1} AS s UNION ALL SELECT 2, {'a': CAST(NULL AS BIGINT)}";
    assert_eq!(named.agree(rows, "(s['a'])", "SELECT id, s['a'] FROM t WHERE s['a'] IS NULL").await, ["2|NULL"]);
}

#[tokio::test]
async fn categoricals_of_many_files_outgrow_their_codes() {
    let t = Fixture::on_disk();
    for file in 0..3 {
        let values = StringArray::from_iter_values((0..100).map(|n| format!("{file}-{n}")));
        let column = DictionaryArray::new(Int8Array::from_iter_values(0..100), Arc::new(values));
        put(&t, &format!("{file}.parquet"), vec![("c", Arc::new(column))]).await;
    }
    let named = Named::new(&t, &[]).await;
    for table in &named.tables {
        assert_eq!(named.run(&format!("SELECT c, count(*) FROM {table} GROUP BY c")).await.unwrap().rows.len(), 300);
    }
}

#[tokio::test]
async fn a_null_partition_value_is_never_written_as_another() {
    for (data_type, value) in [("INT", "0"), ("DATE", "1970-01-01"), ("TEXT", "a b"), ("BOOLEAN", "false")] {
        let mut t = Fixture::on_disk();
        t.register(&format!("(id INT, p {data_type}) STORED AS PARQUET PARTITIONED BY (p) LOCATION '{{}}'")).await;
        t.run(&format!("INSERT INTO t SELECT 2, nullif('{value}', 'other')")).await;
        let rows = format!("SELECT CAST(3 AS INT) AS id, CAST(NULL AS {data_type}) AS p");
        let copy = format!("COPY ({rows}) TO '{}' STORED AS PARQUET PARTITIONED BY (p)", t.url);
        for statement in ["INSERT INTO t VALUES (1, NULL)", &copy] {
            assert_mentions(&t.error(statement).await, &["partition column p", "coalesce"]);
        }
        assert_eq!(t.run("SELECT * FROM t").await, [format!("2|{value}")]);
    }
}

#[tokio::test]
async fn a_declaration_that_would_change_a_partitions_value_is_refused() {
    for (folder, declaration, words) in [
        ("p=1.26", "(id BIGINT, p DECIMAL(2, 1)) PARTITIONED BY (p)", "cannot hold 1.26"),
        ("p=2024-01-01 12:30:00", "(id BIGINT, p DATE) PARTITIONED BY (p)", "cannot hold 2024-01-01 12:30:00"),
        ("p=1", "(id BIGINT, p INT)", "add PARTITIONED BY (p)"),
    ] {
        let t = Fixture::on_disk();
        t.write(&format!("{folder}/0.parquet"), "SELECT 1 AS id").await;
        let statement = format!("CREATE EXTERNAL TABLE t {declaration} STORED AS PARQUET LOCATION '{}'", t.url);
        assert_mentions(&t.error(&statement).await, &[words]);
    }
}
