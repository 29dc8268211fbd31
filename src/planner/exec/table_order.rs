//! `TableOrderExec`: merges a lookup's rows with those of the files that it does not cover, in file order.
//!
//! File order is by path, and then by row number. The lookup's rows are buffered and sorted. Each run of other files is
//! streamed at its position among those rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::execute_stream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;

use super::operator::{Operator, OperatorExec};
use super::ordered_scan::{Chunk, read_in_order, split_into_chunks};
use crate::batch::{Batches, Plan, batch_of, flatten, retry_in_halves};
use crate::runtime::Snapshot;
use crate::store::RowAddress;

/// Its first input is the lookup, which returns the output columns followed by a file id and a row number. Each
/// other input scans a run of consecutive files that the lookup does not cover.
pub(crate) type TableOrderExec = OperatorExec<TableOrder>;

#[derive(Debug, Clone)]
pub(crate) struct TableOrder {
    pub schema: SchemaRef,
    /// The first file of each run.
    pub run_starts: Vec<Path>,
    pub snapshot: Arc<Snapshot>,
}

/// The lookup's rows, buffered and sorted.
struct SortedRows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// Each row's batch and place in it, in order, as `interleave` takes them.
    order: Vec<(usize, usize)>,
    /// For each run, how many of the rows come before it.
    rows_before: Vec<usize>,
    _memory: MemoryReservation,
}

impl Operator for TableOrder {
    const NAME: &'static str = "TableOrderExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn stream(&self, exec: &TableOrderExec, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let (this, inputs) = (self.clone(), exec.inputs.clone());
        let rows = async move {
            let sorted = this.sort_lookup_rows(&inputs[0], &context).await?;
            read_in_order(Self::chunks(sorted, &inputs[1..], &context)?, &context)
        };
        Ok(rows.try_flatten_stream().boxed())
    }
}

impl TableOrder {
    async fn sort_lookup_rows(&self, lookup: &Plan, context: &Arc<TaskContext>) -> Result<SortedRows> {
        let memory = MemoryConsumer::new(Self::NAME).register(context.memory_pool());
        let mut batches = Vec::new();
        let mut input = execute_stream(lookup.clone(), context.clone())?;
        while let Some(batch) = input.try_next().await? {
            memory.try_grow(batch.get_array_memory_size())?;
            batches.push(batch);
        }
        let file_id = self.schema().fields().len();
        let rows = batches.iter().enumerate().flat_map(|(number, batch)| {
            RowAddress::all_in(batch, file_id).enumerate().map(move |(at, address)| (address, (number, at)))
        });
        // By address first, so that only files, and not rows, are compared by path.
        let rows = rows.sorted_unstable().collect_vec();
        let path = |file: &[(RowAddress, _)]| {
            self.snapshot.position(file[0].0.file).map(|position| &self.snapshot.file(position).meta.location)
        };
        let files = rows.chunk_by(|a, b| a.0.file == b.0.file).sorted_by_key(|file| path(file)).collect_vec();
        let mut later = files.iter().peekable();
        let rows_before = self.run_starts.iter().scan(0, |rows, start| {
            let earlier = later.peeking_take_while(|file| path(file) < Some(start));
            *rows += earlier.map(|file| file.len()).sum::<usize>();
            Some(*rows)
        });
        Ok(SortedRows {
            schema: self.schema(),
            rows_before: rows_before.collect(),
            order: files.iter().flat_map(|file| file.iter().map(|(_, place)| *place)).collect(),
            batches,
            _memory: memory,
        })
    }

    fn chunks(sorted: SortedRows, runs: &[Plan], context: &Arc<TaskContext>) -> Result<Vec<Chunk>> {
        let sorted = Arc::new(sorted);
        let batch_size = context.session_config().batch_size();
        let lookup_chunk = |rows: Range<usize>| {
            let sorted = sorted.clone();
            let starts = rows.clone().step_by(batch_size);
            let batches = starts.map(move |start| {
                retry_in_halves(start..rows.end.min(start + batch_size), &|rows| sorted.gather(rows))
            });
            Box::new(move || Ok(flatten(stream::iter(batches)).boxed())) as Chunk
        };
        let mut chunks = Vec::new();
        let mut start = 0;
        for (run, &end) in runs.iter().zip(&sorted.rows_before) {
            chunks.extend((start < end).then(|| lookup_chunk(start..end)));
            chunks.extend(split_into_chunks(run, context)?);
            start = end;
        }
        chunks.push(lookup_chunk(start..sorted.order.len()));
        Ok(chunks)
    }
}

impl SortedRows {
    fn gather(&self, rows: Range<usize>) -> Result<RecordBatch> {
        let column = |position| {
            let arrays: Vec<&dyn Array> = self.batches.iter().map(|batch| batch.column(position).as_ref()).collect();
            interleave(&arrays, &self.order[rows.clone()])
        };
        batch_of(self.schema.clone(), (0..self.schema.fields().len()).map(column).try_collect()?, rows.len())
    }
}
