//! A snapshot: one commit, matched against one listing. Any commit, however old, is safe to read this way.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use futures::future::{OptionFuture, join_all};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::file_check::{ConfirmedIds, Hashes, confirm_ids, recorded_hashes};
use super::per_snapshot::Dependents;
use super::run::{LiveRun, MemoryFile};
use super::usage::{TableUsage, Usage};
use crate::definition::{BoundIndex, TableColumns};
use crate::error::{ErrorKind, IndexError, cause};
use crate::kind::{IndexKind, bind, find_kind};
use crate::store::{
    Commit, CoveredFile, Head, IndexRecord, Lineage, Log, Manifest, RowAddress, SegmentReader, SourceFile,
};
use crate::table::{DataFile, DataReader, FileId, ListedFile, Listing, PartitionFilter};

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
    /// The paths in `lineage`. Set once an unfinished file has needed them.
    known_paths: OnceLock<HashSet<String>>,
    pub all_files: FileSet,
    pub average_file: AverageFile,
    pub has_deleted_rows: bool,
    pub indexes: Vec<IndexSlot>,
    /// The files that some index covers only in memory, by position. A writer's snapshot has none.
    pub in_memory: HashMap<usize, Arc<MemoryFile>>,
    pub usage: TableUsage,
    /// What a [`PerSnapshot`](super::PerSnapshot) knows it by.
    pub dependents: Arc<Dependents>,
    /// The readers of recently used table providers, newest first.
    pub(super) readers: Mutex<VecDeque<Arc<DataReader>>>,
}

/// The mean size of a file. Files with no id are assumed to have as many rows as the others.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AverageFile {
    pub rows: f64,
    pub bytes: f64,
}

/// Some of a snapshot's files.
#[derive(Debug, Clone)]
pub(crate) struct FileSet {
    pub positions: Arc<[usize]>,
    /// The ids of the files that have one.
    pub ids: RoaringBitmap,
}

impl FileSet {
    pub fn new(positions: Arc<[usize]>, file_ids: &[Option<FileId>]) -> Self {
        Self { ids: to_bitmap(positions.iter().filter_map(|&position| file_ids[position])), positions }
    }
}

/// Builds a run-length encoded set. Ids mostly come in runs, so operations do not slow down with more files.
fn to_bitmap(ids: impl Iterator<Item = FileId>) -> RoaringBitmap {
    let mut set: RoaringBitmap = ids.collect();
    set.optimize();
    set
}

/// An index of the commit, with as much of it as could be read.
#[derive(Debug, Clone)]
pub(crate) struct IndexSlot {
    pub name: String,
    pub record: Option<IndexRecord>,
    pub manifest: Option<Arc<Manifest>>,
    pub open: Result<Arc<OpenIndex>, IndexError>,
}

/// An index that can serve queries.
#[derive(Debug)]
pub(crate) struct OpenIndex {
    pub kind: IndexKind,
    pub bound: Arc<BoundIndex>,
    pub manifest: Arc<Manifest>,
    pub segments: SegmentReader,
    /// The covered files that are still listed.
    pub live_files: RoaringBitmap,
    pub live_entries: u64,
    pub stored_entries: u64,
    /// The covered files that still have their ids. A file that is merely absent can come back, so it must stay
    /// covered while any of its entries is stored, or it would be indexed twice.
    pub unretired_files: RoaringBitmap,
    pub usage: Arc<Usage>,
    /// The in-memory entries that `manifest` includes, oldest first.
    pub runs: Vec<LiveRun>,
    /// Set once a partition filter has needed it.
    pub(super) entries_by_file: OnceLock<HashMap<FileId, u64>>,
}

impl OpenIndex {
    pub fn new(kind: IndexKind, bound: Arc<BoundIndex>, manifest: Arc<Manifest>, snapshot: &Snapshot) -> Self {
        let live = || manifest.files.iter().filter(|file| snapshot.positions.contains_key(&file.id));
        Self {
            usage: snapshot.usage.of(bound.name()),
            segments: snapshot.segment_reader(&bound),
            live_files: to_bitmap(live().map(|file| file.id)),
            unretired_files: manifest.file_ids().filter(|id| snapshot.lineage.get(*id).is_some()).collect(),
            live_entries: live().map(|file| file.entries).sum(),
            stored_entries: manifest.stored_entries(),
            runs: Vec::new(),
            entries_by_file: OnceLock::new(),
            kind,
            bound,
            manifest,
        }
    }

