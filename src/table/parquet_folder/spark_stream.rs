//! The log that Spark's Structured Streaming keeps beside its output. A file that is not in the log belongs to a batch
//! that failed or is still running.
//!
//! Each batch writes `_spark_metadata/N`: a line with a version, and then a line of JSON for each data file. Some
//! batches write `N.compact` in its place, which has all the earlier files too.

use std::collections::HashSet;

use datafusion::error::Result;
use futures::StreamExt;
use futures::future::try_join_all;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use super::object::Object;
use crate::error::failure;
use crate::table::Store;

pub(super) const LOG_FOLDER: &str = "_spark_metadata";

#[derive(Deserialize)]
struct Entry {
    /// A URL, as of when the file was written.
    path: String,
}

struct Batch<'a> {
    number: u64,
    is_compact: bool,
    file: &'a Path,
}

/// Drops the `members` that their folder's log, if it has one, has not committed. `others` has the logs' files.
pub(super) async fn keep_committed(members: &mut Vec<Object>, others: &[ObjectMeta], store: &Store) -> Result<()> {
    let logs = others.iter().filter_map(|file| parse_batch(&file.location)).into_group_map();
    for (folder, mut batches) in logs {
        let last_compact = batches.iter().filter(|batch| batch.is_compact).map(|batch| batch.number).max();
        batches.retain(|batch| last_compact.is_none_or(|last| batch.number >= last));
        let names = try_join_all(batches.iter().map(|batch| read_file_names(batch.file, store)).collect_vec()).await?;
        // Each name has a UUID, and stays the same when the folder is moved.
        let committed: HashSet<String> = names.into_iter().flatten().collect();
        members.retain_mut(|member| {
            let path = &member.meta.location;
            member.is_logged |= path.prefix_matches(&folder);
            !path.prefix_matches(&folder) || path.filename().is_some_and(|name| committed.contains(name))
        });
    }
    Ok(())
}

/// Whether a stream writes to `folder`. False too if the store cannot list it.
pub(super) async fn writes_to(folder: &Path, store: &Store) -> bool {
    matches!(store.list(Some(&folder.clone().join(LOG_FOLDER))).next().await, Some(Ok(_)))
}

/// Parses the path of a log file into the folder that it describes, and its batch.
fn parse_batch(file: &Path) -> Option<(Path, Batch<'_>)> {
    let log = file.parent().filter(|folder| folder.filename() == Some(LOG_FOLDER))?;
    let name = file.filename()?;
    let compact = name.strip_suffix(".compact");
    let batch = Batch { number: compact.unwrap_or(name).parse().ok()?, is_compact: compact.is_some(), file };
    Some((log.parent().unwrap_or_default(), batch))
}

async fn read_file_names(batch: &Path, store: &Store) -> Result<Vec<String>> {
    let bytes = store.get(batch).await?.bytes().await?;
    let unreadable = |problem: String| {
        let file = store.show(batch);
        failure!(
            Damaged,
            "Spark's log {file} cannot be read ({problem}): restore it, or remove {LOG_FOLDER} to read every file"
        )
    };
    let entries = bytes.strip_prefix(b"v1").ok_or_else(|| unreadable("its version is not v1".into()))?;
    let name = |entry: Entry| {
        let encoded = entry.path.rsplit('/').next().unwrap_or_default();
        Path::from_url_path(encoded).map_or_else(|_| encoded.into(), String::from)
    };
    let entries = serde_json::Deserializer::from_slice(entries).into_iter();
    entries.map_ok(name).try_collect().map_err(|error| unreadable(error.to_string()))
}
