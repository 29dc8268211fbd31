//! From a plan of entries to a segment for each file group.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::progress::ProgressTracker;
use super::sort::{SortOrder, Sorter};
use super::{Hashes, spawn_task};
use crate::batch::{Batches, map_batches};
use crate::definition::{BoundIndex, Definition, IndexLayout, IndexVersion};
use crate::key::{Value, partition_point};
use crate::store::{Destination, Grouping, Segment, SegmentWriter};
use crate::table::{ChangedFiles, FileId};

/// The target size of a file group, at which its directory takes about 150 KB.
pub(super) const ENTRIES_PER_GROUP: u64 = 1 << 20;

pub(crate) fn ideal_group_count(entries: u64) -> u32 {
    entries.div_ceil(ENTRIES_PER_GROUP).next_power_of_two().min(1 << 16) as u32
}

/// How a build divides entries into file groups.
#[derive(Debug, Clone)]
pub(crate) enum GroupingStrategy {
    By(Grouping),
    /// Into this many key ranges of about equal size, or the ideal number. The boundaries are
    /// known only once the entries are sorted.
    EvenRanges(Option<u32>),
}

impl GroupingStrategy {
    /// The strategy for a new or rewritten index of at most `entries`.
    pub fn fresh(definition: &Definition, entries: u64) -> Self {
        let asked = definition.index_options.file_groups;
        let count = asked.unwrap_or(ideal_group_count(entries));
        match (definition.layout, definition.version) {
            (IndexLayout::Hash, IndexVersion::V2) => Self::By(Grouping::KeyHash(count)),
            (IndexLayout::Hash, IndexVersion::V1) => Self::By(Grouping::EntryHash(count)),
            (IndexLayout::Local, _) => Self::By(Grouping::SourceFile),
            (IndexLayout::BTree, _) => Self::EvenRanges(asked),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BuildResult {
    pub grouping: Grouping,
    pub segments: Vec<Segment>,
    pub entries_by_file: HashMap<FileId, u64>,
    /// The data files that changed while they were read. None of their entries is written.
    pub changed_files: Vec<FileId>,
    pub hashes: Hashes,
}

impl BuildResult {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            segments: Vec::new(),
            entries_by_file: HashMap::new(),
            changed_files: Vec::new(),
            hashes: Hashes::new(),
        }
    }

    pub fn add(&mut self, segments: Vec<Segment>, entries_by_file: impl IntoIterator<Item = (FileId, u64)>) {
        self.segments.extend(segments);
        for (file, entries) in entries_by_file {
            *self.entries_by_file.entry(file).or_default() += entries;
        }
    }
}

/// What the writers of one build share.
#[derive(Clone)]
pub(crate) struct Output {
    pub index: Arc<BoundIndex>,
    pub destination: Destination,
    pub tracker: Arc<ProgressTracker>,
    /// The data files that changed while they were read. It is complete before anything is written, since the sort
    /// reads every entry first.
    pub changed: Arc<ChangedFiles>,
}

pub(crate) async fn write_segments(
    entries: Arc<dyn ExecutionPlan>,
    strategy: GroupingStrategy,
    sorter: &Sorter,
    output: Output,
) -> Result<BuildResult> {
    let counts = Arc::<EntryCounts>::default();
    let sorted = sorted(counted(entries, &output, counts.clone())?, &strategy, sorter, &output.index).await?;
    let write = |entries| spawn_task(GroupWriter::new(output.clone()).run(entries, strategy.clone()));
    let lanes = sorted.into_iter().map(write).collect_vec();
    let grouping =
        if let GroupingStrategy::By(grouping) = &strategy { grouping.clone() } else { Grouping::KeyRange(Vec::new()) };
    let mut written = BuildResult::new(grouping);
    written.changed_files.extend(&*output.changed.lock());
    let segments = try_join_all(lanes).await?.into_iter().flat_map(|lane| lane.segments).collect();
    let changed = output.changed.lock();
    written.add(segments, counts.lock().drain().filter(|(file, _)| !changed.contains(*file)));
    if let GroupingStrategy::EvenRanges(_) = strategy {
        written.grouping =
            Grouping::KeyRange(written.segments.iter().skip(1).map(|segment| segment.first[0].clone()).collect());
    }
    Ok(written)
}

pub(crate) fn schema_with_group(index: &BoundIndex) -> SchemaRef {
    let fields =
        index.entry_schema.fields().iter().cloned().chain([Field::new("group", DataType::UInt32, false).into()]);
    Arc::new(Schema::new(fields.collect_vec()))
}

/// Adds each entry's group as a last column.
pub(crate) fn add_group_column(
    entries: Arc<dyn ExecutionPlan>,
    index: Arc<BoundIndex>,
    grouping: Grouping,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = schema_with_group(&index);
    map_batches(entries, schema.clone(), move |batch| {
        let groups: ArrayRef = Arc::new(grouping.groups_of(&index, &batch));
        Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[groups]].concat())?)
    })
}

