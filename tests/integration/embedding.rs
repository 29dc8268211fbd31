//! What an app with many sessions needs: one runtime, read-only sessions, and errors with their sources.

use std::error::Error;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::errors::ParquetError;
use datafusion::prelude::{SQLOptions, SessionConfig};
use datafusion_index::{ErrorKind, IndexError, IndexRuntime, SessionContextIndexExt};
use object_store::ObjectStore;
use object_store::memory::InMemory;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Session, TestStore, assert_mentions, take_warnings};

const LOOKUP: &str = "SELECT v FROM t WHERE k = 7";

fn sharing(runtime: &Arc<IndexRuntime>) -> SessionStateBuilder {
    let config = SessionConfig::new().with_extension(runtime.clone());
    SessionStateBuilder::new_with_default_features().with_config(config).with_indexes()
}

async fn indexed(t: Fixture, first_id: u64) -> Fixture {
    let t = t.with(&[&events(first_id, first_id + 20_000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t
}

async fn look_up(t: &Fixture, session: &Session) {
    assert!(t.check_in(session, LOOKUP).await.indexes.contains("i"));
}

#[tokio::test]
async fn sessions_with_one_store_share_what_is_cached() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let t = indexed(Fixture::remote(), 0).await;
    let first = t.session_of(sharing(&runtime)).await;
    // The store that it registers is now the first one's too.
    let second = t.session_of(sharing(&runtime).with_runtime_env(first.context.runtime_env())).await;
    let metadata_reads = || {
        let requests = second.store.take_requests();
        let is_metadata = |folder| requests.iter().any(|request| request.is(Kind::Get, folder));
        ["/log/", "/manifests/", "/lineage/", "/seek/"].map(is_metadata)
    };
    look_up(&t, &first).await;
    assert_eq!(metadata_reads(), [true; 4]);
    look_up(&t, &second).await;
    assert_eq!(metadata_reads(), [false; 4]);
}

#[tokio::test]
async fn a_wrapper_that_shares_its_stores_cache_is_warm_and_sees_every_read() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let t = indexed(Fixture::remote(), 0).await;
    let [bare, watched] = [t.session_of(sharing(&runtime)).await, t.session_of(sharing(&runtime)).await];
    let url = t.url.parse().unwrap();
    let store_of = |session: &Session| session.context.runtime_env().object_store_registry.get_store(&url).unwrap();
    runtime.share_cache(&store_of(&watched), &store_of(&bare));
    look_up(&t, &bare).await;
    bare.store.take_requests();
    watched.store.take_requests();

    look_up(&t, &watched).await;
    let requests = watched.store.take_requests();
    let gets = |part| requests.iter().filter(|request| request.is(Kind::Get, part)).count();
    assert_eq!(["/log/", "/manifests/", "/lineage/", "/seek/", "/segments/"].map(gets), [0; 5]);
    assert!(gets(".parquet") > 0 && bare.store.take_requests().is_empty());
}

#[tokio::test]
async fn sessions_share_the_local_disk_under_one_bound() {
    let t = indexed(Fixture::on_disk(), 0).await;
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    look_up(&t, &t.session_of(sharing(&runtime)).await).await;
    let for_one = runtime.cached_bytes();
    look_up(&t, &t.session_of(sharing(&runtime)).await).await;
    assert!(for_one > 10_000 && runtime.cached_bytes() < for_one * 3 / 2, "{for_one} {runtime:?}");

    let small = Arc::new(IndexRuntime::new(for_one / 2));
    for _ in 0..3 {
        let session = t.session_of(sharing(&small)).await;
        session.run("SET index.cache_size = '1G'").await;
        look_up(&t, &session).await;
        assert!((1..=for_one / 2).contains(&small.cached_bytes()), "{small:?}");
    }
}

#[tokio::test]
async fn sessions_with_other_stores_at_one_url_see_only_their_own() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let tables = [indexed(Fixture::remote(), 0).await, indexed(Fixture::remote(), 50_000).await];
    // A store that is dropped makes way for the next, perhaps at the same address.
    for t in tables.iter().cycle().take(6) {
        let session = t.session_of(sharing(&runtime)).await;
        session.run("SET index.max_staleness = '1h'").await;
        look_up(t, &session).await;
    }
}

