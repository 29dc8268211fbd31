//! `TableOrderExec`: merges a lookup's rows with those of the files that it does not cover, in file order.
//!
//! File order is by path, and then by row number. The lookup's rows are buffered and sorted. Each run of other files is
//! streamed at its position among those rows.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;

use super::common::{Plan, display_operator, unordered_properties};
use super::ordered_scan::{Chunk, read_in_order, split_into_chunks};
use crate::batch::{batch_of, flatten, retry_in_halves};
use crate::runtime::Snapshot;
use crate::store::RowAddress;

#[derive(Debug, Clone)]
pub(crate) struct TableOrderExec {
    /// Returns the output columns, followed by a file id and a row number.
    lookup: Plan,
    runs: Vec<ScannedRun>,
    snapshot: Arc<Snapshot>,
    properties: Arc<PlanProperties>,
}

/// Consecutive files that the lookup does not cover.
#[derive(Debug, Clone)]
pub(crate) struct ScannedRun {
    pub first: Path,
    pub plan: Plan,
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

impl TableOrderExec {
    pub fn try_new(lookup: Plan, runs: Vec<ScannedRun>, snapshot: Arc<Snapshot>) -> Result<Self> {
        let columns = (0..lookup.schema().fields().len() - 2).collect_vec();
        let properties = unordered_properties(Arc::new(lookup.schema().project(&columns)?), 1);
        Ok(Self { lookup, runs, snapshot, properties })
    }

    async fn sort_lookup_rows(&self, context: &Arc<TaskContext>) -> Result<SortedRows> {
        let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let mut batches = Vec::new();
        let mut input = execute_stream(self.lookup.clone(), context.clone())?;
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
        let rows_before = self.runs.iter().scan(0, |rows, run| {
            let earlier = later.peeking_take_while(|file| path(file) < Some(&run.first));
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

    fn chunks(&self, sorted: SortedRows, context: &Arc<TaskContext>) -> Result<Vec<Chunk>> {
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
        for (run, &end) in self.runs.iter().zip(&sorted.rows_before) {
            chunks.extend((start < end).then(|| lookup_chunk(start..end)));
            chunks.extend(split_into_chunks(&run.plan, context)?);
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

impl DisplayAs for TableOrderExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(self.name(), Vec::new(), format, f)
    }
}

impl ExecutionPlan for TableOrderExec {
    fn name(&self) -> &str {
        "TableOrderExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        std::iter::once(&self.lookup).chain(self.runs.iter().map(|run| &run.plan)).collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 1 + self.runs.len()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let mut exec = Self::clone(&self);
        let inputs = std::iter::once(&mut exec.lookup).chain(exec.runs.iter_mut().map(|run| &mut run.plan));
        inputs.zip(children).for_each(|(input, child)| *input = child);
        Ok(Arc::new(exec))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let rows =
            async move { read_in_order(this.chunks(this.sort_lookup_rows(&context).await?, &context)?, &context) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }
}
