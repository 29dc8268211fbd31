//! A table's cached snapshot, and whether it is still fresh.

use std::time::{Duration, Instant};

use object_store::path::Path;

use super::snapshot::Snapshot;
use super::view::View;
use crate::cache::{CacheKind, Cached};
use crate::config::IndexConfig;
use crate::table::{Store, Table, Watch};

/// How long a remote table is remembered as having no log. Meanwhile it is scanned.
const NO_LOG_TTL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct CachedSnapshot {
    pub view: View,
    pub loaded_at: Instant,
    /// How many writes the runtime had made when the snapshot was loaded.
    pub writes: u64,
    /// When the log was last listed.
    pub log_listed_at: Instant,
    pub watches: Watches,
}

/// Change notifications for the data files and the log. Each began before its folder was listed.
#[derive(Clone, Default)]
pub(super) struct Watches {
    pub files: Option<Watch>,
    log: Option<Watch>,
}

/// Which listings are known to be unchanged.
#[derive(Clone, Copy, Default)]
pub(super) struct Unchanged {
    pub files: bool,
    pub log: bool,
}

impl CachedSnapshot {
    /// Whether `index.max_staleness` allows reuse, whatever other programs have changed since.
    pub fn is_recent(&self, writes: u64, config: &IndexConfig) -> bool {
        self.writes == writes
            && !self.view.snapshot.listing.is_outdated()
            && self.loaded_at.elapsed() < config.max_staleness
    }

    /// Whether the table's files can be watched: not if a watch has been refused, or the store has no notifications.
    pub fn can_be_watched(&self, table: &dyn Table) -> bool {
        let is_on_disk =
            || table.watched_path().is_some_and(|path| self.view.snapshot.listing.store.on_disk(path).is_some());
        self.watches.files.as_ref().map_or_else(is_on_disk, Watch::is_trusted)
    }

    /// Whether loading again would give the same snapshot.
    pub fn is_unchanged(&self, writes: u64) -> bool {
        matches!(self.unchanged(writes), Unchanged { files: true, log: true })
    }

    /// Whether a watch shows that the table's files, or the log that lists them, have not changed.
    pub fn has_unchanged_files(&self) -> bool {
        !self.view.snapshot.listing.is_outdated() && self.watches.files.as_ref().is_some_and(Watch::is_quiet)
    }

    pub fn unchanged(&self, writes: u64) -> Unchanged {
        let Snapshot { log, head, .. } = self.view.snapshot.as_ref();
        let has_the_same_log = match &self.watches.log {
            Some(watch) => watch.is_quiet(),
            None if !head.listed.is_empty() => false,
            None if log.folder.is_local() => log.folder.has_no_log_on_disk(),
            None => self.writes == writes && self.log_listed_at.elapsed() < NO_LOG_TTL,
        };
        Unchanged { files: self.has_unchanged_files(), log: self.view.snapshot.is_fully_loaded() && has_the_same_log }
    }

    /// Starts the watches for a reload. A first load has none, so a process that runs one query does not pay for them.
    pub async fn next_watches(&self, unchanged: Unchanged, table: &dyn Table) -> Watches {
        let Snapshot { listing, log, head, .. } = self.view.snapshot.as_ref();
        let log_folder = (!head.listed.is_empty()).then(|| log.folder.log_folder());
        Watches {
            files: renew_watch(&self.watches.files, unchanged.files, &listing.store, table.watched_path()).await,
            log: renew_watch(&self.watches.log, unchanged.log, &log.folder.store, log_folder.as_ref()).await,
        }
    }
}

async fn renew_watch(earlier: &Option<Watch>, is_unchanged: bool, store: &Store, path: Option<&Path>) -> Option<Watch> {
    if is_unchanged {
        return earlier.clone();
    }
    let root = store.on_disk(path?)?;
    Some(Watch::start(root, earlier.as_ref()).await)
}

impl Cached for CachedSnapshot {
    const CACHE_KIND: CacheKind = CacheKind::Snapshots;

    fn bytes(&self) -> usize {
        self.view.bytes()
    }
}