    pub fn files_in_memory(&self) -> usize {
        self.runs.iter().map(|run| run.files.len()).sum()
    }

    pub fn covered_among(&self, ids: &RoaringBitmap) -> Vec<CoveredFile> {
        self.manifest.files.iter().filter(|file| ids.contains(file.id)).copied().collect()
    }

    /// How many entries the files with these ids have.
    pub fn entries_of(&self, ids: &RoaringBitmap) -> u64 {
        if *ids == self.live_files {
            return self.live_entries;
        }
        let by_file = self
            .entries_by_file
            .get_or_init(|| self.manifest.files.iter().map(|file| (file.id, file.entries)).collect());
        ids.iter().filter_map(|id| by_file.get(&id)).sum()
    }

    pub fn has_dead_entries(&self) -> bool {
        self.stored_entries > self.live_entries
    }
}

/// An index of a commit, before it is bound to the table.
struct StoredIndex {
    name: String,
    record: Result<IndexRecord, IndexError>,
    manifest: Result<Arc<Manifest>, IndexError>,
}

impl StoredIndex {
    async fn read(name: &str, commit: &Commit, log: &Log) -> Option<Self> {
        let record = commit.index(name)?.map_err(as_index_error);
        let manifest = match &record {
            Ok(record) => log.folder.read(&record.manifest, &log.cache).await.map_err(classify_read_error),
            Err(problem) => Err(problem.clone()),
        };
        Some(Self { name: name.into(), record, manifest })
    }
}

/// A commit with its lineage and manifests, before they are matched against a listing.
pub(super) struct StoredCommit {
    log: Log,
    head: Head,
    lineage: Result<Arc<Lineage>, IndexError>,
    indexes: Vec<StoredIndex>,
}

impl StoredCommit {
    pub async fn read(log: Log, head: Head) -> Self {
        let indexes = head.commit.index_names().map(|name| StoredIndex::read(name, &head.commit, &log)).collect_vec();
        let lineage = head.commit.lineage.as_ref().map(|lineage| log.folder.read::<Lineage>(lineage, &log.cache));
        let (lineage, indexes) = futures::join!(OptionFuture::from(lineage), join_all(indexes));
        let lineage = lineage.transpose().map(Option::unwrap_or_default).map_err(classify_read_error);
        Self { log, head, lineage, indexes: indexes.into_iter().flatten().collect() }
    }

    /// A commit that has `lineage` and no index.
    pub fn from_lineage(log: Log, head: Head, lineage: Lineage) -> Self {
        Self { log, head, lineage: Ok(Arc::new(lineage)), indexes: Vec::new() }
    }

    pub async fn into_snapshot(
        self,
        listing: Arc<Listing>,
        usage: TableUsage,
        columns: &TableColumns,
        session: &dyn Session,
    ) -> Snapshot {
        let Self { log, head, lineage, indexes } = self;
        let lineage_problem = lineage.as_ref().err().cloned();
        let lineage = lineage.unwrap_or_default();
        let manifests = indexes.iter().flat_map(|index| &index.manifest).collect_vec();
        let ConfirmedIds { ids: file_ids, problem } = confirm_ids(&lineage, &manifests, &listing, &log.cache).await;
        let lineage_problem = lineage_problem.or(problem.map(classify_read_error));
        let mut snapshot = Snapshot { lineage_problem, ..Snapshot::new(log, head, listing, lineage, file_ids, usage) };
        for index in indexes {
            let open = snapshot.open(&index, columns, session);
            let StoredIndex { name, record, manifest } = index;
            snapshot.indexes.push(IndexSlot { name, record: record.ok(), manifest: manifest.ok(), open });
        }
        snapshot
    }
}

