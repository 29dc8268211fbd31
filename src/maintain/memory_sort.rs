//! Sorting entries that fit in memory, one file group at a time.
//!
//! DataFusion's sort orders each batch and then merges them all, which suits spilling. Dealing the
//! entries into their groups first, and sorting each group once, takes a fraction of the time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::entries::streams;
use super::sort::Sorts;
use super::spawned;

type Plan = Arc<dyn ExecutionPlan>;

/// A larger group is left to DataFusion: it would be copied whole, and could overflow 32-bit offsets.
const LARGEST_GROUP_BYTES: usize = 1 << 30;
const BATCH_ROWS: usize = 8_192;

pub(super) enum Attempt {
    /// Each group is whole, and in order, in one of the partitions.
    Sorted(Plan),
    /// All of the entries, still unsorted.
    TooLarge(Plan),
}

/// What one partition of the input has given.
struct Held {
    batches: Vec<RecordBatch>,
    /// Set if memory ran out before it ended.
    rest: Option<SendableRecordBatchStream>,
}

/// Sorts by the first `sort_columns` columns. If `is_grouped`, the last column is each entry's group.
pub(super) async fn sort_in_memory(
    entries: Plan,
    sort_columns: usize,
    is_grouped: bool,
    sorts: &Sorts,
) -> Result<Attempt> {
    let memory = Arc::new(MemoryConsumer::new("IndexBuild").with_can_spill(true).register(sorts.context.memory_pool()));
    let mut reads = Vec::new();
    for partition in 0..entries.output_partitioning().partition_count() {
        reads.push(spawned(hold(entries.execute(partition, sorts.context.clone())?, is_grouped, memory.clone())));
    }
    let (schema, held) = (entries.schema(), try_join_all(reads).await?);
    if held.iter().any(|held| held.rest.is_some()) {
        return replay(schema, held, memory).map(Attempt::TooLarge);
    }

    let batches = held.iter().flat_map(|held| &held.batches).cloned().collect_vec();
    let mut groups: BTreeMap<u32, Vec<(usize, Range<usize>)>> = BTreeMap::new();
    for (number, batch) in batches.iter().enumerate() {
        let (own, mut start) = (groups_in(batch, is_grouped), 0);
        while start < batch.num_rows() {
            let group = own.map_or(0, |own| own[start]);
            let end = own.map_or(batch.num_rows(), |own| own.partition_point(|other| *other <= group));
            groups.entry(group).or_default().push((number, start..end));
            start = end;
        }
    }
    let sizes = groups.values().map(|runs| runs.iter().map(|(_, rows)| rows.len()).sum::<usize>()).collect_vec();
    let largest_bytes = sizes.iter().max().map_or(0, |largest| memory.size() / sizes.iter().sum::<usize>() * largest);
    // Each lane copies the group that it is sorting.
    let (lanes, copies) = (sorts.count.min(groups.len()).max(1), memory.new_empty());
    if largest_bytes > LARGEST_GROUP_BYTES || copies.try_grow(lanes * largest_bytes).is_err() {
        return replay(schema, held, memory).map(Attempt::TooLarge);
    }

    let shared = Arc::new((batches, Mutex::new(groups.into_values()), (memory, copies)));
    let lane = move |_, _| {
        let shared = shared.clone();
        let sorted_groups = std::iter::from_fn(move || {
            let (batches, waiting, _reservations) = shared.as_ref();
            let runs = waiting.lock().next()?;
            let parts = runs.into_iter().map(|(number, rows)| batches[number].slice(rows.start, rows.len()));
            Some(sort_group(&parts.collect_vec(), sort_columns).map(stream::iter))
        });
        Ok(stream::iter(sorted_groups).try_flatten().boxed())
    };
    streams(schema, lanes, lane).map(Attempt::Sorted)
}

fn groups_in(batch: &RecordBatch, is_grouped: bool) -> Option<&[u32]> {
    batch.columns().last().filter(|_| is_grouped).map(|groups| groups.as_primitive::<UInt32Type>().values().as_ref())
}

/// Reads `input` for as long as the pool allows, and puts each batch in the order of its groups.
async fn hold(mut input: SendableRecordBatchStream, is_grouped: bool, memory: Arc<MemoryReservation>) -> Result<Held> {
    let mut batches = Vec::new();
    while let Some(mut batch) = input.try_next().await? {
        if let Some(groups) = groups_in(&batch, is_grouped).filter(|groups| !groups.is_sorted()) {
            let places = groups.iter().zip(0..).map(|(group, row): (_, u64)| u64::from(*group) << 32 | row);
            batch = take_record_batch(
                &batch,
                &UInt32Array::from_iter_values(places.sorted_unstable().map(|place| place as u32)),
            )?;
        }
        let fits = memory.try_grow(batch.get_array_memory_size()).is_ok();
        batches.push(batch);
        if !fits {
            return Ok(Held { batches, rest: Some(input) });
        }
    }
    Ok(Held { batches, rest: None })
}

/// The input again, with what was held giving its memory back as it is read.
fn replay(schema: SchemaRef, held: Vec<Held>, memory: Arc<MemoryReservation>) -> Result<Plan> {
    let held = held.into_iter().map(|held| Mutex::new(Some(held))).collect_vec();
    streams(schema, held.len(), move |partition, _| {
        let (Held { batches, rest }, memory) =
            (held[partition].lock().take().unwrap_or(Held { batches: Vec::new(), rest: None }), memory.clone());
        let release = move |batch: RecordBatch| {
            // The batch that did not fit was never counted.
            let _ = memory.try_shrink(batch.get_array_memory_size().min(memory.size()));
            Ok(batch)
        };
        Ok(stream::iter(batches).map(release).chain(stream::iter(rest).flatten()).boxed())
    })
}

fn sort_group(parts: &[RecordBatch], sort_columns: usize) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let entries = concat_batches(parts[0].schema_ref(), parts)?;
    let order = order_of(&entries.columns()[..sort_columns])?;
    let batch =
        move |start: usize| Ok(take_record_batch(&entries, &order.slice(start, BATCH_ROWS.min(order.len() - start)))?);
    Ok((0..parts.iter().map(RecordBatch::num_rows).sum()).step_by(BATCH_ROWS).map(batch))
}

/// The positions of the rows, ascending with NULLs first. Most are settled by one integer, made of
/// the first twelve bytes in which rows differ and then the position.
fn order_of(columns: &[ArrayRef]) -> Result<UInt32Array> {
    let rows = RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?
        .convert_columns(columns)?;
    let first = rows.row(0).data();
    let shared = rows
        .iter()
        .fold(first.len(), |shared, row| first[..shared].iter().zip(row.data()).take_while(|(a, b)| a == b).count());
    let abbreviated = rows.iter().zip(0..).map(|(row, position): (_, u128)| {
        let (mut bytes, differing) = ([0; 16], &row.data()[shared..]);
        let length = differing.len().min(12);
        bytes[..length].copy_from_slice(&differing[..length]);
        u128::from_be_bytes(bytes) | position
    });
    let mut order = abbreviated.collect_vec();
    order.sort_unstable();
    for ties in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1) {
        ties.sort_unstable_by_key(|key| rows.row(*key as u32 as usize));
    }
    Ok(UInt32Array::from_iter_values(order.into_iter().map(|key| key as u32)))
}
