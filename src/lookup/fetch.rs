//! Fetching the rows of entries. Each row group is read once in a fetch batch, and many are read in parallel.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, concat_batches, take};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::fetch_batches::{Growth, fetch_batches};
use super::few_rows::extract_values;
use super::row_fetcher::RowFetcher;
use super::row_groups::{RowGroupRows, RowRef};
use super::schedule::{FetchContext, FetchSize, Schedule};
use super::spawn::spawn_if;
use crate::batch::{BatchSize, Batches, batch_of, compact, flatten, map_in_parts, row_widths};
use crate::table::{FetchMetrics, RowReader, WantedRows};

/// The state that the tasks of one fetch batch share.
struct FetchBatch {
    fetcher: Arc<RowFetcher>,
    entries: RecordBatch,
    row_refs: Vec<RowRef>,
    /// The widest entry's bytes.
    entry_width: usize,
    schedule: Schedule,
    context: Arc<FetchContext>,
}

impl RowFetcher {
    /// Streams the rows of `entries`. Within a fetch batch they come by file id, and then in their stored order.
    /// `limit` is how many are likely to be needed, if not all.
    pub fn rows(
        self: Arc<Self>,
        entries: Batches,
        limit: Option<usize>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Batches {
        let counter = |name| MetricBuilder::new(metrics).with_type(MetricType::Summary).counter(name, partition);
        let shared = Arc::new(FetchContext {
            task: context.clone(),
            batch_size: BatchSize::of(&context),
            row_groups_read: counter("row_groups_read"),
            metrics: FetchMetrics {
                bytes_read: counter("data_bytes_read"),
                mapped_chunks_read: counter("chunks_sought"),
            },
        });
        fetch_batches(entries, limit.map(|first| Growth { first, factor: 16 }), context)
            .and_then(move |entries| self.clone().fetch_batch(entries, shared.clone()))
            .try_flatten()
            .boxed()
    }

    async fn fetch_batch(self: Arc<Self>, entries: Vec<RecordBatch>, context: Arc<FetchContext>) -> Result<Batches> {
        let Some(first) = entries.first() else {
            return Ok(stream::empty().boxed());
        };
        let entries = concat_batches(&first.schema(), &entries)?;
        let row_refs = RowRef::sorted(&entries);
        let row_groups = RowGroupRows::split_all(&row_refs, &self).await?;

        let schedule = Schedule::new(&FetchSize::of(&row_groups, &self), &context);
        let Schedule { row_groups_per_task, tasks_in_flight, .. } = schedule;
        let entry_width = row_widths(&entries).into_iter().max().unwrap_or(0);
        let fetch = Arc::new(FetchBatch { fetcher: self, entries, row_refs, entry_width, schedule, context });
        if fetch.schedule.decodes_once
            && let Some(batches) = fetch.decode_once(&row_groups).await?
        {
            return Ok(stream::iter(batches).map(Ok).boxed());
        }
        let start = move |row_groups: Vec<RowGroupRows>| {
            Task { fetch: fetch.clone(), waiting: row_groups.into(), open: None }.step()
        };
        let first_steps = stream::iter(row_groups).chunks(row_groups_per_task).map(start).buffered(tasks_in_flight);
        Ok(first_steps.map_ok(Step::into_stream).try_flatten().boxed())
    }
}

/// Reads some row groups, one after another.
struct Task {
    fetch: Arc<FetchBatch>,
    waiting: VecDeque<RowGroupRows>,
    open: Option<OpenRowGroup>,
}

struct OpenRowGroup {
    wanted: Arc<WantedRows>,
    /// One reader for each subset of the columns.
    readers: Vec<RowReader>,
    /// The positions in the sorted row references that are still to be read.
    row_refs: Range<usize>,
}

/// The rows that a task read before reaching its memory bound, and the task if it has more to read.
struct Step {
    batches: Vec<RecordBatch>,
    rest: Option<Task>,
}

impl Step {
    fn into_stream(self) -> Batches {
        let next = |task: Option<Task>| async {
            let Some(task) = task else { return Ok(None) };
            task.step().await.map(|step| Some((step.batches, step.rest)))
        };
        stream::iter(self.batches).map(Ok).chain(flatten(stream::try_unfold(self.rest, next))).boxed()
    }
}

impl Task {
    async fn step(mut self) -> Result<Step> {
        spawn_if(self.fetch.schedule.is_parallel, async move {
            let mut batches = Vec::new();
            let mut bytes = 0;
            while let Some(mut group) = self.open.take().or_else(|| Some(self.fetch.open(&self.waiting.pop_front()?))) {
                for batch in self.fetch.read(&mut group).await? {
                    bytes += batch.get_array_memory_size();
                    batches.push(batch);
                }
                self.open = Some(group).filter(|group| !group.row_refs.is_empty());
                if bytes >= self.fetch.schedule.bytes_per_step {
                    return Ok(Step { batches, rest: Some(self) });
                }
            }
            Ok(Step { batches, rest: None })
        })
        .await
    }
}

impl FetchBatch {
    fn wanted(&self, RowGroupRows { file, row_group, first_row, row_refs }: &RowGroupRows) -> WantedRows {
        let size = self.context.batch_size;
        let width = file.columns.row_width(*row_group).saturating_add(self.entry_width);
        WantedRows {
            rows: self.row_refs[row_refs.clone()].iter().map(|row_ref| (row_ref.row - first_row) as usize).collect(),
            batch: BatchSize { rows: size.rows_of_width(width), ..size },
            is_small_fetch: self.schedule.has_few_rows,
            requests: self.schedule.requests.clone(),
            metrics: self.context.metrics.clone(),
            file: file.clone(),
            row_group: *row_group,
        }
    }

