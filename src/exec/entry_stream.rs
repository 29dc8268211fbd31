//! Streams of the entries that a lookup matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::error::Result;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::run;
use crate::log::OpenIndex;
use crate::maintain::of_files;
use crate::segment::{BLOCK_ENTRIES, BlockRead, Directory, SegmentRead};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The most blocks that one task reads and decodes.
const BLOCKS_PER_TASK: usize = 32;
/// How many directories, or tasks on a remote store, are in flight at once.
const CONCURRENT_REQUESTS: usize = 32;

pub(super) struct EntryReader {
    pub index: Arc<OpenIndex>,
    /// The files whose entries count, unless all do.
    pub files: Option<RoaringBitmap>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub batch_size: usize,
    pub metrics: LookupMetrics,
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
        let (this, is_one_segment) = (self.clone(), reads.len() == 1);
        let lists =
            stream::iter(reads).map(move |read| this.clone().tasks(read, BLOCKS_PER_TASK, BLOCKS_PER_TASK, false));
        let tasks = lists.buffer_unordered(CONCURRENT_REQUESTS).map_ok(move |tasks| {
            let in_parallel = !is_one_segment || tasks.len() > 1;
            stream::iter(tasks).map(move |task| Result::<_>::Ok((task, in_parallel)))
        });
        let this = self.clone();
        let outcomes =
            tasks.try_flatten().map_ok(move |(task, in_parallel)| run(in_parallel, this.clone().perform(task, false)));
        let in_flight = if self.index.segments.folder.is_local() { 2 * cores } else { CONCURRENT_REQUESTS };
        flatten(outcomes.try_buffer_unordered(in_flight))
    }

    /// The matches of one segment after another, in key order or its reverse. Reads start at
    /// `wanted` entries and grow, and nothing is read ahead of the consumer.
    pub fn in_order(self: &Arc<Self>, reads: Vec<SegmentRead>, wanted: usize, reverse: bool) -> Batches {
        let (this, first_blocks) = (self.clone(), wanted.div_ceil(BLOCK_ENTRIES).clamp(1, BLOCKS_PER_TASK));
        let lists =
            stream::iter(reads).then(move |read| this.clone().tasks(read, first_blocks, BLOCKS_PER_TASK, reverse));
        let this = self.clone();
        let tasks = lists.map_ok(|tasks| stream::iter(tasks).map(Result::<_>::Ok)).try_flatten();
        flatten(tasks.and_then(move |task| this.clone().perform(task, reverse)))
    }

    async fn tasks(
        self: Arc<Self>,
        read: SegmentRead,
        mut size: usize,
        largest: usize,
        reverse: bool,
    ) -> Result<Vec<Task>> {
        let segment = &self.index.manifest.segments[read.segment];
        if self.metrics.groups.lock().insert(segment.group) {
            self.metrics.file_groups_read.add(1);
        }
        let directory = self.index.segments.directory(segment).await?;
        let blocks = directory.search(read.ranges());
        let (mut rest, mut tasks) = (blocks.as_slice(), Vec::new());
        while !rest.is_empty() {
            let count = size.min(rest.len());
            let own = if reverse { rest.split_off(rest.len() - count..) } else { rest.split_off(..count) };
            tasks.push(Task {
                read: read.clone(),
                directory: directory.clone(),
                blocks: own.unwrap_or_default().to_vec(),
            });
            size = largest.min(2 * size);
        }
        Ok(tasks)
    }

    async fn perform(self: Arc<Self>, task: Task, reverse: bool) -> Result<Vec<RecordBatch>> {
        let segment = &self.index.manifest.segments[task.read.segment];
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
        self.filtered(&entries)
    }

    /// The entries that pass the filter, in batches that are not empty or too large.
    pub fn filtered(&self, entries: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let slices = (0..entries.num_rows())
            .step_by(self.batch_size)
            .map(|start| entries.slice(start, self.batch_size.min(entries.num_rows() - start)));
        let passing =
            slices.map(|slice| self.filter.as_ref().map_or(Ok(slice.clone()), |filter| batch_filter(&slice, filter)));
        passing.filter_ok(|batch| batch.num_rows() > 0).collect()
    }
}

pub(super) fn flatten(lists: impl futures::Stream<Item = Result<Vec<RecordBatch>>> + Send + 'static) -> Batches {
    lists.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
}
