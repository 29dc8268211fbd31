//! `CREATE OR REPLACE INDEX`, and statements for every index of a table or of a session.

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions};

async fn indexed() -> Fixture {
    let t = Fixture::remote().with(&[&events(0, 1000)]).await;
    assert_eq!(t.get("CREATE OR REPLACE INDEX i ON t (k)", "status").await, ["created"]);
    t
}

#[tokio::test]
async fn the_old_index_serves_until_its_replacement_is_committed() {
    let t = indexed().await;
    let reader = t.another_session().await;
    let meanwhile = async { assert!(t.check_in(&reader, "SELECT * FROM t WHERE k = 7").await.indexes.contains("i")) };
    let replace = t.get("CREATE OR REPLACE LOCAL INDEX i ON t (v)", "status, entries_added");
    assert_eq!(t.store.interleave(replace, (Kind::Put, "manifests"), meanwhile).await, ["replaced|1000"]);
    assert!(t.check_in(&reader, "SELECT * FROM t WHERE v = 'v7'").await.indexes.contains("i"));
    t.scans("SELECT * FROM t WHERE k = 7").await;
}

#[tokio::test]
async fn the_same_definition_is_skipped_and_a_failure_keeps_the_old_index() {
    let t = indexed().await;
    t.write("1.parquet", &events(1000, 2000)).await;
    let stored = t.list("_indexes").await;
    assert_eq!(t.get("create or replace index I on T (K asc)", "status").await, ["skipped"]);
    for (statement, problem) in [
        ("CREATE OR REPLACE INDEX i ON t (nothing)", "nothing"),
        ("CREATE OR REPLACE INDEX ON t (v)", "give it a name"),
        ("CREATE OR REPLACE INDEX IF NOT EXISTS i ON t (v)", "keep one"),
        ("CREATE OR REPLACE UNIQUE INDEX i ON t (v)", "UNIQUE"),
    ] {
        assert_mentions(&t.error(statement).await, &[problem]);
    }
    assert_eq!(t.list("_indexes").await, stored);
    t.store.break_when(Fault::Fail, |request| request.is(Kind::Put, "segments"));
    assert_mentions(&t.error("CREATE OR REPLACE INDEX i ON t (v)").await, &["injected"]);
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;
}

#[tokio::test]
async fn with_no_table_named_each_location_is_maintained_once() {
    let t = indexed().await;
    t.run(&format!("COPY ({}) TO 'test://bucket/u/0.parquet'", events(0, 500))).await;
    t.run("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION 'test://bucket/u/'").await;
    t.run("CREATE EXTERNAL TABLE u_again STORED AS PARQUET LOCATION 'test://bucket/u/'").await;
    t.run("CREATE TABLE in_memory AS VALUES (1)").await;
    t.run("CREATE INDEX j ON u (id)").await;
    t.write("1.parquet", &events(1000, 2000)).await;
    for (statement, statuses) in [
        ("REFRESH INDEXES", ["t|i|refreshed", "u|j|skipped"]),
        ("OPTIMIZE INDEXES", ["t|i|optimized", "u|j|skipped"]),
        ("REFRESH INDEXES FULL", ["t|i|refreshed", "u|j|refreshed"]),
        ("VERIFY INDEXES STRICT;", ["t|i|ok", "u|j|ok"]),
    ] {
        assert_eq!(t.get(statement, "table_name, index_name, status").await, statuses);
    }

    t.run(&format!("COPY ({}) TO 'test://bucket/u/1.parquet'", events(500, 600))).await;
    t.store.break_when(Fault::Fail, |request| request.path.starts_with("t/"));
    assert_mentions(&t.error("REFRESH INDEXES").await, &["injected"]);
    assert_eq!(t.get("SHOW INDEXES FROM u", "entries").await, ["600"]);
}

#[tokio::test]
async fn a_session_with_no_indexes_has_nothing_to_maintain() {
    let t = Fixture::remote().with(&[&events(0, 10)]).await;
    for statement in ["REFRESH INDEXES", "OPTIMIZE INDEXES", "VERIFY INDEXES"] {
        assert_eq!(t.get(statement, "table_name, status").await, [""; 0]);
    }
    assert_eq!(t.list("").await, ["0.parquet"]);
}

#[tokio::test]
async fn many_indexes_share_their_listings_and_one_commit() {
    let mut requests = Vec::new();
    for count in [2, 12] {
        let t = Fixture::remote().with(&[&events(0, 100)]).await;
        t.run("CALL set_clean_policy('t', mode => 'off')").await;
        for number in 0..count {
            t.run(&format!("CREATE INDEX i{number} ON t (k % {})", number + 2)).await;
        }
        t.write("1.parquet", &events(100, 200)).await;
        t.store.take_requests();
        t.run("REFRESH INDEXES ON t").await;
        t.run("OPTIMIZE INDEXES ON t").await;
        requests
            .push(t.store.take_requests().iter().filter(|own| matches!(own.kind, Kind::List | Kind::Create)).count());
        t.uses("i1", "SELECT * FROM t WHERE k % 3 = 1").await;
    }
    assert_eq!(requests[0], requests[1]);
}
