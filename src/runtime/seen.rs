//! The last look at a table, and whether it still stands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use object_store::path::Path;

use super::Snapshot;
use crate::cache::Cached;
use crate::config::IndexConfig;
use crate::table::{Store, Table, Watch};

/// How long a remote table that had no log is not asked for one again. Meanwhile it is scanned.
const NO_LOG_MEMORY: Duration = Duration::from_secs(30);

pub(super) struct Seen {
    pub snapshot: Arc<Snapshot>,
    pub at: Instant,
    /// How many writes the runtime had made.
    pub writes: u64,
    /// When the log was last listed.
    pub log_listed_at: Instant,
    pub watches: Watches,
}

/// Each began before its folder was listed.
#[derive(Default)]
pub(super) struct Watches {
    files: Option<Watch>,
    log: Option<Watch>,
}

/// What is known to be as it was last listed.
#[derive(Clone, Copy, Default)]
pub(super) struct Unchanged {
    pub files: bool,
    pub log: bool,
}

impl Seen {
    /// Whether the settings let it stand, whatever has happened since.
    pub fn is_recent(&self, writes: u64, config: &IndexConfig) -> bool {
        self.writes == writes && !self.snapshot.listing.is_outdated() && self.at.elapsed() < config.max_staleness
    }

    /// False once a watch of its files has been refused, and for a store that has none.
    pub fn can_be_watched(&self, table: &dyn Table) -> bool {
        let is_on_disk =
            || table.listed_place().is_some_and(|place| self.snapshot.listing.store.on_disk(place).is_some());
        self.watches.files.as_ref().map_or_else(is_on_disk, Watch::is_trusted)
    }

    /// Whether a new look would find the same.
    pub fn is_unchanged(&self, writes: u64) -> bool {
        matches!(self.unchanged(writes), Unchanged { files: true, log: true })
    }

    pub fn unchanged(&self, writes: u64) -> Unchanged {
        let Snapshot { listing, log, head, .. } = self.snapshot.as_ref();
        let has_the_same_log = match &self.watches.log {
            Some(watch) => watch.is_quiet(),
            None if !head.listed.is_empty() => false,
            None if log.folder.is_local() => log.folder.plainly_has_no_log(),
            None => self.writes == writes && self.log_listed_at.elapsed() < NO_LOG_MEMORY,
        };
        Unchanged {
            files: !listing.is_outdated() && self.watches.files.as_ref().is_some_and(Watch::is_quiet),
            log: self.snapshot.is_sound() && has_the_same_log,
        }
    }

    /// The watches for the next look. A first look has none, so a process that runs one query pays for none.
    pub async fn next_watches(&self, unchanged: Unchanged, table: &dyn Table) -> Watches {
        let Snapshot { listing, log, head, .. } = self.snapshot.as_ref();
        let log_folder = (!head.listed.is_empty()).then(|| log.folder.log_folder());
        Watches {
            files: renewed(&self.watches.files, unchanged.files, &listing.store, table.listed_place()).await,
            log: renewed(&self.watches.log, unchanged.log, &log.folder.store, log_folder.as_ref()).await,
        }
    }
}

async fn renewed(earlier: &Option<Watch>, is_unchanged: bool, store: &Store, place: Option<&Path>) -> Option<Watch> {
    if is_unchanged {
        return earlier.clone();
    }
    OptionFuture::from(store.on_disk(place?).map(|root| Watch::start(root, earlier.as_ref()))).await
}

impl Cached for Seen {
    fn bytes(&self) -> usize {
        /// A file's place in the listing, the snapshot and the watch, without its three copies of the path.
        const FILE: usize = 600;
        let Snapshot { listing, indexes, lineage, .. } = self.snapshot.as_ref();
        let listing: usize = listing.files.iter().map(|file| FILE + 3 * file.meta.location.as_ref().len()).sum();
        let manifests: usize = indexes.iter().flat_map(|slot| &slot.manifest).map(|manifest| manifest.bytes()).sum();
        listing + manifests + lineage.bytes()
    }
}
