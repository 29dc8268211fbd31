//! The crate's warnings, kept by thread: each test has a single-threaded runtime of its own.

use std::cell::RefCell;

use log::{Level, LevelFilter, Log, Metadata, Record};

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn && metadata.target().starts_with("datafusion_index")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// The warnings since the last call, one on each line, less the notice that every table's first index brings.
pub fn take_warnings() -> String {
    let all = take_warnings_and_notices();
    all.lines().filter(|line| !line.starts_with("made the folder")).collect::<Vec<_>>().join("\n")
}

pub fn take_warnings_and_notices() -> String {
    if log::set_logger(&Collector).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
    WARNINGS.take().join("\n")
}
