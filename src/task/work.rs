//! What a task holds, and its bytes.

use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionConfig;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::table::Registration;
use crate::config::{IndexConfig, IndexMode, root_url};
use crate::definition::{Definition, Node};
use crate::error::bail;
use crate::lineage::FileId;
use crate::log::{Commit, Registry, Snapshot};
use crate::segment::{Grouping, Segment};
use crate::source::ParquetTable;

const RELEASE: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Work {
    /// The rows of the task's files.
    Scan(Scan),
    /// Entries, each followed by its file group.
    Entries { definition: Definition, source: Source, grouping: Grouping },
    /// The leading keys of about one entry in `one_in`.
    Sample { definition: Definition, source: Source, one_in: u64 },
    /// Writes the entries that it is fed, and gives a row that describes the segments.
    Write { definition: Definition, grouping: Grouping },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub columns: Vec<usize>,
    pub struct_fields: Vec<Node>,
    pub filters: Vec<Node>,
    pub is_rechecked: bool,
    /// Each sort expression, whether it ascends, and whether NULLs come first.
    pub order: Vec<(Node, bool, bool)>,
    pub limit: Option<usize>,
    pub uses_indexes: bool,
}

/// Where an index's entries come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Source {
    Files {
        ids: Vec<FileId>,
        mapping: Mapping,
    },
    /// Only the entries of the files `ids` count.
    Segments {
        segments: Vec<Segment>,
        ids: Vec<FileId>,
    },
}

/// Which data files get a new seek map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mapping {
    None,
    Unmapped,
    All,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    table: Registration,
    root: Option<String>,
    cache_size: u64,
    ignores_subdirectories: bool,
    commit: Arc<Commit>,
    /// Each file's path, size, time and ETag.
    files: Vec<(String, u64, DateTime<Utc>, Option<String>)>,
    pub work: Work,
}

impl Task {
    /// A task on the files at `positions` in the snapshot's listing.
    pub fn encode(
        work: Work,
        table: &ParquetTable,
        snapshot: &Snapshot,
        positions: &[usize],
        session: &dyn Session,
    ) -> Result<Bytes> {
        let (options, metas) =
            (session.config_options(), positions.iter().map(|&position| &snapshot.file(position).meta));
        let config = IndexConfig::of(options);
        let task = Self {
            table: Registration::of(table)?,
            // As a URL, since a relative path would mean another folder there.
            root: config.root.as_deref().map(root_url).transpose()?.map(|root| root.to_string()),
            cache_size: config.cache_size,
            ignores_subdirectories: options.execution.listing_table_ignore_subdirectory,
            commit: snapshot.head.commit.clone(),
            files: metas
                .map(|meta| (meta.location.to_string(), meta.size, meta.last_modified, meta.e_tag.clone()))
                .collect(),
            work,
        };
        let mut bytes = format!("{RELEASE}\n").into_bytes();
        serde_json::to_writer(&mut bytes, &task).map_err(|error| DataFusionError::External(error.into()))?;
        Ok(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let Some(json) = bytes.strip_prefix(format!("{RELEASE}\n").as_bytes()) else {
            bail!(
                Invalid,
                "this executor has {RELEASE}, and its task comes from another release: run one release on the whole cluster"
            );
        };
        serde_json::from_slice(json).map_err(|error| DataFusionError::External(error.into()))
    }

    /// `config` with the settings of the session that made the task.
    pub fn configure(&self, mut config: SessionConfig) -> SessionConfig {
        let uses_indexes = matches!(self.work, Work::Scan(Scan { uses_indexes: true, .. }));
        let mode = if uses_indexes { IndexMode::Force } else { IndexMode::Off };
        config.options_mut().execution.listing_table_ignore_subdirectory = self.ignores_subdirectories;
        config.with_option_extension(IndexConfig {
            mode,
            root: self.root.clone(),
            cache_size: self.cache_size,
            ..IndexConfig::default()
        })
    }

    /// The table, as a listing of the task's files alone.
    pub async fn open(&self, registry: &Registry, session: &dyn Session) -> Result<(ParquetTable, Arc<Snapshot>)> {
        let meta = |(path, size, last_modified, e_tag): (String, _, _, _)| {
            Path::parse(path).map(|location| ObjectMeta { location, last_modified, size, e_tag, version: None })
        };
        let files: Vec<_> = self.files.iter().cloned().map(meta).try_collect().map_err(object_store::Error::from)?;
        let table = self.table.table()?;
        let snapshot = registry.given(&table, self.commit.clone(), files, session).await?;
        Ok((table, snapshot))
    }
}
