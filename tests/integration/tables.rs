//! The kinds of table that people have.

use std::sync::Arc;

use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions, take_warnings};

const PARTITIONED: &str = "STORED AS PARQUET LOCATION '{}' PARTITIONED BY (region, day)";

async fn partitioned() -> Fixture {
    let mut t = Fixture::on_disk();
    for (number, folder) in (0..).zip([
        "region=eu/day=1",
        "region=eu/day=2",
        "region=a%2Fb c/day=1",
        "region=__HIVE_DEFAULT_PARTITION__/day=2",
    ]) {
        t.write(&format!("{folder}/0.parquet"), &events(number * 200, number * 200 + 200)).await;
    }
    t.register(PARTITIONED).await;
    t
}

#[tokio::test]
async fn partition_columns_may_be_keys_predicates_and_results() {
    let t = partitioned().await;
    t.run("CREATE INDEX by_k ON t (k) WHERE region = 'eu'").await;
    assert!(t.uses("by_k", "SELECT k, region FROM t WHERE k = 7 AND region = 'eu'").await.reads_no_data_file());
    assert_eq!(t.uses("by_k", "SELECT * FROM t WHERE k = 7 AND region = 'eu' AND day = '2'").await.rows.len(), 2);
    t.scans("SELECT * FROM t WHERE k = 7").await;
    t.run("DROP INDEX by_k").await;

    t.run("CREATE INDEX i ON t (region, k) INCLUDE (day) WITH (file_groups = 8)").await;
    for region in t.expected("SELECT DISTINCT region FROM t").await {
        let filter = if region == "NULL" { "IS NULL".into() } else { format!("= '{region}'") };
        assert!(
            !t.uses("i", &format!("SELECT * FROM t WHERE region {filter} AND k = 7")).await.rows.is_empty(),
            "{region}"
        );
    }
}

#[tokio::test]
async fn a_local_index_reads_only_the_partitions_that_are_left() {
    let t = partitioned().await;
    t.run("CREATE LOCAL INDEX i ON t (k)").await;
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE k = 7 AND day = '1'").await.metric("file_groups_read"), 2);
    t.write("region=eu/day=3/0.parquet", &events(900, 1000)).await;
    assert!(!t.uses("i", "SELECT * FROM t WHERE k = 7 AND day = '1'").await.plan.contains("UnionExec"));
    t.uses("i", "SELECT * FROM t WHERE k = 7 OR (k = 8 AND day = '3')").await;
}

#[tokio::test]
async fn a_partitioned_folder_registers_the_same_once_it_is_indexed() {
    let mut t = partitioned().await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    let columns = t.run("DESCRIBE t").await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    assert_eq!(t.run("DESCRIBE t").await, columns);
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.rows.len(), 8);
}

#[tokio::test]
async fn a_folder_a_glob_and_a_file_each_have_their_own_indexes() {
    let mut t = Fixture::on_disk();
    for (number, name) in (0..).zip(["a1.parquet", "a2.parquet", "b.parquet"]) {
        t.write(name, &events(number * 100, number * 100 + 100)).await;
    }
    for (location, rows) in [("{}", 3), ("{}a*.parquet", 2), ("{}b.parquet", 1)] {
        t.register(&format!("STORED AS PARQUET LOCATION '{location}'")).await;
        t.scans("SELECT * FROM t WHERE k = 7").await;
        t.run("CREATE INDEX i ON t (k)").await;
        t.register(&format!("STORED AS PARQUET LOCATION '{location}'")).await;
        assert_eq!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.rows.len(), rows);
    }
    t.write("b.parquet", &events(500, 700)).await;
    assert_eq!(t.scans("SELECT * FROM t WHERE k = 7").await.rows.len(), 2);
}

