//! `index_queries()`, `index_cache()`, operators' times, and the statement timeout.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_index::{ErrorKind, IndexError, SessionContextIndexExt};

use crate::support::{Fixture, Session, assert_mentions, rows_of, take_warnings};

async fn table() -> Fixture {
    let rows = |first| {
        format!("SELECT value AS id, value % 500 AS k, md5('' || value) AS v FROM range({first}, {first} + 1000)")
    };
    let t = Fixture::on_disk().with(&[&rows(0), &rows(1000)]).await;
    t.run("CREATE INDEX by_k ON t (k)").await;
    t.run("CREATE INDEX few ON t (id) WHERE v < '1'").await;
    t
}

async fn latest(session: &Session, columns: &str) -> String {
    session.get("SELECT * FROM index_queries()", columns).await.pop().unwrap()
}

#[tokio::test]
async fn each_entry_point_leaves_one_record_with_no_value() {
    let t = table().await;
    let session = t.another_session().await;
    let context = &session.context;
    let sql = "SELECT v, 'private' FROM t /* private */ WHERE k = 77 LIMIT 9";
    let prepared = context.prepare_query("SELECT v FROM t WHERE k = $1").await.unwrap();
    for _ in 0..3 {
        t.compare(&rows_of(&context.collect_with_indexes(sql).await.unwrap()), sql).await.unwrap();
    }
    context.sql_with_indexes(sql).await.unwrap().collect().await.unwrap();
    prepared.collect([77_i64]).await.unwrap();
    context.table("t").await.unwrap().filter(col("k").eq(lit(77_i64))).unwrap().collect().await.unwrap();
    drop(context.sql(sql).await.unwrap().create_physical_plan().await.unwrap());

    let text = "SELECT v, ? FROM t WHERE k = ? LIMIT ?";
    let columns = "statement, plan_reused, rows, indexes, files_scanned, reason";
    let records = session.get("SELECT * FROM index_queries()", columns).await;
    let record = |text: &str, is_reused: bool| format!("{text}|{is_reused}|4|by_k|0|NULL");
    let expected = [
        (text, false),
        (text, true),
        (text, true),
        (text, false),
        ("SELECT v FROM t WHERE k = $1", false),
        ("NULL", false),
    ];
    assert_eq!(records, expected.map(|(text, is_reused)| record(text, is_reused)));
    let is_sound = "bytes_read > 0 AND planning_ms > 0 AND planning_ms <= elapsed_ms AND started <= now()";
    assert_eq!(session.run(&format!("SELECT count(*) FROM index_queries() WHERE {is_sound}")).await, ["6"]);

    // Another session of the same config has its own.
    let other = SessionContext::from(SessionStateBuilder::new_from_existing(context.state()).build());
    assert_eq!(rows_of(&other.collect_with_indexes("SELECT count(*) FROM index_queries()").await.unwrap()), ["0"]);
}

#[tokio::test]
async fn the_reason_says_why_a_table_was_scanned_and_quotes_no_value() {
    let t = table().await;
    let session = t.another_session().await;
    for (filter, parts) in [
        (
            "id = 1234 OR v = 'private'",
            &["by_k: the query does not narrow down its leading key, k", "few: the filter is not proved"][..],
        ),
        ("v LIKE '%private%'", &["an index USING NGRAM (v) could serve"]),
        ("id = 1234", &["an index on (id) could serve"]),
    ] {
        t.check_in(&session, &format!("SELECT * FROM t WHERE {filter}")).await;
        let reason = latest(&session, "reason").await;
        assert_mentions(&reason, parts);
        assert!(!reason.contains("1234") && !reason.contains("private"), "{reason}");
    }
    t.write("2.parquet", "SELECT 5000 AS id, 7 AS k, 'new' AS v").await;
    t.check_in(&session, "SELECT * FROM t WHERE k = 7").await;
    assert_eq!(
        latest(&session, "indexes, files_scanned, reason").await,
        "by_k|1|t: 1 newer file has to be scanned: run REFRESH INDEX"
    );

    session.run("SET index.mode = 'off'").await;
    session.error("SELECT CAST(v AS INT) FROM t WHERE k = 7").await;
    assert_eq!(latest(&session, "reason").await, "it failed; index.mode is 'off'");
    session.run(&format!("SET index.root = '{}/elsewhere'", t.scratch.path().display())).await;
    session.run("SELECT max(v) FROM t WHERE k = 8").await;
    assert_mentions(&latest(&session, "files_scanned, reason").await, &["2|t has no index in ", "elsewhere"]);
}

