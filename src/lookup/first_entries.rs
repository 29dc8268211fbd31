//! Lookups that stop early, for `LIMIT`, `ORDER BY … LIMIT`, `min` and `max`.
//!
//! The query's own sort and limit stay in the plan, so this need only give a superset of the answer.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::entry_stream::EntryReader;
use super::limit::{Limit, TrailingEntries, take_until};
use super::search::{FirstEntries, KeyOrder, Lookup, Stop};
use crate::batch::{Batches, compact, memory_limit};
use crate::key::Value;
use crate::store::{BLOCK_ENTRIES, Segment, SegmentRead};

/// Streams the entries up to the lookup's limit. `passing` drops those that fail the residual filter, if the lookup is
/// [checked](FirstEntries::counts_after_residual).
pub(super) fn first_entries(
    reader: &Arc<EntryReader>,
    lookup: &Arc<Lookup>,
    FirstEntries { count, order, counts_after_residual }: FirstEntries,
    passing: impl Fn(Batches) -> Batches,
    context: &TaskContext,
) -> Result<Batches> {
    let Some(order) = order else {
        let limit = Limit { count, stop: Stop::AtCount, keys: 0..0, uncounted_if_null: None };
        return Ok(take_until(passing(reader.in_order(lookup.reads(), count, reader.allowance, false)), limit, None));
    };
    let descending = order.options.descending;
    let parts =
        lookup.split_by_nullness(order).map(|part| disjoint_runs(part.reads(), &reader.lookup.index.manifest.segments));
    let most_runs = parts.iter().map(Vec::len).fold(1, usize::max);
    let read_run = |mut run: Vec<SegmentRead>| {
        if descending {
            run.reverse();
        }
        reader.in_order(run, count, reader.allowance / most_runs, descending)
    };
    let parts = parts.map(|runs| runs.into_iter().map(read_run).collect_vec());
    let first_of = |entries| take_until(entries, limit_for(count, order), trailing_nulls(reader, lookup, order));
    let compacted = |entries: Batches| entries.map(|batch| compact(batch?)).boxed();

    // A merge holds a batch of every run. Without memory for that, each run returns its own first entries.
    let held =
        if counts_after_residual || order.stop == Stop::AfterKeys { BLOCK_ENTRIES } else { count.min(BLOCK_ENTRIES) };
    let bytes_per_run = held.saturating_mul(guess_entry_bytes(reader));
    if memory_limit(context).is_some() && most_runs > 1 && most_runs.saturating_mul(bytes_per_run) > reader.allowance {
        let limit = limit_for(count, order.by_one_key());
        let runs = parts.into_iter().flatten().map(|run| compacted(take_until(passing(run), limit.clone(), None)));
        return Ok(stream::iter(runs.collect_vec()).flatten().boxed());
    }
    let limit_run =
        |run| compacted(if counts_after_residual { run } else { take_until(run, limit_for(count, order), None) });
    // One more than is wanted shows whether the last has ties.
    let batch_rows = held.max(count).saturating_add(1).max(64);
    let merge =
        |runs: Vec<Batches>| merge_runs(reader, runs.into_iter().map(limit_run).collect(), order, batch_rows, context);
    let parts: Vec<Batches> = parts.into_iter().map(merge).try_collect()?;
    Ok(first_of(passing(stream::iter(parts).flatten().boxed())))
}

/// The limit to apply in `order`. Among entries with the same first key, those with a NULL second key are stored
/// first, and the query may want them at the other end.
fn limit_for(count: usize, order: KeyOrder) -> Limit {
    let reads_nulls_early = order.second == Some(SortOptions::new(false, false));
    Limit {
        count,
        stop: if reads_nulls_late(order) { Stop::AfterTies } else { order.stop },
        keys: order.keys(),
        uncounted_if_null: reads_nulls_early.then_some(order.key + 1),
    }
}

fn reads_nulls_late(order: KeyOrder) -> bool {
    order.second == Some(SortOptions::new(true, true))
}

/// Reads the entries that have the last entry's first key and a NULL second key, if they sort before it and are unread.
fn trailing_nulls(reader: &Arc<EntryReader>, lookup: &Arc<Lookup>, order: KeyOrder) -> Option<TrailingEntries> {
    let (reader, lookup) = reads_nulls_late(order).then(|| (reader.clone(), lookup.clone()))?;
    Some(Box::new(move |last| {
        if last[1] == Value::Null {
            return stream::empty().boxed();
        }
        let types = &lookup.index.bound.key_types[order.keys()];
        let nulls = lookup.narrowed(order.key, &types[0].only(last[0].clone()));
        reader.unordered(nulls.narrowed(order.key + 1, &types[1].null()).reads(), 1)
    }))
}

/// Guesses the bytes of an entry from its types alone.
fn guess_entry_bytes(reader: &EntryReader) -> usize {
    const OF_VARIABLE_WIDTH: usize = 4 << 10;
    let fields = reader.selection.columns.schema.fields();
    fields.iter().map(|field| 2 * field.data_type().primitive_width().unwrap_or(OF_VARIABLE_WIDTH)).sum()
}

fn merge_runs(
    reader: &EntryReader,
    mut runs: Vec<Batches>,
    order: KeyOrder,
    batch_rows: usize,
    context: &TaskContext,
) -> Result<Batches> {
    let schema = &reader.selection.columns.schema;
    let as_read = SortOptions::new(order.options.descending, !order.options.descending);
    let by = |key: usize| PhysicalSortExpr::new(Arc::new(Column::new(schema.field(key).name(), key)), as_read);
    let Some(order) = LexOrdering::new(order.keys().map(by)).filter(|_| runs.len() > 1) else {
        return Ok(runs.pop().unwrap_or_else(|| stream::empty().boxed()));
    };
    let merge = StreamingMergeBuilder::new()
        .with_streams(
            runs.into_iter().map(|run| Box::pin(RecordBatchStreamAdapter::new(schema.clone(), run)) as _).collect(),
        )
        .with_schema(schema.clone())
        .with_expressions(&order)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_batch_size(batch_rows.min(reader.batch_size.rows))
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
