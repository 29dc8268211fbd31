//! A large table's commits write what has changed, and not its whole lists.

use datafusion::parquet::file::properties::WriterProperties;
use serde_json::Value;

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions, parquet_bytes, select, take_warnings};

const QUERY: &str = "SELECT id, v FROM t WHERE k = 7";

async fn table_of(files: usize) -> Fixture {
    let mut t = Fixture::remote();
    let file = parquet_bytes(&select(&events(5, 8)).await, WriterProperties::default());
    for number in 0..files {
        t.put(&format!("{number}.parquet"), file.clone()).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (id, v)").await;
    t
}

async fn head(t: &Fixture) -> Value {
    let name = t.list("_indexes/log/").await.pop().unwrap();
    serde_json::from_slice::<Value>(&t.bytes(&name).await).unwrap()["commit"].take()
}

/// Adds a file and refreshes. Returns the bytes that the refresh wrote.
async fn append(t: &Fixture, number: u64) -> usize {
    t.write(&format!("new-{number}.parquet"), &events(100 * number + 7, 100 * number + 8)).await;
    let before = t.list("_indexes").await;
    t.run("REFRESH INDEX i").await;
    let mut bytes = 0;
    for name in t.list("_indexes").await.iter().filter(|name| !before.contains(name)) {
        bytes += t.bytes(name).await.len();
    }
    bytes
}

/// Checks that the index alone answers the query, in a session that has nothing cached.
async fn serves_every_file(t: &Fixture) {
    let session = t.another_session().await;
    assert!(t.check_in(&session, QUERY).await.reads_no_data_file());
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_refresh_writes_no_more_for_a_large_table_than_for_a_small_one() {
    let (small, large) = (table_of(50).await, table_of(1500).await);
    let (for_small, for_large) = (append(&small, 1).await, append(&large, 1).await);
    assert!(for_large < for_small, "{for_large} bytes against {for_small}");
    assert!(head(&small).await["lineage"]["patches"].is_null() && head(&large).await["lineage"]["patches"].is_array());
    serves_every_file(&large).await;
}

#[tokio::test]
async fn patches_stay_few_and_outlast_cleaning_and_savepoints() {
    let t = table_of(520).await;
    t.run("CALL set_clean_policy('t', retain => 1)").await;
    let mut most_patches = 0;
    for number in 1..50 {
        if number % 7 == 0 {
            t.remove(&format!("{number}.parquet")).await;
        }
        append(&t, number).await;
        most_patches = most_patches.max(head(&t).await["lineage"]["patches"].as_array().unwrap().len());
        if number == 20 {
            t.run("CALL create_savepoint('t', 's')").await;
        }
    }
    assert!((2..=3).contains(&most_patches), "{most_patches}");
    assert!(t.list("_indexes/lineage").await.len() < 10);
    serves_every_file(&t).await;
    for statement in ["CALL restore_savepoint('t', 's')", "REFRESH INDEX i", "OPTIMIZE INDEX i"] {
        t.another_session().await.run(statement).await;
    }
    serves_every_file(&t).await;
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
}

#[tokio::test]
async fn a_full_refresh_mends_a_damaged_patch_or_what_lies_under_it() {
    let t = table_of(520).await;
    let parts = [
        ("lineage", "/lineage/name"),
        ("lineage", "/lineage/patches/0/name"),
        ("manifests", "/indexDefinitions/secondary_index_i/manifest/name"),
        ("manifests", "/indexDefinitions/secondary_index_i/manifest/patches/0/name"),
    ];
    for (number, (folder, pointer)) in (1..).zip(parts) {
        append(&t, number).await;
        t.put(&format!("_indexes/{folder}/{}.json", head(&t).await.pointer(pointer).unwrap().as_str().unwrap()), "{}")
            .await;
        assert_ne!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
        assert!(t.check_in(&t.another_session().await, QUERY).await.indexes.is_empty());
        assert_mentions(&take_warnings(), &["damaged", "FULL"]);
        // This session still has the lost lists in its cache.
        t.run("REFRESH INDEX i FULL").await;
        take_warnings();
        serves_every_file(&t).await;
    }
}

#[tokio::test]
async fn every_new_commit_is_in_format_3_even_on_top_of_format_1() {
    let t = table_of(520).await;
    assert_eq!(head(&t).await["formatVersion"], 3);
    t.edit_head(|commit| {
        commit["formatVersion"] = 1.into();
        commit["earliestUpgrade"] = "2999-01-01T00:00:00Z".into();
    })
    .await;
    serves_every_file(&t).await;
    append(&t, 1).await;
    let commit = head(&t).await;
    assert_eq!(commit["formatVersion"], 3);
    assert!(commit["lineage"]["patches"].is_array() && commit.get("earliestUpgrade").is_none(), "{commit}");
    serves_every_file(&t).await;
}

#[tokio::test]
async fn a_refresh_builds_on_no_file_that_is_gone() {
    let t = table_of(520).await;
    append(&t, 1).await;
    t.remove("_indexes/lineage").await;
    t.remove("_indexes/manifests").await;
    append(&t, 2).await;
    serves_every_file(&t).await;
}
