//! The tasks that a worker runs, and their encoding.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use serde::{Deserialize, Serialize};

use super::adopted::AdoptedFiles;
use super::notes::JobName;
use crate::config::{IndexConfig, IndexMode, root_url};
use crate::definition::{Definition, Node};
use crate::error::{bail, external};
use crate::runtime::Snapshot;
use crate::scan::LimitKind;
use crate::store::{Commit, Grouping, RandomName, StoredBitmap};
use crate::table::{PortableTable, Table};

const RELEASE: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Work {
    /// Returns the rows of the task's files.
    Scan(Scan),
    /// Returns entries, each followed by its file group.
    Entries(Entries),
    /// Returns the leading keys of about one entry in `one_in`.
    Sample { definition: Definition, share: Share, one_in: u64 },
    /// Writes its input entries, and returns rows that describe the segments.
    Write { definition: Definition, grouping: Grouping, progress: Option<JobName> },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entries {
    pub definition: Definition,
    pub share: Share,
    pub grouping: Grouping,
    pub to_map: StoredBitmap,
    pub to_hash: StoredBitmap,
    /// The name of the file in which the task leaves its hashes and its progress.
    pub note: RandomName,
    pub reports_progress: bool,
}

/// A part of a build's source.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Share {
    pub ids: StoredBitmap,
    /// Positions in the index's manifest. `None` for the data files.
    pub segments: Option<StoredBitmap>,
}

/// Divides `items` into at most one share for each of the session's partitions.
pub(super) fn split_into_shares<'a, T>(items: &'a [T], session: &dyn Session) -> std::slice::Chunks<'a, T> {
    items.chunks(items.len().div_ceil(session.config().target_partitions().max(1)).max(1))
}

/// What a worker is sent.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Task(Box<Task>),
    /// Rows that the client has read already: an Arrow IPC stream, in hex.
    Rows(String),
}

impl Message {
    pub fn encode(&self) -> Result<Bytes> {
        let mut bytes = format!("{RELEASE}\n").into_bytes();
        serde_json::to_writer(&mut bytes, self).map_err(external)?;
        Ok(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let Some(json) = bytes.strip_prefix(format!("{RELEASE}\n").as_bytes()) else {
            bail!(
                Invalid,
                "this executor has {RELEASE}, and its task comes from another release: run one release on the whole cluster"
            );
        };
        serde_json::from_slice(json).map_err(external)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Scan {
    pub columns: Vec<usize>,
    pub struct_fields: Vec<Node>,
    pub filters: Vec<Node>,
    pub is_rechecked: bool,
    pub order: Vec<SortKey>,
    pub limit: Option<usize>,
    pub limit_kind: LimitKind,
    pub uses_indexes: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SortKey {
    pub expr: Node,
    pub ascending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Task {
    /// The table, listing only those of the task's files that are not `adopted`.
    pub table: PortableTable,
    pub adopted: AdoptedFiles,
    root: Option<String>,
    cache_size: u64,
    ignores_subdirectories: bool,
    pub commit: Arc<Commit>,
    pub work: Work,
}

impl Task {
    /// Encodes a task on the files at `positions` in the snapshot's listing.
    pub fn encode(
        work: Work,
        table: &Arc<dyn Table>,
        snapshot: &Snapshot,
        positions: &[usize],
        session: &dyn Session,
    ) -> Result<Bytes> {
        let options = session.config_options();
        let (adopted, files) = AdoptedFiles::among(positions, snapshot);
        let config = IndexConfig::of(options);
        let task = Self {
            table: table.encode(&files)?,
            adopted,
            // As a URL, since a relative path would mean another folder on the executor.
            root: config.root.as_deref().map(root_url).transpose()?.map(|root| root.to_string()),
            cache_size: config.cache_size,
            ignores_subdirectories: options.execution.listing_table_ignore_subdirectory,
            commit: snapshot.head.commit.clone(),
            work,
        };
        Message::Task(Box::new(task)).encode()
    }

    pub fn is_lookup(&self) -> bool {
        matches!(self.work, Work::Scan(Scan { uses_indexes: true, .. }))
    }

    /// Applies to `config` the settings of the session that made the task.
    pub fn configure(&self, mut config: SessionConfig) -> SessionConfig {
        let mode = if self.is_lookup() { IndexMode::Force } else { IndexMode::Off };
        config.options_mut().execution.listing_table_ignore_subdirectory = self.ignores_subdirectories;
        config.with_option_extension(IndexConfig {
            mode,
            root: self.root.clone(),
            cache_size: self.cache_size,
            ..IndexConfig::default()
        })
    }
}
