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

use super::common::Plan;
use crate::batch::{Batches, allowance};

#[derive(Default)]
pub(crate) struct KeySide {
    /// What the probes want of each row.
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

/// What the readers of a side's partitions share.
struct Room {
    rows: AtomicUsize,
    bytes: AtomicUsize,
    allowance: usize,
    is_full: watch::Sender<bool>,
}

/// As much of a partition as there was room for.
struct Head {
    batches: Vec<RecordBatch>,
    /// `None` if that is all of it.
    rest: Option<Batches>,
    memory: MemoryReservation,
}

impl KeySide {
    /// A side with more rows than this drives no lookup.
    pub const MAX_ROWS: usize = 1 << 20;

    /// Has `expr` kept for [`Self::values_of`].
    pub(super) fn keep(&self, expr: &Arc<dyn PhysicalExpr>) {
        let mut exprs = self.exprs.lock();
        if !exprs.contains(expr) {
            exprs.push(expr.clone());
        }
    }

    /// Only now, when it is about to run, is `plan` known in its final form.
    pub(super) fn bind(&self, plan: Plan, context: Arc<TaskContext>) {
        let exprs = self.exprs.lock().clone();
        *self.reading.lock() = Some(read_ahead(plan, exprs, context).map(Arc::new).boxed().shared());
    }

    pub(super) async fn values_of(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<Vec<ArrayRef>> {
        let position = self.exprs.lock().iter().position(|own| own == expr)?;
        let reading = self.reading.lock().clone()?;
        reading.await.values.get(position)?.clone()
    }

    /// `None` if the side is not bound, or the partition has been taken before.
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
    let room = Arc::new(Room {
        rows: 0.into(),
        bytes: 0.into(),
        allowance: allowance(&context),
        is_full: watch::Sender::new(false),
    });
    let count = plan.output_partitioning().partition_count();
    let head_of = |partition| {
        let memory = MemoryConsumer::new("JoinKeysExec").register(context.memory_pool());
        let failed = Head { batches: Vec::new(), rest: None, memory: memory.new_empty() };
        let rows = plan.execute(partition, context.clone()).map_or_else(failing, StreamExt::boxed);
        let head = Head::read(rows, memory, room.clone());
        async move {
            if count == 1 {
                return head.await;
            }
            let joined = SpawnedTask::spawn(head).join_unwind().await;
            joined.unwrap_or_else(|error| Head {
                rest: Some(failing(DataFusionError::ExecutionJoin(error.into()))),
                ..failed
            })
        }
    };
    let heads = join_all((0..count).map(head_of).collect::<Vec<_>>()).await;
    let is_complete = heads.iter().all(|head| head.rest.is_none());
    let values_of = |expr: &Arc<dyn PhysicalExpr>| {
        let batches = is_complete.then(|| heads.iter().flat_map(|head| &head.batches))?;
        batches.map(|batch| expr.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()).collect()
    };
    let values = exprs.iter().map(values_of).collect();
    ReadAhead { values, partitions: Mutex::new(heads.into_iter().map(|head| Some(head.replay())).collect()) }
}

fn failing(error: DataFusionError) -> Batches {
    stream::iter([Err(error)]).boxed()
}

impl Head {
    /// An error is kept for the join, which may never read that far.
    async fn read(mut rows: Batches, memory: MemoryReservation, room: Arc<Room>) -> Self {
        let mut batches = Vec::new();
        let mut watcher = room.is_full.subscribe();
        let mut is_full = pin!(watcher.wait_for(|is_full| *is_full).map(drop));
        let rest = loop {
            let next: Option<Result<RecordBatch>> = match select(is_full.as_mut(), rows.next()).await {
                Either::Left(_) => break Some(rows),
                Either::Right((next, _)) => next,
            };
            match next {
                None => break None,
                Some(Err(error)) => break Some(failing(error)),
                Some(Ok(batch)) => {
                    if !room.takes(&batch, &memory) {
                        room.is_full.send_replace(true);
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

impl Room {
    fn takes(&self, batch: &RecordBatch, memory: &MemoryReservation) -> bool {
        let bytes = batch.get_array_memory_size();
        self.rows.fetch_add(batch.num_rows(), Ordering::Relaxed) + batch.num_rows() <= KeySide::MAX_ROWS
            && self.bytes.fetch_add(bytes, Ordering::Relaxed) <= self.allowance
            && memory.try_grow(bytes).is_ok()
    }
}
