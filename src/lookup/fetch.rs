//! Turning entries into their rows, with each row group read once and many in parallel.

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

use super::few_rows::cut_out;
use super::passes::{Growth, passes};
use super::pieces::{Piece, Place};
use super::row_fetcher::RowFetcher;
use super::schedule::{FetchContext, Schedule, Workload};
use super::spawn::spawn_if;
use crate::batch::{BatchSize, Batches, batch_of, compact, flatten, map_in_parts, row_widths};
use crate::table::{FetchMetrics, RowReader, WantedRows};

/// What the tasks of one buffer of entries share.
struct Pass {
    fetcher: Arc<RowFetcher>,
    entries: RecordBatch,
    places: Vec<Place>,
    /// The widest entry's bytes.
    entry_width: usize,
    schedule: Schedule,
    context: Arc<FetchContext>,
}

impl RowFetcher {
    /// The rows of `entries`. Within a pass they come in the order of their files' ids, and then as
    /// they are stored. `limit` is how many are likely to be needed, if not all.
    pub fn rows(
        self: Arc<Self>,
        entries: Batches,
        limit: Option<usize>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Batches {
        let counter = |name| MetricBuilder::new(metrics).with_type(MetricType::Summary).counter(name, partition);
        let fetch = Arc::new(FetchContext {
            task: context.clone(),
            batch_size: BatchSize::of(&context),
            row_groups_read: counter("row_groups_read"),
            metrics: FetchMetrics {
                bytes_read: counter("data_bytes_read"),
                mapped_chunks_read: counter("chunks_sought"),
            },
        });
        passes(entries, limit.map(|first| Growth { first, factor: 16 }), context)
            .and_then(move |entries| self.clone().pass(entries, fetch.clone()))
            .try_flatten()
            .boxed()
    }

    async fn pass(self: Arc<Self>, entries: Vec<RecordBatch>, context: Arc<FetchContext>) -> Result<Batches> {
        let Some(first) = entries.first() else {
            return Ok(stream::empty().boxed());
        };
        let entries = concat_batches(&first.schema(), &entries)?;
        let places = Place::sorted(&entries);
        let pieces = Piece::all_of(&places, &self).await?;

        let schedule = Schedule::new(&Workload::of(&pieces, &self), &context);
        let Schedule { pieces_per_task, tasks_in_flight, .. } = schedule;
        let entry_width = row_widths(&entries).into_iter().max().unwrap_or(0);
        let pass = Arc::new(Pass { fetcher: self, entries, places, entry_width, schedule, context });
        if pass.schedule.decodes_once
            && let Some(batches) = pass.decode_once(&pieces).await?
        {
            return Ok(stream::iter(batches).map(Ok).boxed());
        }
        let start = move |pieces: Vec<Piece>| Task { pass: pass.clone(), waiting: pieces.into(), open: None }.step();
        let first_steps = stream::iter(pieces).chunks(pieces_per_task).map(start).buffered(tasks_in_flight);
        Ok(first_steps.map_ok(Step::and_the_rest).try_flatten().boxed())
    }
}

/// Reads some pieces, one after another.
struct Task {
    pass: Arc<Pass>,
    waiting: VecDeque<Piece>,
    open: Option<OpenPiece>,
}

struct OpenPiece {
    wanted: Arc<WantedRows>,
    /// Each reads some of the columns.
    readers: Vec<RowReader>,
    /// Those that are still to be read.
    places: Range<usize>,
}

/// As many rows as a task may hold before they are taken from it.
struct Step {
    batches: Vec<RecordBatch>,
    rest: Option<Task>,
}

impl Step {
    fn and_the_rest(self) -> Batches {
        let next = |task: Option<Task>| async {
            let Some(task) = task else { return Ok(None) };
            task.step().await.map(|step| Some((step.batches, step.rest)))
        };
        stream::iter(self.batches).map(Ok).chain(flatten(stream::try_unfold(self.rest, next))).boxed()
    }
}

impl Task {
    async fn step(mut self) -> Result<Step> {
        spawn_if(self.pass.schedule.is_parallel, async move {
            let mut batches = Vec::new();
            let mut bytes = 0;
            while let Some(mut piece) = self.open.take().or_else(|| Some(self.pass.open(&self.waiting.pop_front()?))) {
                for batch in self.pass.read(&mut piece).await? {
                    bytes += batch.get_array_memory_size();
                    batches.push(batch);
                }
                self.open = Some(piece).filter(|piece| !piece.places.is_empty());
                if bytes >= self.pass.schedule.bytes_per_step {
                    return Ok(Step { batches, rest: Some(self) });
                }
            }
            Ok(Step { batches, rest: None })
        })
        .await
    }
}

impl Pass {
    fn wanted(&self, Piece { file, row_group, first_row, places }: &Piece) -> WantedRows {
        let size = self.context.batch_size;
        let width = file.columns.row_width(*row_group).saturating_add(self.entry_width);
        WantedRows {
            rows: self.places[places.clone()].iter().map(|place| (place.row - first_row) as usize).collect(),
            batch: BatchSize { rows: size.rows_of_width(width), ..size },
            are_few: self.schedule.has_few_rows,
            requests: self.schedule.requests.clone(),
            metrics: self.context.metrics.clone(),
            file: file.clone(),
            row_group: *row_group,
        }
    }

