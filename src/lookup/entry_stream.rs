//! Streams of the entries that a lookup matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::error::Result;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::matches::Matches;
use super::search::Lookup;
use super::selection::EntrySelection;
use super::spawn::{CONCURRENT_REQUESTS, spawn_if};
use super::trial::{Trial, Work};
use crate::batch::{BatchSize, Batches, flatten, map_in_parts};
use crate::kind::of_files;
use crate::runtime::Snapshot;
use crate::store::{BLOCK_ENTRIES, BLOCKS_PER_READ, BlockRead, Directory, SegmentRead};

/// Reads and filters the blocks of one lookup.
pub(super) struct EntryReader {
    pub lookup: Arc<Lookup>,
    pub selection: Arc<EntrySelection>,
    pub snapshot: Arc<Snapshot>,
    pub batch_size: BatchSize,
    /// The bytes of decoded blocks that may be in flight.
    pub allowance: usize,
    pub metrics: LookupMetrics,
    pub trial: Option<Arc<Trial>>,
}

pub(super) struct LookupMetrics {
    groups: Mutex<BTreeSet<u32>>,
    file_groups_read: Count,
    blocks_read: Count,
}

impl LookupMetrics {
    pub fn new(metrics: &ExecutionPlanMetricsSet) -> Self {
        let counter = |name| MetricBuilder::new(metrics).with_type(MetricType::Summary).counter(name, 0);
        Self {
            groups: Mutex::default(),
            file_groups_read: counter("file_groups_read"),
            blocks_read: counter("blocks_read"),
        }
    }
}

/// A read of some ascending blocks of one segment.
struct ReadTask {
    read: SegmentRead,
    directory: Arc<Directory>,
    blocks: Vec<BlockRead>,
}

impl EntryReader {
    /// Reads every match of a brief lookup, in no order. Setting up a pipeline would take longer than its reads.
    pub fn all_at_once(self: &Arc<Self>, reads: Vec<SegmentRead>) -> Batches {
        let this = self.clone();
        flatten(stream::once(async move {
            let tasks = reads.into_iter().map(|read| this.clone().tasks(read, BLOCKS_PER_READ, usize::MAX, false));
            let tasks = try_join_all(tasks).await?.into_iter().flatten();
            Ok(try_join_all(tasks.map(|task| this.clone().run_task(task, false))).await?.into_iter().concat())
        }))
    }

    /// Reads every match in parallel, in no order.
    pub fn unordered(self: &Arc<Self>, reads: Vec<SegmentRead>, cores: usize) -> Batches {
        let this = self.clone();
        let is_one_segment = reads.len() == 1;
        let in_flight = if self.lookup.index.segments.folder.is_local() { 2 * cores } else { CONCURRENT_REQUESTS };
        let bytes = self.allowance / in_flight.max(1);
        let lists = stream::iter(reads).map(move |read| this.clone().tasks(read, BLOCKS_PER_READ, bytes, false));
        let tasks = lists.buffer_unordered(CONCURRENT_REQUESTS).map_ok(move |tasks| {
            let in_parallel = !is_one_segment || tasks.len() > 1;
            stream::iter(tasks).map(move |task| Result::<_>::Ok((task, in_parallel)))
        });
        let this = self.clone();
        let outcomes = tasks
            .try_flatten()
            .map_ok(move |(task, in_parallel)| spawn_if(in_parallel, this.clone().run_task(task, false)));
        flatten(outcomes.try_buffer_unordered(in_flight))
    }

    /// Streams an entry for each row that a token search found.
    pub fn token_matches(self: &Arc<Self>, matches: &Arc<Matches>) -> Batches {
        self.metrics.file_groups_read.add(matches.file_groups_read);
        self.metrics.blocks_read.add(matches.blocks_read);
        let Lookup { files, index, .. } = self.lookup.as_ref();
        let entries = matches.clone().entries(files, index.bound.entry_schema.clone(), self.batch_size.rows);
        let this = self.clone();
        flatten(stream::iter(entries).map(move |entries| this.filtered(this.selected(&entries?)?)))
    }

