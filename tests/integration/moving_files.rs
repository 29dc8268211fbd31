//! Files that change, appear or go while they are needed, and statements that are cut short.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use datafusion_index::{ErrorKind, IndexError, SessionContextIndexExt};
use futures::FutureExt;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Outcome, TestStore, assert_mentions, parquet_bytes, select, take_warnings};

const LOOKUP: &str = "SELECT * FROM t WHERE k = 7";

#[tokio::test]
async fn a_table_whose_index_folder_is_deleted_is_still_listed_afresh() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = t.with(&[&events(0, 1000)]).await;
        t.run("CREATE INDEX i ON t (k)").await;
        // These two have run no query when the folder goes.
        let idle = t.another_session().await;
        let registered_from_rust = t.another_session().await;
        registered_from_rust.run("DROP TABLE t").await;
        registered_from_rust.context.register_parquet("t", &t.url, Default::default()).await.unwrap();

        t.write("1.parquet", &events(1000, 1200)).await;
        t.write("0.parquet", &events(0, 100)).await;
        t.remove("_indexes").await;
        for session in [&*t, &idle, &registered_from_rust] {
            assert_eq!(t.check_in(session, LOOKUP).await.rows.len(), 3);
        }
        t.remove("1.parquet").await;
        assert_eq!(t.scans(LOOKUP).await.rows.len(), 1);
    }
}

#[tokio::test]
async fn a_remote_file_of_the_same_size_and_time_is_told_apart_by_its_etag() {
    let t = Fixture::remote().with(&[&events(1000, 2000)]).await;
    t.store.stop_the_clock();
    t.run("CREATE INDEX i ON t (k)").await;
    let mut sizes = Vec::new();
    for first in [1000, 5000] {
        t.write("0.parquet", &events(first, first + 1000)).await;
        sizes.push(t.bytes("0.parquet").await.len());
        // One is answered from cached statistics, and the other pruned by a cached footer.
        assert_eq!(t.scans("SELECT min(id) FROM t").await.rows, [first.to_string()]);
        assert_eq!(t.scans(&format!("SELECT v FROM t WHERE id = {first}")).await.rows.len(), 1);
        t.run("REFRESH INDEX i").await;
        assert_eq!(t.uses("i", LOOKUP).await.rows.len(), 10);
    }
    assert_eq!(sizes[0], sizes[1]);
}

/// Puts a store of the user's own in place of the disk.
fn wrap_the_disk(context: &SessionContext) -> TestStore {
    let store = TestStore::new(Arc::new(LocalFileSystem::new()));
    context.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(store.clone()));
    store
}

#[tokio::test]
async fn a_store_that_passes_for_the_disk_still_sees_every_read() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let session = t.another_session().await;
    let store = wrap_the_disk(&session.context);
    assert_eq!(t.check_in(&session, LOOKUP).await.indexes.len(), 1);
    let requests = store.take_requests();
    for file in ["0.parquet", ".dfi"] {
        assert!(requests.iter().filter(|request| request.is(Kind::Get, file)).count() >= 2, "{requests:?}");
    }
}

#[tokio::test]
async fn a_chroot_is_not_taken_for_the_disk() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let context = SessionContext::new().with_indexes();
    let chroot = LocalFileSystem::new_with_prefix(t.scratch.path()).unwrap();
    context.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(chroot));
    context.register_parquet("t", "file:///t/", Default::default()).await.unwrap();
    context.sql_with_indexes("CREATE INDEX i ON t (k)").await.unwrap();
    let outcome = Outcome::of(context.sql(LOOKUP).await.unwrap()).await.unwrap();
    assert_eq!((outcome.rows.len(), outcome.indexes.len()), (10, 1));
}

#[tokio::test]
async fn a_file_that_shrinks_under_a_query_gives_the_retry_error() {
    for is_wrapped in [false, true] {
        for (file, sql) in [("0.parquet", LOOKUP), ("new.parquet", LOOKUP), ("0.parquet", "SELECT max(v || '') FROM t")]
        {
            let t = Fixture::on_disk().with(&[&events(0, 8000)]).await;
            if is_wrapped {
                wrap_the_disk(&t.context);
            }
            t.run("CREATE INDEX i ON t (k)").await;
            t.write("new.parquet", &events(8000, 16000)).await;
            let plan = t.context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            let shorter = parquet_bytes(&select(&events(0, 10)).await, Default::default());
            std::fs::write(format!("{}{file}", t.url), shorter).unwrap();
            let error = datafusion::physical_plan::collect(plan, t.context.task_ctx()).await.unwrap_err();
            assert_eq!(IndexError::find(&error).map(IndexError::kind), Some(ErrorKind::Retry), "{file}: {error}");
            t.note_change();
            t.check(sql).await;
        }
    }
}

