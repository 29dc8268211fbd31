//! The maintenance loop, through `index.auto_refresh`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::prelude::SQLOptions;
use datafusion_index::{IndexRuntime, SessionContextIndexExt};
use tokio::time::sleep;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Session, assert_mentions, eventually, take_warnings};

const LOOKUP: &str = "SELECT id FROM t WHERE k = 7";

async fn indexed(t: Fixture) -> Fixture {
    let t = t.with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (id)").await;
    t
}

async fn until_current(session: &Session) {
    eventually("the index is current", async || session.get("SHOW INDEXES", "coverage").await == ["1.0"]).await;
}

async fn last_commit(session: &Session) -> Vec<String> {
    session.run("SELECT max(commit_id) FROM index_commits('t')").await
}

async fn until_requests(session: &Session, count: usize, kind: Kind, part_of_path: &str) {
    let mut seen = 0;
    let has_enough = async || {
        seen += session.store.take_requests().iter().filter(|request| request.is(kind, part_of_path)).count();
        seen >= count
    };
    eventually("the loop has made its requests", has_enough).await;
}

async fn maintenance_error(session: &Session) -> String {
    session.run("SELECT maintenance_error FROM index_status('t')").await.concat()
}

#[tokio::test]
async fn a_table_is_refreshed_optimized_and_cleaned_until_the_setting_is_turned_off() {
    for t in [indexed(Fixture::on_disk()).await, indexed(Fixture::remote()).await] {
        t.run("CALL set_clean_policy('t', retain => 1)").await;
        t.run("SET index.max_staleness = '1h'").await;
        t.run("SET index.auto_refresh = '5ms'").await;
        for number in 1..=4 {
            t.write(&format!("{number}.parquet"), &events(number * 1000, number * 1000 + 1000)).await;
            until_current(&t).await;
            assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
        }
        t.remove("0.parquet").await;
        eventually("one segment is left", async || t.get("SHOW INDEXES", "entries, files").await == ["4000|1"]).await;
        eventually("old ones are deleted", async || t.list("_indexes/segments").await.len() <= 4).await;

        t.run("RESET index.auto_refresh").await;
        t.write("late.parquet", &events(9000, 10_000)).await;
        sleep(Duration::from_millis(100)).await;
        assert_ne!(t.get("SHOW INDEXES", "coverage").await, ["1.0"]);
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn plain_sql_turns_it_on_and_an_older_frame_does_not_turn_it_off() {
    let t = indexed(Fixture::remote()).await;
    let older = t.context.sql(LOOKUP).await.unwrap();
    t.context.sql("SET index.auto_refresh = '5ms'").await.unwrap().collect().await.unwrap();
    older.collect().await.unwrap();
    t.write("1.parquet", &events(1000, 2000)).await;
    until_current(&t.another_session().await).await;
}

#[tokio::test]
async fn the_loop_ends_with_its_session() {
    let t = indexed(Fixture::remote()).await;
    let session = t.another_session().await;
    session.run("SET index.auto_refresh = '5ms'").await;
    t.write("1.parquet", &events(1000, 2000)).await;
    until_current(&t).await;
    let runtime = Arc::downgrade(&session.context.copied_config().get_extension::<IndexRuntime>().unwrap());
    drop(session);
    eventually("the session is freed", async || runtime.upgrade().is_none()).await;
}

#[tokio::test]
async fn a_session_that_may_not_write_cannot_turn_it_on() {
    let t = indexed(Fixture::remote()).await;
    let read_only = SQLOptions::new().with_allow_dml(false);
    let error = t.context.sql_with_indexes_and_options("SET index.auto_refresh = '1s'", read_only).await.unwrap_err();
    assert_mentions(&error.to_string(), &["DML not supported"]);
    t.context.sql_with_indexes_and_options("SET index.auto_refresh = 'off'", read_only).await.unwrap();
}

#[tokio::test]
async fn a_failure_shows_in_the_status_and_is_retried_ever_less_often() {
    let t = indexed(Fixture::remote()).await;
    t.write("1.parquet", &events(1000, 2000)).await;
    t.store.break_when(Fault::Fail, |request| request.is(Kind::Put, "segments"));
    t.store.take_requests();
    let began = Instant::now();
    t.run("SET index.auto_refresh = '10ms'").await;
    until_requests(&t, 7, Kind::Put, "segments").await;
    assert!(began.elapsed() >= Duration::from_millis(10 + 20 + 40 + 80 + 160 + 320));
    assert_mentions(&maintenance_error(&t).await, &["cannot refresh index i", "injected"]);
    assert_mentions(&take_warnings(), &["background maintenance of t: refresh i failed"]);

    t.store.mend();
    eventually("it has recovered", async || maintenance_error(&t).await == "NULL").await;
    assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
}

#[tokio::test]
async fn several_loops_come_to_rest_even_if_they_see_other_files() {
    let t = indexed(Fixture::remote()).await;
    t.write("1.parquet", &events(1000, 2000)).await;
    t.write("deeper/2.parquet", &events(2000, 3000)).await;
    let mut sessions = Vec::new();
    for glob in ["", "", "*"] {
        let session = t.another_session().await;
        session.run(&format!("CREATE OR REPLACE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}{glob}'", t.url)).await;
        sessions.push(session);
    }
    t.put("broken.parquet", "no footer").await;
    for session in &sessions {
        session.run("SET index.auto_refresh = '1ms'").await;
    }
    let some_rounds = async || {
        for session in &sessions {
            session.store.take_requests();
            until_requests(session, 60, Kind::List, "log").await;
        }
    };
    some_rounds().await;
    let at_rest = last_commit(&t).await;
    take_warnings();
    some_rounds().await;
    assert_eq!((last_commit(&t).await, take_warnings()), (at_rest, String::new()));
    t.remove("broken.parquet").await;
    assert_eq!(t.get("SHOW INDEXES", "entries").await, ["3000"]);
}

#[tokio::test]
async fn long_work_catches_up_with_a_refresh_and_is_not_redone() {
    for statement in ["REFRESH INDEX i FULL", "OPTIMIZE INDEX i", "CREATE OR REPLACE INDEX i ON t (k) INCLUDE (id, v)"]
    {
        let t = indexed(Fixture::remote()).await;
        let other = t.another_session().await;
        t.write("1.parquet", &events(1000, 2000)).await;
        other.run("REFRESH INDEX i").await;
        let meanwhile = async {
            t.write("2.parquet", &events(2000, 3000)).await;
            other.run("REFRESH INDEX i").await;
        };
        t.store.interleave(t.run(statement), (Kind::Put, "segments"), meanwhile).await;
        assert_eq!(t.get("SHOW INDEXES", "coverage, files").await, ["1.0|2"], "{statement}");
        assert!(t.uses("i", LOOKUP).await.reads_no_data_file());
        t.run("VERIFY INDEX i STRICT").await;
    }
}
