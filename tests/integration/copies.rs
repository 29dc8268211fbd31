//! What a refresh reads: each new file once, and a copy only to recognise it.

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_index::SessionContextIndexExt;

use crate::support::random::events;
use crate::support::{Fixture, Kind, take_warnings};

const LOOKUP: &str = "SELECT * FROM t WHERE k = 7";
const CHANGE: &str = "status, files_indexed, files_removed, entries_added";

async fn indexed(t: Fixture) -> Fixture {
    let t = t.with(&[&events(0, 8_000), &events(8_000, 8_500)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("CREATE INDEX text ON t USING NGRAM (v)").await;
    t
}

/// Replaces a file with its copy, which has a new time, and on a remote store a new ETag.
async fn copy(t: &Fixture, from: &str, to: &str) {
    let bytes = t.bytes(from).await;
    t.remove(from).await;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    t.put(to, bytes).await;
}

#[tokio::test]
async fn a_copy_keeps_its_id_its_entries_and_its_seek_map() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = indexed(t).await;
        let stored = async || [t.list("_indexes/segments").await, t.list("_indexes/seek").await];
        let before = stored().await;
        copy(&t, "0.parquet", "0.parquet").await;
        copy(&t, "1.parquet", "renamed.parquet").await;
        assert_eq!(t.get("SHOW INDEXES", "coverage").await, ["0.0", "0.0"]);

        assert_eq!(t.get("REFRESH INDEXES ON t", CHANGE).await, ["refreshed|0|0|0", "refreshed|0|0|0"]);
        assert_eq!(t.run("SELECT file_id, path FROM index_lineage('t')").await, ["0|0.parquet", "1|renamed.parquet"]);
        t.run("CALL clean('t', retain => 1)").await;
        assert_eq!(stored().await, before);
        let outcome = t.uses("i", LOOKUP).await;
        assert!(outcome.metric("chunks_sought") > 0 && !outcome.plan.contains("UnionExec"));
        t.uses("text", "SELECT id FROM t WHERE v LIKE '%8123%'").await;
        t.run("VERIFY INDEXES ON t STRICT").await;
        assert_eq!(t.get("REFRESH INDEX i", "status").await, ["skipped"]);

        copy(&t, "0.parquet", "again.parquet").await;
        assert_eq!(t.get("CALL adopt('t')", "status, files_adopted, files_removed").await, ["adopted|0|0"]);
        t.run("VERIFY INDEXES ON t STRICT").await;
        assert_eq!(t.get("SHOW INDEXES", "coverage").await, ["1.0", "1.0"]);
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn an_optimize_before_the_refresh_keeps_a_copys_entries() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = indexed(t).await;
        copy(&t, "0.parquet", "0.parquet").await;
        t.run("OPTIMIZE INDEX i").await;
        assert_eq!(t.get("REFRESH INDEX i", CHANGE).await, ["refreshed|0|0|0"]);
        assert!(!t.uses("i", LOOKUP).await.plan.contains("UnionExec"));
        t.run("VERIFY INDEX i STRICT").await;
    }
}

#[tokio::test]
async fn an_optimize_that_took_a_file_for_gone_while_it_was_copied_is_redone() {
    let t = indexed(Fixture::remote()).await;
    let (bytes, other) = (t.bytes("1.parquet").await, t.another_session().await);
    t.remove("1.parquet").await;
    let meanwhile = async {
        t.put("1.parquet", bytes).await;
        other.run("REFRESH INDEX i").await
    };
    t.store.interleave(t.run("OPTIMIZE INDEX i"), (Kind::Put, "manifests"), meanwhile).await;
    assert!(!t.uses("i", LOOKUP).await.plan.contains("UnionExec"));
}

#[tokio::test]
async fn the_same_size_and_footer_are_no_proof() {
    let t = indexed(Fixture::remote()).await;
    let mut bytes = t.bytes("0.parquet").await.to_vec();
    let at = bytes.windows(5).position(|window| window == b"v1234").unwrap();
    bytes[at..at + 5].copy_from_slice(b"v12x4");
    t.put("0.parquet", bytes).await;
    assert_eq!(t.get("REFRESH INDEX text", "files_indexed, files_removed").await, ["1|1"]);
    assert_eq!(t.uses("text", "SELECT id FROM t WHERE v LIKE '%2x4'").await.rows, ["1234"]);
}

