//! A commit, and its JSON encoding.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::policy::{CleanMode, CleanPolicy};
use crate::cache::{CacheKind, Cached};
use crate::definition::{Definition, IndexVersion};
use crate::error::{BoxedError, bail, external, failure};
use crate::store::{DocumentRef, RandomName};
use crate::table::FileId;

/// The oldest log format that can be read.
const FIRST_FORMAT: u64 = 1;
/// The format of every new commit, whatever its parent's.
pub(super) const LATEST_FORMAT: u64 = 3;
/// The first format whose seek maps have checkpoints, and cover nested columns.
const CHECKPOINTS_FORMAT: u64 = 3;
/// How many of its ancestors a commit names, for rule 5.
const MAX_ANCESTORS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Operation {
    Adopt,
    Abort,
    Create,
    Drop,
    Refresh,
    Optimize,
    Alter,
    Clean,
    Purge,
    SetCleanPolicy,
    CreateSavepoint,
    DropSavepoint,
    RestoreSavepoint,
}

impl Operation {
    /// The name that a commit stores.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The whole state of a table's indexes (rule 3).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Commit {
    format_version: u64,
    pub id: u64,
    /// Tells this commit from any other with the same number.
    pub token: RandomName,
    /// The nearest ancestors, parent first.
    pub(super) ancestors: Vec<Ancestor>,
    pub time: DateTime<Utc>,
    pub operation: String,
    /// What the operation was applied to, or what it did.
    pub detail: String,
    /// Part of the cache key of each data file. A full refresh draws a new one.
    pub content_token: RandomName,
    pub next_file_id: FileId,
    pub next_row_id: u64,
    /// `None` until the table is adopted, and after an abort.
    pub lineage: Option<DocumentRef>,
    /// Kept as raw JSON, so that one of an unknown version passes through unchanged.
    index_definitions: BTreeMap<String, serde_json::Value>,
    pub savepoints: BTreeMap<String, u64>,
    pub clean_policy: CleanPolicy,
    pub clean_mode: CleanMode,
    /// The token of the last purge's commit (rule 8).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_purge: Option<RandomName>,
    /// Under `index.root`, the URL of the table's folder. A purge finds other indexes of the same files by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_folder: Option<String>,
    /// The files with lower ids were adopted under an earlier format, and have not been mapped again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_seek_maps_below: Option<FileId>,
}

/// An earlier commit, stored as an `[id, token]` pair.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "(u64, RandomName)")]
pub(super) struct Ancestor {
    pub id: u64,
    token: RandomName,
}

impl From<Ancestor> for (u64, RandomName) {
    fn from(ancestor: Ancestor) -> Self {
        (ancestor.id, ancestor.token)
    }
}

/// An entry of `indexDefinitions`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct IndexRecord {
    #[serde(flatten)]
    pub definition: Definition,
    /// The name of the manifest's last file also identifies this state of the index (rule 2).
    pub manifest: DocumentRef,
    /// When the index was built, or last changed by a refresh. Older commits lack this.
    #[serde(rename = "refreshedAt", skip_serializing_if = "Option::is_none")]
    pub refreshed_at: Option<DateTime<Utc>>,
}

/// The outer JSON object of a commit file. It is the same in every format version.
#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    checksum: u32,
    #[serde(borrow)]
    commit: &'a RawValue,
}

pub(super) enum Unreadable {
    Damaged(BoxedError),
    UnknownFormat(u64),
}

impl Commit {
    /// The state before any commit.
    pub(super) fn empty() -> Self {
        Self {
            format_version: LATEST_FORMAT,
            id: 0,
            token: RandomName::new(),
            ancestors: Vec::new(),
            time: Utc::now(),
            operation: String::new(),
            detail: String::new(),
            content_token: RandomName::new(),
            next_file_id: 0,
            next_row_id: 0,
            lineage: None,
            index_definitions: BTreeMap::new(),
            savepoints: BTreeMap::new(),
            clean_policy: CleanPolicy::default(),
            clean_mode: CleanMode::default(),
            last_purge: None,
            table_folder: None,
            old_seek_maps_below: None,
        }
    }

    pub(super) fn child(&self, id: u64, operation: Operation, detail: String) -> Self {
        let parent = (self.id > 0).then(|| self.as_ancestor());
        Self {
            format_version: LATEST_FORMAT,
            id,
            token: RandomName::new(),
            ancestors: parent.into_iter().chain(self.ancestors.iter().cloned()).take(MAX_ANCESTORS).collect(),
            time: Utc::now(),
            operation: operation.name().into(),
            detail,
            old_seek_maps_below: Some(self.first_file_with_new_seek_map()).filter(|id| *id > 0),
            ..self.clone()
        }
    }

