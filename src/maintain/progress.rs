//! Telling the caller how far a build has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// The part of a build that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading and sorting rows or entries.
    Reading,
    /// Writing entries to index files.
    Writing,
}

/// How far a build has come. Reports arrive from several threads, so not always in order.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The index's name.
    pub index: Arc<str>,
    /// What is being counted.
    pub stage: Stage,
    /// The rows or entries that the stage has done.
    pub done: u64,
    /// The rows or entries that the stage has in all.
    pub total: u64,
}

pub(crate) type Listener = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub read: u64,
    pub entries: u64,
    pub written: u64,
}

/// Counts the progress of one build, and reports it to the listener.
#[derive(Default)]
pub(crate) struct ProgressTracker {
    index: Arc<str>,
    listener: Option<Listener>,
    rows: u64,
    read: AtomicU64,
    entries: AtomicU64,
    written: AtomicU64,
}

impl ProgressTracker {
    pub fn new(index: &str, rows: u64, listener: &Option<Listener>) -> Arc<Self> {
        Arc::new(Self { index: index.into(), listener: listener.clone(), rows, ..Self::default() })
    }

    pub fn note_read(&self, rows: usize) {
        self.report(Stage::Reading, add(&self.read, rows), self.rows);
    }

    pub fn note_entries(&self, entries: usize) {
        add(&self.entries, entries);
    }

    /// The number of entries so far. It is final once the sort has returned its first batch.
    pub fn entries(&self) -> u64 {
        self.entries.load(Ordering::Relaxed)
    }

    pub fn note_written(&self, entries: usize) {
        self.report(Stage::Writing, add(&self.written, entries), self.entries());
    }

    pub fn counts(&self) -> Counts {
        let load = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        Counts { read: load(&self.read), entries: load(&self.entries), written: load(&self.written) }
    }

    /// Reports the sums of other processes' counts.
    pub fn relay(&self, Counts { read, entries, written }: Counts) {
        match written {
            0 => self.report(Stage::Reading, read.min(self.rows), self.rows),
            _ => self.report(Stage::Writing, written.min(entries), entries),
        }
    }

    fn report(&self, stage: Stage, done: u64, total: u64) {
        if let Some(listener) = &self.listener {
            listener(Progress { index: self.index.clone(), stage, done, total });
        }
    }
}

fn add(counter: &AtomicU64, amount: usize) -> u64 {
    counter.fetch_add(amount as u64, Ordering::Relaxed) + amount as u64
}