#[tokio::test]
async fn a_value_that_is_read_as_a_name_is_not_recorded() {
    let t = table().await;
    t.run("SELECT 4111_2222 FROM t WHERE k = 7").await;
    assert_eq!(latest(&t, "statement").await, "SELECT ? FROM t WHERE k = ?");
    t.error("SELECT id FROM t WHERE k = \"secret\"").await;
    assert_eq!(latest(&t, "statement").await, "SELECT id FROM t WHERE k = ?");
}

#[tokio::test]
async fn the_history_keeps_the_latest_thousand() {
    let t = table().await;
    let lookup = t.context.prepare_query("SELECT k FROM t WHERE k = $1").await.unwrap();
    t.run("SELECT count(*) FROM t").await;
    for key in 0..1_000_i64 {
        lookup.collect([key]).await.unwrap();
    }
    assert_eq!(
        t.run("SELECT count(*), count(DISTINCT statement), sum(rows) FROM index_queries()").await,
        ["1000|1|2000"]
    );
}

#[tokio::test]
async fn the_cache_counts_a_blocks_miss_and_then_its_hit() {
    let t = table().await;
    let session = t.another_session().await;
    let blocks = "SELECT entries, bytes > 0, hits, misses FROM index_cache() WHERE kind = 'index_blocks'";
    assert_eq!(session.run(blocks).await, ["0|false|0|0"]);
    for expected in ["1|true|0|1", "1|true|1|1"] {
        assert!(t.check_in(&session, "SELECT k FROM t WHERE k = 7").await.indexes.contains("by_k"));
        assert_eq!(session.run(blocks).await, [expected]);
    }
    assert_mentions(&session.error("SELECT * FROM index_cache('t')").await, &["takes no argument"]);
}

#[tokio::test]
async fn a_lookup_and_a_fetch_report_their_own_times() {
    fn times(plan: &Arc<dyn ExecutionPlan>) -> Vec<(String, usize)> {
        let own = plan.metrics().and_then(|metrics| Some((plan.name().into(), metrics.elapsed_compute()?)));
        own.into_iter().chain(plan.children().into_iter().flat_map(times)).collect()
    }
    let t = table().await;
    let plan = t.context.sql("SELECT * FROM t WHERE k = 7").await.unwrap().create_physical_plan().await.unwrap();
    let started = std::time::Instant::now();
    collect(plan.clone(), t.context.task_ctx()).await.unwrap();
    let (elapsed, times) = (started.elapsed().as_nanos() as usize, times(&plan));
    assert!(times.iter().map(|(name, _)| name).eq(["LineageJoinExec", "IndexLookupExec"]), "{times:?}");
    assert!(times.iter().all(|(_, nanos)| *nanos > 100), "{times:?}");
    assert!(times.iter().map(|(_, nanos)| nanos).sum::<usize>() <= elapsed, "{times:?}");
}

#[tokio::test]
async fn old_commits_retain_bytes_until_they_are_cleaned() {
    let t = table().await;
    let status = async |columns| t.get("SELECT * FROM index_status('t') WHERE index_name = 'by_k'", columns).await;
    assert_eq!(status("retained_bytes").await, ["0"]);
    let bytes = status("bytes").await;
    t.run("REFRESH INDEX by_k FULL").await;
    assert_eq!(status("retained_bytes").await, bytes);
    t.run("DROP INDEX few").await;
    t.run("CALL clean('t', retain => 1)").await;
    assert_eq!(status("retained_bytes").await, ["0"]);
}

#[tokio::test]
async fn a_timeout_ends_a_statement_or_a_frame_and_lets_a_lookup_through() {
    let t = table().await;
    t.run("SET index.statement_timeout = '100ms'").await;
    let endless = "SELECT count(*) FROM range(100000000000) WHERE value % 7 = 9";
    let as_frame = t.context.sql(endless).await.unwrap().collect().await;
    for error in [t.context.collect_with_indexes(endless).await.unwrap_err(), as_frame.unwrap_err()] {
        assert_eq!(IndexError::find(&error).map(IndexError::kind), Some(ErrorKind::TimedOut), "{error}");
    }
    t.run("SET index.statement_timeout = '1h'").await;
    for key in 0..3 {
        assert_eq!(t.uses_cached_plan(&format!("SELECT v FROM t WHERE k = {key}")).await, key > 0);
    }
    take_warnings();
    t.run("SET index.log_slower_than = '0s'").await;
    t.context.collect_with_indexes("SELECT id FROM t WHERE k = 7").await.unwrap();
    assert_mentions(&take_warnings(), &["slow statement: SELECT id FROM t WHERE k = ? [elapsed_ms=", "indexes=by_k"]);
}
