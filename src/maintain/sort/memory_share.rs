//! How much memory one task of a sort may take.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use crate::batch::{available_memory, memory_limit};

/// With no limit, the system is asked how much it has left each time that a task has grown by this much.
const ASK_EVERY: usize = 32 << 20;

/// One task's part of the pool. Under a greedy pool one task could otherwise starve the others.
pub(super) struct MemoryShare {
    pub reservation: MemoryReservation,
    tasks: usize,
    pool_limit: Option<usize>,
    /// With no limit, the size up to which the system has been found to have room.
    granted: AtomicUsize,
}

impl MemoryShare {
    pub fn new(context: &TaskContext, tasks: usize) -> Self {
        Self {
            reservation: MemoryConsumer::new("IndexBuild").with_can_spill(true).register(context.memory_pool()),
            tasks,
            pool_limit: memory_limit(context),
            granted: (ASK_EVERY / tasks).into(),
        }
    }

    pub fn try_grow(&self, bytes: usize) -> bool {
        self.allows(self.reservation.size() + bytes, available_memory) && self.reservation.try_grow(bytes).is_ok()
    }

    fn allows(&self, size: usize, available: impl FnOnce() -> usize) -> bool {
        // The rest is for the readers, the writers, and other statements.
        if let Some(limit) = self.pool_limit {
            return size <= limit / 5 * 2 / self.tasks;
        }
        if size > self.granted.load(Ordering::Relaxed) {
            // What is available already leaves out what they, and this sort, have taken.
            let share = available() / 5 * 3 / self.tasks;
            self.granted.fetch_max(share.min(size + ASK_EVERY), Ordering::Relaxed);
        }
        size <= self.granted.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_limit_a_sort_stops_growing_before_the_system_runs_out() {
        const SYSTEM: usize = 1 << 30;
        let share = MemoryShare::new(&TaskContext::default(), 2);
        let mut sizes = (0..SYSTEM).step_by(1 << 20);
        let refused = sizes.find(|&size| !share.allows(size, || SYSTEM - 2 * size)).unwrap();
        assert!((SYSTEM / 4..SYSTEM / 2).contains(&(2 * refused)), "{refused}");
    }
}
