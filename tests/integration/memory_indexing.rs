//! New files that queries keep scanning are indexed in memory.

use datafusion_index::IndexRuntime;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Outcome, Session, eventually, take_warnings};

const LOOKUP: &str = "SELECT * FROM t WHERE k = 7";

async fn stale(t: Fixture, definition: &str) -> Fixture {
    let t = t.with(&[&events(0, 2000), &events(2000, 4000)]).await;
    t.run(&format!("CREATE {definition}")).await;
    t.write("new.parquet", &events(4000, 6000)).await;
    t
}

/// Runs `sql`, and checks each answer, until it scans no file.
pub async fn warm_up(t: &Fixture, session: &Session, sql: &str) -> Outcome {
    let is_warm = async || {
        let plan = t.check_in(session, sql).await.plan;
        plan.contains("files_in_memory=") && !plan.contains("file_type=parquet")
    };
    eventually("the new files are in memory", is_warm).await;
    t.check_in(session, sql).await
}

async fn files_in_memory(session: &Session) -> Vec<String> {
    session.run("SELECT files_in_memory FROM index_status('t')").await
}

#[tokio::test]
async fn every_kind_of_index_comes_to_cover_a_new_file_and_nothing_is_written() {
    for (definition, sql) in [
        ("INDEX i ON t (k)", LOOKUP),
        ("INDEX i ON t (k) WITH (version = 'V1', file_groups = 3)", LOOKUP),
        ("INDEX i ON t (k) INCLUDE (v) WHERE status = 'error'", "SELECT v FROM t WHERE k = 7 AND status = 'error'"),
        (
            "INDEX i ON t USING BTREE (id) WITH (file_groups = 3)",
            "SELECT * FROM t WHERE id > 10 ORDER BY id DESC LIMIT 3",
        ),
        ("LOCAL INDEX i ON t (k)", LOOKUP),
        ("INDEX i ON t USING NGRAM (v)", "SELECT * FROM t WHERE v LIKE '%123%'"),
        ("INDEX i ON t USING INVERTED ([k, -id])", "SELECT * FROM t WHERE array_has_any([k, -id], [7, -8])"),
    ] {
        for t in [Fixture::on_disk(), Fixture::remote()] {
            let t = stale(t, definition).await;
            let stored = t.list("").await;
            assert!(warm_up(&t, &t, sql).await.indexes.contains("i"), "{definition}");
            assert_eq!(files_in_memory(&t).await, ["1"]);
            assert_eq!(t.list("").await, stored);
            assert_eq!(take_warnings(), "");
        }
    }
}

#[tokio::test]
async fn one_query_builds_nothing_and_nor_does_a_session_that_turns_it_off() {
    let t = stale(Fixture::remote(), "INDEX i ON t (k)").await;
    let turned_off = t.another_session().await;
    turned_off.run("SET index.memory_indexing = false").await;
    t.uses("i", LOOKUP).await;
    for _ in 0..50 {
        t.check_in(&turned_off, LOOKUP).await;
        tokio::task::yield_now().await;
    }
    assert_eq!([files_in_memory(&t).await, files_in_memory(&turned_off).await], [["0"], ["0"]]);
}

#[tokio::test]
async fn entries_in_memory_follow_their_files_as_those_are_replaced_and_removed() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = stale(t, "INDEX i ON t (k) INCLUDE (id)").await;
        for number in 0..6 {
            t.write(&format!("more{number}.parquet"), &events(10_000 + number * 300, 10_300 + number * 300)).await;
            warm_up(&t, &t, LOOKUP).await;
        }
        t.write("new.parquet", &events(20_001, 22_001)).await;
        t.remove("more2.parquet").await;
        warm_up(&t, &t, LOOKUP).await;
        assert!(t.uses("i", "SELECT count(*) FROM t WHERE k = 7").await.reads_no_data_file());
        assert_eq!(files_in_memory(&t).await, ["6"]);

        t.another_session().await.run("REFRESH INDEX i").await;
        assert!(!t.uses("i", LOOKUP).await.plan.contains("files_in_memory"));
        assert_eq!(files_in_memory(&t).await, ["0"]);
    }
}

#[tokio::test]
async fn a_session_that_cannot_write_is_served_too() {
    let t = stale(Fixture::remote(), "INDEX i ON t (k)").await;
    t.store.break_when(Fault::Fail, |request| !matches!(request.kind, Kind::Get | Kind::List));
    warm_up(&t, &t, LOOKUP).await;
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_refresh_takes_the_entries_and_the_seek_map_from_memory() {
    let large = "SELECT value AS id, value AS k, md5('' || value) AS v, 'ok' AS status FROM range(4000, 64000)";
    let t = stale(Fixture::remote(), "INDEX i ON t (k)").await;
    t.write("new.parquet", large).await;
    let size = t.bytes("new.parquet").await.len() as u64;
    assert!(warm_up(&t, &t, "SELECT * FROM t WHERE k = 5000").await.metric("chunks_sought") > 0);
    t.store.take_traffic();
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed, entries_added").await, ["1|60000"]);
    assert!(t.store.take_traffic().bytes_read < size / 10);
    t.another_session().await.run("VERIFY INDEX i STRICT").await;
    t.uses("i", "SELECT * FROM t WHERE k = 5000").await;
}

#[tokio::test]
async fn entries_that_the_cache_has_no_room_for_are_not_kept() {
    const CACHE: u64 = 256 << 10;
    let t = stale(Fixture::remote(), "INDEX i ON t (k) INCLUDE (v)").await;
    t.write("new.parquet", "SELECT value AS id, value AS k, md5('' || value) AS v, 'ok' AS status FROM range(20000)")
        .await;
    t.run(&format!("SET index.cache_size = {CACHE}")).await;
    let runtime = t.context.copied_config().get_extension::<IndexRuntime>().unwrap();
    for _ in 0..40 {
        t.uses("i", "SELECT v FROM t WHERE k = 7").await;
        tokio::task::yield_now().await;
        assert!(runtime.cached_bytes() <= CACHE);
    }
    assert_eq!(files_in_memory(&t).await, ["0"]);
}

#[tokio::test]
async fn a_purge_empties_the_caches_of_every_session_in_the_process() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = stale(t, "INDEX i ON t (k) INCLUDE (v)").await;
        let reader = t.another_session().await;
        warm_up(&t, &reader, LOOKUP).await;
        let runtime = reader.context.copied_config().get_extension::<IndexRuntime>().unwrap();
        assert!(runtime.cached_bytes() > 0);
        t.remove("new.parquet").await;
        t.run("CALL purge('t')").await;
        assert_eq!(runtime.cached_bytes(), 0);
        assert!(t.check_in(&reader, LOOKUP).await.indexes.contains("i"));
    }
}