    /// The lowest file id whose seek map, if it has one, is sure to be of the latest version.
    pub fn first_file_with_new_seek_map(&self) -> FileId {
        if self.format_version < CHECKPOINTS_FORMAT { self.next_file_id } else { self.old_seek_maps_below.unwrap_or(0) }
    }

    pub(super) fn as_ancestor(&self) -> Ancestor {
        Ancestor { id: self.id, token: self.token.clone() }
    }

    /// Whether this commit's history has another commit under `earlier`'s number.
    pub fn conflicts_with(&self, earlier: &Commit) -> bool {
        self.ancestors.iter().any(|ancestor| ancestor.id == earlier.id && ancestor.token != earlier.token)
    }

    pub fn index_names(&self) -> impl Iterator<Item = &str> {
        self.index_definitions.keys().map(|key| Definition::name_of(key))
    }

    /// Parses an index's record. `Some(Err(_))` if the index exists, but this release cannot read it.
    pub fn index(&self, name: &str) -> Option<Result<IndexRecord>> {
        self.index_state(name).map(parse_record)
    }

    /// The records that this release can read.
    pub fn readable_indexes(&self) -> impl Iterator<Item = IndexRecord> {
        self.index_names().filter_map(|name| self.index(name)?.ok())
    }

    /// The index's raw record, which can be compared for changes even if it cannot be parsed.
    pub fn index_state(&self, name: &str) -> Option<&serde_json::Value> {
        self.index_definitions.get(&Definition::key_of(name))
    }

    pub fn set_index(&mut self, record: &IndexRecord) -> Result<()> {
        let mut stored = serde_json::to_value(record).map_err(external)?;
        stored["version"] = stored_version(record.definition.kind(), record.definition.version).into();
        self.index_definitions.insert(Definition::key_of(record.definition.name()), stored);
        Ok(())
    }

    pub fn remove_index(&mut self, name: &str) -> bool {
        self.index_definitions.remove(&Definition::key_of(name)).is_some()
    }

    pub fn copy_indexes_from(&mut self, other: &Commit) {
        self.index_definitions = other.index_definitions.clone();
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let commit = serde_json::value::to_raw_value(self)?;
        let checksum = crc32fast::hash(commit.get().as_bytes());
        serde_json::to_vec(&Envelope { checksum, commit: &commit })
    }

    pub(super) fn decode(bytes: &[u8], id: u64) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Format {
            format_version: u64,
        }
        let malformed = |error: serde_json::Error| Unreadable::Damaged(error.into());
        let Envelope { checksum, commit } = serde_json::from_slice(bytes).map_err(malformed)?;
        if crc32fast::hash(commit.get().as_bytes()) != checksum {
            return Err(Unreadable::Damaged("its checksum does not match".into()));
        }
        let Format { format_version } = serde_json::from_str(commit.get()).map_err(malformed)?;
        if !(FIRST_FORMAT..=LATEST_FORMAT).contains(&format_version) {
            return Err(Unreadable::UnknownFormat(format_version));
        }
        let commit: Self = serde_json::from_str(commit.get()).map_err(malformed)?;
        match commit.id == id {
            true => Ok(commit),
            false => Err(Unreadable::Damaged(format!("it holds commit {}", commit.id).into())),
        }
    }
}

/// The `version` that an index is stored with. Format 2 spells that of a token index `KIND:V2`, and its released
/// readers skip an index that has any other spelling.
fn stored_version(kind: &str, version: IndexVersion) -> String {
    if kind == Definition::ORDERED { version.to_string() } else { format!("{kind}:{version}") }
}

fn parse_record(stored: &serde_json::Value) -> Result<IndexRecord> {
    const REMEDY: &str = "upgrade datafusion-index, or drop the index and create it again";
    let kind = stored["indexType"].as_str().unwrap_or(Definition::ORDERED);
    let found = &stored["version"];
    if found.is_null() {
        bail!(Damaged, "its version is missing: {REMEDY}");
    }
    let Some(version) =
        [IndexVersion::V1, IndexVersion::V2].into_iter().find(|known| *found == stored_version(kind, *known))
    else {
        bail!(Damaged, "its version, {found}, is unknown: {REMEDY}");
    };
    let mut stored = stored.clone();
    stored["version"] = version.to_string().into();
    IndexRecord::deserialize(stored)
        .map_err(|error| failure!(Damaged, source: error, "its definition cannot be read ({error}): {REMEDY}"))
}

impl Cached for Commit {
    const CACHE_KIND: CacheKind = CacheKind::Metadata;

    fn bytes(&self) -> usize {
        // Parsed JSON takes several times the room of its text.
        let text: usize = self.index_definitions.values().map(|stored| stored.to_string().len()).sum();
        4096 + 6 * text
    }
}
