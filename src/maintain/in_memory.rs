//! Indexing data files in memory, with the code of a refresh and without its commit.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;
use tokio::sync::OwnedSemaphorePermit;

use super::evidence::wait_for_stable_change_times;
use super::low_priority::spawn_at_low_priority;
use super::stored_entries::read_entries;
use super::survey::FooterSummary;
use super::whole_files::{map_and_hash, map_content};
use super::{GroupingStrategy, Output, Sorter, write_segments};
use crate::batch::{SharedMemory, memory_limit};
use crate::error::{ErrorKind, cause, failure, find_source};
use crate::kind::EntryScan;
use crate::runtime::{LiveRun, MemoryFile, OpenIndex, Run, TableMemory};
use crate::store::{Destination, Grouping, SourceFile, is_worth_mapping};
use crate::table::{ChangedFiles, DataReader, ListedFile, Listing, Table};

/// A run is merged with newer entries once it is at most this many times their size, so a lookup reads few runs.
const MERGE_RATIO: u64 = 4;
/// A build's working memory is this share of the cache.
const WORKING_SHARE: usize = 4;
const WORKING_BYTES_PER_ROW: u64 = 128;

/// A plan to index some files of `memory.snapshot` in memory.
pub(crate) struct MemoryBuild {
    pub table: Arc<dyn Table>,
    pub memory: TableMemory,
    pub index: Arc<OpenIndex>,
    /// Ascending positions in the snapshot's listing.
    pub positions: Vec<usize>,
    pub rows: u64,
}

impl MemoryBuild {
    /// The newest runs, which the new one replaces.
    pub fn merged_runs(&self) -> &[LiveRun] {
        let runs = &self.index.runs;
        let (mut start, mut rows) = (runs.len(), self.rows);
        while let Some(older) = runs[..start].last() {
            let live_rows: u64 = older.files.iter().map(|live| live.file.source.rows).sum();
            if live_rows > MERGE_RATIO * rows {
                break;
            }
            start -= 1;
            rows += live_rows;
        }
        &runs[start..]
    }

    /// Starts the build in the background. `turn` is held until it ends.
    pub fn start(self, session: &dyn Session, turn: OwnedSemaphorePermit) {
        let listing = self.memory.snapshot.listing.clone();
        let props = session.execution_props().clone();
        let cache = self.memory.snapshot.log.cache.shared.clone();
        let (context, working_bytes) = own_context(session, cache.capacity() as usize);
        spawn_at_low_priority(&listing.store, |store_runtime| {
            let files = Arc::new(listing.subset(&self.positions, store_runtime));
            async move {
                let reserved = cache.reserve((working_bytes as u64).min(self.rows * WORKING_BYTES_PER_ROW));
                let built = self.build(&files, context, props).await;
                drop(reserved);
                match built {
                    Ok(run) => self.add(run),
                    Err(error) => self.note_failure(&files, &error),
                }
                drop(turn);
            }
        });
    }

    async fn build(&self, listing: &Arc<Listing>, context: Arc<TaskContext>, props: ExecutionProps) -> Result<Run> {
        let bound = &self.index.bound;
        let mut files = self.identify(listing).await?;
        let changed = Arc::<ChangedFiles>::default();
        let reader = DataReader::try_new(&self.table, listing).await?;
        let scan = EntryScan {
            reader: &reader,
            index: bound,
            files: files
                .iter()
                .enumerate()
                .map(|(position, file)| ListedFile { position, id: file.source.id })
                .collect(),
            lineage: &Arc::default(),
            partitions: 1,
            changed: Some(changed.clone()),
        };
        let merged = self.merged_runs();
        let older = merged.iter().flat_map(|run| &run.files).map(|live| live.file.clone()).collect_vec();
        let segments = merged.iter().filter_map(|live| live.run.segment.clone()).collect_vec();
        let older_ids = older.iter().map(|file| file.source.id).collect();
        let older_entries = read_entries(&self.index.segments, &segments, older_ids, 1, |_| {})?;
        let entries = UnionExec::try_new(vec![scan.plan(&props, |_| {})?, older_entries])?;

        let max_bytes = self.memory.room() + merged.iter().map(|live| live.run.bytes()).sum::<usize>();
        let destination = Destination::Memory { max_bytes };
        let output = Output { index: bound.clone(), destination, tracker: Arc::default(), changed };
        let sorter = Sorter { lanes: 1, context };
        let mut written = write_segments(entries, GroupingStrategy::By(Grouping::KeyHash(1)), &sorter, output).await?;
        if bound.definition.index_options.seek_map {
            self.add_seek_maps(listing, &files, &sorter.context).await?;
        }

        files.retain(|file| !written.changed_files.contains(&file.source.id));
        let counts: HashMap<_, _> = written.entries_by_file;
        let with_count = |file: Arc<MemoryFile>| (file.clone(), counts.get(&file.source.id).copied().unwrap_or(0));
        Ok(Run { segment: written.segments.pop(), files: older.into_iter().chain(files).map(with_count).collect() })
    }

