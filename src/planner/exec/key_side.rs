//! The side of a join that gives its keys to a probe. It is read once: ahead of the join if the probe asks first.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::{ExecutionPlanProperties, PhysicalExpr};
use futures::future::{BoxFuture, Either, Shared, join_all, select};
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::batch::{Batches, Plan, allowance};
use crate::error::join_error;

#[derive(Default)]
pub(crate) struct KeySide {
    /// The expressions that probes need evaluated on each row.
    exprs: Mutex<Vec<Arc<dyn PhysicalExpr>>>,
    /// Set each time that a plan starts to run.
    reading: Mutex<Option<Shared<BoxFuture<'static, Arc<ReadAhead>>>>>,
}

struct ReadAhead {
    /// For each expression, its values on every row. `None` if the side has too many rows, or it fails.
    values: Vec<Option<Vec<ArrayRef>>>,
    /// Each partition's rows, from the first, until the join takes them.
    partitions: Mutex<Vec<Option<Batches>>>,
}

/// The read-ahead limits, shared by the readers of all partitions.
struct ReadAheadBudget {
    rows: AtomicUsize,
    bytes: AtomicUsize,
    allowance: usize,
    is_full: watch::Sender<bool>,
}

/// The part of a partition that fitted in the read-ahead budget.
struct BufferedPartition {
    batches: Vec<RecordBatch>,
    /// The unread rows. `None` if the whole partition was buffered.
    rest: Option<Batches>,
    memory: MemoryReservation,
}

impl KeySide {
    /// A side with more rows than this drives no lookup.
    pub const MAX_ROWS: usize = 1 << 20;

    /// The same side, for another run.
    pub fn unread(&self) -> Self {
        Self { exprs: self.exprs.lock().clone().into(), reading: Mutex::default() }
    }

    /// Requests the values of `expr`, for [`Self::values_of`].
    pub(super) fn request_values(&self, expr: &Arc<dyn PhysicalExpr>) {
        let mut exprs = self.exprs.lock();
        if !exprs.contains(expr) {
            exprs.push(expr.clone());
        }
    }

    /// Sets the plan to read. Its final form is known only when it is about to run.
    pub(super) fn bind(&self, plan: Plan, context: Arc<TaskContext>) {
        let exprs = self.exprs.lock().clone();
        *self.reading.lock() = Some(read_ahead(plan, exprs, context).map(Arc::new).boxed().shared());
    }

    pub(super) async fn values_of(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<Vec<ArrayRef>> {
        let position = self.exprs.lock().iter().position(|requested| requested == expr)?;
        let reading = self.reading.lock().clone()?;
        reading.await.values.get(position)?.clone()
    }

    /// Takes a partition's rows for the join. `None` if the side is not bound, or they have already been taken.
    pub(super) async fn take(&self, partition: usize) -> Option<Batches> {
        let reading = self.reading.lock().clone()?;
        reading.await.partitions.lock().get_mut(partition)?.take()
    }
}

impl fmt::Debug for KeySide {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("KeySide").finish_non_exhaustive()
    }
}

async fn read_ahead(plan: Plan, exprs: Vec<Arc<dyn PhysicalExpr>>, context: Arc<TaskContext>) -> ReadAhead {
    let budget = Arc::new(ReadAheadBudget {
        rows: 0.into(),
        bytes: 0.into(),
        allowance: allowance(&context),
        is_full: watch::Sender::new(false),
    });
    let count = plan.output_partitioning().partition_count();
    let buffer_partition = |partition| {
        let memory = MemoryConsumer::new("JoinKeysExec").register(context.memory_pool());
        let failed = BufferedPartition { batches: Vec::new(), rest: None, memory: memory.new_empty() };
        let rows = plan.execute(partition, context.clone()).map_or_else(error_stream, StreamExt::boxed);
        let buffered = BufferedPartition::read(rows, memory, budget.clone());
        async move {
            if count == 1 {
                return buffered.await;
            }
            let joined = SpawnedTask::spawn(buffered).join_unwind().await;
            joined.unwrap_or_else(|error| BufferedPartition { rest: Some(error_stream(join_error(error))), ..failed })
        }
    };
    let partitions = join_all((0..count).map(buffer_partition).collect::<Vec<_>>()).await;
    let is_complete = partitions.iter().all(|buffered| buffered.rest.is_none());
    let values_of = |expr: &Arc<dyn PhysicalExpr>| {
        let batches = is_complete.then(|| partitions.iter().flat_map(|buffered| &buffered.batches))?;
        batches.map(|batch| expr.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()).collect()
    };
    let values = exprs.iter().map(values_of).collect();
    ReadAhead {
        values,
        partitions: Mutex::new(partitions.into_iter().map(|buffered| Some(buffered.replay())).collect()),
    }
}

fn error_stream(error: DataFusionError) -> Batches {
    stream::iter([Err(error)]).boxed()
}

impl BufferedPartition {
    /// Buffers `rows` until the budget is spent. An error is deferred to the join, which may never read that far.
    async fn read(mut rows: Batches, memory: MemoryReservation, budget: Arc<ReadAheadBudget>) -> Self {
        let mut batches = Vec::new();
        let mut watcher = budget.is_full.subscribe();
        let mut is_full = pin!(watcher.wait_for(|is_full| *is_full).map(drop));
        let rest = loop {
            let next: Option<Result<RecordBatch>> = match select(is_full.as_mut(), rows.next()).await {
                Either::Left(_) => break Some(rows),
                Either::Right((next, _)) => next,
            };
            match next {
                None => break None,
                Some(Err(error)) => break Some(error_stream(error)),
                Some(Ok(batch)) => {
                    if !budget.try_reserve(&batch, &memory) {
                        budget.is_full.send_replace(true);
                    }
                    batches.push(batch);
                }
            }
        };
        Self { batches, rest, memory }
    }

    fn replay(self) -> Batches {
        let Self { batches, rest, memory } = self;
        // From its first batch on, the join counts what it holds.
        let batches = stream::iter(batches).map(move |batch| {
            memory.free();
            Ok(batch)
        });
        batches.chain(stream::iter(rest).flatten()).boxed()
    }
}

impl ReadAheadBudget {
    fn try_reserve(&self, batch: &RecordBatch, memory: &MemoryReservation) -> bool {
        let bytes = batch.get_array_memory_size();
        self.rows.fetch_add(batch.num_rows(), Ordering::Relaxed) + batch.num_rows() <= KeySide::MAX_ROWS
            && self.bytes.fetch_add(bytes, Ordering::Relaxed) <= self.allowance
            && memory.try_grow(bytes).is_ok()
    }
}