    /// Reads one segment after another, in key order or its reverse. Reads start at `wanted` entries and grow to
    /// about `bytes`, and nothing is read ahead of the consumer.
    pub fn in_order(self: &Arc<Self>, reads: Vec<SegmentRead>, wanted: usize, bytes: usize, reverse: bool) -> Batches {
        let this = self.clone();
        let first_blocks = wanted.div_ceil(BLOCK_ENTRIES).clamp(1, BLOCKS_PER_READ);
        let lists = stream::iter(reads).then(move |read| this.clone().tasks(read, first_blocks, bytes, reverse));
        let this = self.clone();
        let tasks = lists.map_ok(|tasks| stream::iter(tasks).map(Result::<_>::Ok)).try_flatten();
        flatten(tasks.and_then(move |task| this.clone().run_task(task, reverse)))
    }

    async fn tasks(
        self: Arc<Self>,
        read: SegmentRead,
        mut size: usize,
        bytes: usize,
        reverse: bool,
    ) -> Result<Vec<ReadTask>> {
        let segment = &self.lookup.index.manifest.segments[read.segment];
        if !segment.is_in_memory() && self.metrics.groups.lock().insert(segment.group) {
            self.metrics.file_groups_read.add(1);
        }
        let directory = self.lookup.index.segments.directory(segment).await?;
        let blocks = directory.search(read.ranges());
        let mut rest = blocks.as_slice();
        let mut tasks = Vec::new();
        while !rest.is_empty() {
            let count = match reverse {
                true => directory.count_within(rest.iter().rev().take(size), bytes),
                false => directory.count_within(rest.iter().take(size), bytes),
            };
            let taken = if reverse { rest.split_off(rest.len() - count..) } else { rest.split_off(..count) };
            tasks.push(ReadTask {
                read: read.clone(),
                directory: directory.clone(),
                blocks: taken.unwrap_or_default().to_vec(),
            });
            size = BLOCKS_PER_READ.min(2 * size);
        }
        Ok(tasks)
    }

    async fn run_task(self: Arc<Self>, task: ReadTask, reverse: bool) -> Result<Vec<RecordBatch>> {
        if let Some(trial) = &self.trial {
            trial.spend(Work { blocks: task.blocks.len(), ..Work::default() })?;
        }
        self.metrics.blocks_read.add(task.blocks.len());
        let mut entries = self.read_blocks(&task).await?;
        if reverse {
            entries =
                take_record_batch(&entries, &UInt32Array::from_iter_values((0..entries.num_rows() as u32).rev()))?;
        }
        if self.selection.has_unwanted_files {
            entries = of_files(&entries, &self.lookup.index.bound, &self.lookup.files)?;
        }
        self.filtered(entries)
    }

    /// Reads a task's blocks. Only a brief lookup's are cached, since a large one would evict everything else.
    async fn read_blocks(&self, ReadTask { read, directory, blocks }: &ReadTask) -> Result<RecordBatch> {
        let (index, columns) = (&self.lookup.index, &self.selection.columns);
        let segment = &index.manifest.segments[read.segment];
        let cached = |block| index.segments.cached_entries(segment, directory, block, read.ranges(), columns);
        match &blocks[..] {
            [block] if self.lookup.is_brief => cached(block).await,
            blocks if self.lookup.is_brief => {
                Ok(concat_batches(&columns.schema, &try_join_all(blocks.iter().map(cached)).await?)?)
            }
            blocks => {
                self.selected(&Box::pin(index.segments.entries(segment, directory, blocks, read.ranges())).await?)
            }
        }
    }

    /// Projects whole `entries` to the selected columns.
    pub fn selected(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        Ok(entries.project(&self.selection.columns.positions)?)
    }

    /// Applies the filter, and returns batches that are neither empty nor too large. Entries of deleted rows are
    /// dropped here, before any limit can count them.
    pub fn filtered(&self, entries: RecordBatch) -> Result<Vec<RecordBatch>> {
        let entries = self.snapshot.without_deleted_rows(entries, self.lookup.index.bound.file_id_position())?;
        let slices = self.batch_size.split(&entries);
        let Some(filter) = &self.selection.filter else {
            return Ok(slices);
        };
        let passing = |slice| map_in_parts(slice, |part| batch_filter(part, filter));
        slices.iter().map(passing).flatten_ok().filter_ok(|batch| batch.num_rows() > 0).collect()
    }
}
