//! Numeric ids for data files, and ranges of row ids for their rows.

use std::collections::HashMap;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, UInt32Type};
use serde::{Deserialize, Serialize};

use crate::cache::Cached;
use crate::store::{Changes, Document, FileKind};
use crate::table::{FileId, FileIdentity, Listing};

/// The row that an entry stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowAddress {
    pub file: FileId,
    pub row: u64,
}

impl RowAddress {
    /// Of each row of `batch`, whose column `file_id` is followed by the row numbers.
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

    /// For each listed file, its id if it has one.
    pub fn ids_in(&self, listing: &Listing) -> Vec<Option<FileId>> {
        let ids: HashMap<_, _> = self.files.iter().map(|file| (&file.identity, file.id)).collect();
        listing.files.iter().map(|file| ids.get(&file.identity).copied()).collect()
    }
}

impl Cached for Lineage {
    fn bytes(&self) -> usize {
        self.files.iter().map(|file| size_of::<SourceFile>() + file.identity.path.len() + 40).sum()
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

    fn changes_in(patch: &Self::Patch) -> usize {
        patch.count()
    }

    fn apply(&mut self, patch: Self::Patch) {
        patch.apply(&mut self.files, |file| file.id);
        self.files.sort_by_key(|file| file.id);
    }
}
