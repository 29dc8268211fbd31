//! The last look at a table, and whether it still stands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use object_store::path::Path;

use super::Snapshot;
use crate::cache::Cached;
use crate::config::IndexConfig;
use crate::table::{Store, Table, Watch};

pub(super) struct Seen {
    /// `None` if the table has no log.
    pub snapshot: Option<Arc<Snapshot>>,
    pub at: Instant,
    /// How many writes the runtime had made.
    pub writes: u64,
    /// How long the lack of a log is believed.
    pub reusable_for: Duration,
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
        let allowed = match &self.snapshot {
            Some(snapshot) if snapshot.listing.is_outdated() => Duration::ZERO,
            Some(_) => config.max_staleness,
            None => self.reusable_for,
        };
        self.writes == writes && !allowed.is_zero() && self.at.elapsed() < allowed
    }

    /// Whether a new look would find the same.
    pub fn is_unchanged(&self) -> bool {
        matches!(self.unchanged(), Unchanged { files: true, log: true })
    }

    pub fn unchanged(&self) -> Unchanged {
        let Some(snapshot) = &self.snapshot else {
            return Unchanged::default();
        };
        Unchanged {
            files: !snapshot.listing.is_outdated() && self.watches.files.as_ref().is_some_and(Watch::is_quiet),
            log: snapshot.is_sound() && self.watches.log.as_ref().is_some_and(Watch::is_quiet),
        }
    }

    /// The watches for the next look. A first look has none, so a process that runs one query pays for none.
    pub async fn next_watches(&self, unchanged: Unchanged, table: &dyn Table) -> Watches {
        let Some(Snapshot { listing, log, head, .. }) = self.snapshot.as_deref() else {
            return Watches::default();
        };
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
        self.snapshot.as_ref().map_or(0, |snapshot| {
            let listing: usize =
                snapshot.listing.files.iter().map(|file| FILE + 3 * file.meta.location.as_ref().len()).sum();
            let manifests: usize =
                snapshot.indexes.iter().flat_map(|slot| &slot.manifest).map(|manifest| manifest.bytes()).sum();
            listing + manifests + snapshot.lineage.bytes()
        })
    }
}
