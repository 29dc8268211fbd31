//! Loading a table's snapshot from its log and its files, with as many requests in parallel as possible.

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::error::Result;

use super::cached_snapshot::Unchanged;
use super::snapshot::{Snapshot, StoredCommit};
use super::usage::TableUsage;
use crate::error::{cause, failure};
use crate::store::{Head, Lineage, Log, LogListing, Manifest};
use crate::table::{Listing, Location, Table, WantedFiles};

pub(super) struct SnapshotLoader<'a> {
    pub table: &'a Arc<dyn Table>,
    pub location: Location,
    pub log: Log,
    pub usage: TableUsage,
    /// How long locating the table took.
    pub round_trip: Duration,
    pub session: &'a dyn Session,
}

impl SnapshotLoader<'_> {
    pub async fn load(self) -> Result<Arc<Snapshot>> {
        let stored = async { self.read_head(self.list_commits(None).await).await };
        let (stored, listing) = futures::join!(stored, Listing::read(self.table, &self.location, self.session));
        Ok(self.build_snapshot(stored, Arc::new(listing?), None).await)
    }

    /// Lists the log. A single file can be readable where nothing can be listed, as over HTTP, so for such a table a
    /// failure means no indexes, unless it is known to have a log.
    async fn list_commits(&self, previous: Option<&Snapshot>) -> Result<LogListing> {
        if self.location.file.is_none() || previous.is_some_and(|previous| !previous.head.listed.is_empty()) {
            return self.log.list().await;
        }
        let commits = match self.log.folder.is_on_http() {
            true => list_with_timeout(&self.log, self.round_trip).await,
            false => self.log.list().await,
        };
        Ok(commits.unwrap_or_else(|error| {
            log::debug!("cannot look for indexes in {}: {}", self.log.folder, cause(&error));
            LogListing::default()
        }))
    }

    /// Lists whatever is not known to be `unchanged`. Returns `previous` itself if nothing has changed.
    pub async fn reload(self, previous: &Arc<Snapshot>, unchanged: Unchanged) -> Result<Arc<Snapshot>> {
        let commits = async {
            if unchanged.log { Ok(previous.head.listed.clone()) } else { self.list_commits(Some(previous)).await }
        };
        let listing = async {
            let read = || previous.listing.read_again(WantedFiles::All, self.table, &self.location, self.session);
            if unchanged.files { Ok(previous.listing.clone()) } else { read().await.map(Arc::new) }
        };
        let (commits, listing) = futures::join!(commits, listing);
        let listing = listing?;
        if commits.as_ref().is_ok_and(|commits| *commits == previous.head.listed)
            && previous.listing.files == listing.files
            && !previous.listing.is_outdated()
            && previous.is_fully_loaded()
        {
            return Ok(previous.clone());
        }
        let snapshot = self.build_snapshot(self.read_head(commits).await, listing, Some(previous)).await;
        evict_superseded(previous, &snapshot);
        Ok(snapshot)
    }

    async fn read_head(&self, commits: Result<LogListing>) -> StoredCommit {
        let head = async { self.log.head_of(commits?).await }.await;
        StoredCommit::read(self.log.clone(), head.unwrap_or_else(Head::unreadable)).await
    }

    async fn build_snapshot(
        &self,
        stored: StoredCommit,
        listing: Arc<Listing>,
        previous: Option<&Snapshot>,
    ) -> Arc<Snapshot> {
        let snapshot = stored.into_snapshot(listing, self.usage.clone(), &self.table.columns(), self.session).await;
        self.usage.forget_dropped(&snapshot.head);
        let known = previous.map(Snapshot::warnings).unwrap_or_default();
        for warning in snapshot.warnings().into_iter().filter(|warning| !known.contains(warning)) {
            log::warn!("{warning}");
        }
        Arc::new(snapshot)
    }
}

/// A plain web server answers a listing with 501, which its client retries for seconds.
async fn list_with_timeout(log: &Log, round_trip: Duration) -> Result<LogListing> {
    const MIN_TIMEOUT: Duration = Duration::from_millis(50);
    let listed = tokio::time::timeout(MIN_TIMEOUT + 3 * round_trip, log.list()).await;
    listed.unwrap_or_else(|_| Err(failure!(Retry, "the server gave no listing in time")))
}

/// Evicts the documents that only `earlier` used. Otherwise a reader of a busy table would fill the cache with old states.
fn evict_superseded(earlier: &Snapshot, later: &Snapshot) {
    let commit = &earlier.head.commit;
    if !later.is_fully_loaded() || commit.token == later.head.commit.token {
        return;
    }
    let cache = &earlier.log.cache;
    earlier.head.file_of(commit.id).into_iter().for_each(|file| earlier.log.forget(file));
    if let Some(lineage) = &commit.lineage {
        lineage.forget::<Lineage>(later.head.commit.lineage.as_ref(), cache);
    }
    for slot in &earlier.indexes {
        let Some(record) = &slot.record else {
            continue;
        };
        let successor = later.slot(&slot.name);
        record.manifest.forget::<Manifest>(successor.and_then(|slot| Some(&slot.record.as_ref()?.manifest)), cache);
    }
}
