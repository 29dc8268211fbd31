//! Files that come, go and change under a live session.

use std::fs::File;

use datafusion::physical_plan::collect;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions, rows_of, take_warnings};

async fn tables() -> [Fixture; 2] {
    let files = [events(0, 1000), events(1000, 2000), events(2000, 3000)];
    let files = files.each_ref().map(String::as_str);
    let tables = [Fixture::on_disk().with(&files).await, Fixture::remote().with(&files).await];
    for t in &tables {
        t.run("CREATE INDEX i ON t (k) INCLUDE (id)").await;
    }
    tables
}

#[tokio::test]
async fn the_index_serves_the_files_that_it_still_covers() {
    for t in tables().await {
        assert!(t.uses("i", "SELECT id FROM t WHERE k = 7").await.reads_no_data_file());
        t.remove("0.parquet").await;
        assert!(t.uses("i", "SELECT id FROM t WHERE k = 7").await.reads_no_data_file());

        t.write("3.parquet", &events(3000, 4000)).await;
        t.write("1.parquet", &events(5000, 6000)).await;
        let plan = t.uses("i", "SELECT * FROM t WHERE k = 7").await.plan;
        assert_mentions(&plan, &["UnionExec", "LineageJoinExec", "1.parquet", "3.parquet"]);
        assert!(!plan.contains("2.parquet"), "{plan}");
        assert_eq!(t.uses("i", "SELECT count(*) FROM t WHERE k = 7").await.rows, ["30"]);
        assert_eq!(t.scans("SELECT count(*) FROM t").await.rows, ["3000"]);
        assert_eq!(t.get("SHOW INDEXES", "entries").await, ["1000"]);
    }
}

#[tokio::test]
async fn a_frame_is_planned_again_if_a_file_is_replaced_before_it_runs() {
    const QUERY: &str = "SELECT v FROM t WHERE k = 8";
    for t in tables().await {
        t.run("SET index.max_staleness = '1h'").await;
        t.uses("i", "SELECT v FROM t WHERE k = 7").await;
        let plan = t.context.sql(QUERY).await.unwrap().create_physical_plan().await.unwrap();
        t.write("1.parquet", &events(5001, 6001)).await;
        t.compare(&rows_of(&collect(plan, t.context.task_ctx()).await.unwrap()), QUERY).await.unwrap();
        t.uses("i", QUERY).await;
    }
}

#[tokio::test]
async fn a_listing_is_reused_for_as_long_as_the_setting_allows_or_until_we_write() {
    for t in tables().await {
        t.run("SET index.max_staleness = '1h'").await;
        let before = t.uses("i", "SELECT id FROM t WHERE k = 7").await.rows;
        t.write("3.parquet", &events(3000, 4000)).await;
        assert_eq!(t.query("SELECT id FROM t WHERE k = 7").await.rows.len(), before.len());
        t.run("REFRESH INDEX i").await;
        assert_eq!(t.uses("i", "SELECT id FROM t WHERE k = 7").await.rows.len(), before.len() + 10);
    }
}

#[tokio::test]
async fn a_returning_file_is_a_new_file() {
    let [t, _] = tables().await;
    let (home, away) = (format!("{}0.parquet", t.url), t.scratch.path().join("away"));
    std::fs::rename(&home, &away).unwrap();
    t.run("REFRESH INDEX i").await;
    std::fs::rename(&away, &home).unwrap();
    assert!(!t.uses("i", "SELECT id FROM t WHERE k = 7").await.reads_no_data_file());
    t.run("REFRESH INDEX i").await;
    assert_eq!(t.run("SELECT file_id FROM index_lineage('t') WHERE path = '0.parquet'").await, ["3"]);
    assert!(t.uses("i", "SELECT id FROM t WHERE k = 7").await.reads_no_data_file());
}

#[tokio::test]
async fn an_overwrite_with_the_same_size_and_time_is_seen_and_a_chmod_is_none() {
    const QUERY: &str = "SELECT k, v FROM t WHERE k = 7";
    let rows = |shift| format!("SELECT value AS k, (value + {shift}) % 50 AS v FROM range(20000)");
    let t = Fixture::on_disk().with(&[&rows(0)]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (v)").await;
    let path = format!("{}0.parquet", t.url);
    let before = std::fs::metadata(&path).unwrap();
    // The kernel's clock for files is coarse.
    let tick = || tokio::time::sleep(std::time::Duration::from_millis(20));

    tick().await;
    std::fs::set_permissions(&path, before.permissions()).unwrap();
    assert!(t.uses("i", QUERY).await.reads_no_data_file());
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["0"]);

    tick().await;
    let other = Fixture::on_disk().with(&[&rows(10)]).await;
    std::fs::write(&path, other.bytes("0.parquet").await).unwrap();
    File::options().write(true).open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    t.note_change();
    assert_eq!(std::fs::metadata(&path).unwrap().len(), before.len());
    for session in [&*t, &t.another_session().await] {
        assert_eq!(t.check_in(session, QUERY).await.rows, ["7|17"]);
    }
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["1"]);
    assert_eq!(t.uses("i", QUERY).await.rows, ["7|17"]);
    t.run("VERIFY INDEX i STRICT").await;
}

/// Left to DataFusion, the query would get the listing that was cached when the table was registered.
#[tokio::test]
async fn a_first_query_that_cannot_list_the_log_still_sees_the_current_files() {
    let t = Fixture::remote().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let reader = t.another_session().await;
    t.write("late.parquet", &events(1000, 2000)).await;
    reader.store.break_when(Fault::Fail, |request| request.is(Kind::List, "_indexes"));
    assert!(t.check_in(&reader, "SELECT * FROM t WHERE k = 7").await.indexes.is_empty());
    assert_mentions(&take_warnings(), &["the log cannot be read"]);
    reader.store.mend();
    assert_eq!(t.check_in(&reader, "SELECT * FROM t WHERE k = 7").await.indexes.len(), 1);
}

#[tokio::test]
async fn a_single_file_needs_no_right_to_list() {
    let mut t = Fixture::remote().with(&[&events(0, 1000)]).await;
    t.register("STORED AS PARQUET LOCATION '{}0.parquet'").await;
    t.store.break_when(Fault::Fail, |request| request.kind == Kind::List);
    t.scans("SELECT * FROM t WHERE k = 7").await;
    assert_eq!(take_warnings(), "");
}
