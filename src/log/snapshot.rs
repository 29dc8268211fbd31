//! One commit, set against one listing. Any commit, however old, is safe to read this way.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use futures::future::{OptionFuture, join_all};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::{Commit, CoveredFile, Head, IndexRecord, Log, Manifest};
use crate::definition::{BoundIndex, TableColumns};
use crate::error::{ErrorKind, IndexError, cause};
use crate::lineage::{FileId, Lineage, SourceFile};
use crate::segment::SegmentReader;
use crate::source::{DataFile, DataReader, Listing};

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub log: Log,
    pub head: Head,
    pub listing: Arc<Listing>,
    /// Empty if the table is not adopted, or if `lineage_problem` says why it cannot be read.
    pub lineage: Arc<Lineage>,
    pub lineage_problem: Option<IndexError>,
    /// For each listed file, its id if it has one.
    pub file_ids: Vec<Option<FileId>>,
    positions: HashMap<FileId, usize>,
    pub all_files: FileSet,
    /// The rows and bytes of the average file. Those with no id are taken to be like the others.
    pub average_file: (f64, f64),
    pub indexes: Vec<IndexSlot>,
    pub(super) last_reader: Mutex<Option<Arc<DataReader>>>,
}

/// Some of a snapshot's files.
#[derive(Debug, Clone)]
pub(crate) struct FileSet {
    pub positions: Arc<[usize]>,
    /// Of those that have one.
    pub ids: RoaringBitmap,
}

impl FileSet {
    pub fn new(positions: Arc<[usize]>, file_ids: &[Option<FileId>]) -> Self {
        Self { ids: compact(positions.iter().filter_map(|&position| file_ids[position])), positions }
    }
}

/// Ids mostly come in runs, and a set of runs takes no longer to handle for holding more files.
fn compact(ids: impl Iterator<Item = FileId>) -> RoaringBitmap {
    let mut set: RoaringBitmap = ids.collect();
    set.optimize();
    set
}

/// An index of the commit, as far as it could be read.
#[derive(Debug)]
pub(crate) struct IndexSlot {
    pub name: String,
    pub record: Option<IndexRecord>,
    pub manifest: Option<Arc<Manifest>>,
    pub open: Result<Arc<OpenIndex>, IndexError>,
}

/// An index that can serve queries.
#[derive(Debug)]
pub(crate) struct OpenIndex {
    pub bound: Arc<BoundIndex>,
    pub manifest: Arc<Manifest>,
    pub segments: SegmentReader,
    /// The files that it covers and that are still there.
    pub live_files: RoaringBitmap,
    pub live_entries: u64,
    pub stored_entries: u64,
    /// The files that it covers and that still have their ids. One that is merely absent can come
    /// back, so it must stay covered while any of its entries is stored, or be indexed twice.
    pub unretired_files: RoaringBitmap,
}

impl OpenIndex {
    pub fn covered_among(&self, ids: &RoaringBitmap) -> Vec<CoveredFile> {
        self.manifest.files.iter().filter(|file| ids.contains(file.id)).copied().collect()
    }

    pub fn has_dead_entries(&self) -> bool {
        self.stored_entries > self.live_entries
    }
}

impl Snapshot {
    pub(super) async fn assemble(
        log: Log,
        head: Head,
        listing: Arc<Listing>,
        columns: &TableColumns,
        session: &dyn Session,
    ) -> Self {
        let (folder, cache) = (&log.folder, &log.cache);
        let names: Vec<String> = head.commit.index_names().map(String::from).collect();
        let mut manifests = Vec::new();
        for name in &names {
            let record = head.commit.index(name);
            manifests.push(async move {
                let record = record.transpose()?;
                let manifest =
                    OptionFuture::from(record.as_ref().map(|record| folder.read::<Manifest>(&record.manifest, cache)))
                        .await;
                Ok::<_, DataFusionError>(record.zip(manifest))
            });
        }
        let lineage =
            OptionFuture::from(head.commit.lineage.as_ref().map(|lineage| folder.read::<Lineage>(lineage, cache)));
        let (lineage, manifests) = futures::join!(lineage, join_all(manifests));
        let (lineage, lineage_problem) = match lineage.transpose() {
            Ok(lineage) => (lineage.unwrap_or_default(), None),
            Err(error) => (Arc::default(), Some(repairable(&error))),
        };
        let file_ids = lineage.ids_in(&listing);
        let average = |total: u64, count: usize| total as f64 / count.max(1) as f64;
        let mut snapshot = Self {
            all_files: FileSet::new((0..file_ids.len()).collect(), &file_ids),
            average_file: (
                average(lineage.files.iter().map(|file| file.rows).sum(), lineage.files.len()),
                average(listing.files.iter().map(|file| file.meta.size).sum(), listing.files.len()),
            ),
            last_reader: Mutex::default(),
            positions: file_ids.iter().enumerate().filter_map(|(position, id)| Some(((*id)?, position))).collect(),
            log: log.clone(),
            head,
            listing,
            lineage,
            lineage_problem,
            file_ids,
            indexes: Vec::new(),
        };
        for (name, read) in names.into_iter().zip(manifests) {
            let slot = match read {
                Ok(Some((record, manifest))) => IndexSlot {
                    name,
                    open: snapshot.open(&record, &manifest, columns, session),
                    record: Some(record),
                    manifest: manifest.ok(),
                },
                Ok(None) => continue,
                Err(error) => IndexSlot { name, record: None, manifest: None, open: Err(as_index_error(&error)) },
            };
            snapshot.indexes.push(slot);
        }
        snapshot
    }

