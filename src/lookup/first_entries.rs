//! Lookups that stop early, for `LIMIT` and `ORDER BY … LIMIT`.
//!
//! The query's own sort and limit stay in the plan, so this need only give a superset of the answer.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::entry_stream::EntryReader;
use super::{FirstEntries, KeyOrder, Lookup};
use crate::batch::{Batches, compact, memory_limit};
use crate::key::{Value, partition_point};
use crate::store::{BLOCK_ENTRIES, Segment, SegmentRead};

pub(super) fn first_entries(
    reader: &Arc<EntryReader>,
    lookup: &Lookup,
    first: FirstEntries,
    context: &TaskContext,
) -> Result<Batches> {
    let Some(KeyOrder { key, options, needs_ties }) = first.order else {
        return Ok(take(reader.in_order(lookup.reads(), first.count, reader.allowance, false), first.count, None));
    };
    // Segments hold NULLs first, whichever end the query wants them at.
    let key_type = lookup.index.bound.key_types[key];
    let mut parts = [key_type.null(), key_type.not_null()];
    if !options.nulls_first {
        parts.reverse();
    }
    let segments = &reader.index.manifest.segments;
    let parts = parts.map(|part| disjoint_runs(lookup.narrowed(key, &part).reads(), segments));
    let most_runs = parts.iter().map(Vec::len).fold(1, usize::max);
    let ties = needs_ties.then_some(key);
    let read_run = |mut run: Vec<SegmentRead>| {
        if options.descending {
            run.reverse();
        }
        let entries = reader.in_order(run, first.count, reader.allowance / most_runs, options.descending);
        take(entries, first.count, ties).map(|batch| compact(batch?)).boxed()
    };
    let parts = parts.map(|runs| runs.into_iter().map(read_run).collect_vec());
    // A merge holds a batch of every run. With no room for that, each run gives its own first entries.
    let bytes_per_run = first.count.min(BLOCK_ENTRIES).saturating_mul(widest_entry(reader));
    if memory_limit(context).is_some() && most_runs > 1 && most_runs.saturating_mul(bytes_per_run) > reader.allowance {
        return Ok(stream::iter(parts.into_iter().flatten()).flatten().boxed());
    }
    let merge = |runs| merged(reader, runs, key, options, first.count, context);
    let parts: Vec<Batches> = parts.into_iter().map(merge).try_collect()?;
    Ok(take(stream::iter(parts).flatten().boxed(), first.count, ties))
}

/// A guess, from the entries' types alone.
fn widest_entry(reader: &EntryReader) -> usize {
    const OF_VARIABLE_WIDTH: usize = 4 << 10;
    let fields = reader.index.bound.entry_schema.fields();
    fields.iter().map(|field| 2 * field.data_type().primitive_width().unwrap_or(OF_VARIABLE_WIDTH)).sum()
}

fn merged(
    reader: &EntryReader,
    mut runs: Vec<Batches>,
    key: usize,
    options: SortOptions,
    wanted: usize,
    context: &TaskContext,
) -> Result<Batches> {
    if runs.len() <= 1 {
        return Ok(runs.pop().unwrap_or_else(|| stream::empty().boxed()));
    }
    let schema = &reader.index.bound.entry_schema;
    let order = [PhysicalSortExpr::new(Arc::new(Column::new(schema.field(key).name(), key)), options)].into();
    let merge = StreamingMergeBuilder::new()
        .with_streams(
            runs.into_iter().map(|run| Box::pin(RecordBatchStreamAdapter::new(schema.clone(), run)) as _).collect(),
        )
        .with_schema(schema.clone())
        .with_expressions(&order)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        // One more than is wanted shows whether the last has ties.
        .with_batch_size(wanted.saturating_add(1).max(64).min(reader.batch_size.rows))
        .with_reservation(MemoryConsumer::new("IndexLookupExec").register(context.memory_pool()));
    Ok(merge.build()?.boxed())
}

/// Chains segments that follow each other in key order, so that later ones stay unopened.
fn disjoint_runs(reads: Vec<SegmentRead>, segments: &[Segment]) -> Vec<Vec<SegmentRead>> {
    let mut runs: Vec<Vec<SegmentRead>> = Vec::new();
    for read in reads.into_iter().sorted_by_key(|read| &segments[read.segment].first) {
        let ends_before = |run: &&mut Vec<SegmentRead>| {
            run.last().is_some_and(|last| segments[last.segment].last <= segments[read.segment].first)
        };
        match runs.iter_mut().find(ends_before) {
            Some(run) => run.push(read),
            None => runs.push(vec![read]),
        }
    }
    runs
}

/// The first `count` entries, and those that tie with the last of them on the key `ties`.
fn take(entries: Batches, count: usize, ties: Option<usize>) -> Batches {
    stream::try_unfold(Take { entries: Some(entries), left: count, ties, last: None }, Take::next).boxed()
}

struct Take {
    /// `None` once a batch has been cut short.
    entries: Option<Batches>,
    left: usize,
    ties: Option<usize>,
    /// The key to tie with, once the count is reached.
    last: Option<Value<'static>>,
}

impl Take {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let wants_more = self.left > 0 || self.last.is_some();
        let Some(entries) = self.entries.as_mut().filter(|_| wants_more) else {
            return Ok(None);
        };
        let Some(batch) = entries.try_next().await? else {
            return Ok(None);
        };
        let rows = self.rows_wanted_of(&batch);
        self.left = self.left.saturating_sub(rows);
        if rows < batch.num_rows() {
            self.entries = None;
        }
        Ok(Some((batch.slice(0, rows), self)))
    }

    fn rows_wanted_of(&mut self, batch: &RecordBatch) -> usize {
        let rows = self.left.min(batch.num_rows());
        let Some(keys) = self.ties.map(|key| batch.column(key)).filter(|_| rows == self.left) else {
            return rows;
        };
        if rows > 0 {
            self.last = Some(Value::at(keys, rows - 1).into_owned());
        }
        partition_point(rows, batch.num_rows(), |row| self.last.as_ref() == Some(&Value::at(keys, row)))
    }
}
