//! The manifest: the segments and covered data files of one state of an index.

use serde::{Deserialize, Serialize};

use crate::cache::{CacheKind, Cached};
use crate::store::{Changes, Document, FileKind, Grouping, RandomName, Segment};
use crate::table::{ContentHash, FileId};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub grouping: Grouping,
    /// The data files whose rows are indexed. Entries of any other file are dead.
    pub files: Vec<CoveredFile>,
    /// Sorted by file group, and within a group oldest first: the base, then its deltas.
    pub segments: Vec<Segment>,
    /// The first file whose row numbers are known to be right. Format 1 as first written numbered rows by row group
    /// ordinals, which is wrong for a file that repeats an ordinal.
    #[serde(rename = "firstCountedFile", skip_serializing_if = "Option::is_none")]
    pub first_counted_file: Option<FileId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CoveredFile {
    pub id: FileId,
    pub entries: u64,
    /// Absent in format 1 as first written, and for Delta and Iceberg files, which need none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<ContentHash>,
}

impl Manifest {
    /// The segments of each file group that has entries. A group's base and deltas are its *slice*.
    pub fn slices(&self) -> impl Iterator<Item = &[Segment]> {
        self.segments.chunk_by(|a, b| a.group == b.group)
    }

    pub fn file_ids(&self) -> impl Iterator<Item = FileId> {
        self.files.iter().map(|file| file.id)
    }

    /// Adds segments, each as the newest of its group.
    pub fn append(&mut self, segments: Vec<Segment>) {
        self.segments.extend(segments);
        self.segments.sort_by_key(|segment| segment.group);
    }

    pub fn may_misnumber(&self, file: FileId) -> bool {
        self.first_counted_file.is_none_or(|first| file < first)
    }

    pub fn group_count(&self) -> u32 {
        self.grouping.count().unwrap_or(self.files.len() as u32)
    }

    /// Counts all stored entries, including dead ones.
    pub fn stored_entries(&self) -> u64 {
        self.segments.iter().map(|segment| segment.entries).sum()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.whole.length).sum()
    }
}

impl Cached for Manifest {
    const CACHE_KIND: CacheKind = CacheKind::Metadata;

    fn bytes(&self) -> usize {
        size_of_val(self.files.as_slice()) + self.segments.iter().map(Segment::memory_bytes).sum::<usize>()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ManifestPatch {
    grouping: Grouping,
    files: Changes<CoveredFile, FileId>,
    /// Added segments are the newest of their groups.
    segments: Changes<Segment, RandomName>,
    first_counted_file: Option<FileId>,
}

impl Document for Manifest {
    const KIND: FileKind = FileKind::Manifest;
    type Patch = ManifestPatch;

    fn length(&self) -> usize {
        self.files.len() + self.segments.len()
    }

    fn patch_from(&self, earlier: &Self) -> ManifestPatch {
        ManifestPatch {
            grouping: self.grouping.clone(),
            files: Changes::between(&earlier.files, &self.files, |file| file.id),
            segments: Changes::between(&earlier.segments, &self.segments, |segment| segment.name.clone()),
            first_counted_file: self.first_counted_file,
        }
    }

    fn count_changes(patch: &ManifestPatch) -> usize {
        patch.files.count() + patch.segments.count()
    }

    fn apply(&mut self, patch: ManifestPatch) {
        self.grouping = patch.grouping;
        self.first_counted_file = patch.first_counted_file;
        patch.files.apply(&mut self.files, |file| file.id);
        patch.segments.apply(&mut self.segments, |segment| segment.name.clone());
        self.segments.sort_by_key(|segment| segment.group);
    }
}