    fn open(
        &self,
        record: &IndexRecord,
        manifest: &Result<Arc<Manifest>>,
        columns: &TableColumns,
        session: &dyn Session,
    ) -> Result<Arc<OpenIndex>, IndexError> {
        let bound =
            BoundIndex::try_new(record.definition.clone(), columns, session).map_err(|error| as_index_error(&error))?;
        if self.has_int96() {
            record.definition.check_int96(columns).map_err(|error| as_index_error(&error))?;
        }
        let manifest = manifest.as_ref().map_err(repairable)?;
        if let Some(problem) = &self.lineage_problem {
            return Err(problem.clone());
        }
        if manifest
            .segments
            .iter()
            .any(|segment| [&segment.first, &segment.last].iter().any(|key| key.len() != bound.key_types.len()))
        {
            return Err(ErrorKind::Damaged.error("its manifest is another index's: run REFRESH INDEX … FULL"));
        }
        let live = || manifest.files.iter().filter(|file| self.positions.contains_key(&file.id));
        let bound = Arc::new(bound);
        Ok(Arc::new(OpenIndex {
            segments: SegmentReader {
                index: bound.clone(),
                folder: self.log.folder.clone(),
                cache: self.log.cache.clone(),
            },
            bound,
            manifest: manifest.clone(),
            live_files: compact(live().map(|file| file.id)),
            unretired_files: manifest
                .files
                .iter()
                .map(|file| file.id)
                .filter(|id| self.lineage.get(*id).is_some())
                .collect(),
            live_entries: live().map(|file| file.entries).sum(),
            stored_entries: manifest.stored_entries(),
        }))
    }

    /// The same listing, set against an earlier commit.
    pub async fn at(&self, commit: Arc<Commit>, columns: &TableColumns, session: &dyn Session) -> Self {
        let mut head = self.head.clone();
        head.commit = commit;
        Self::assemble(self.log.clone(), head, self.listing.clone(), columns, session).await
    }

    pub fn has_int96(&self) -> bool {
        self.lineage.files.iter().any(|file| file.has_int96)
    }

    pub fn slot(&self, name: &str) -> Option<&IndexSlot> {
        self.indexes.iter().find(|slot| slot.name == name)
    }

    /// The listing position of the file with this id, if it is still there.
    pub fn position(&self, id: FileId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    /// The listing position and id of each of `ids` that is still there.
    pub fn positions_of(&self, ids: &RoaringBitmap) -> Vec<(usize, FileId)> {
        ids.iter().filter_map(|id| Some((self.position(id)?, id))).collect()
    }

    /// What the lineage knows of the listed file at `position`.
    pub fn source(&self, position: usize) -> Option<&SourceFile> {
        self.lineage.get(self.file_ids[position]?)
    }

    pub fn file(&self, position: usize) -> &DataFile {
        &self.listing.files[position]
    }

    /// Whether no function that an index uses has been replaced since.
    pub(super) fn has_functions_of(&self, session: &dyn Session) -> bool {
        self.indexes.iter().flat_map(|slot| &slot.open).all(|index| index.bound.has_functions_of(session))
    }

    pub(super) fn seems_damaged(&self) -> bool {
        let unopened =
            self.indexes.iter().filter(|slot| slot.record.is_some()).filter_map(|slot| slot.open.as_ref().err());
        unopened.chain(&self.lineage_problem).any(|problem| problem.kind() == ErrorKind::Damaged)
    }

    /// What keeps commits or indexes from being used, one line each.
    pub(super) fn warnings(&self) -> Vec<String> {
        let commits = self.head.problems.iter().map(|problem| format!("reading around a fault in the log: {problem}"));
        let skipped = |slot: &IndexSlot| {
            Some(format!("not using index {} in {}: {}", slot.name, self.log.folder, slot.open.as_ref().err()?))
        };
        commits.chain(self.indexes.iter().filter_map(skipped)).collect()
    }
}

fn as_index_error(error: &DataFusionError) -> IndexError {
    IndexError::find(error).cloned().unwrap_or_else(|| ErrorKind::Invalid.error(cause(error)))
}

/// A failure of the store is no damage: acting on it as such would throw good files away.
fn repairable(error: &DataFusionError) -> IndexError {
    match ErrorKind::Damaged.caused(error) {
        true => ErrorKind::Damaged.error(format!("{}: run REFRESH INDEX … FULL", cause(error))),
        false => ErrorKind::Retry.error(cause(error)),
    }
}
