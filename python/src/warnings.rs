//! Carrying the library's warnings from any thread to Python's `warnings`.

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;

/// The most warnings that wait to be emitted. Any more are dropped.
const MAX_PENDING: usize = 1_000;

static PENDING: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Other crates log errors that they also return, or that they have recovered from.
        let is_for_users =
            ["datafusion_index", "datafusion_cli"].iter().any(|target| metadata.target().starts_with(target));
        metadata.level() <= Level::Warn && is_for_users
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let message = record.args().to_string();
            let mut pending = PENDING.lock();
            if pending.len() < MAX_PENDING {
                pending.push(message);
            }
        }
    }

    fn flush(&self) {}
}

/// Starts collecting warnings. This is not done on import, since the shell has a logger of its own.
pub fn collect() {
    if log::set_logger(&Collector).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Emits the pending warnings. Fails if a warnings filter makes an error of one.
pub fn emit(py: Python<'_>) -> PyResult<()> {
    let pending = std::mem::take(&mut *PENDING.lock());
    for message in pending {
        py.import("datafusion_index.errors")?.call_method1("_warn", (message,))?;
    }
    Ok(())
}

/// Emits the pending warnings from a new thread, since another engine's caller may hold the GIL while it waits.
pub fn emit_soon() {
    if !PENDING.lock().is_empty() {
        // Without a thread, they wait for the next call.
        let _ = std::thread::Builder::new()
            .spawn(|| Python::try_attach(|py| emit(py).unwrap_or_else(|error| error.write_unraisable(py, None))));
    }
}
