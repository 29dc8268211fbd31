//! `CALL purge`. `tests/table_formats/` has it with deleted rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::prelude::SQLOptions;
use datafusion_index::{SessionContextIndexExt, Status};

use crate::support::{Fault, Fixture, Kind, assert_mentions, take_warnings};

/// The value to erase. It sorts in the middle, where the bounds of ranges lie.
const SECRET: &str = "m-qxz";
const PURGE: &str = "CALL purge('t')";
const INDEXES: [(&str, &str, &str); 7] = [
    ("INDEX", "by_hash ON t (email) WITH (file_groups = 2)", "email BETWEEN 'a-7' AND 'a-70'"),
    ("INDEX", "by_range ON t USING BTREE (email || '.') WITH (file_groups = 4)", "email || '.' > 'z-98'"),
    ("INDEX", "covering ON t (k) INCLUDE (email)", "k = 7"),
    ("LOCAL INDEX", "by_file ON t (id, email)", "id = 7"),
    ("INDEX", "partial ON t (id * id % 1009) INCLUDE (email) WHERE id % 2 = 0", "id * id % 1009 = 64 AND id % 2 = 0"),
    ("INDEX", "grams ON t USING NGRAM (email)", "email LIKE '%a-77%'"),
    ("INDEX", "items ON t USING INVERTED ([email, 'all'])", "array_has_any([email, 'all'], ['a-7'])"),
];

fn people(prefix: &str, first: u32, count: u32) -> String {
    format!(
        "SELECT value AS id, value % 100 AS k, '{prefix}-' || value AS email FROM range({first}, {first} + {count})"
    )
}

/// `1.parquet` has the secret.
async fn table(t: Fixture, indexes: usize) -> Fixture {
    let t = t.with(&[&people("a", 0, 300), &people(SECRET, 300, 300), &people("z", 700, 300)]).await;
    for (kind, definition, _) in &INDEXES[..indexes] {
        t.run(&format!("CREATE {kind} {definition}")).await;
    }
    t
}

async fn assert_erased(t: &Fixture, indexes: usize) {
    // Three letters are a gram.
    assert_eq!(t.index_files_with("qxz").await, [""; 0]);
    for (_, definition, filter) in &INDEXES[..indexes] {
        let outcome = t.check(&format!("SELECT * FROM t WHERE {filter}")).await;
        let name = definition.split(' ').next().unwrap();
        assert!(outcome.indexes.contains(name) && !outcome.plan.contains("UnionExec"), "{name}: {}", outcome.plan);
    }
    t.run("VERIFY INDEXES ON t STRICT").await;
}

#[tokio::test]
async fn nothing_of_a_removed_file_is_left_in_any_kind_of_index() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = table(t, INDEXES.len()).await;
        t.run("CREATE INDEX dropped ON t (email, k)").await;
        t.run("DROP INDEX dropped").await;
        t.write("1.parquet", &people("n", 300, 299)).await;
        let before = t.list("_indexes").await;
        assert!(t.index_files_with("qxz").await.len() > INDEXES.len());

        let all = "by_file, by_hash, by_range, covering, grams, items, partial";
        let dry_run = "CALL purge('t', dry_run => true)";
        assert_eq!(t.get(dry_run, "status, indexes_rewritten, commit_id").await, [format!("dry_run|{all}|NULL")]);
        assert_eq!(t.list("_indexes").await, before);

        assert_eq!(t.get(PURGE, "status, indexes_rewritten").await, [format!("purged|{all}")]);
        assert_erased(&t, INDEXES.len()).await;
        assert_eq!(t.run("SELECT operation FROM index_commits('t')").await, ["purge"]);
        let after = t.list("_indexes").await;
        assert_eq!(t.get(PURGE, "status, files").await, ["skipped|0"]);
        assert_eq!(t.get(dry_run, "files").await, ["0"]);
        assert_eq!(t.list("_indexes").await, after);
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn a_bound_that_outlived_its_entry_goes_too() {
    let t = table(Fixture::remote(), 2).await;
    t.remove("1.parquet").await;
    for statement in ["REFRESH INDEXES ON t", "OPTIMIZE INDEXES ON t", "CALL clean('t', retain => 1)"] {
        t.run(statement).await;
    }
    assert_eq!(t.get(PURGE, "indexes_rewritten").await, ["by_range"]);
    assert_erased(&t, 2).await;
}

#[tokio::test]
async fn partition_values_patches_and_seek_maps_go_too() {
    let mut t = Fixture::remote();
    t.write("p=a/0.parquet", &people("a", 0, 10)).await;
    for number in 1..520 {
        t.put(&format!("p=a/{number}.parquet"), t.bytes("p=a/0.parquet").await).await;
    }
    t.write("p=qxz/0.parquet", &people(SECRET, 300, 5_000)).await;
    t.register("STORED AS PARQUET PARTITIONED BY (p) LOCATION '{}'").await;
    t.run("CALL set_clean_policy('t', mode => 'off')").await;
    t.run("CREATE INDEX by_hash ON t (email)").await;
    t.remove("p=qxz").await;
    for statement in ["REFRESH INDEX by_hash", "OPTIMIZE INDEX by_hash", "CALL create_savepoint('t', 'patched')"] {
        t.run(statement).await;
    }
    assert!(!t.index_files_with("patches").await.is_empty() && t.list("_indexes/seek").await.len() == 1);
    assert_eq!(t.get(PURGE, "indexes_rewritten, savepoints_dropped").await, ["|patched"]);
    assert_erased(&t, 1).await;
    assert_eq!(t.list("_indexes/seek").await, [""; 0]);
}