#[tokio::test]
async fn a_half_written_file_is_left_out_with_a_warning() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let whole = parquet_bytes(&select(&events(1000, 2000)).await, Default::default());
    t.put("half.parquet", whole[..whole.len() / 2].to_vec()).await;
    assert_eq!(t.get("CREATE INDEX i ON t (k)", "files_indexed").await, ["1"]);
    assert_mentions(&take_warnings(), &["half.parquet is left out"]);
    t.write("2.parquet", &events(2000, 3000)).await;
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["1"]);
    assert_mentions(&take_warnings(), &["half.parquet is left out"]);

    t.put("half.parquet", whole).await;
    assert_eq!(t.uses("i", LOOKUP).await.rows.len(), 30);
    assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["1"]);
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_file_that_keeps_being_replaced_is_left_out_with_a_warning() {
    // From its first read on; while its footer is read again; and after one of its row groups.
    for reads_spared in [0, 1, 3] {
        let t = Fixture::remote().with(&[&events(0, 1000), &events(1000, 9000)]).await;
        let (files, path, bytes) = (t.files.clone(), t.path("1.parquet"), t.bytes("1.parquet").await);
        let reads = AtomicU64::new(0);
        t.store.intercept(move |request| {
            let is_replaced =
                request.is(Kind::Get, "1.parquet") && reads.fetch_add(1, Ordering::Relaxed) >= reads_spared;
            let (files, path, bytes) = (files.clone(), path.clone(), bytes.clone());
            async move {
                if is_replaced {
                    files.put(&path, bytes.into()).await.unwrap();
                }
                Fault::None
            }
            .boxed()
        });
        assert_eq!(t.get("CREATE INDEX i ON t (k)", "files_indexed, entries_added").await, ["1|1000"]);
        assert_mentions(&take_warnings(), &["1.parquet is left out"]);
        t.store.mend();
        assert_eq!(t.uses("i", LOOKUP).await.rows.len(), 90);
        t.run("REFRESH INDEX i").await;
        assert_eq!(t.get("VERIFY INDEX i STRICT", "entries_checked").await, ["9000"]);
    }
}

/// Its index is one segment of three parts.
async fn of_random_bytes() -> Fixture {
    let mut rng = StdRng::seed_from_u64(1);
    let noise = (0..22).map(|_| {
        let mut bytes = vec![0_u8; 1 << 20];
        rng.fill(&mut bytes[..]);
        bytes
    });
    let columns: [(_, ArrayRef); 2] = [
        ("k", Arc::new(Int64Array::from_iter_values(0..22))),
        ("noise", Arc::new(BinaryArray::from_iter_values(noise))),
    ];
    let mut t = Fixture::remote();
    t.put("0.parquet", parquet_bytes(&RecordBatch::try_from_iter(columns).unwrap(), Default::default())).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t
}

#[tokio::test]
async fn an_upload_that_is_cancelled_or_fails_is_aborted() {
    const BUILD: &str = "CREATE INDEX i ON t (k) INCLUDE (noise)";
    let t = of_random_bytes().await;
    let aborts = async || {
        t.context.index_writes_finished().await;
        assert!(t.list("_indexes/segments").await.is_empty());
        t.store.take_requests().iter().filter(|request| request.kind == Kind::Abort).count()
    };
    let (build, cancel) = futures::future::abortable(t.run(BUILD));
    let cancel_all = async {
        cancel.abort();
        // The statement's tasks each end on a later turn of the runtime.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
    };
    assert!(t.store.interleave(build, (Kind::Part, "segments"), cancel_all).await.is_err());
    assert_eq!(aborts().await, 1);

    t.store.break_when(Fault::Fail, |request| request.kind == Kind::Part);
    assert_mentions(&t.error(BUILD).await, &["cannot write"]);
    assert_eq!(aborts().await, 1);

    t.store.mend();
    t.run(BUILD).await;
    assert_eq!(t.uses("i", "SELECT md5(noise) FROM t WHERE k = 21").await.rows.len(), 1);
}

#[tokio::test]
async fn a_put_that_lands_after_its_statement_was_cancelled_is_deleted() {
    for (request, folder) in [(Kind::Put, "segments"), (Kind::Put, "manifests"), (Kind::Create, "log")] {
        let t = Fixture::remote().with(&[&events(0, 1000)]).await;
        t.run("CALL adopt('t')").await;
        let (build, cancel) = futures::future::abortable(t.run("CREATE INDEX i ON t (k) WITH (file_groups = 4)"));
        assert!(t.store.interleave(build, (request, folder), async { cancel.abort() }).await.is_err());
        t.context.index_writes_finished().await;
        // A commit that was under way stands, and keeps its files.
        let segments = if folder == "log" { 4 } else { 0 };
        assert_eq!(t.list("_indexes/segments").await.len(), segments);
        assert_eq!(t.list("_indexes/manifests").await.len(), t.run("SHOW INDEXES").await.len());
    }
}

#[tokio::test]
async fn the_cleaner_takes_what_a_killed_writer_had_begun_after_a_day() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let name = "0".repeat(32);
    let old = [format!("segments/{name}.dfi#1"), format!("manifests/{name}.json#2"), format!("log/{:020}.json#1", 9)];
    let recent = format!("segments/{name}.dfi#2");
    let path = |file: &str| std::path::PathBuf::from(format!("{}_indexes/{file}", t.url));
    std::fs::write(path(&recent), "begun").unwrap();
    for file in &old {
        let file = std::fs::File::create(path(file)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(25 * 3600)).unwrap();
    }
    assert_eq!(t.get("CALL clean('t', dry_run => true)", "path").await, old);
    t.run("CALL clean('t')").await;
    assert!(old.iter().all(|file| !path(file).exists()) && path(&recent).exists());
    t.uses("i", LOOKUP).await;
}
