//! A connection's threads, and waiting for them as Python expects: without the GIL, and interruptible by Ctrl-C.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use parking_lot::RwLock;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::errors::{ClosedError, exception, panicked};
use crate::gil::without_gil;
use crate::{cancellation, logging};

/// How often a waiting thread looks for a signal, and shows progress.
const TICK: Duration = Duration::from_millis(50);
/// Only the part of a stack that is used takes memory.
const WORKER_STACK: usize = 64 << 20;

/// How many forks lie between this process and the one that imported us. Asking for the process id is a system call.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Python calls this in the child of each fork.
#[pyfunction]
pub fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// What a connection shares with its tables and results.
pub struct Engine {
    /// [`FORKS`], when it was made.
    forks: u32,
    /// `None` once closed.
    session: RwLock<Option<Arc<Session>>>,
}

/// A connection's context and threads. Running calls keep it alive after `close`.
pub struct Session {
    pub context: SessionContext,
    pub threads: Threads,
}

pub struct Threads {
    pub handle: Handle,
    /// A separate runtime for timeouts, since the workers' own timers stall while all of them are busy.
    clock: Handle,
    runtimes: Vec<Runtime>,
}

#[derive(Debug, Clone, Copy)]
pub enum Unusable {
    Closed,
    Forked,
}

/// The stack that some work may need of the calling thread. If that has less left, the work gets a new one.
#[derive(Debug, Clone, Copy)]
pub struct Stack(usize);

impl Stack {
    pub const DEFAULT: Self = Self(2 << 20);

    /// Sizes the stack for `sql`.
    /// A chain of `UNION`s takes about 1 KiB for each byte of text, and more in a debug build.
    pub fn for_statement(sql: &str) -> Self {
        const PER_BYTE: usize = if cfg!(debug_assertions) { 8 << 10 } else { 2 << 10 };
        Self(Self::DEFAULT.0.saturating_add(sql.len().saturating_mul(PER_BYTE)).min(1 << 30))
    }

    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        stacker::maybe_grow(self.0, self.0, work)
    }
}

impl Threads {
    pub fn start(count: usize) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(count).thread_name("datafusion-index").thread_stack_size(WORKER_STACK).enable_all();
        let workers = builder.build()?;
        let clock = Builder::new_multi_thread().worker_threads(1).thread_name("dfindex-clock").enable_time().build()?;
        Ok(Self { handle: workers.handle().clone(), clock: clock.handle().clone(), runtimes: vec![workers, clock] })
    }

    /// Runs `work` on this thread. `None` if it is not done by `limit`.
    pub fn run_for<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let limited = {
            let _clock_guard = self.clock.enter();
            tokio::time::timeout(limit, work)
        };
        self.handle.block_on(limited).ok()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // The last owner can be one of these threads, or hold the GIL.
        self.runtimes.drain(..).for_each(Runtime::shutdown_background);
    }
}

impl Engine {
    pub fn new(session: Session) -> Arc<Self> {
        Arc::new(Self { forks: FORKS.load(Ordering::Relaxed), session: RwLock::new(Some(Arc::new(session))) })
    }

    /// Whether this is a forked child. It has none of our threads and any lock may be held forever, so it must not
    /// even drop what they use.
    pub fn is_forked(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }

    pub fn session(&self) -> Result<Arc<Session>, Unusable> {
        if self.is_forked() {
            return Err(Unusable::Forked);
        }
        self.session.read().clone().ok_or(Unusable::Closed)
    }

    /// Closes the connection. Calls that are running fail at their next tick.
    pub fn close(&self) -> Option<Arc<Session>> {
        if self.is_forked() { None } else { self.session.write().take() }
    }

    /// Runs `work`, which must not wait for anything, with the GIL held.
    pub fn at_once<T>(&self, stack: Stack, work: impl FnOnce(&Session) -> T) -> PyResult<T> {
        let session = self.session()?;
        let _runtime_guard = session.threads.handle.enter();
        Ok(stack.run(|| work(&session)))
    }

    /// Runs `work` on the calling thread, since a hop to a worker and back would add a tenth to a lookup.
    pub fn wait<T: Send>(
        &self,
        py: Python<'_>,
        stack: Stack,
        work: impl AsyncFnOnce(&Session) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.wait_ticking(py, stack, work, |_| Ok(()))
    }

    /// Like [`Self::wait`], but calls `tick` meanwhile. If that or a signal handler fails, the work is dropped.
    pub fn wait_ticking<T: Send>(
        &self,
        py: Python<'_>,
        stack: Stack,
        work: impl AsyncFnOnce(&Session) -> Result<T> + Send,
        mut tick: impl FnMut(Python<'_>) -> PyResult<()> + Send,
    ) -> PyResult<T> {
        let session = self.session()?;
        cancellation::check()?;
        logging::follow_level(py)?;
        let outcome = without_gil(py, move || {
            let _runtime_guard = session.threads.handle.enter();
            let mut work = stack.run(|| Box::pin(AssertUnwindSafe(work(&session)).catch_unwind()));
            let interruption = loop {
                if let Some(outcome) = stack.run(|| session.threads.run_for(TICK, &mut work)) {
                    return outcome.unwrap_or_else(|_| Err(panicked())).map_err(exception);
                }
                // While Python exits, a daemon thread can no longer attach to it.
                let checked = Python::try_attach(|py| py.check_signals().and_then(|()| tick(py))).unwrap_or(Ok(()));
                if let Err(interruption) =
                    checked.and_then(|()| cancellation::check()).and_then(|()| Ok(self.session().map(drop)?))
                {
                    break interruption;
                }
            };
            stack.run(|| drop(work));
            Err(interruption)
        });
        let warned = logging::emit(py);
        outcome.and_then(|value| warned.map(|()| value))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.session.get_mut().take());
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

impl Unusable {
    fn message(self) -> &'static str {
        match self {
            Self::Closed => "the connection is closed: call datafusion_index.connect() for a new one",
            Self::Forked => {
                "the connection was opened before a fork: call datafusion_index.connect() again in this process"
            }
        }
    }
}

impl From<Unusable> for PyErr {
    fn from(cause: Unusable) -> Self {
        ClosedError::new_err(cause.message())
    }
}

impl From<Unusable> for DataFusionError {
    fn from(cause: Unusable) -> Self {
        Self::Execution(cause.message().into())
    }
}