#[tokio::test]
async fn a_copy_in_another_partition_or_beside_its_original_is_a_new_file() {
    let mut t = Fixture::remote();
    t.write("p=a/0.parquet", &events(0, 500)).await;
    t.write("p=b/0.parquet", &events(0, 500)).await;
    t.write("p=b/1.parquet", &events(0, 500)).await;
    t.register("STORED AS PARQUET PARTITIONED BY (p) LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (p)").await;
    let lineage = "SELECT file_id, path FROM index_lineage('t')";

    copy(&t, "p=a/0.parquet", "p=c/0.parquet").await;
    copy(&t, "p=b/0.parquet", "p=b/2.parquet").await;
    copy(&t, "p=b/1.parquet", "p=b/1.parquet").await;
    t.put("p=b/3.parquet", t.bytes("p=b/1.parquet").await).await;
    assert_eq!(t.get("REFRESH INDEX i", CHANGE).await, ["refreshed|2|1|1000"]);
    assert_eq!(t.run(lineage).await, ["1|p=b/2.parquet", "2|p=b/1.parquet", "3|p=b/3.parquet", "4|p=c/0.parquet"]);
    assert!(t.uses("i", "SELECT p FROM t WHERE k = 7").await.reads_no_data_file());
    t.run("VERIFY INDEX i STRICT").await;
}

#[tokio::test]
async fn a_files_own_name_can_be_its_partition_value() {
    let mut t = Fixture::remote();
    t.write("p=a.parquet", &events(0, 500)).await;
    t.register("STORED AS PARQUET PARTITIONED BY (p) LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (p)").await;
    copy(&t, "p=a.parquet", "p=b.parquet").await;
    assert_eq!(t.get("REFRESH INDEX i", CHANGE).await, ["refreshed|1|1|500"]);
    assert_eq!(t.uses("i", "SELECT DISTINCT p FROM t WHERE k = 7").await.rows, ["b.parquet"]);
}

#[tokio::test]
async fn a_purge_takes_no_copy_for_a_removed_file() {
    let t = indexed(Fixture::remote()).await;
    t.run("CALL create_savepoint('t', 's')").await;
    copy(&t, "1.parquet", "1.parquet").await;
    for purge in ["CALL purge('t', dry_run => true)", "CALL purge('t')"] {
        assert_eq!(t.get(purge, "indexes_rewritten, savepoints_dropped").await, ["|"]);
    }
    t.uses("i", LOOKUP).await;
}

#[tokio::test]
async fn a_refresh_reads_a_new_file_once_for_all_indexes_in_memory_or_not() {
    // Under this limit the file is more than the share that stays in memory.
    for limit in [usize::MAX, 48 << 20] {
        let t = indexed(Fixture::remote()).await;
        t.run("CREATE INDEX wide ON t USING BTREE (v) INCLUDE (*)").await;
        t.write("new.parquet", &events(10_000, 160_000)).await;
        let size = t.bytes("new.parquet").await.len() as u64;
        assert!(size > 3 << 20, "{size}");
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc().unwrap();
        let session = t
            .session_of(SessionStateBuilder::new_with_default_features().with_runtime_env(runtime).with_indexes())
            .await;
        session.store.take_requests();
        session.store.take_traffic();

        assert_eq!(session.get("REFRESH INDEXES ON t", "files_indexed").await, ["1", "1", "1"]);
        let read = session.store.take_traffic().bytes_read;
        assert!((size..size + size / 4).contains(&read), "{read} of {size}");
        // One request for the footer, and one for each 4 MiB.
        let requests = session.store.take_requests();
        assert_eq!(
            requests.iter().filter(|request| request.is(Kind::Get, "new.parquet")).count() as u64,
            1 + size.div_ceil(4 << 20)
        );
        t.uses("wide", "SELECT * FROM t WHERE v = 'v123456'").await;
        t.run("VERIFY INDEXES ON t STRICT").await;
    }
}

#[tokio::test]
async fn a_build_reads_a_file_whole_once_for_its_map_and_its_hash() {
    let t = Fixture::remote().with(&[&events(0, 100_000)]).await;
    let size = t.bytes("0.parquet").await.len() as u64;
    let read_by = async |sql| {
        t.store.take_traffic();
        t.run(sql).await;
        t.store.take_traffic().bytes_read
    };
    assert!(read_by("CREATE INDEX i ON t (k)").await < size + size / 2);
    assert!(read_by("CREATE INDEX j ON t (status)").await < size / 4);

    // The second index has the hash too.
    t.run("DROP INDEX i").await;
    copy(&t, "0.parquet", "0.parquet").await;
    assert_eq!(t.get("REFRESH INDEX j", CHANGE).await, ["refreshed|0|0|0"]);
}
