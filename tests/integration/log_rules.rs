//! A race or a fault for each numbered rule in `src/store/log/mod.rs`.

use std::fs::File;
use std::time::{Duration, SystemTime};

use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions, take_warnings};

const LOOKUP: &str = "SELECT * FROM t WHERE k = 7";
const CREATE: &str = "CREATE INDEX i ON t (k)";

async fn table() -> Fixture {
    Fixture::remote().with(&[&events(0, 1000), &events(1001, 2000)]).await
}

#[tokio::test]
async fn rule_1_ids_are_committed_before_a_build_and_the_index_after_it() {
    let t = table().await;
    let other = t.another_session().await;
    let meanwhile = async {
        assert_eq!(other.run("SELECT file_id, path FROM index_lineage('t')").await, ["0|0.parquet", "1|1.parquet"]);
        assert!(other.run("SHOW INDEXES").await.is_empty());
        // This file sorts first, and would take id 0 if that were still free.
        t.write("+.parquet", &events(2002, 3000)).await;
        other.run("CREATE INDEX j ON t (v)").await;
    };
    t.store.interleave(t.run(CREATE), (Kind::Put, "segments"), meanwhile).await;
    assert_eq!(t.get("SHOW INDEXES", "index_name, entries").await, ["i|1999", "j|2997"]);
    t.uses("i", LOOKUP).await;
}

#[tokio::test]
async fn rule_2_a_change_to_an_index_that_has_moved_on_is_redone() {
    let t = table().await;
    t.run(CREATE).await;
    t.write("2.parquet", &events(2002, 3000)).await;
    let other = t.another_session().await;
    let replace = async {
        other.run("DROP INDEX i").await;
        other.run("CREATE INDEX i ON t (v)").await;
    };
    let refreshed = t.store.interleave(t.get("REFRESH INDEX i", "status"), (Kind::Put, "segments"), replace).await;
    assert_eq!(refreshed, ["skipped"]);
    t.uses("i", "SELECT * FROM t WHERE v = 'v7'").await;
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
}

#[tokio::test]
async fn rule_2_a_build_whose_ids_name_other_files_is_redone() {
    let t = table().await;
    let other = t.another_session().await;
    let renumber = async {
        t.remove("_indexes").await;
        t.write("+.parquet", &events(2002, 3000)).await;
        other.run("CALL adopt('t')").await;
    };
    t.store.interleave(t.run(CREATE), (Kind::Put, "segments"), renumber).await;
    t.uses("i", LOOKUP).await;
}

#[tokio::test]
async fn rule_3_counters_rise_through_an_abort_and_a_restore() {
    let t = table().await;
    let ids = async || t.run("SELECT file_id, first_row_id FROM index_lineage('t')").await;
    t.run("CALL adopt('t')").await;
    assert_eq!(t.get("CALL adopt('t', mode => 'abort')", "status").await, ["aborted"]);
    assert!(ids().await.is_empty());
    t.run(CREATE).await;
    assert_eq!(ids().await, ["2|1999", "3|2999"]);

    t.run("CALL create_savepoint('t', 's')").await;
    t.write("1.parquet", &events(0, 10)).await;
    t.run("REFRESH INDEX i").await;
    t.run("CALL restore_savepoint('t', 's')").await;
    t.write("1.parquet", &events(3, 10)).await;
    t.run("REFRESH INDEX i").await;
    assert_eq!(ids().await, ["2|1999", "5|4008"]);
    t.uses("i", LOOKUP).await;
}

