//! One look at a table's log and files, with as many of its requests side by side as can be.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::TryFutureExt;

use super::seen::Unchanged;
use super::snapshot::StoredCommit;
use super::{Snapshot, TableUsage};
use crate::error::{cause, failure};
use crate::store::{Head, Lineage, Log, LogListing, Manifest};
use crate::table::{Listing, Location, Table, WantedFiles};

pub(super) struct Look<'a> {
    pub table: &'a Arc<dyn Table>,
    pub location: Location,
    pub log: Log,
    pub usage: TableUsage,
    /// How long locating the table took.
    pub round_trip: Duration,
    pub session: &'a dyn Session,
}

impl Look<'_> {
    pub async fn first(self) -> Result<Arc<Snapshot>> {
        let stored = async { self.stored(self.commits(None).await).await };
        let (stored, listing) = futures::join!(stored, Listing::read(self.table, &self.location, self.session));
        Ok(self.snapshot(stored, Arc::new(listing?), None).await)
    }

    /// One file can be read where nothing can be listed, as over HTTP. Unless it is known to have a log, that is no fault.
    async fn commits(&self, previous: Option<&Snapshot>) -> Result<LogListing> {
        if self.location.file.is_none() || previous.is_some_and(|previous| !previous.head.listed.is_empty()) {
            return self.log.list().await;
        }
        let commits = match self.log.folder.is_on_http() {
            true => list_unless_slow(&self.log, self.round_trip).await,
            false => self.log.list().await,
        };
        Ok(commits.unwrap_or_else(|error| {
            log::debug!("cannot look for indexes in {}: {}", self.log.folder, cause(&error));
            LogListing::default()
        }))
    }

    /// Gives `previous` itself if nothing has changed.
    pub async fn again(self, previous: &Arc<Snapshot>, unchanged: Unchanged) -> Result<Arc<Snapshot>> {
        let commits =
            async { if unchanged.log { Ok(previous.head.listed.clone()) } else { self.commits(Some(previous)).await } };
        let listing = async {
            let read = || previous.listing.read_again(WantedFiles::All, self.table, &self.location, self.session);
            if unchanged.files { Ok(previous.listing.clone()) } else { read().map_ok(Arc::new).await }
        };
        let (commits, listing) = futures::join!(commits, listing);
        let listing = listing?;
        if commits.as_ref().is_ok_and(|commits| *commits == previous.head.listed)
            && previous.listing.files == listing.files
            && !previous.listing.is_outdated()
            && previous.is_sound()
        {
            return Ok(previous.clone());
        }
        let snapshot = self.snapshot(self.stored(commits).await, listing, Some(previous)).await;
        forget_superseded(previous, &snapshot);
        Ok(snapshot)
    }

    async fn stored(&self, commits: Result<LogListing>) -> StoredCommit {
        let head = async { self.log.head_of(commits?).await }.await;
        StoredCommit::read(self.log.clone(), head.unwrap_or_else(Head::unreadable)).await
    }

    async fn snapshot(
        &self,
        stored: StoredCommit,
        listing: Arc<Listing>,
        previous: Option<&Snapshot>,
    ) -> Arc<Snapshot> {
        let snapshot = stored.against(listing, self.usage.clone(), &self.table.columns(), self.session).await;
        self.usage.forget_dropped(&snapshot.head);
        let known = previous.map(Snapshot::warnings).unwrap_or_default();
        for warning in snapshot.warnings().into_iter().filter(|warning| !known.contains(warning)) {
            log::warn!("{warning}");
        }
        Arc::new(snapshot)
    }
}

/// A plain web server answers a listing with 501, which its client retries for seconds.
async fn list_unless_slow(log: &Log, round_trip: Duration) -> Result<LogListing> {
    const PATIENCE: Duration = Duration::from_millis(50);
    let listed = tokio::time::timeout(PATIENCE + 3 * round_trip, log.list()).await;
    listed.unwrap_or_else(|_| Err(failure!(Retry, "the server gave no listing in time")))
}

/// Left to the cache, a reader of a busy table would fill it with states that no query will ask for again.
fn forget_superseded(earlier: &Snapshot, later: &Snapshot) {
    let commit = &earlier.head.commit;
    if !later.is_sound() || commit.token == later.head.commit.token {
        return;
    }
    let cache = &earlier.log.cache;
    earlier.head.file_of(commit.id).into_iter().for_each(|file| earlier.log.forget(file));
    if let Some(lineage) = &commit.lineage {
        lineage.forget::<Lineage>(later.head.commit.lineage.as_ref(), cache);
    }
    for slot in &earlier.indexes {
        let (Some(record), Ok(index)) = (&slot.record, &slot.open) else {
            continue;
        };
        let successor = later.slot(&slot.name);
        record.manifest.forget::<Manifest>(successor.and_then(|own| Some(&own.record.as_ref()?.manifest)), cache);
        let segments = successor.into_iter().flat_map(|own| &own.manifest).flat_map(|manifest| &manifest.segments);
        let kept: HashSet<_> = segments.map(|segment| &segment.name).collect();
        for segment in index.manifest.segments.iter().filter(|segment| !kept.contains(&segment.name)) {
            index.segments.forget(segment);
        }
    }
}
