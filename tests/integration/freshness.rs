//! A table on disk is not listed for each query, and yet every change that was made before a query is seen.

use std::fs;
use std::path::Path;

use datafusion::parquet::file::properties::WriterProperties;

use crate::support::random::events;
use crate::support::{Fixture, parquet_bytes, select};

/// It reads no data file, so nothing but the listing can tell it of a change.
const COVERED: &str = "SELECT id FROM t WHERE k = 7";

async fn file_of(first: u64) -> Vec<u8> {
    parquet_bytes(&select(&events(first, first + 200)).await, WriterProperties::default())
}

/// Brings the index up to date, and queries until the table is watched.
async fn settle(t: &Fixture) {
    t.note_change();
    t.run("CREATE INDEX IF NOT EXISTS i ON t (k) INCLUDE (id)").await;
    t.run("REFRESH INDEX i").await;
    for _ in 0..3 {
        assert!(t.uses("i", COVERED).await.reads_no_data_file());
    }
}

async fn sees(t: &Fixture, change: impl FnOnce() -> std::io::Result<()>) {
    settle(t).await;
    let before = t.expected(COVERED).await;
    change().unwrap();
    t.note_change();
    assert_ne!(t.check(COVERED).await.rows, before);
}

#[tokio::test]
async fn new_deleted_and_overwritten_files_and_new_subfolders_are_seen() {
    let mut t = Fixture::on_disk();
    t.put("day=1/0.parquet", file_of(0).await).await;
    t.register("STORED AS PARQUET LOCATION '{}' PARTITIONED BY (day)").await;
    let path = |name: &str| Path::new(&t.url).join(name);
    let files = [file_of(1000).await, file_of(2000).await, file_of(3000).await, file_of(4000).await];
    sees(&t, || fs::write(path("day=1/1.parquet"), &files[0])).await;
    sees(&t, || fs::write(path("day=1/1.parquet"), &files[1])).await;
    sees(&t, || fs::create_dir(path("day=2")).and(fs::write(path("day=2/2.parquet"), &files[2]))).await;
    sees(&t, || fs::write(path("day=2/3.parquet"), &files[3])).await;
    sees(&t, || fs::remove_file(path("day=1/0.parquet"))).await;
    sees(&t, || fs::rename(path("day=2"), t.scratch.path().join("gone"))).await;
    sees(&t, || fs::rename(t.scratch.path().join("gone"), path("day=3"))).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_change_behind_a_link_is_seen() {
    use std::os::unix::fs::symlink;

    let t = Fixture::on_disk().with(&[&events(0, 200)]).await;
    let (inside, outside) = (|name: &str| Path::new(&t.url).join(name), |name: &str| t.scratch.path().join(name));
    let files = [file_of(1000).await, file_of(2000).await, file_of(3000).await];
    sees(&t, || fs::hard_link(inside("0.parquet"), outside("hard")).and(fs::write(outside("hard"), &files[0]))).await;

    fs::create_dir(outside("v1")).unwrap();
    fs::write(outside("v1/file"), &files[1]).unwrap();
    symlink(outside("v1/file"), inside("1.parquet")).unwrap();
    sees(&t, || {
        fs::rename(outside("v1"), outside("v0"))?;
        fs::create_dir(outside("v1")).and(fs::write(outside("v1/file"), &files[2]))
    })
    .await;
}

#[tokio::test]
async fn a_table_whose_folder_is_swapped_or_that_is_one_file_is_followed() {
    let mut t = Fixture::on_disk();
    t.put("lake/events/0.parquet", file_of(0).await).await;
    let root = t.url.clone();
    let path = |name: &str| Path::new(&root).join(name);
    let files = [file_of(1000).await, file_of(2000).await, file_of(3000).await];
    t.register("STORED AS PARQUET LOCATION '{}lake/events/'").await;
    sees(&t, || {
        fs::rename(path("lake"), path("old"))?;
        fs::create_dir_all(path("lake/events")).and(fs::write(path("lake/events/0.parquet"), &files[0]))
    })
    .await;

    t.register("STORED AS PARQUET LOCATION '{}lake/events/0.parquet'").await;
    sees(&t, || fs::write(path("lake/events/0.parquet"), &files[1])).await;
    sees(&t, || fs::write(path("new"), &files[2]).and(fs::rename(path("new"), path("lake/events/0.parquet")))).await;
}