    /// Reads all `row_groups` through their seek maps, and decodes them together. `None` if any needs the chunk reader.
    async fn decode_once(&self, row_groups: &[RowGroupRows]) -> Result<Option<Vec<RecordBatch>>> {
        let wanted = row_groups.iter().map(|group| self.wanted(group)).collect_vec();
        if !wanted.iter().all(WantedRows::are_all_mapped) {
            return Ok(None);
        }
        let chunks = wanted.iter().map(WantedRows::chunks).sum();
        let Some(parts) = extract_values(wanted, self.context.task.session_config().target_partitions()).await? else {
            return Ok(None);
        };
        let mut row_refs = row_groups.iter().flat_map(|group| &self.row_refs[group.row_refs.clone()]);
        let mut batches = Vec::new();
        for part in parts {
            let part_refs = row_refs.by_ref().take(part.count);
            let Some(fetched) = part.into_columns() else {
                return Ok(None);
            };
            batches.extend(self.build_rows(part_refs, fetched)?);
        }
        self.context.row_groups_read.add(row_groups.len());
        self.context.metrics.mapped_chunks_read.add(chunks);
        Ok(Some(batches))
    }

    fn open(&self, group: &RowGroupRows) -> OpenRowGroup {
        self.context.row_groups_read.add(1);
        let column_sets = group.file.columns.partition(group.row_group, self.schedule.readers_per_row_group);
        let wanted = Arc::new(self.wanted(group));
        let readers = column_sets.into_iter().map(|positions| RowReader::new(wanted.clone(), positions)).collect();
        OpenRowGroup { wanted, readers, row_refs: group.row_refs.clone() }
    }

    /// Reads the next batch of a row group, in several parts if it would overflow a dictionary.
    async fn read(&self, group: &mut OpenRowGroup) -> Result<Vec<RecordBatch>> {
        let in_parallel = group.readers.len() > 1;
        let next = |mut reader: RowReader| {
            spawn_if(in_parallel, async move { reader.next().await.map(|columns| (reader, columns)) })
        };
        let reads = try_join_all(group.readers.drain(..).map(next).collect_vec()).await;
        let mut fetched = Vec::new();
        for (reader, columns) in reads.map_err(|error| group.wanted.file.data_file().name_in_error(error))? {
            fetched.extend(reader.positions.iter().copied().zip(columns));
            group.readers.push(reader);
        }
        fetched.sort_unstable_by_key(|(position, _)| *position);

        let rows = group.wanted.batch.rows.min(group.row_refs.len());
        let row_refs = &self.row_refs[group.row_refs.start..][..rows];
        group.row_refs.start += rows;
        self.build_rows(row_refs.iter(), fetched.into_iter().map(|(_, column)| column).collect())
    }

    /// Builds output rows from their `fetched` columns and the columns carried by the entries at `row_refs`.
    fn build_rows<'a>(
        &self,
        row_refs: impl Iterator<Item = &'a RowRef>,
        fetched: Vec<ArrayRef>,
    ) -> Result<Vec<RecordBatch>> {
        let order = UInt32Array::from_iter_values(row_refs.map(|row_ref| row_ref.entry));
        let rows = order.len();
        let RowFetcher { outputs, schema, .. } = self.fetcher.as_ref();
        let column = |&at: &usize| match self.entries.columns().get(at) {
            Some(carried) => take(carried, &order, None),
            None => Ok(fetched[at - self.entries.num_columns()].clone()),
        };
        let columns: Vec<ArrayRef> = outputs.iter().map(column).try_collect()?;
        let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect_vec();
        // Entries have no dictionaries, so the carried columns get theirs here.
        map_in_parts(&batch_of(Arc::new(Schema::new(fields)), columns, rows)?, |part| {
            let columns =
                part.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
            compact(batch_of(schema.clone(), columns.try_collect()?, part.num_rows())?)
        })
    }
}
