//! Streams of the entries that a lookup matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::error::Result;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::matches::Matches;
use super::schedule::CONCURRENT_REQUESTS;
use super::search::Lookup;
use super::selection::EntrySelection;
use super::size::SMALL_LOOKUP_BLOCKS;
use super::spawn::spawn_if;
use super::trial::{Trial, Work};
use crate::batch::{BatchSize, Batches, flatten, map_in_parts};
use crate::kind::of_files;
use crate::runtime::Snapshot;
use crate::store::{BLOCK_ENTRIES, BLOCKS_PER_READ, BlockRead, Directory, SegmentRead};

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

/// Some ascending blocks of one segment.
struct Task {
    read: SegmentRead,
    directory: Arc<Directory>,
    blocks: Vec<BlockRead>,
}

impl EntryReader {
    /// Every match of a small lookup, in no order. Setting up a pipeline would take longer than its reads.
    pub fn all_at_once(self: &Arc<Self>, reads: Vec<SegmentRead>) -> Batches {
        let this = self.clone();
        flatten(stream::once(async move {
            let tasks = reads.into_iter().map(|read| this.clone().tasks(read, BLOCKS_PER_READ, usize::MAX, false));
            let tasks = try_join_all(tasks).await?.into_iter().flatten();
            Ok(try_join_all(tasks.map(|task| this.clone().perform(task, false))).await?.into_iter().concat())
        }))
    }

    /// Every match, in no order, read in parallel.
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
            .map_ok(move |(task, in_parallel)| spawn_if(in_parallel, this.clone().perform(task, false)));
        flatten(outcomes.try_buffer_unordered(in_flight))
    }

    /// An entry for each row that a token search has left.
    pub fn of_matches(self: &Arc<Self>, matches: &Arc<Matches>) -> Batches {
        self.metrics.file_groups_read.add(matches.file_groups_read);
        self.metrics.blocks_read.add(matches.blocks_read);
        let Lookup { files, index, .. } = self.lookup.as_ref();
        let entries = matches.clone().entries(files, index.bound.entry_schema.clone(), self.batch_size.rows);
        let this = self.clone();
        flatten(stream::iter(entries).map(move |entries| this.filtered(this.selected(&entries?)?)))
    }

    /// The matches of one segment after another, in key order or its reverse. Reads start at
    /// `wanted` entries and grow to about `bytes`, and nothing is read ahead of the consumer.
    pub fn in_order(self: &Arc<Self>, reads: Vec<SegmentRead>, wanted: usize, bytes: usize, reverse: bool) -> Batches {
        let this = self.clone();
        let first_blocks = wanted.div_ceil(BLOCK_ENTRIES).clamp(1, BLOCKS_PER_READ);
        let lists = stream::iter(reads).then(move |read| this.clone().tasks(read, first_blocks, bytes, reverse));
        let this = self.clone();
        let tasks = lists.map_ok(|tasks| stream::iter(tasks).map(Result::<_>::Ok)).try_flatten();
        flatten(tasks.and_then(move |task| this.clone().perform(task, reverse)))
    }

    async fn tasks(
        self: Arc<Self>,
        read: SegmentRead,
        mut size: usize,
        bytes: usize,
        reverse: bool,
    ) -> Result<Vec<Task>> {
        let segment = &self.lookup.index.manifest.segments[read.segment];
        if self.metrics.groups.lock().insert(segment.group) {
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
            let own = if reverse { rest.split_off(rest.len() - count..) } else { rest.split_off(..count) };
            tasks.push(Task {
                read: read.clone(),
                directory: directory.clone(),
                blocks: own.unwrap_or_default().to_vec(),
            });
            size = BLOCKS_PER_READ.min(2 * size);
        }
        Ok(tasks)
    }

    async fn perform(self: Arc<Self>, task: Task, reverse: bool) -> Result<Vec<RecordBatch>> {
        if let Some(trial) = &self.trial {
            trial.spend(Work { blocks: task.blocks.len(), ..Work::default() })?;
        }
        self.metrics.blocks_read.add(task.blocks.len());
        let mut entries = self.read_blocks(&task).await?;
        if reverse {
            entries =
                take_record_batch(&entries, &UInt32Array::from_iter_values((0..entries.num_rows() as u32).rev()))?;
        }
        if self.selection.leaves_out_entries {
            entries = of_files(&entries, &self.lookup.index.bound, &self.lookup.files)?;
        }
        self.filtered(entries)
    }

    /// Only a small lookup's blocks are cached. A large one would sweep the cache clean.
    async fn read_blocks(&self, Task { read, directory, blocks }: &Task) -> Result<RecordBatch> {
        let (index, columns) = (&self.lookup.index, &self.selection.columns);
        let segment = &index.manifest.segments[read.segment];
        let cached = |block| index.segments.few_entries(segment, directory, block, read.ranges(), columns);
        match &blocks[..] {
            [block] if self.selection.is_small => cached(block).await,
            blocks if self.selection.is_small && blocks.len() <= SMALL_LOOKUP_BLOCKS => {
                Ok(concat_batches(&columns.schema, &try_join_all(blocks.iter().map(cached)).await?)?)
            }
            blocks => {
                self.selected(&Box::pin(index.segments.entries(segment, directory, blocks, read.ranges())).await?)
            }
        }
    }

    /// The selected columns of whole `entries`.
    pub fn selected(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        Ok(entries.project(&self.selection.columns.positions)?)
    }

    /// The entries that pass the filter, in batches that are not empty or too large. Those of deleted
    /// rows go here, before any limit can count them.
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
