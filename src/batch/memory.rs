//! How much of the memory pool an operation may take.

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) fn memory_limit(context: &TaskContext) -> Option<usize> {
    pool_limit(context.memory_pool().as_ref())
}

/// The bytes that the machine and this process's container both have left. Cached files count as free.
pub(crate) fn available_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A platform that is not supported reports no memory at all.
    if system.total_memory() == 0 {
        return usize::MAX;
    }
    let in_container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_container).try_into().unwrap_or(usize::MAX)
}

fn pool_limit(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit) => Some(limit),
        MemoryLimit::Infinite | MemoryLimit::Unknown => None,
    }
}

fn free_bytes(pool: &dyn MemoryPool) -> Option<usize> {
    pool_limit(pool).map(|limit| limit.saturating_sub(pool.reserved()))
}

/// The most bytes that one buffer of a lookup may hold. A scan takes nothing from the pool, so a lookup must leave
/// nearly all of it to the sorts and joins above.
pub(crate) fn allowance(context: &TaskContext) -> usize {
    allowance_in(context.memory_pool().as_ref())
}

pub(crate) fn allowance_in(pool: &dyn MemoryPool) -> usize {
    const WITH_NO_LIMIT: usize = 128 << 20;
    free_bytes(pool).map_or(WITH_NO_LIMIT, |free| WITH_NO_LIMIT.min(free / 16))
}

/// A reservation in the pool that concurrent tasks share, waiting when it is used up.
pub(crate) struct SharedMemory {
    /// One permit for each KiB.
    permits: Semaphore,
    kibibytes: u32,
    _reservation: MemoryReservation,
}

impl SharedMemory {
    /// Reserves half of the free memory. If that fails, the tasks run one at a time.
    pub fn reserve(consumer: &str, context: &TaskContext) -> Self {
        const WITH_NO_LIMIT: u32 = 1 << 20;
        let reservation = MemoryConsumer::new(consumer).register(context.memory_pool());
        let kibibytes = free_bytes(context.memory_pool().as_ref()).map_or(WITH_NO_LIMIT, |free| {
            let wanted = (free >> 11).min(WITH_NO_LIMIT as usize);
            reservation.try_grow(wanted << 10).map_or(1, |()| wanted.max(1) as u32)
        });
        Self { permits: Semaphore::new(kibibytes as usize), kibibytes, _reservation: reservation }
    }

    pub fn bytes(&self) -> usize {
        (self.kibibytes as usize) << 10
    }

    /// Waits until `bytes` are free. A task that needs more than there is runs alone.
    pub async fn take(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire_many((bytes >> 10).min(self.kibibytes as usize) as u32).await.ok()
    }
}
