//! Streams of the entries that a lookup matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::error::Result;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::schedule::CONCURRENT_REQUESTS;
use super::{Matches, Trial, Work, run};
use crate::batch::{BatchSize, Batches, flatten, map_in_parts};
use crate::kind::of_files;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{BLOCK_ENTRIES, BLOCKS_PER_READ, BlockRead, Directory, SegmentRead};

pub(super) struct EntryReader {
    pub index: Arc<OpenIndex>,
    pub snapshot: Arc<Snapshot>,
    /// The files whose entries count, unless all do.
    pub files: Option<RoaringBitmap>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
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
    /// Every match, in no order, read in parallel.
    pub fn unordered(self: &Arc<Self>, reads: Vec<SegmentRead>, cores: usize) -> Batches {
        let this = self.clone();
        let is_one_segment = reads.len() == 1;
        let in_flight = if self.index.segments.folder.is_local() { 2 * cores } else { CONCURRENT_REQUESTS };
        let bytes = self.allowance / in_flight.max(1);
        let lists = stream::iter(reads).map(move |read| this.clone().tasks(read, BLOCKS_PER_READ, bytes, false));
        let tasks = lists.buffer_unordered(CONCURRENT_REQUESTS).map_ok(move |tasks| {
            let in_parallel = !is_one_segment || tasks.len() > 1;
            stream::iter(tasks).map(move |task| Result::<_>::Ok((task, in_parallel)))
        });
        let this = self.clone();
        let outcomes =
            tasks.try_flatten().map_ok(move |(task, in_parallel)| run(in_parallel, this.clone().perform(task, false)));
        flatten(outcomes.try_buffer_unordered(in_flight))
    }

    /// An entry for each row of `files` that a search has left.
    pub fn of_matches(self: &Arc<Self>, matches: &Arc<Matches>, files: &RoaringBitmap) -> Batches {
        self.metrics.file_groups_read.add(matches.file_groups_read);
        self.metrics.blocks_read.add(matches.blocks_read);
        let entries = matches.clone().entries(files, self.index.bound.entry_schema.clone(), self.batch_size.rows);
        let this = self.clone();
        flatten(stream::iter(entries).map(move |entries| this.filtered(entries?)))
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
        let segment = &self.index.manifest.segments[read.segment];
        if self.metrics.groups.lock().insert(segment.group) {
            self.metrics.file_groups_read.add(1);
        }
        let directory = self.index.segments.directory(segment).await?;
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
        let segment = &self.index.manifest.segments[task.read.segment];
        if let Some(trial) = &self.trial {
            trial.spend(Work { blocks: task.blocks.len(), ..Work::default() })?;
        }
        self.metrics.blocks_read.add(task.blocks.len());
        let mut entries =
            self.index.segments.entries(segment, &task.directory, &task.blocks, task.read.ranges()).await?;
        if reverse {
            entries =
                take_record_batch(&entries, &UInt32Array::from_iter_values((0..entries.num_rows() as u32).rev()))?;
        }
        if let Some(files) = &self.files {
            entries = of_files(&entries, &self.index.bound, files)?;
        }
        self.filtered(entries)
    }

    /// The entries that pass the filter, in batches that are not empty or too large. Those of deleted
    /// rows go here, before any limit can count them.
    pub fn filtered(&self, entries: RecordBatch) -> Result<Vec<RecordBatch>> {
        let entries = self.snapshot.without_deleted_rows(entries, self.index.bound.file_id_position())?;
        let slices = self.batch_size.split(&entries);
        let Some(filter) = &self.filter else {
            return Ok(slices);
        };
        let passing = |slice| map_in_parts(slice, |part| batch_filter(part, filter));
        slices.iter().map(passing).flatten_ok().filter_ok(|batch| batch.num_rows() > 0).collect()
    }
}
