//! Carrying the library's log from any thread to Python: warnings to `warnings`, and the rest to `logging`.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_index::bindings::{NOTICE_LOG, SLOW_LOG};
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// The most messages of each kind that wait to be emitted. Any more are dropped.
const MAX_PENDING: usize = 1_000;
/// The levels of Python's `logging`.
const NOTSET: i64 = 0;
const DEBUG: i64 = 10;
const WARNING: i64 = 30;

static PENDING: Mutex<Pending> = Mutex::new(Pending { warnings: Vec::new(), records: Vec::new() });
/// False if the shell's logger was there first.
static IS_COLLECTING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Pending {
    warnings: Vec<String>,
    /// Each with its level.
    records: Vec<(i64, String)>,
}

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Other crates log errors that they also return, or that they have recovered from.
        let is_from = |target| metadata.target().starts_with(target);
        is_from("datafusion_index") || (is_from("datafusion_cli") && metadata.level() <= Level::Warn)
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (message, is_a_warning) = (record.args().to_string(), record.level() <= Level::Warn);
        let Pending { warnings, records } = &mut *PENDING.lock();
        if is_a_warning && ![SLOW_LOG, NOTICE_LOG].contains(&record.target()) {
            warnings.extend((warnings.len() < MAX_PENDING).then_some(message));
        } else {
            records
                .extend((records.len() < MAX_PENDING).then_some((if is_a_warning { WARNING } else { DEBUG }, message)));
        }
    }

    fn flush(&self) {}
}

/// Starts collecting. This is not done on import, since the shell has a logger of its own.
pub fn collect() {
    if log::set_logger(&Collector).is_ok() {
        IS_COLLECTING.store(true, Ordering::Relaxed);
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Our logger, and its parent.
fn loggers(py: Python<'_>) -> PyResult<&[Py<PyAny>; 2]> {
    static LOGGERS: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();
    let get = |name| py.import("logging")?.call_method1("getLogger", (name,)).map(Bound::unbind);
    LOGGERS.get_or_try_init(py, || Ok([get("datafusion_index")?, get("")?]))
}

/// Turns spans on or off, as the logger's level now asks.
pub fn follow_level(py: Python<'_>) -> PyResult<()> {
    // A call of `isEnabledFor` would take a fiftieth of a warm lookup.
    let level_of = |logger: &Py<PyAny>| logger.bind(py).getattr(intern!(py, "level"))?.extract::<i64>();
    let [ours, root] = loggers(py)?;
    let effective = match level_of(ours)? {
        NOTSET => level_of(root)?,
        own => own,
    };
    let level = if effective <= DEBUG { LevelFilter::Debug } else { LevelFilter::Warn };
    if level != log::max_level() && IS_COLLECTING.load(Ordering::Relaxed) {
        log::set_max_level(level);
    }
    Ok(())
}

/// Emits what is pending. Fails if a warnings filter makes an error of a warning.
pub fn emit(py: Python<'_>) -> PyResult<()> {
    let Pending { warnings, records } = std::mem::take(&mut *PENDING.lock());
    for (level, message) in records {
        loggers(py)?[0].call_method1(py, "log", (level, "%s", message))?;
    }
    for message in warnings {
        py.import("datafusion_index.errors")?.call_method1("_warn", (message,))?;
    }
    Ok(())
}

/// Emits any pending warnings from a new thread, since another engine's caller may hold the GIL while it waits.
pub fn emit_soon() {
    if !PENDING.lock().warnings.is_empty() {
        // Without a thread, they wait for the next call.
        let _ = std::thread::Builder::new()
            .spawn(|| Python::try_attach(|py| emit(py).unwrap_or_else(|error| error.write_unraisable(py, None))));
    }
}