    /// The rows of all `pieces`. `None` if some need the chunk reader.
    async fn decode_once(&self, pieces: &[Piece]) -> Result<Option<Vec<RecordBatch>>> {
        let wanted = pieces.iter().map(|piece| self.wanted(piece)).collect_vec();
        if !wanted.iter().all(WantedRows::are_all_mapped) {
            return Ok(None);
        }
        let chunks = wanted.iter().map(WantedRows::chunks).sum();
        let Some(parts) = cut_out(wanted, self.context.task.session_config().target_partitions()).await? else {
            return Ok(None);
        };
        let mut places = pieces.iter().flat_map(|piece| &self.places[piece.places.clone()]);
        let mut batches = Vec::new();
        for part in parts {
            let own = places.by_ref().take(part.count);
            let Some(fetched) = part.into_columns() else {
                return Ok(None);
            };
            batches.extend(self.with_carried(own, fetched)?);
        }
        self.context.row_groups_read.add(pieces.len());
        self.context.metrics.mapped_chunks_read.add(chunks);
        Ok(Some(batches))
    }

    fn open(&self, piece: &Piece) -> OpenPiece {
        self.context.row_groups_read.add(1);
        let column_sets = piece.file.columns.partition(piece.row_group, self.schedule.readers_per_piece);
        let wanted = Arc::new(self.wanted(piece));
        let readers = column_sets.into_iter().map(|positions| RowReader::new(wanted.clone(), positions)).collect();
        OpenPiece { wanted, readers, places: piece.places.clone() }
    }

    /// The next batch of `piece`, in several parts if it would overflow a dictionary.
    async fn read(&self, piece: &mut OpenPiece) -> Result<Vec<RecordBatch>> {
        let in_parallel = piece.readers.len() > 1;
        let next =
            |mut reader: RowReader| spawn_if(in_parallel, async move { reader.next().await.map(|own| (reader, own)) });
        let reads = try_join_all(piece.readers.drain(..).map(next).collect_vec()).await;
        let mut fetched = Vec::new();
        for (reader, columns) in reads.map_err(|error| piece.wanted.file.data_file().blame(error))? {
            fetched.extend(reader.positions.iter().copied().zip(columns));
            piece.readers.push(reader);
        }
        fetched.sort_unstable_by_key(|(position, _)| *position);

        let rows = piece.wanted.batch.rows.min(piece.places.len());
        let places = &self.places[piece.places.start..][..rows];
        piece.places.start += rows;
        self.with_carried(places.iter(), fetched.into_iter().map(|(_, column)| column).collect())
    }

    /// The rows at `places`, from their `fetched` columns and those that their entries carry.
    fn with_carried<'a>(
        &self,
        places: impl Iterator<Item = &'a Place>,
        fetched: Vec<ArrayRef>,
    ) -> Result<Vec<RecordBatch>> {
        let order = UInt32Array::from_iter_values(places.map(|place| place.entry));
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
