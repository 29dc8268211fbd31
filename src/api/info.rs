//! Descriptions of a table's indexes, commits and files.

use chrono::{DateTime, Utc};
use datafusion::error::Result;

use crate::definition::{IndexLayout, IndexVersion};
use crate::error::{ErrorKind, cause};
use crate::maintain::{Advice, advice_on};
use crate::runtime::{IndexSlot, Snapshot, TableMemory};
use crate::store::Log;

/// A row of `SHOW INDEXES`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct IndexInfo {
    /// The table's name.
    pub table: String,
    /// The index's name.
    pub name: String,
    /// The statement that makes the index. `None`, like the next two, if this release cannot read it.
    pub definition: Option<String>,
    /// What a hash index hashes.
    pub version: Option<IndexVersion>,
    /// How entries are divided.
    pub layout: Option<IndexLayout>,
    /// How many file groups there are.
    pub file_groups: u64,
    /// The entries of data files that are still there.
    pub entries: u64,
    /// The size of the index's current files.
    pub bytes: u64,
    /// The number of those files.
    pub files: u64,
    /// The share of the table's bytes that the index covers, from 0 to 1.
    pub coverage: f64,
    /// Why no query can use the index, if so.
    pub problem: Option<String>,
}

impl IndexInfo {
    pub(super) fn of(table: &str, slot: &IndexSlot, snapshot: &Snapshot) -> Self {
        // An open index has the names that its columns have now.
        let definition = slot.open.as_ref().ok().map(|open| &open.bound.definition);
        let definition = definition.or(slot.record.as_ref().map(|record| &record.definition));
        let manifest = slot.manifest.as_deref();
        let mut covered_bytes = 0;
        let mut entries = 0;
        for file in manifest.iter().flat_map(|manifest| &manifest.files) {
            if let Some(position) = snapshot.position(file.id) {
                covered_bytes += snapshot.file(position).meta.size;
                entries += file.entries;
            }
        }
        let table_bytes: u64 = snapshot.listing.files.iter().map(|file| file.meta.size).sum();
        Self {
            table: table.into(),
            name: slot.name.clone(),
            definition: definition.map(|definition| definition.to_sql(table)),
            version: definition.map(|definition| definition.version),
            layout: definition.map(|definition| definition.layout),
            file_groups: manifest.map_or(0, |manifest| manifest.group_count().into()),
            entries,
            bytes: manifest.map_or(0, |manifest| manifest.stored_bytes()),
            files: manifest.map_or(0, |manifest| manifest.segments.len() as u64),
            coverage: if table_bytes == 0 { 1.0 } else { covered_bytes as f64 / table_bytes as f64 },
            problem: slot.open.as_ref().err().map(ToString::to_string),
        }
    }
}

/// A row of `index_status`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct IndexStatus {
    /// The index's row of `SHOW INDEXES`.
    pub info: IndexInfo,
    /// How often the queries of this [`IndexRuntime`](crate::IndexRuntime) have read it.
    pub lookups: u64,
    /// When a query last read the index.
    pub last_used: Option<DateTime<Utc>>,
    /// When the index was built, or last changed by a refresh. `None` if the stored index does not record this.
    pub last_refreshed: Option<DateTime<Utc>>,
    /// Empty if there is nothing to do, or if [`IndexInfo::problem`] says what.
    pub advice: Vec<Advice>,
    /// Data files that the stored index lacks, and that this session has indexed in memory.
    pub files_in_memory: u64,
    /// Why this runtime's background maintenance of the index is failing, if it is.
    pub maintenance_error: Option<String>,
    /// The bytes of the index's replaced files that older commits and savepoints keep. `None` if they cannot be listed.
    pub retained_bytes: Option<u64>,
}

impl IndexStatus {
    pub(super) fn of(
        table: &str,
        slot: &IndexSlot,
        snapshot: &Snapshot,
        is_at_the_head: bool,
        memory: Option<&TableMemory>,
        retained_bytes: Option<u64>,
    ) -> Self {
        let usage = snapshot.usage.of(&slot.name);
        Self {
            info: IndexInfo::of(table, slot, snapshot),
            lookups: usage.lookups(),
            last_used: usage.last_used().map(Into::into),
            last_refreshed: slot.record.as_ref().and_then(|record| record.refreshed_at),
            advice: slot.open.iter().flat_map(|index| advice_on(index, snapshot, is_at_the_head)).collect(),
            files_in_memory: memory
                .zip(slot.open.as_ref().ok())
                .map_or(0, |(memory, index)| memory.files_for(index, snapshot)),
            maintenance_error: usage.maintenance_error(),
            retained_bytes,
        }
    }
}

/// A row of `index_commits`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommitInfo {
    /// The commit's number.
    pub id: u64,
    /// When the commit was made, by the writer's clock.
    pub time: DateTime<Utc>,
    /// The operation that made the commit, such as `create`, `refresh` or `clean`.
    pub operation: String,
    /// The index or savepoint concerned, or what was done.
    pub detail: String,
    /// The savepoints that mark it.
    pub savepoints: Vec<String>,
    /// The indexes that the table had after it.
    pub indexes: Vec<String>,
}

pub(crate) async fn commits(log: &Log) -> Result<Vec<CommitInfo>> {
    let head = log.head().await?;
    head.check_format()?;
    let savepoints_of = |id| head.commit.savepoints.iter().filter(move |(_, saved)| **saved == id);
    let mut commits = Vec::new();
    for entry in &head.files {
        match log.read(entry).await {
            Ok(commit) => commits.push(CommitInfo {
                id: commit.id,
                time: commit.time,
                operation: commit.operation.clone(),
                detail: commit.detail.clone(),
                savepoints: savepoints_of(commit.id).map(|(name, _)| name.clone()).collect(),
                indexes: commit.index_names().map(String::from).collect(),
            }),
            Err(error) if ErrorKind::Damaged.caused(&error) => log::warn!("passing over a commit: {}", cause(&error)),
            Err(error) => return Err(error),
        }
    }
    Ok(commits)
}

/// A row of `index_lineage`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// The file's id, which is never reused.
    pub id: u64,
    /// The file's path, relative to the table.
    pub path: String,
    /// The file's size in bytes.
    pub size: u64,
    /// The file's modification time. It is the epoch for a Delta Lake or Iceberg file, whose identity has no time.
    pub modified: DateTime<Utc>,
    /// The id of its first row. The others follow in order.
    pub first_row_id: u64,
    /// How many rows it has.
    pub rows: u64,
    /// Whether the table still has it, unchanged.
    pub is_present: bool,
}

pub(crate) fn files(snapshot: &Snapshot) -> Result<Vec<FileInfo>> {
    snapshot.head.check_format()?;
    if let Some(problem) = &snapshot.lineage_problem {
        return Err(problem.clone().into());
    }
    let files = snapshot.lineage.files.iter().map(|file| FileInfo {
        id: file.id.into(),
        path: file.identity.path.clone(),
        size: file.identity.size,
        modified: file.identity.modified,
        first_row_id: file.first_row_id,
        rows: file.rows,
        is_present: snapshot.position(file.id).is_some(),
    });
    Ok(files.collect())
}
