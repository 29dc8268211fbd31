//! Refresh, optimize, alter, savepoints, adoption, time travel and verify.

use std::time::Duration;

use datafusion::physical_plan::collect;
use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions, rows_of, take_warnings};

const LOOKUP: &str = "SELECT id FROM t WHERE k = 7";

async fn table() -> Fixture {
    Fixture::remote().with(&[&events(0, 1000), &events(1000, 2000)]).await
}

async fn indexed() -> Fixture {
    let t = table().await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (id) WITH (file_groups = 2)").await;
    t.store.take_requests();
    t
}

fn data_files_read(t: &Fixture) -> Vec<String> {
    t.store
        .take_requests()
        .into_iter()
        .filter(|request| request.is(Kind::Get, ".parquet"))
        .map(|request| request.path)
        .unique()
        .collect()
}

fn wrote_nothing(t: &Fixture) -> bool {
    t.store.take_requests().iter().all(|request| matches!(request.kind, Kind::Get | Kind::List))
}

#[tokio::test]
async fn a_refresh_reads_only_new_files_and_a_deletion_costs_only_metadata() {
    let t = indexed().await;
    let columns = "status, files_indexed, files_removed, entries_added, entries_removed, index_files_written";
    assert_eq!(t.get("REFRESH INDEX i", columns).await, ["skipped|0|0|0|0|0"]);
    assert!(wrote_nothing(&t));

    t.write("2.parquet", &events(2000, 2100)).await;
    assert_eq!(t.get("REFRESH INDEX i", columns).await, ["refreshed|1|0|100|0|2"]);
    assert_eq!(data_files_read(&t), ["t/2.parquet"]);
    t.remove("0.parquet").await;
    assert_eq!(t.get("REFRESH INDEX i ON t", columns).await, ["refreshed|0|1|0|1000|0"]);
    assert!(data_files_read(&t).is_empty());
    assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
    assert_eq!(t.get("REFRESH INDEX i FULL", columns).await, ["refreshed|2|0|1100|0|2"]);
}

#[tokio::test]
async fn an_insert_keeps_the_indexes_current_and_survives_a_failed_refresh() {
    let t = indexed().await;
    t.run("SET index.max_staleness = '1h'").await;
    t.run("INSERT INTO t SELECT id + 5000, k, v, status FROM t WHERE k = 7").await;
    t.note_change();
    assert!(t.uses("i", LOOKUP).await.reads_no_data_file());

    t.store.break_when(Fault::Fail, |request| request.kind == Kind::Create);
    assert_eq!(t.run("INSERT INTO t VALUES (-1, 7, 'x', 'ok')").await, ["1"]);
    t.note_change();
    assert_mentions(&take_warnings(), &["the rows are written"]);
    assert_eq!(t.uses("i", LOOKUP).await.rows.len(), 41);
}

#[tokio::test]
async fn a_background_task_refreshes_and_optimizes() {
    let t = indexed().await;
    let indexes = t.context.table_indexes("t").await.unwrap();
    let task = indexes.maintain_in_background(Duration::from_millis(5), Duration::ZERO);
    t.write("2.parquet", &events(2000, 2100)).await;
    let caught_up = async {
        while t.get("SHOW INDEXES", "coverage, files").await != ["1.0|2"] {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), caught_up).await.unwrap();
    task.stop().await;
    assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
}

#[tokio::test]
async fn optimize_merges_slices_and_drops_dead_entries_without_reading_data() {
    let t = indexed().await;
    assert_eq!(t.get("OPTIMIZE INDEX i", "status").await, ["skipped"]);
    t.write("2.parquet", &events(2000, 2100)).await;
    t.remove("0.parquet").await;
    t.run("REFRESH INDEX i").await;
    let bytes = async || t.get("SHOW INDEXES", "bytes").await[0].parse::<u64>().unwrap();
    let before = bytes().await;
    t.store.take_requests();
    assert_eq!(t.get("OPTIMIZE INDEX i", "index_files_written, index_files_replaced").await, ["2|4"]);
    assert!(data_files_read(&t).is_empty() && bytes().await < before);
    assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
}