#[tokio::test]
async fn rule_4_a_lost_log_does_not_mislead_a_warm_cache() {
    let t = Fixture::remote().with(&[&events(0, 5000), &events(5001, 10_000)]).await;
    t.run(CREATE).await;
    t.uses("i", LOOKUP).await;
    t.remove("_indexes/log").await;
    t.write("+.parquet", &events(10_002, 15_000)).await;
    t.another_session().await.run("CREATE INDEX j ON t (k)").await;
    t.uses("j", LOOKUP).await;
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn rule_4_writers_number_past_a_damaged_commit() {
    let t = table().await;
    t.run(CREATE).await;
    t.put("_indexes/log/00000000000000000003.json", "{ half a commit").await;
    t.uses("i", LOOKUP).await;
    assert_eq!(t.get("CREATE INDEX j ON t (v)", "commit_id").await, ["4"]);
    assert_eq!(t.get("SHOW INDEXES", "index_name").await, ["i", "j"]);
}

#[tokio::test]
async fn rule_5_a_commit_under_a_freed_number_does_not_count() {
    let t = table().await;
    t.run("CALL adopt('t')").await;
    let other = t.another_session().await;
    let move_on = async {
        for name in ["a", "b", "c"] {
            other.run(&format!("CREATE INDEX {name} ON t (v)")).await;
        }
        other.run("CALL clean('t', retain => 1)").await;
        assert!(t.list("_indexes/log/00000000000000000002").await.is_empty());
    };
    t.store.interleave(t.run(CREATE), (Kind::Create, "log"), move_on).await;
    t.uses("i", LOOKUP).await;
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn rule_5_a_writer_that_finds_a_later_format_on_top_deletes_nothing() {
    let t = table().await;
    let upgrade = t.put("_indexes/log/00000000000000000002.json", {
        let commit = r#"{"formatVersion":99}"#;
        format!(r#"{{"checksum":{},"commit":{commit}}}"#, crc32fast::hash(commit.as_bytes()))
    });
    let error = t.store.interleave(t.error("CALL adopt('t')"), (Kind::Create, "log"), upgrade).await;
    assert!(error.contains("format version 99"), "{error}");
    assert_eq!((t.list("_indexes/log/").await.len(), t.list("_indexes/lineage").await.len()), (2, 1));
}

#[tokio::test]
async fn a_writer_knows_its_own_commit_when_the_reply_is_lost() {
    for fault in [Fault::LoseReply, Fault::CollideWithRetry] {
        let t = table().await;
        t.store.break_when(fault, |request| request.kind == Kind::Create);
        assert_eq!(t.get(CREATE, "status, commit_id").await, ["created|2"]);
        t.uses("i", LOOKUP).await;
    }
}

#[tokio::test]
async fn a_store_that_ignores_the_condition_of_a_put_is_refused() {
    let t = table().await;
    t.store.break_when(Fault::IgnoreCondition, |request| request.kind == Kind::Create);
    assert_mentions(&t.error(CREATE).await, &["no conditional put", "index.root"]);
    assert_eq!(t.list("_indexes/log").await, [""; 0]);
}

#[tokio::test]
async fn a_commit_that_may_still_be_in_flight_keeps_its_files() {
    let t = table().await;
    t.run("CALL adopt('t')").await;
    t.store.break_when(Fault::Conflict, |request| request.is(Kind::Create, "/log/"));
    assert_mentions(&t.error(CREATE).await, &["may be ours", "retry"]);
    t.context.index_writes_finished().await;
    assert!(!t.list("_indexes/segments").await.is_empty() && !t.list("_indexes/manifests").await.is_empty());
}

#[tokio::test]
async fn rule_6_the_cleaner_deletes_nothing_until_its_commit_stands() {
    let t = table().await;
    t.run(CREATE).await;
    t.run("REFRESH INDEX i FULL").await;
    t.run("REFRESH INDEX i FULL").await;
    let before = t.list("").await;
    t.store.break_when(Fault::Fail, |request| request.kind == Kind::Create);
    t.error("CALL clean('t', retain => 1)").await;
    assert_eq!(t.list("").await, before);
    t.store.mend();
    assert_eq!(t.get("CALL clean('t', retain => 1)", "status").await, ["cleaned"]);
}

#[tokio::test]
async fn rule_6_files_that_no_commit_names_wait_a_day() {
    let t = table().await;
    let other = t.another_session().await;
    t.store.interleave(t.run(CREATE), (Kind::Put, "manifests"), other.run("CALL clean('t', retain => 1)")).await;
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);

    let t = Fixture::on_disk().with(&[&events(0, 100)]).await;
    t.run(CREATE).await;
    for (digit, hours) in [("a", 23), ("b", 25)] {
        let litter = File::create(format!("{}_indexes/segments/{}.dfi", t.url, digit.repeat(32))).unwrap();
        litter.set_modified(SystemTime::now() - Duration::from_hours(hours)).unwrap();
    }
    assert_eq!(t.get("CALL clean('t', dry_run => true)", "path").await, [format!("segments/{}.dfi", "b".repeat(32))]);
}

#[tokio::test]
async fn rule_6_work_that_has_lost_a_file_to_the_cleaner_is_not_committed() {
    let t = table().await;
    t.run(CREATE).await;
    let (other, before) = (t.another_session().await, t.list("_indexes/segments").await);
    let meanwhile = async {
        other.run("CALL create_savepoint('t', 's')").await;
        t.remove(t.list("_indexes/segments").await.iter().find(|name| !before.contains(name)).unwrap()).await;
    };
    let error = t.store.interleave(t.error("ALTER INDEX i SET (file_groups = 2)"), (Kind::Put, "manifests"), meanwhile);
    assert_mentions(&error.await, &["cleaner", "set_clean_policy"]);
    t.uses("i", LOOKUP).await;
    t.run("VERIFY INDEX i STRICT").await;
}

#[tokio::test]
async fn rule_7_a_lookup_that_meets_a_damaged_block_gives_each_row_once() {
    let t = Fixture::remote().with(&["SELECT value AS k, sqrt(value) AS x FROM range(80000)"]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (x)").await;
    let segment = t.list("_indexes/segments").await.into_iter().exactly_one().unwrap();
    let whole = t.bytes(&segment).await;
    for place in [whole.len() / 2, whole.len() / 10 * 9] {
        let mut damaged = whole.to_vec();
        damaged[place] ^= 1;
        t.put(&segment, damaged).await;
        t.uses("i", "SELECT count(*), sum(k), sum(CAST(x * 1e9 AS BIGINT)) FROM t WHERE k >= 0").await;
        assert_mentions(&take_warnings(), &[&segment, "checksum"]);
    }
}