#[tokio::test]
async fn a_savepoint_is_dropped_only_if_it_holds_rows_that_are_gone() {
    let t = Fixture::remote().with(&[&people("a", 0, 300)]).await;
    t.run("CREATE INDEX by_hash ON t (email)").await;
    t.run("CALL create_savepoint('t', 'before')").await;
    t.write("1.parquet", &people(SECRET, 300, 300)).await;
    t.run("REFRESH INDEX by_hash").await;
    t.run("CALL create_savepoint('t', 'with')").await;
    t.remove("1.parquet").await;

    assert_eq!(t.get("CALL purge('t', dry_run => true)", "savepoints_dropped").await, ["with"]);
    let report = t.context.table_indexes("t").await.unwrap().purge().await.unwrap();
    assert_eq!((report.status, report.savepoints_dropped), (Status::Purged, vec!["with".to_owned()]));
    assert_mentions(&take_warnings(), &["savepoints of t", "dropped: with"]);
    assert_eq!(t.get(PURGE, "status").await, ["skipped"]);
    assert_mentions(&t.error("CALL restore_savepoint('t', 'with')").await, &["no savepoint named with"]);
    t.run("CALL restore_savepoint('t', 'before')").await;
    assert_erased(&t, 1).await;
}

#[tokio::test]
async fn rule_8_work_that_began_before_a_purge_is_redone() {
    for (statement, pause) in [
        ("CREATE INDEX late ON t (k) INCLUDE (email)", (Kind::Put, "segments")),
        ("CREATE INDEX late ON t (k) INCLUDE (email)", (Kind::Put, "manifests")),
        ("ALTER INDEX by_hash SET (file_groups = 3)", (Kind::Get, "segments")),
        ("REFRESH INDEX by_hash FULL", (Kind::Create, "log")),
    ] {
        let t = table(Fixture::remote(), 1).await;
        let other = t.another_session().await;
        let erase = async {
            t.remove("1.parquet").await;
            other.run(PURGE).await;
        };
        t.store.interleave(t.run(statement), pause, erase).await;
        assert_erased(&t, 1).await;
    }
}

#[tokio::test]
async fn what_a_build_or_a_restore_brings_back_during_a_purge_is_erased() {
    let t = table(Fixture::remote(), 1).await;
    t.run("CALL create_savepoint('t', 'with')").await;
    t.remove("1.parquet").await;
    let other = t.another_session().await;
    // A purge lists the whole folder to decide, and again just before its last commit.
    let listings = Arc::new(AtomicUsize::new(0));
    let counted = listings.clone();
    t.store.intercept(move |request| {
        let is_due = request.kind == Kind::List
            && request.path.ends_with("_indexes")
            && counted.fetch_add(1, Ordering::Relaxed) == 1;
        let other = other.clone();
        Box::pin(async move {
            if is_due {
                tokio::spawn(async move { other.run("CALL restore_savepoint('t', 'with')").await }).await.unwrap();
            }
            Fault::None
        })
    });
    t.run(PURGE).await;
    assert_eq!(listings.load(Ordering::Relaxed), 3);
    assert_erased(&t, 1).await;
}

#[tokio::test]
async fn a_purge_that_stops_at_any_write_leaves_the_indexes_serving_and_can_be_repeated() {
    for moment in 0.. {
        let t = table(Fixture::remote(), 2).await;
        t.remove("1.parquet").await;
        let failing = t.another_session().await;
        let writes = AtomicUsize::new(0);
        failing.store.break_when(Fault::Fail, move |request| {
            let is_a_write = !matches!(request.kind, Kind::Get | Kind::List);
            writes.fetch_add(is_a_write.into(), Ordering::Relaxed) >= 2 * moment
        });
        let has_finished = failing.try_run(PURGE).await.is_ok();
        take_warnings();
        assert_eq!(t.check("SELECT * FROM t WHERE email = 'a-7'").await.indexes.len(), 1);
        assert_eq!(take_warnings(), "");
        t.run(PURGE).await;
        assert_erased(&t, 2).await;
        if has_finished {
            assert!(moment > 10);
            break;
        }
    }
}

#[tokio::test]
async fn unfinished_uploads_and_the_files_of_a_lost_log_go_at_once_and_foreign_files_are_named() {
    let t = table(Fixture::on_disk(), 1).await;
    let staged = format!("{}_indexes/segments/{}.dfi#1", t.url, "0".repeat(32));
    std::fs::write(&staged, SECRET).unwrap();
    t.remove("_indexes/log").await;
    t.remove("1.parquet").await;
    t.put("_indexes/notes.txt", "mine").await;
    assert_eq!(t.get(PURGE, "status").await, ["purged"]);
    assert_mentions(&take_warnings(), &["notes.txt", "leaves them alone"]);
    assert!(!std::fs::exists(staged).unwrap() && t.list("_indexes/notes.txt").await.len() == 1);
    assert_erased(&t, 0).await;
}

#[tokio::test]
async fn a_purge_writes_nothing_for_a_table_with_no_indexes_or_one_that_it_cannot_read() {
    let t = table(Fixture::remote(), 0).await;
    assert_mentions(&t.error(PURGE).await, &["t/_indexes", "index.root"]);
    assert_eq!(t.list("_indexes").await, [""; 0]);

    t.run("CREATE INDEX i ON t (email)").await;
    t.remove("_indexes/manifests").await;
    t.remove("1.parquet").await;
    let before = t.list("_indexes").await;
    assert_mentions(&t.another_session().await.error(PURGE).await, &["cannot purge index i", "FULL"]);
    assert_eq!(t.list("_indexes").await, before);

    let read_only = SQLOptions::new().with_allow_dml(false);
    assert!(t.context.sql_with_indexes_and_options(PURGE, read_only).await.is_err());
}