#[tokio::test]
async fn optimize_gives_an_outgrown_index_more_groups() {
    let t = Fixture::remote().with(&["SELECT 0 AS k"]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.write("1.parquet", "SELECT value AS k FROM range(1050000)").await;
    t.run("REFRESH INDEX i").await;
    assert_eq!(t.get("SHOW INDEXES", "file_groups").await, ["1"]);
    t.run("OPTIMIZE INDEX i").await;
    assert_eq!(t.get("SHOW INDEXES", "file_groups").await, ["2"]);
    assert_eq!(t.uses("i", "SELECT k FROM t WHERE k = 0").await.metric("file_groups_read"), 1);
}

#[tokio::test]
async fn five_hundred_refreshes_leave_few_files() {
    let t = Fixture::remote().with(&["SELECT 7 AS k, 0 AS id"]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (id)").await;
    let (file, indexes) = (t.bytes("0.parquet").await, t.context.table_indexes("t").await.unwrap());
    for number in 1..=500 {
        t.put(&format!("{number}.parquet"), file.clone()).await;
        indexes.refresh("i").await.unwrap();
    }
    let outcome = t.uses("i", LOOKUP).await;
    assert!(outcome.reads_no_data_file() && outcome.metric("blocks_read") <= 8, "{}", outcome.metric("blocks_read"));
    assert!(t.list("_indexes").await.len() < 80);
}

#[tokio::test]
async fn alter_rewrites_the_index_in_either_direction() {
    let t = indexed().await;
    for (options, shown, groups_read) in
        [("version = 'V1', file_groups = 4", "V1|4", 4), ("version = 'V2'", "V2|4", 1), ("file_groups = 8", "V2|8", 1)]
    {
        t.store.take_requests();
        assert_eq!(t.get(&format!("ALTER INDEX i SET ({options})"), "status").await, ["altered"]);
        assert!(data_files_read(&t).is_empty());
        assert_eq!(t.get("SHOW INDEXES", "version, file_groups").await, [shown]);
        let lookup = t.uses("i", "SELECT id FROM t WHERE k = 57").await;
        assert_eq!(lookup.metric("file_groups_read"), groups_read);
    }
}

#[tokio::test]
async fn a_reader_opened_before_an_optimize_and_a_clean_finishes() {
    for retain in [10, 1] {
        let t = indexed().await;
        t.write("2.parquet", &events(2000, 2100)).await;
        t.run("REFRESH INDEX i").await;
        let plan = t.context.sql(LOOKUP).await.unwrap().create_physical_plan().await.unwrap();
        t.run("OPTIMIZE INDEX i").await;
        t.run("ALTER INDEX i SET (file_groups = 3)").await;
        t.run(&format!("CALL clean('t', retain => {retain})")).await;
        let rows = rows_of(&collect(plan, t.context.task_ctx()).await.unwrap());
        assert_eq!(rows.into_iter().sorted().collect_vec(), t.expected(LOOKUP).await);
        assert_eq!(take_warnings().contains("scanning the data files in place of index i"), retain == 1);
    }
}

#[tokio::test]
async fn an_index_of_an_unknown_version_is_skipped_and_kept() {
    for (version, reason) in
        [(serde_json::json!("V9"), "\"V9\", is unknown"), (serde_json::Value::Null, "version is missing")]
    {
        let t = indexed().await;
        let segments = t.list("_indexes/segments").await;
        t.edit_head(|commit| commit["indexDefinitions"]["secondary_index_i"]["version"] = version.clone()).await;
        t.scans(LOOKUP).await;
        assert_mentions(&t.run(&format!("EXPLAIN INDEXES {LOOKUP}")).await[0], &["false|false", reason]);
        assert_mentions(&t.error("REFRESH INDEX i FULL").await, &[reason]);

        t.run("CREATE INDEX j ON t (v)").await;
        t.run("REFRESH INDEX j FULL").await;
        t.run("CALL clean('t', retain => 1)").await;
        let left = t.list("_indexes/segments").await;
        assert!(segments.iter().all(|segment| left.contains(segment)));
        t.edit_head(|commit| commit["indexDefinitions"]["secondary_index_i"]["version"] = "V2".into()).await;
        t.uses("i", LOOKUP).await;
    }
}

#[tokio::test]
async fn a_log_of_an_unknown_format_is_read_around_and_never_written() {
    let t = indexed().await;
    t.edit_head(|commit| commit["formatVersion"] = 99.into()).await;
    t.scans(LOOKUP).await;
    assert_mentions(&take_warnings(), &["format version 99"]);
    for statement in ["CREATE INDEX j ON t (v)", "DROP INDEX i ON t", "CALL clean('t')", "CALL adopt('t')"] {
        assert_mentions(&t.error(statement).await, &["format version 99", "upgrade"]);
    }
    assert!(wrote_nothing(&t));
}

#[tokio::test]
async fn a_savepoint_outlives_the_cleaner_and_undoes_a_drop() {
    let t = indexed().await;
    assert_eq!(t.get("CALL create_savepoint('t', 'before')", "savepoint, status").await, ["before|created"]);
    assert_mentions(&t.error("CALL create_savepoint('t', 'before')").await, &["already has a savepoint"]);
    t.run("DROP INDEX i").await;
    t.write("0.parquet", &events(3000, 3500)).await;
    t.run("CREATE INDEX j ON t (v)").await;
    t.run("CALL clean('t', retain => 1)").await;
    assert_eq!(t.run("SELECT operation FROM index_commits('t') WHERE savepoints = 'before'").await, ["create"]);

    t.run("CALL restore_savepoint('t', 'before')").await;
    assert_eq!(t.get("SHOW INDEXES", "index_name, entries").await, ["i|1000"]);
    t.uses("i", LOOKUP).await;
    t.run("CALL drop_savepoint('t', 'before')").await;
    assert_mentions(&t.error("CALL restore_savepoint('t', 'before')").await, &["no savepoint named before"]);
}

#[tokio::test]
async fn bad_calls_are_explained_and_change_nothing() {
    let t = indexed().await;
    t.run("CALL create_savepoint('t', 'gone')").await;
    t.remove("_indexes/segments").await;
    t.store.take_requests();
    for (statement, cause) in [
        ("CALL clean('t', policy => 'KEEP_ALL')", "unknown clean policy 'KEEP_ALL'"),
        ("CALL clean('t', retain => 0)", "retain cannot be 0"),
        ("CALL clean('t', retain => -1)", "a whole number"),
        ("CALL clean('t', speed => 1)", "no argument speed"),
        ("CALL set_clean_policy('t', mode => 'never')", "unknown clean mode"),
        ("CALL drop_savepoint('t', 'none')", "no savepoint named none"),
        ("CALL restore_savepoint('t', 'gone')", "is missing"),
        ("CALL create_savepoint('t')", "needs its argument name"),
        ("CALL adopt('t', mode => 'abort')", "drop its indexes first"),
        ("CALL adopt('nowhere')", "no table named nowhere"),
        ("CALL tidy('t')", "unknown procedure tidy"),
        ("SELECT * FROM table_snapshot('t', 99)", "no commit 99"),
        ("SELECT * FROM index_commits(5)", "takes constants"),
        ("ALTER INDEX i SET (file_groups = 0)", "1 to 65536"),
    ] {
        assert_mentions(&t.error(statement).await, &[cause]);
        assert!(wrote_nothing(&t), "{statement}");
    }
}

#[tokio::test]
async fn adoption_numbers_files_and_rows_from_footers_alone() {
    let t = table().await;
    let columns = "status, files_adopted, rows_adopted";
    assert_eq!(t.get("CALL adopt('t', dry_run => true)", columns).await, ["dry_run|2|2000"]);
    assert!(wrote_nothing(&t));
    assert_eq!(t.get("CALL adopt('t')", columns).await, ["adopted|2|2000"]);
    assert_eq!(t.store.take_requests().iter().filter(|request| request.is(Kind::Get, ".parquet")).count(), 2);
    assert_eq!(t.get("CALL adopt('t')", columns).await, ["skipped|0|0"]);

    t.write("2.parquet", &events(0, 5)).await;
    let rows = events(0, 7);
    let adoption = t.store.interleave(
        t.get("CALL adopt('t')", columns),
        (Kind::Create, "log"),
        t.write("slipped in.parquet", &rows),
    );
    assert_eq!(adoption.await, ["adopted|2|12"]);
    assert_eq!(
        t.run("SELECT file_id, path, first_row_id, rows FROM index_lineage('t')").await,
        ["0|0.parquet|0|1000", "1|1.parquet|1000|1000", "2|2.parquet|2000|5", "3|slipped in.parquet|2005|7"]
    );
}

#[tokio::test]
async fn adoption_names_a_file_that_the_table_cannot_read() {
    let t = table().await;
    t.put("junk.parquet", "this is not a Parquet file").await;
    assert_mentions(&t.error("CALL adopt('t')").await, &["junk.parquet"]);
    assert!(t.list("_indexes").await.is_empty());
}

#[tokio::test]
async fn a_snapshot_reads_a_commits_files_with_stable_ids() {
    let t = table().await;
    assert_mentions(&t.error("SELECT * FROM table_snapshot('t')").await, &["CALL adopt"]);
    t.run("CALL adopt('t')").await;
    t.write("00.parquet", &events(7000, 7010)).await;
    t.run("CALL adopt('t')").await;
    let summary = "SELECT count(*), count(*) FILTER (WHERE id = _row_id), max(_file_id) FROM table_snapshot";
    assert_eq!(t.run(&format!("{summary}('t', 1)")).await, ["2000|2000|1"]);
    assert_eq!(t.run(&format!("{summary}('t')")).await, ["2010|2000|2"]);

    let fetched = t
        .query("SELECT _row_id, v, _file_id FROM table_snapshot('t') WHERE _row_id IN (5, 2001, 9999) ORDER BY 1")
        .await;
    assert_eq!((fetched.rows.join(" "), fetched.metric("row_groups_read")), ("5|v5|0 2001|v7001|2".into(), 2));
    t.write("1.parquet", &events(0, 3)).await;
    assert_mentions(&t.error("SELECT * FROM table_snapshot('t', 1)").await, &["1.parquet", "changed or removed"]);
}

#[tokio::test]
async fn verify_counts_missing_extra_and_wrong_entries() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k) WHERE id < 60").await;
    assert_eq!(t.get("VERIFY INDEX i", "status, entries_checked").await, ["ok|60"]);
    t.run("CREATE INDEX other ON t (k + k / 50) WHERE id >= 45 AND id < 70").await;
    t.edit_head(|commit| {
        let indexes = &mut commit["indexDefinitions"];
        indexes["secondary_index_i"]["manifest"] = indexes["secondary_index_other"]["manifest"].clone();
    })
    .await;
    assert_eq!(t.get("VERIFY INDEX i", "status, missing, extra, wrong").await, ["damaged|45|10|10"]);
    t.run("REFRESH INDEX i FULL").await;
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
}