/// The entries of each data file. It has a faster hash than the standard one, since each entry may be counted singly.
type EntryCounts = Mutex<datafusion::common::HashMap<FileId, u64>>;

/// Counts the entries before they are sorted, while those of a data file come in long runs.
fn counted(
    entries: Arc<dyn ExecutionPlan>,
    output: &Output,
    counts: Arc<EntryCounts>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (tracker, file_id) = (output.tracker.clone(), output.index.file_id_position());
    map_batches(entries, output.index.entry_schema.clone(), move |batch| {
        tracker.note_entries(batch.num_rows());
        let mut counts = counts.lock();
        for run in batch.column(file_id).as_primitive::<UInt32Type>().values().chunk_by(|a, b| a == b) {
            *counts.entry(run[0]).or_default() += run.len() as u64;
        }
        Ok(batch)
    })
}

/// Sorts the entries, with each group whole in one stream. Under a fixed grouping, the group is an extra last column.
async fn sorted(
    entries: Arc<dyn ExecutionPlan>,
    strategy: &GroupingStrategy,
    sorter: &Sorter,
    index: &Arc<BoundIndex>,
) -> Result<Vec<Batches>> {
    let columns = index.file_id_position() + 2;
    match strategy {
        GroupingStrategy::By(grouping) => {
            let order = SortOrder { columns, group: Some(index.entry_schema.fields().len()) };
            sorter.sort(add_group_column(entries, index.clone(), grouping.clone())?, order).await
        }
        GroupingStrategy::EvenRanges(_) => sorter.sort(entries, SortOrder { columns, group: None }).await,
    }
}

/// Writes the groups of one sorted stream, one after another.
struct GroupWriter {
    output: Output,
    writer: Option<SegmentWriter>,
    segments: Vec<Segment>,
    written: u64,
}

impl GroupWriter {
    fn new(output: Output) -> Self {
        Self { output, writer: None, segments: Vec::new(), written: 0 }
    }

    async fn run(mut self, mut sorted: Batches, strategy: GroupingStrategy) -> Result<Self> {
        let mut last_key = None;
        let changed = self.output.changed.lock().clone();
        while let Some(mut batch) = sorted.try_next().await? {
            if !changed.is_empty() {
                let files = batch.column(self.output.index.file_id_position()).as_primitive::<UInt32Type>();
                batch = filter_record_batch(&batch, &BooleanArray::from_unary(files, |id| !changed.contains(id)))?;
            }
            match strategy {
                GroupingStrategy::By(_) => {
                    let groups = batch.remove_column(batch.num_columns() - 1);
                    let mut start = 0;
                    for run in groups.as_primitive::<UInt32Type>().values().chunk_by(|a, b| a == b) {
                        self.write(run[0], &batch.slice(start, run.len())).await?;
                        start += run.len();
                    }
                }
                GroupingStrategy::EvenRanges(count) => self.write_in_even_ranges(batch, count, &mut last_key).await?,
            }
        }
        self.end_segment().await?;
        Ok(self)
    }

    /// Writes `batch` into key ranges. A group ends once it has its share of entries and the leading key changes.
    async fn write_in_even_ranges(
        &mut self,
        mut batch: RecordBatch,
        count: Option<u32>,
        last_key: &mut Option<Value<'static>>,
    ) -> Result<()> {
        let total = self.output.tracker.entries();
        let count = u64::from(count.unwrap_or(ideal_group_count(total)));
        while batch.num_rows() > 0 {
            let mut group = self.writer.as_ref().map_or(0, |writer| writer.group);
            let share_left = (total * (u64::from(group) + 1)).div_ceil(count).saturating_sub(self.written);
            let mut rows = batch.num_rows().min(share_left as usize);
            if rows == 0 {
                rows = partition_point(0, batch.num_rows(), |row| {
                    last_key.as_ref() == Some(&Value::at(batch.column(0), row))
                });
            }
            if rows == 0 {
                group += 1;
                rows = 1;
            }
            self.write(group, &batch.slice(0, rows)).await?;
            *last_key = Some(Value::at(batch.column(0), rows - 1).into_owned());
            batch = batch.slice(rows, batch.num_rows() - rows);
        }
        Ok(())
    }

    async fn write(&mut self, group: u32, entries: &RecordBatch) -> Result<()> {
        if self.writer.as_ref().is_some_and(|writer| writer.group != group) {
            self.end_segment().await?;
        }
        let Output { index, destination, tracker, .. } = &self.output;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(SegmentWriter::try_new(destination, index, group).await?),
        };
        writer.write(entries).await?;
        self.written += entries.num_rows() as u64;
        tracker.note_written(entries.num_rows());
        Ok(())
    }

    async fn end_segment(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.segments.push(writer.finish().await?);
        }
        Ok(())
    }
}