    /// Gives each file a temporary id, unless another index's entries in memory already have.
    async fn identify(&self, listing: &Arc<Listing>) -> Result<Vec<Arc<MemoryFile>>> {
        wait_for_stable_change_times(listing.files.iter()).await;
        let mut files = Vec::new();
        for (position, file) in self.positions.iter().zip(listing.files.iter()) {
            if let Some(known) = self.memory.snapshot.in_memory.get(position) {
                files.push(known.clone());
                continue;
            }
            let id = self.memory.indexes.new_id().ok_or_else(|| failure!(Invalid, "its temporary ids are used up"))?;
            let FooterSummary { rows, checksum, .. } = FooterSummary::read(listing, file).await?;
            let source = SourceFile::unstored(id, file, rows, checksum);
            files.push(Arc::new(MemoryFile {
                listed: file.clone(),
                source,
                seek_map: <_>::default(),
                hash: <_>::default(),
            }));
        }
        Ok(files)
    }

    /// Maps the files that have no map yet. They are hashed in the same read, for a later refresh.
    async fn add_seek_maps(
        &self,
        listing: &Arc<Listing>,
        files: &[Arc<MemoryFile>],
        context: &TaskContext,
    ) -> Result<()> {
        let memory = SharedMemory::reserve("IndexSeekMaps", context);
        for ((&position, file), listed) in self.positions.iter().zip(files).zip(listing.files.iter()) {
            if !is_worth_mapping(&file.source) || self.memory.snapshot.expects_seek_map(position) {
                continue;
            }
            let content = Some(map_content(&file.source, listing));
            let (map, hash) = map_and_hash(listing, listed, content, !listing.is_versioned(), &memory).await?;
            map.map(|map| file.seek_map.set(map));
            hash.map(|hash| file.hash.set(hash));
        }
        Ok(())
    }

    fn add(&self, run: Run) {
        let merged = self.merged_runs();
        self.memory.indexes.with_index(&self.index, |state| {
            state.runs.retain(|run| !merged.iter().any(|replaced| Arc::ptr_eq(&replaced.run, run)));
            state.runs.push(Arc::new(run));
        });
        self.memory.publish();
    }

    /// Queries go on scanning the files, so a failure is no fault of theirs. Later builds narrow it down to one file.
    fn note_failure(&self, listing: &Listing, error: &DataFusionError) {
        log::debug!("cannot index files in memory for {}: {}", self.index.bound.name(), cause(error));
        if ErrorKind::Retry.caused(error) || find_source::<object_store::Error>(error).is_some() {
            return;
        }
        self.memory.indexes.with_index(&self.index, |state| match &listing.files[..] {
            [only] => {
                state.failed.push(only.clone());
                state.max_files = usize::MAX;
            }
            several => state.max_files = several.len() / 2,
        });
    }
}

/// A context with a memory pool of its own, so that a build takes nothing from queries. Returns the pool's size too.
fn own_context(session: &dyn Session, cache_bytes: usize) -> (Arc<TaskContext>, usize) {
    let context = TaskContext::from(session);
    let bytes = memory_limit(&context).map_or(cache_bytes, |limit| limit.min(cache_bytes)) / WORKING_SHARE;
    let runtime =
        RuntimeEnv { memory_pool: Arc::new(GreedyMemoryPool::new(bytes)), ..RuntimeEnv::clone(session.runtime_env()) };
    (Arc::new(context.with_runtime(Arc::new(runtime))), bytes)
}
