//! Parallel, spilling sorts under the session's memory pool.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{internal_datafusion_err, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

/// With less memory than this for each, parallel sorts spill more than they gain.
const LEAST_MEMORY_PER_SORT: usize = 96 << 20;

/// How many sorts run side by side, and the context that they run in.
pub(super) struct Sorts {
    pub count: usize,
    pub context: Arc<TaskContext>,
}

impl Sorts {
    pub fn new(session: &SessionState) -> Self {
        let mut count = session.config().target_partitions().max(1);
        let mut context = TaskContext::from(session);
        let pool = &session.runtime_env().memory_pool;
        if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            count = count.min(limit / LEAST_MEMORY_PER_SORT).max(1);
            // A share for each sort, one for each sort's merge, and one for the rest of the plan.
            let share = limit / (2 * count + 1);
            let mut runtime = RuntimeEnv::clone(session.runtime_env());
            runtime.memory_pool = Arc::new(SharedOut { pool: pool.clone(), share });
            let mut config = session.config().clone();
            let execution = &mut config.options_mut().execution;
            execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(share / 4);
            context = context.with_runtime(Arc::new(runtime)).with_session_config(config);
        }
        Self { count, context: Arc::new(context) }
    }
}

/// Ascending with NULLs first, as [`Value`](crate::key::Value)s are ordered.
pub(super) fn ascending(
    plan: &Arc<dyn ExecutionPlan>,
    columns: impl IntoIterator<Item = usize>,
) -> Result<LexOrdering> {
    let schema = plan.schema();
    let by = |column: usize| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(column).name(), column)), SortOptions::new(false, true))
    };
    LexOrdering::new(columns.into_iter().map(by)).ok_or_else(|| internal_datafusion_err!("a sort needs a column"))
}

pub(super) fn sort_each_partition(plan: Arc<dyn ExecutionPlan>, order: LexOrdering) -> Arc<dyn ExecutionPlan> {
    Arc::new(SortExec::new(order, plan).with_preserve_partitioning(true))
}

pub(super) fn sort_into_one(plan: Arc<dyn ExecutionPlan>, order: LexOrdering) -> Arc<dyn ExecutionPlan> {
    Arc::new(SortPreservingMergeExec::new(order.clone(), sort_each_partition(plan, order)))
}

/// Holds each reservation to a share of the pool. Under a greedy pool one sort can otherwise take
/// what another has just freed by spilling, and the other then fails.
#[derive(Debug)]
struct SharedOut {
    pool: Arc<dyn MemoryPool>,
    share: usize,
}

impl fmt::Display for SharedOut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}

impl MemoryPool for SharedOut {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.pool.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if reservation.size() + additional > self.share {
            let consumer = reservation.consumer().name();
            return resources_err!(
                "{consumer} needs more than its share, {} bytes, of the memory limit: raise the limit",
                self.share
            );
        }
        self.pool.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
