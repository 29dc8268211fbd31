//! Taking the GIL back without going to sleep.
//!
//! A thread that finds the GIL taken sleeps, and waking it takes longer than a lookup. So two threads that run lookups
//! would be no faster than one. But a thread that has just returned from one usually starts the next within
//! microseconds, and so it pays to spin for that long.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use pyo3::prelude::*;

const MAX_SPIN_NANOS: u64 = 20_000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Until when the thread that last returned to Python is expected to hold the GIL. It is only a hint.
static HELD_UNTIL: AtomicU64 = AtomicU64::new(0);

/// As `Python::detach`.
pub fn without_gil<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        HELD_UNTIL.store(0, Ordering::Relaxed);
        let outcome = work();
        let now = || START.elapsed().as_nanos() as u64;
        let mut time = now();
        let deadline = time + MAX_SPIN_NANOS;
        while time < HELD_UNTIL.load(Ordering::Relaxed).min(deadline) {
            std::hint::spin_loop();
            time = now();
        }
        HELD_UNTIL.store(time + MAX_SPIN_NANOS, Ordering::Relaxed);
        outcome
    })
}