#[tokio::test]
async fn a_session_without_the_credentials_gets_nothing_from_the_cache() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let t = indexed(Fixture::remote(), 0).await;
    let sessions = [t.session_of(sharing(&runtime)).await, t.session_of(sharing(&runtime)).await];
    for session in &sessions {
        session.run("SET index.max_staleness = '1h'").await;
    }
    let [allowed, denied] = sessions;
    look_up(&t, &allowed).await;
    allowed.store.take_requests();

    denied.store.break_when(Fault::Fail, |_| true);
    for sql in [LOOKUP, "SELECT count(*) FROM t WHERE k = 7", "SHOW INDEXES FROM t", "SELECT * FROM index_lineage('t')"]
    {
        assert_mentions(&denied.error(sql).await, &["an injected fault"]);
    }
    // It may list, and so knows the names that the cache goes by.
    denied.store.break_when(Fault::Fail, |request| request.is(Kind::Get, "_indexes/"));
    assert_mentions(&denied.error("SELECT * FROM index_commits('t')").await, &["an injected fault"]);
    assert!(t.check_in(&denied, LOOKUP).await.indexes.is_empty());
    assert!(allowed.store.take_requests().is_empty());
}

#[tokio::test]
async fn the_store_of_the_index_root_counts_too() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let session_with_root = async |root: Arc<dyn ObjectStore>| {
        let session = t.session_of(sharing(&runtime)).await;
        session.context.register_object_store(&"root://indexes".parse().unwrap(), root);
        session.run("SET index.root = 'root://indexes/'").await;
        session.run("SET index.max_staleness = '1h'").await;
        session
    };
    let owner = session_with_root(Arc::new(InMemory::new())).await;
    owner.run("CREATE INDEX i ON t (k)").await;
    look_up(&t, &owner).await;
    let other = session_with_root(Arc::new(InMemory::new())).await;
    assert!(t.check_in(&other, LOOKUP).await.indexes.is_empty());
}

#[tokio::test]
async fn a_write_by_one_session_ends_the_reuse_of_a_listing_in_another() {
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let reader = t.with_provider(sharing(&runtime)).await;
    reader.run("SET index.max_staleness = '1h'").await;
    let writer = t.session_of(sharing(&runtime)).await;
    let copy = format!("COPY ({}) TO '{}new.parquet'", events(1000, 2000), t.url);
    assert_eq!(t.check_in(&reader, LOOKUP).await.rows.len(), 10);
    for (write, rows) in [(copy.as_str(), 20), ("INSERT INTO t VALUES (5000, 7, 'new', 'ok')", 21)] {
        writer.run(write).await;
        t.note_change();
        assert_eq!(t.check_in(&reader, LOOKUP).await.rows.len(), rows);
    }
}

#[tokio::test]
async fn dropping_the_last_session_frees_what_was_cached() {
    let t = indexed(Fixture::remote(), 0).await;
    let session = t.another_session().await;
    let store = Arc::new(TestStore::new(t.files.clone()));
    session.context.register_object_store(&"test://bucket".parse().unwrap(), store.clone());
    look_up(&t, &session).await;
    drop(session);
    assert_eq!(Arc::strong_count(&store), 1);
}