impl Snapshot {
    /// A snapshot that has no index yet.
    pub(super) fn new(
        log: Log,
        head: Head,
        listing: Arc<Listing>,
        lineage: Arc<Lineage>,
        file_ids: Vec<Option<FileId>>,
        usage: TableUsage,
    ) -> Self {
        let average = |total: u64, count: usize| total as f64 / count.max(1) as f64;
        Self {
            all_files: FileSet::new((0..file_ids.len()).collect(), &file_ids),
            average_file: AverageFile {
                rows: average(lineage.files.iter().map(|file| file.rows).sum(), lineage.files.len()),
                bytes: average(listing.files.iter().map(|file| file.meta.size).sum(), listing.files.len()),
            },
            has_deleted_rows: listing.files.iter().any(|file| file.deleted_rows.is_some()),
            dependents: Arc::default(),
            readers: Mutex::default(),
            known_paths: OnceLock::new(),
            positions: file_ids.iter().enumerate().filter_map(|(position, id)| Some(((*id)?, position))).collect(),
            log,
            head,
            listing,
            lineage,
            lineage_problem: None,
            file_ids,
            indexes: Vec::new(),
            in_memory: HashMap::new(),
            usage,
        }
    }

    fn open(
        &self,
        index: &StoredIndex,
        columns: &TableColumns,
        session: &dyn Session,
    ) -> Result<Arc<OpenIndex>, IndexError> {
        let record = index.record.as_ref().map_err(IndexError::clone)?;
        let kind = find_kind(record.definition.kind()).map_err(as_index_error)?;
        let bound = bind(record.definition.clone(), columns, session).map_err(as_index_error)?;
        if self.has_int96() {
            record.definition.check_int96(columns).map_err(as_index_error)?;
        }
        let manifest = index.manifest.as_ref().map_err(IndexError::clone)?;
        if let Some(problem) = &self.lineage_problem {
            return Err(problem.clone());
        }
        let mut keys = manifest.segments.iter().flat_map(|segment| [&segment.first, &segment.last]);
        if keys.any(|key| key.len() != bound.key_types.len()) {
            return Err(ErrorKind::Damaged.error("its manifest is another index's: run REFRESH INDEX … FULL"));
        }
        Ok(Arc::new(OpenIndex::new(kind, bound, manifest.clone(), self)))
    }

    pub fn segment_reader(&self, index: &Arc<BoundIndex>) -> SegmentReader {
        SegmentReader { index: index.clone(), folder: self.log.folder.clone(), cache: self.log.cache.clone() }
    }

    /// Returns a snapshot of the same listing at an earlier commit.
    pub async fn at(&self, commit: Arc<Commit>, columns: &TableColumns, session: &dyn Session) -> Self {
        let mut head = self.head.clone();
        head.commit = commit;
        let stored = StoredCommit::read(self.log.clone(), head).await;
        stored.into_snapshot(self.listing.clone(), self.usage.clone(), columns, session).await
    }

    /// A snapshot of `listing` in which no file has an id.
    pub async fn without_indexes(&self, listing: Arc<Listing>, columns: &TableColumns, session: &dyn Session) -> Self {
        let commit = StoredCommit::from_lineage(self.log.clone(), self.head.clone(), Lineage::default());
        commit.into_snapshot(listing, self.usage.clone(), columns, session).await
    }

    /// The recorded hash of each file, except where two records disagree.
    pub fn known_hashes(&self) -> Hashes {
        recorded_hashes(&self.lineage, self.indexes.iter().flat_map(|slot| &slot.manifest))
    }

    /// Fails if an unfinished file of `listing`, which is this snapshot's or a later one, has replaced a whole one.
    pub fn check_unfinished(&self, listing: &Listing) -> Result<()> {
        let paths = || self.lineage.files.iter().map(|file| file.identity.path.clone()).collect();
        listing.check_unfinished(|path| self.known_paths.get_or_init(paths).contains(path))
    }

    pub fn has_int96(&self) -> bool {
        self.lineage.files.iter().any(|file| file.has_int96)
    }

    pub fn slot(&self, name: &str) -> Option<&IndexSlot> {
        self.indexes.iter().find(|slot| slot.name == name)
    }

    pub fn manifest_of(&self, index: &str) -> Option<&Manifest> {
        self.slot(index)?.manifest.as_deref()
    }