#[tokio::test]
async fn odd_paths_are_read_and_stray_files_are_not() {
    for mut t in [Fixture::in_folder("größe 100% ~x"), Fixture::remote()] {
        for (number, name) in (0..).zip(["a b.parquet", "100%25.parquet", "é#[1].parquet", "0_.parquet"]) {
            t.write(name, &events(number * 100, number * 100 + 100)).await;
        }
        t.put("_SUCCESS", "").await;
        t.put("empty.parquet", "").await;
        // On a remote store DataFusion itself would read this as data.
        if t.url.starts_with('/') {
            t.put(".a b.parquet.crc", "not Parquet").await;
        }
        t.register("STORED AS PARQUET LOCATION '{}'").await;
        assert_eq!(t.get("CREATE INDEX i ON t (k)", "files_indexed").await, ["4"]);
        let other = t.another_session().await;
        let outcome = t.check_in(&other, "SELECT * FROM t WHERE k = 7").await;
        assert_eq!((outcome.rows.len(), outcome.indexes.len(), outcome.plan.contains("UnionExec")), (4, 1, false));
    }
}

#[tokio::test]
async fn index_files_are_never_table_data() {
    let mut t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.register("(id BIGINT, k BIGINT) STORED AS PARQUET LOCATION '{}'").await;
    t.load_twin().await;
    t.run("SET datafusion.execution.listing_table_ignore_subdirectory = false").await;
    t.run("CREATE INDEX i ON t (k)").await;
    assert_eq!(t.scans("SELECT count(id) FROM t").await.rows, ["100"]);
    assert!(!t.uses("i", "SELECT * FROM t WHERE k = 7").await.plan.contains("UnionExec"));
}

#[tokio::test]
async fn files_may_lack_a_column_or_hold_a_narrower_type() {
    let mut t = Fixture::on_disk();
    t.write("old.parquet", "SELECT CAST(value AS INT) AS k FROM range(30000)").await;
    t.write("new.parquet", "SELECT 'x' || value AS added, value AS k FROM range(30000)").await;
    t.register("(k BIGINT, added VARCHAR) STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX by_k ON t (k)").await;
    t.run("CREATE INDEX by_added ON t (added)").await;
    assert_eq!(t.uses("by_k", "SELECT * FROM t WHERE k = 7").await.rows, ["7|NULL", "7|x7"]);
    assert_eq!(t.uses("by_added", "SELECT count(k) FROM t WHERE added IS NULL").await.rows, ["30000"]);
}