#[tokio::test]
async fn a_read_only_session_writes_nothing() {
    let t = indexed(Fixture::remote(), 0).await;
    t.run("CALL create_savepoint('t', 's')").await;
    t.write("new.parquet", &events(20_000, 21_000)).await;
    let run = async |sql: &str, options| t.context.sql_with_indexes_and_options(sql, options).await?.collect().await;
    let no_ddl = SQLOptions::new().with_allow_ddl(false);
    let no_dml = SQLOptions::new().with_allow_dml(false);
    let read_only = no_ddl.with_allow_dml(false).with_allow_statements(false);
    let writes = [
        "CREATE INDEX j ON t (id)",
        "REFRESH INDEX i",
        "REFRESH INDEX i ON t FULL",
        "OPTIMIZE INDEX i",
        "ALTER INDEX i SET (file_groups = 2)",
        "CALL adopt('t', dry_run => false)",
        "CALL set_clean_policy('t', retain => 1)",
        "CALL clean('t')",
        "CALL create_savepoint('t', 'other')",
        "CALL restore_savepoint('t', 's')",
        "CALL drop_savepoint('t', 's')",
        "DROP INDEX IF EXISTS i",
        "CALL adopt('t', mode => 'abort')",
    ];
    t.store.take_requests();
    for sql in writes {
        for (options, refused) in [(no_ddl, "DDL"), (no_dml, "DML"), (read_only, "DDL")] {
            assert_mentions(&run(sql, options).await.unwrap_err().to_string(), &[refused, "not supported", "writes"]);
        }
    }
    assert!(t.store.take_requests().is_empty());

    let insert = "INSERT INTO t VALUES (1, 1, 'v', 'ok')";
    for sql in
        [insert, &format!("EXPLAIN INDEXES {insert}"), "DROP TABLE t", "SET index.mode = 'off'", "RESET index.mode"]
    {
        assert_mentions(&run(sql, read_only).await.unwrap_err().to_string(), &["not supported"]);
    }
    for sql in [
        LOOKUP,
        &format!("EXPLAIN INDEXES {LOOKUP}"),
        "SHOW INDEXES",
        "VERIFY INDEX i STRICT",
        "CALL adopt('t', dry_run => true)",
        "CALL clean('t', 'KEEP_LATEST_COMMITS', 1, true)",
        "SELECT * FROM index_commits('t')",
        "SELECT * FROM table_snapshot('t') LIMIT 1",
    ] {
        assert!(!run(sql, read_only).await.unwrap().is_empty(), "{sql}");
    }
    assert!(t.store.take_requests().iter().all(|request| matches!(request.kind, Kind::Get | Kind::List)));

    for sql in &writes[..writes.len() - 1] {
        run(sql, SQLOptions::new().with_allow_statements(false)).await.unwrap();
    }
}

/// The kind of `error`, if one of its sources is an `E`.
fn kind_with_source<E: Error + 'static>(error: &DataFusionError) -> Option<ErrorKind> {
    let ours = IndexError::find(error).unwrap_or_else(|| panic!("{error}"));
    let mut sources = std::iter::successors(ours.source(), |&error| error.source());
    // DataFusion boxes the errors that it wraps.
    sources.any(|source| source.is::<E>() || source.is::<Box<E>>()).then_some(ours.kind())
}

#[tokio::test]
async fn errors_keep_their_sources() {
    let t = indexed(Fixture::remote(), 0).await;
    for (kind, folder, sql, expected) in [
        (Kind::Put, "/segments/", "CREATE INDEX j ON t (id)", ErrorKind::Unwritable),
        (Kind::Create, "/log/", "DROP INDEX i", ErrorKind::Unwritable),
        (Kind::Get, "/manifests/", "OPTIMIZE INDEX i", ErrorKind::Retry),
        (Kind::Get, "/segments/", "ALTER INDEX i SET (file_groups = 2)", ErrorKind::Damaged),
    ] {
        let session = t.another_session().await;
        session.run("SET index.cache_size = '0'").await;
        session.store.break_when(Fault::Fail, move |request| request.is(kind, folder));
        let error = session.try_run(sql).await.unwrap_err();
        assert_eq!(kind_with_source::<object_store::Error>(&error), Some(expected), "{error}");
    }

    t.put("bad.parquet", "this is no Parquet file").await;
    let error = t.try_run("CALL adopt('t')").await.unwrap_err();
    assert_eq!(kind_with_source::<ParquetError>(&error), Some(ErrorKind::Damaged), "{error}");

    t.edit_head(|commit| commit["indexDefinitions"]["secondary_index_i"]["keys"] = 5.into()).await;
    let error = t.try_run("OPTIMIZE INDEX i").await.unwrap_err();
    assert_eq!(kind_with_source::<serde_json::Error>(&error), Some(ErrorKind::Damaged), "{error}");
    take_warnings();
}