    /// The indexes that can serve queries.
    pub fn open_indexes(&self) -> impl Iterator<Item = &Arc<OpenIndex>> {
        self.indexes.iter().flat_map(|slot| &slot.open)
    }

    /// The listing position of the file with this id, if it is still there.
    pub fn position(&self, id: FileId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    /// Whether `index` has no entries for the listed file at `position`.
    pub fn lacks(&self, index: &OpenIndex, position: usize) -> bool {
        self.file_ids[position].is_none_or(|id| !index.live_files.contains(id))
    }

    /// The files among `ids` that are still listed.
    pub fn listed(&self, ids: &RoaringBitmap) -> Vec<ListedFile> {
        ids.iter().filter_map(|id| Some(ListedFile { position: self.position(id)?, id })).collect()
    }

    /// The files that pass `filter`, with these values for its parameters.
    pub fn files_passing(&self, filter: &PartitionFilter, parameters: &[ScalarValue]) -> Result<FileSet> {
        Ok(FileSet::new(self.listing.files_passing(filter, parameters)?.into(), &self.file_ids))
    }

    /// Drops the table's deleted rows from `batch`, whose column at `file_id` is followed by the row numbers.
    pub fn without_deleted_rows(&self, batch: RecordBatch, file_id: usize) -> Result<RecordBatch> {
        if !self.has_deleted_rows {
            return Ok(batch);
        }
        let is_kept = |RowAddress { file, row }| {
            let deleted = self.position(file).and_then(|position| self.file(position).deleted_rows.as_ref());
            deleted.is_none_or(|deleted| !deleted.contains(row))
        };
        let kept: Vec<bool> = RowAddress::all_in(&batch, file_id).map(is_kept).collect();
        Ok(filter_record_batch(&batch, &kept.into())?)
    }

    /// The lineage's record of the listed file at `position`.
    pub fn source(&self, position: usize) -> Option<&SourceFile> {
        self.lineage.get(self.file_ids[position]?)
    }

    pub fn file(&self, position: usize) -> &DataFile {
        &self.listing.files[position]
    }

    /// Lists the log again, to see whether this snapshot's commit is still the newest.
    pub async fn has_latest_commit(&self) -> bool {
        self.log.list().await.is_ok_and(|commits| commits == self.head.listed)
    }

    /// Whether everything loaded. If not, loading again might succeed.
    pub(super) fn is_fully_loaded(&self) -> bool {
        self.head.problems.is_empty()
            && self.lineage_problem.is_none()
            && self.indexes.iter().all(|slot| slot.open.is_ok())
    }

    /// Whether `session` still has the functions that the indexes were bound with.
    pub(super) fn has_functions_of(&self, session: &dyn Session) -> bool {
        self.open_indexes().all(|index| index.bound.has_functions_of(session))
    }

    pub(super) fn seems_damaged(&self) -> bool {
        let unopened =
            self.indexes.iter().filter(|slot| slot.record.is_some()).filter_map(|slot| slot.open.as_ref().err());
        unopened.chain(&self.lineage_problem).any(|problem| problem.kind() == ErrorKind::Damaged)
    }

    /// A line for each problem that keeps a commit or an index from being used.
    pub(super) fn warnings(&self) -> Vec<String> {
        let commits = self.head.problems.iter().map(|problem| format!("reading around a fault in the log: {problem}"));
        let skipped = |slot: &IndexSlot| {
            Some(format!("not using index {} in {}: {}", slot.name, self.log.folder, slot.open.as_ref().err()?))
        };
        commits.chain(self.indexes.iter().filter_map(skipped)).collect()
    }
}

fn as_index_error(error: DataFusionError) -> IndexError {
    IndexError::find(&error).cloned().unwrap_or_else(|| ErrorKind::Invalid.error(cause(&error)).with_source(error))
}

/// Classifies a read error as damage or as worth a retry. Treating a store failure as damage would discard good files.
fn classify_read_error(error: DataFusionError) -> IndexError {
    let problem = match ErrorKind::Damaged.caused(&error) {
        true => ErrorKind::Damaged.error(format!("{}: run REFRESH INDEX … FULL", cause(&error))),
        false => ErrorKind::Retry.error(cause(&error)),
    };
    problem.with_source(error)
}