#[tokio::test]
async fn names_may_be_quoted_dotted_and_mixed_case() {
    let t = Fixture::on_disk().with(&[r#"SELECT value AS "User.Id", value + 1 AS "user.id", 'x' AS "select", 5 AS file_id, 6 AS key_0 FROM range(50)"#]).await;
    t.run(r#"CREATE INDEX "By ""Id""" ON public.T ("User.Id") INCLUDE ("select", file_id) WHERE "user.id" > 2"#).await;
    t.uses(r#"By "Id""#, r#"SELECT * FROM t WHERE "User.Id" = 7 AND "user.id" > 3 AND file_id = 5 AND key_0 = 6"#)
        .await;
    t.scans(r#"SELECT * FROM t WHERE "user.id" = 1"#).await;
    t.run(r#"DROP INDEX "By ""Id""""#).await;

    t.run(&format!(r#"CREATE EXTERNAL TABLE "My.Table" STORED AS PARQUET LOCATION '{}'"#, t.url)).await;
    t.run(r#"CREATE INDEX i ON "My.Table" (key_0)"#).await;
    assert_eq!(t.get(r#"CALL adopt('"My.Table"')"#, "status").await, ["skipped"]);
    t.uses("i", "SELECT * FROM t WHERE key_0 = 6").await;
}

#[tokio::test]
async fn a_changed_type_makes_queries_scan_and_refresh_explain() {
    let mut t = Fixture::on_disk().with(&["SELECT CAST(value AS INT) AS k, 'v' || value AS v FROM range(50)"]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (v)").await;
    t.register("(k INT, v VARCHAR) STORED AS PARQUET LOCATION '{}'").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;

    t.register("(k BIGINT, v VARCHAR) STORED AS PARQUET LOCATION '{}'").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;

    t.register("(k SMALLINT, v VARCHAR) STORED AS PARQUET LOCATION '{}'").await;
    t.scans("SELECT * FROM t WHERE k = 7").await;
    let explanation = ["column k", "Int32", "Int16", "drop the index and create it again"];
    assert_mentions(&take_warnings(), &explanation);
    assert_mentions(&t.run("EXPLAIN INDEXES SELECT * FROM t WHERE k = 7").await[0], &explanation);
    for statement in ["REFRESH INDEX i", "REFRESH INDEX i FULL"] {
        assert_mentions(&t.error(statement).await, &explanation.into_iter().chain(["index i"]).collect_vec());
    }
}

#[tokio::test]
async fn an_empty_table_can_be_indexed_and_then_filled() {
    let mut t = Fixture::on_disk();
    t.register("(k BIGINT, v VARCHAR) STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k)").await;
    assert!(t.check("SELECT * FROM t WHERE k = 7").await.rows.is_empty());
    t.run("INSERT INTO t VALUES (7, 'a'), (8, 'b')").await;
    t.note_change();
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.rows, ["7|a"]);
}

#[tokio::test]
async fn a_table_keeps_its_indexes_when_it_is_moved() {
    let (t, mut moved) = (Fixture::on_disk().with(&[&events(0, 100)]).await, Fixture::on_disk());
    t.run("CREATE INDEX i ON t (k)").await;
    std::fs::rename(&t.url, &moved.url).unwrap();
    moved.register("STORED AS PARQUET LOCATION '{}'").await;
    moved.uses("i", "SELECT * FROM t WHERE k = 7").await;
}

#[tokio::test]
async fn a_statement_may_have_a_mark_comments_any_case_and_crlf() {
    let t = Fixture::on_disk().with(&[&events(0, 100)]).await;
    t.run("\u{feff}-- note\r\n/* more */ cReAtE\r\n  index I on T (K) -- key\r\n wHeRe status = 'error';\r\n").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7 AND status = 'error'").await;
}

#[tokio::test]
async fn a_glob_that_matches_the_index_folder_can_still_be_registered() {
    let mut t = Fixture::on_disk();
    t.write("no_extension", &events(0, 200)).await;
    t.register("STORED AS PARQUET LOCATION '{}*'").await;
    t.load_twin().await;
    t.run("CREATE INDEX i ON t (k)").await;
    assert_eq!(t.check_in(&t.another_session().await, "SELECT * FROM t WHERE k = 7").await.indexes.len(), 1);
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_number_finds_its_zero_padded_partition_with_or_without_the_index() {
    let mut t = Fixture::on_disk();
    t.write("month=01/0.parquet", &events(0, 200)).await;
    t.write("month=02/0.parquet", &events(200, 400)).await;
    t.register("(id BIGINT, k BIGINT, month INT) STORED AS PARQUET LOCATION '{}' PARTITIONED BY (month)").await;
    t.run("CREATE INDEX i ON t (k)").await;
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE month = 1 AND k = 7").await.rows, ["107", "7"]);
    assert_eq!(t.scans("SELECT count(*) FROM t WHERE month = 1").await.rows, ["200"]);
}

#[tokio::test]
async fn an_index_of_int96_timestamps_is_unusable_once_they_are_read_in_another_unit() {
    const JULIAN_DAY_OF_2000_01_01: u32 = 2_451_545;
    let schema = Arc::new(parse_message_type("message m { optional int96 ts; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let day = Int96::from(vec![0, 0, JULIAN_DAY_OF_2000_01_01]);
    column.typed::<Int96Type>().write_batch(&[day], Some(&[1]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();

    let (mut t, table) = (Fixture::on_disk(), "(ts TIMESTAMP(6)) STORED AS PARQUET LOCATION '{}'");
    t.put("0.parquet", writer.into_inner().unwrap()).await;
    t.register(table).await;
    t.run("CREATE INDEX i ON t (ts)").await;
    t.register(&format!("{table} OPTIONS ('coerce_int96' 'us')")).await;
    let query = "SELECT ts FROM t WHERE ts IS NOT NULL";
    assert_eq!(t.scans(query).await.rows, ["2000-01-01T00:00:00"]);
    assert_mentions(&t.error("REFRESH INDEX i").await, &["coerce_int96 changed from unset to us", "drop the index"]);
    t.run("DROP INDEX i").await;
    t.run("CREATE INDEX i ON t (ts)").await;
    t.uses("i", query).await;
}
