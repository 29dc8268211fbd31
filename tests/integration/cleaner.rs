//! What the cleaner keeps under each policy.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use itertools::Itertools;

use crate::support::Fixture;
use crate::support::random::events;

/// A table with no automatic cleaning, whose one-group index has been through `steps`. Returns the
/// index file that each step wrote, the creation's first.
async fn after(steps: &[&str]) -> (Fixture, Vec<String>) {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CALL set_clean_policy('t', mode => 'off')").await;
    let mut written = Vec::new();
    for (number, step) in ["CREATE INDEX i ON t (k)"].iter().chain(steps).enumerate() {
        if *step == "REFRESH INDEX i" {
            t.write(&format!("{number}.parquet"), &events(0, 10)).await;
        }
        t.run(step).await;
        let new = t.list("_indexes/segments").await.into_iter().filter(|file| !written.contains(file)).collect_vec();
        written.extend(new);
    }
    (t, written)
}

/// The positions in `written` of the files that are left after a clean, which its dry run predicts.
async fn left_after(t: &Fixture, written: &[String], arguments: &str) -> Vec<usize> {
    let before = t.list("").await;
    let predicted = t.get(&format!("CALL clean('t', {arguments}, dry_run => true)"), "path").await;
    assert_eq!(t.list("").await, before);
    t.run(&format!("CALL clean('t', {arguments})")).await;
    let after = t.list("").await;
    let deleted = before.iter().filter(|file| !after.contains(file) && !file.ends_with(".copy")).cloned().collect_vec();
    assert_eq!(deleted, predicted.iter().map(|path| format!("_indexes/{path}")).sorted().collect_vec());
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;
    written.iter().positions(|file| after.contains(file)).collect()
}

const REBUILD: &str = "REFRESH INDEX i FULL";

#[tokio::test]
async fn keeping_commits_keeps_what_the_last_n_plus_one_need() {
    let (t, written) = after(&[REBUILD; 5]).await;
    assert_eq!(left_after(&t, &written, "policy => 'KEEP_LATEST_COMMITS'").await, [0, 1, 2, 3, 4, 5]);
    assert_eq!(left_after(&t, &written, "retain => 2").await, [3, 4, 5]);
    assert_eq!(left_after(&t, &written, "retain => 2").await, [3, 4, 5]);
    assert_eq!(left_after(&t, &written, "retain => 1").await, [4, 5]);
    assert_eq!(t.run("SELECT count(*) FROM index_commits('t') WHERE operation = 'clean'").await, ["2"]);
}

#[tokio::test]
async fn keeping_file_versions_keeps_whole_slices() {
    let (t, written) = after(&["REFRESH INDEX i", "OPTIMIZE INDEX i", "REFRESH INDEX i", REBUILD, REBUILD]).await;
    let policy = "policy => 'KEEP_LATEST_FILE_VERSIONS'";
    assert_eq!(left_after(&t, &written, policy).await, [2, 3, 4, 5]);
    assert_eq!(left_after(&t, &written, &format!("{policy}, retain => 1")).await, [5]);
}

#[tokio::test]
async fn keeping_by_hours_keeps_what_was_current_in_that_time() {
    let (t, mut written) = after(&[]).await;
    for hours_ago in [50, 30, 5, 0] {
        t.edit_head(|commit| commit["time"] = serde_json::json!(Utc::now() - TimeDelta::hours(hours_ago))).await;
        t.run(REBUILD).await;
        let new = t.list("_indexes/segments").await.into_iter().find(|file| !written.contains(file));
        written.extend(new);
    }
    assert_eq!(left_after(&t, &written, "policy => 'KEEP_LATEST_BY_HOURS'").await, [1, 2, 3, 4]);
    assert_eq!(left_after(&t, &written, "policy => 'KEEP_LATEST_BY_HOURS', retain => 2").await, [2, 3, 4]);
}

#[tokio::test]
async fn a_savepointed_slice_stays_under_every_policy() {
    let (t, written) = after(&[REBUILD, "CALL create_savepoint('t', 's')", REBUILD, REBUILD, REBUILD]).await;
    assert_eq!(left_after(&t, &written, "retain => 1").await, [1, 3, 4]);
    assert_eq!(left_after(&t, &written, "policy => 'KEEP_LATEST_FILE_VERSIONS', retain => 1").await, [1, 4]);
    t.run("CALL drop_savepoint('t', 's')").await;
    assert_eq!(left_after(&t, &written, "policy => 'KEEP_LATEST_FILE_VERSIONS', retain => 1").await, [4]);
}

#[tokio::test]
async fn the_stored_policy_runs_after_commits_in_any_session() {
    for mode in ["inline", "background"] {
        let (t, _) = after(&[REBUILD; 3]).await;
        t.run(&format!("CALL set_clean_policy('t', retain => 1, mode => '{mode}')")).await;
        t.another_session().await.run(REBUILD).await;
        let cleaned = async {
            while t.list("_indexes/segments").await.len() != 2 {
                assert_eq!(mode, "background");
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), cleaned).await.unwrap();
    }
}

#[tokio::test]
async fn dropped_indexes_and_the_maps_of_files_that_are_gone_are_reclaimed() {
    let t = Fixture::remote().with(&[&events(0, 5000), &events(5000, 10_000)]).await;
    t.put("_indexes/segments/notes.txt", "not ours").await;
    t.run("CREATE INDEX i ON t (k)").await;
    assert_eq!(t.list("_indexes/seek").await.len(), 2);
    t.remove("0.parquet").await;
    t.run("DROP INDEX i").await;
    t.run("CALL adopt('t')").await;
    t.run("CALL clean('t', retain => 1)").await;
    assert_eq!(t.list("_indexes/seek").await.len(), 1);
    assert_eq!(t.list("_indexes/segments").await, ["_indexes/segments/notes.txt"]);
    assert!(t.list("_indexes/manifests").await.is_empty());
}
