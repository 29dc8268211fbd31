//! Backing off from a cached plan whose values keep needing another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::cache::{Identity, are};
use crate::runtime::Snapshot;

/// After so many misses in a row, only one run in [`RETRY_EVERY`] spends any work on the cached plan.
const MAX_MISSES: usize = 4;
const RETRY_EVERY: usize = 16;

/// How many runs in a row have had to be planned, and on which snapshots.
#[derive(Debug, Default)]
pub(super) struct Misses {
    count: AtomicUsize,
    snapshots: Mutex<Vec<Identity<Snapshot>>>,
}

impl Misses {
    pub fn should_try(&self, snapshots: &[Arc<Snapshot>]) -> bool {
        let count = self.count.load(Ordering::Relaxed);
        count < MAX_MISSES || count.is_multiple_of(RETRY_EVERY) || !are(&self.snapshots.lock(), snapshots)
    }

    pub fn note_hit(&self) {
        // Threads that only read the count do not slow each other.
        if self.count.load(Ordering::Relaxed) > 0 {
            self.count.store(0, Ordering::Relaxed);
        }
    }

    /// Returns whether it is the first miss on these snapshots.
    pub fn note_miss(&self, snapshots: &[Arc<Snapshot>]) -> bool {
        let mut known = self.snapshots.lock();
        let is_first = !are(&known, snapshots);
        if is_first {
            *known = snapshots.iter().map(Identity::of).collect();
            self.count.store(0, Ordering::Relaxed);
        }
        self.count.fetch_add(1, Ordering::Relaxed);
        is_first
    }
}
