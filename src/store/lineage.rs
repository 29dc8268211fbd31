//! Numeric ids for data files, and ranges of row ids for their rows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, UInt32Type};
use roaring::RoaringTreemap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cache::{CacheKind, Cached};
use crate::store::{Changes, Document, FileKind, RandomName};
use crate::table::{ChangeStamp, ContentHash, DataFile, FileId, FileIdentity, Listing};

/// The row that an entry points to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowAddress {
    pub file: FileId,
    pub row: u64,
}

impl RowAddress {
    /// Reads the addresses in `batch`: file ids from the column `file_id`, and row numbers from the next.
    pub fn all_in(batch: &RecordBatch, file_id: usize) -> impl Iterator<Item = Self> {
        let files = batch.column(file_id).as_primitive::<UInt32Type>().values();
        let rows = batch.column(file_id + 1).as_primitive::<Int64Type>().values();
        files.iter().zip(rows).map(|(&file, &row)| Self { file, row: row as u64 })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SourceFile {
    pub id: FileId,
    #[serde(flatten)]
    pub identity: FileIdentity,
    pub first_row_id: u64,
    pub rows: u64,
    pub footer_checksum: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_int96: bool,
    /// Overrides the seek map's name. A copy keeps its original's map, and a file that overwrote another must not get
    /// that file's map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seek_map: Option<RandomName>,
    /// The deleted rows that a purge has erased. Under this id they have no entry in any index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased_rows: Option<StoredBitmap>,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// The values that show whether a file with the same identity still has the same rows. A value that an older writer did
/// not record is assumed to match until the next refresh.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Evidence {
    /// A local file's inode and change time. If they differ, the content hash decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<ChangeStamp>,
    /// The content hash, if the file has entries and no manifest records its hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<ContentHash>,
    /// A hash of the partition values that the table's log gives the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_hash: Option<u64>,
    /// A hash of the table's name mapping, if it has one. If it differs, `mapped_fields` decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_mapping: Option<u64>,
    /// A hash of the columns that the mapping finds in the file. `None` if the file has field ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_fields: Option<u64>,
}

impl SourceFile {
    /// A record that no lineage stores, and whose rows therefore have no ids.
    pub fn unstored(id: FileId, file: &DataFile, rows: u64, footer_checksum: u32) -> Self {
        Self {
            id,
            identity: file.identity.clone(),
            first_row_id: 0,
            rows,
            footer_checksum,
            has_int96: false,
            seek_map: None,
            erased_rows: None,
            evidence: Evidence::default(),
        }
    }

    /// Whether this record's id is valid for `listed`, which has the same identity. It is not if `listed`, in another
    /// version of the table, still has rows that were erased.
    pub fn fits(&self, listed: &DataFile) -> bool {
        let is_deleted =
            |erased: &StoredBitmap| listed.deleted_rows.as_ref().is_some_and(|deleted| erased.0.is_subset(deleted));
        self.erased_rows.as_ref().is_none_or(is_deleted)
    }

    pub fn has_erased_rows(&self) -> bool {
        self.erased_rows.as_ref().is_some_and(|erased| !erased.0.is_empty())
    }

    /// Whether no deleted row of `listed` can have an entry.
    pub fn has_erased_deletes_of(&self, listed: &DataFile) -> bool {
        let is_erased =
            |deleted: &RoaringTreemap| self.erased_rows.as_ref().is_some_and(|erased| deleted.is_subset(&erased.0));
        listed.deleted_rows.as_ref().is_none_or(|deleted| deleted.is_empty() || is_erased(deleted))
    }
}

/// A set of row numbers or ids. In JSON it is Roaring's portable 64-bit form, as hex digits.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StoredBitmap(pub Arc<RoaringTreemap>);

impl Serialize for StoredBitmap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut in_runs = RoaringTreemap::clone(&self.0);
        in_runs.optimize();
        let mut bytes = Vec::new();
        in_runs.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        hex::encode(bytes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredBitmap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = hex::decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        RoaringTreemap::deserialize_from(bytes.as_slice()).map(Arc::new).map(Self).map_err(D::Error::custom)
    }
}

impl FromIterator<FileId> for StoredBitmap {
    fn from_iter<I: IntoIterator<Item = FileId>>(ids: I) -> Self {
        Self(Arc::new(ids.into_iter().map(u64::from).collect()))
    }
}

impl StoredBitmap {
    pub fn ids(&self) -> Vec<FileId> {
        self.0.iter().map(|id| id as FileId).collect()
    }
}

/// A table's files as of one commit, in the order of their ids.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub files: Vec<SourceFile>,
}

impl Lineage {
    pub fn get(&self, id: FileId) -> Option<&SourceFile> {
        let position = self.files.binary_search_by_key(&id, |file| file.id).ok()?;
        Some(&self.files[position])
    }

    /// For each listed file, the id of the file that has its identity.
    pub fn ids_in(&self, listing: &Listing) -> Vec<Option<FileId>> {
        let ids: HashMap<_, _> = self.files.iter().map(|file| (&file.identity, file)).collect();
        let id_of = |file: &DataFile| ids.get(&file.identity).filter(|known| known.fits(file)).map(|known| known.id);
        listing.files.iter().map(id_of).collect()
    }

    pub fn is_erased(&self, address: RowAddress) -> bool {
        let erased = self.get(address.file).and_then(|file| file.erased_rows.as_ref());
        erased.is_some_and(|erased| erased.0.contains(address.row))
    }
}

impl Cached for Lineage {
    const CACHE_KIND: CacheKind = CacheKind::Metadata;

    fn bytes(&self) -> usize {
        let erased = |file: &SourceFile| file.erased_rows.as_ref().map_or(0, |rows| rows.0.serialized_size());
        self.files.iter().map(|file| size_of::<SourceFile>() + file.identity.path.len() + 40 + erased(file)).sum()
    }
}

impl Document for Lineage {
    const KIND: FileKind = FileKind::Lineage;
    type Patch = Changes<SourceFile, FileId>;

    fn length(&self) -> usize {
        self.files.len()
    }

    fn patch_from(&self, earlier: &Self) -> Self::Patch {
        Changes::between(&earlier.files, &self.files, |file| file.id)
    }

    fn count_changes(patch: &Self::Patch) -> usize {
        patch.count()
    }

    fn apply(&mut self, patch: Self::Patch) {
        patch.apply(&mut self.files, |file| file.id);
        self.files.sort_by_key(|file| file.id);
    }
}
