//! Carrying the library's warnings from any thread to Python's `warnings`.

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;

/// Later ones are dropped until these have been handed over.
const MOST_PENDING: usize = 1_000;

static PENDING: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Other crates log errors that they also return, or that they have got round.
        let is_for_users = ["datafusion_index", "datafusion_cli"].iter().any(|own| metadata.target().starts_with(own));
        metadata.level() <= Level::Warn && is_for_users
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let message = record.args().to_string();
            let mut pending = PENDING.lock();
            if pending.len() < MOST_PENDING {
                pending.push(message);
            }
        }
    }

    fn flush(&self) {}
}

/// Not done on import, since the shell has a logger of its own.
pub fn collect() {
    if log::set_logger(&Collector).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Fails if a warnings filter makes an error of one.
pub fn emit(py: Python<'_>) -> PyResult<()> {
    let pending = std::mem::take(&mut *PENDING.lock());
    for message in pending {
        py.import("datafusion_index.errors")?.call_method1("_warn", (message,))?;
    }
    Ok(())
}

/// For a thread of another engine, whose caller may hold the GIL while it waits.
pub fn emit_soon() {
    if !PENDING.lock().is_empty() {
        // Without a thread, they wait for the next call.
        let _ = std::thread::Builder::new()
            .spawn(|| Python::try_attach(|py| emit(py).unwrap_or_else(|error| error.write_unraisable(py, None))));
    }
}
