//! Gets each table its snapshot, and reuses it for as long as that is allowed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::TryFutureExt;

use super::{IndexRuntime, Snapshot};
use crate::cache::Cached;
use crate::config::IndexConfig;
use crate::error::{cause, failure};
use crate::store::{Commit, Head, IndexFolder, Log, LogListing};
use crate::table::{Listing, Location, Store, Table, WantedFiles};

/// How long "no index here" is remembered for a remote table.
const NO_INDEX_MEMORY: Duration = Duration::from_secs(30);

/// The last look at a table.
struct Seen {
    /// `None` if the table has no log.
    snapshot: Option<Arc<Snapshot>>,
    at: Instant,
    writes: u64,
    /// How long the lack of a log is believed.
    reusable_for: Duration,
}

impl Seen {
    fn is_fresh(&self, now: Instant, config: &IndexConfig) -> bool {
        let age = now.duration_since(self.at);
        match &self.snapshot {
            Some(snapshot) => age < config.max_staleness && !snapshot.listing.is_outdated(),
            None => age < self.reusable_for,
        }
    }
}

impl Cached for Seen {
    fn bytes(&self) -> usize {
        self.snapshot.as_ref().map_or(0, |snapshot| {
            let listing: usize =
                snapshot.listing.files.iter().map(|file| 400 + 2 * file.meta.location.as_ref().len()).sum();
            let manifests: usize =
                snapshot.indexes.iter().flat_map(|slot| &slot.manifest).map(|manifest| manifest.bytes()).sum();
            listing + manifests + snapshot.lineage.bytes()
        })
    }
}

/// A table's place and log.
struct Opened {
    location: Location,
    log: Log,
}

/// What a query needs to know of a table that has no log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WithNoLog {
    Nothing,
    Listing,
}

impl IndexRuntime {
    async fn open(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Opened> {
        let location = table.locate(session).await?;
        let cache = self.cache_for(&location.store, session)?;
        Ok(Opened { log: Log { folder: IndexFolder::of(table, &location, session)?, cache }, location })
    }

    pub(crate) async fn log(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Log> {
        Ok(self.open(table, session).await?.log)
    }

    /// The table as it is now, for a writer. The listing is taken after the head, so a file that
    /// the commit knows and the listing lacks is really gone.
    pub(crate) async fn current(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        loop {
            let Opened { location, log } = self.open(table, session).await?;
            let head = log.head().await?;
            if !head.listed.is_empty() {
                self.note_indexed(table.url(), session);
            }
            let location = match table.url().is_collection() {
                true => location,
                false => table.locate(session).await?,
            };
            let listing = Listing::read(table, &location, session).await?;
            let snapshot = Snapshot::assemble(log, head, Arc::new(listing), &table.columns(), session).await;
            // Files that seem to be missing were cleaned, if the log has moved on meanwhile.
            if !snapshot.seems_damaged() || snapshot.log.head().await?.commit.id == snapshot.head.commit.id {
                return Ok(Arc::new(snapshot));
            }
        }
    }

    /// The table, set against a commit that another process has read.
    pub(crate) async fn at_commit(
        &self,
        table: &Arc<dyn Table>,
        commit: Arc<Commit>,
        session: &dyn Session,
    ) -> Result<Arc<Snapshot>> {
        let Opened { location, log } = self.open(table, session).await?;
        let listing = Arc::new(Listing::read(table, &location, session).await?);
        Ok(Arc::new(Snapshot::assemble(log, Head::detached(commit), listing, &table.columns(), session).await))
    }

    /// The snapshot for a query, or `None` if the table has never been seen with a log.
    pub(crate) async fn if_indexed(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        self.look(table, WithNoLog::Nothing, session).await
    }

    /// The snapshot for a query. For a table with no log, it has only the listing.
    pub(crate) async fn for_query(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let snapshot = self.look(table, WithNoLog::Listing, session).await?;
        snapshot.ok_or_else(|| internal_datafusion_err!("{} was not listed", table.url()))
    }

    /// The last snapshot of a table, if a query would have to list the table again, and its log was sound.
    pub(crate) fn due_to_be_listed(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        let config = IndexConfig::of(session.config_options());
        let cache = self.snapshots_for(&Store::of(table.url(), session)?, session)?;
        let is_due = |seen: &Arc<Seen>| {
            seen.writes != self.writes.load(Ordering::SeqCst) || !seen.is_fresh(Instant::now(), config)
        };
        let seen = cache.get::<Seen>(&cache_key(table, config, session)).filter(is_due);
        Ok(seen.and_then(|seen| seen.snapshot.clone()).filter(|own| own.is_sound() && own.has_functions_of(session)))
    }

    async fn look(
        &self,
        table: &Arc<dyn Table>,
        with_no_log: WithNoLog,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        let store = Store::of(table.url(), session)?;
        // Every scan of a versioned table must read the same version, even with no index.
        let needs_listing = with_no_log == WithNoLog::Listing || table.versioned().is_some();
        let must_list = needs_listing || self.was_indexed(table, &store, session);
        if !must_list && IndexFolder::is_plainly_absent(table, &store, session) {
            return Ok(None);
        }
        let config = IndexConfig::of(session.config_options());
        let cache = self.snapshots_for(&store, session)?;
        let key = cache_key(table, config, session);
        let at = Instant::now();
        let writes = self.writes.load(Ordering::SeqCst);
        let fits_the_session = |seen: &Arc<Seen>| match &seen.snapshot {
            Some(snapshot) => snapshot.has_functions_of(session),
            None => !must_list,
        };
        let seen = cache.get::<Seen>(&key).filter(fits_the_session);
        if let Some(seen) = seen.as_ref().filter(|seen| seen.writes == writes && seen.is_fresh(at, config)) {
            return Ok(seen.snapshot.clone());
        }

        let Opened { location, log } = self.open(table, session).await?;
        let reusable_for = if log.folder.is_local() { Duration::ZERO } else { NO_INDEX_MEMORY };
        let expectation = match seen.as_ref().and_then(|seen| seen.snapshot.as_ref()) {
            Some(previous) => Expectation::Same(previous),
            None if must_list => Expectation::Log,
            None => Expectation::Nothing { round_trip: at.elapsed() },
        };
        let snapshot = read(table, &location, log, expectation, session).await?;
        if snapshot.is_some() && !needs_listing {
            self.note_indexed(table.url(), session);
        }
        if snapshot.is_some() || seen.is_some() || !reusable_for.is_zero() {
            cache.insert(&key, Seen { snapshot: snapshot.clone(), at, writes, reusable_for });
        }
        Ok(snapshot)
    }
}

impl Snapshot {
    /// Lists the log again.
    pub async fn has_the_newest_commit(&self) -> bool {
        self.log.list().await.is_ok_and(|commits| commits == self.head.listed)
    }

    /// Whether nothing failed that another try might mend.
    fn is_sound(&self) -> bool {
        self.head.problems.is_empty() && self.indexes.iter().all(|slot| slot.open.is_ok())
    }
}

/// What earlier looks at a table have shown.
#[derive(Clone, Copy)]
enum Expectation<'a> {
    Nothing { round_trip: Duration },
    Log,
    Same(&'a Arc<Snapshot>),
}

/// A plain web server answers a listing with 501, which its client retries for seconds.
async fn list_unless_slow(log: &Log, round_trip: Duration) -> Result<LogListing> {
    const PATIENCE: Duration = Duration::from_millis(50);
    let listed = tokio::time::timeout(PATIENCE + 3 * round_trip, log.list()).await;
    listed.unwrap_or_else(|_| Err(failure!(Retry, "the server gave no listing in time")))
}

async fn read(
    table: &Arc<dyn Table>,
    location: &Location,
    log: Log,
    expectation: Expectation<'_>,
    session: &dyn Session,
) -> Result<Option<Arc<Snapshot>>> {
    let previous = if let Expectation::Same(previous) = expectation { Some(previous) } else { None };
    let is_new = matches!(expectation, Expectation::Nothing { .. });
    // A table that had a log most likely still has one, so both listings go out together.
    let (commits, listing) = match expectation {
        Expectation::Same(previous) => {
            let files = previous.listing.read_again(WantedFiles::All, table, location, session);
            futures::join!(log.list(), files.map_ok(Some))
        }
        Expectation::Nothing { round_trip } if location.file.is_some() && log.folder.is_on_http() => {
            (list_unless_slow(&log, round_trip).await, Ok(None))
        }
        Expectation::Nothing { .. } | Expectation::Log => (log.list().await, Ok(None)),
    };
    let listing = listing?;
    if let (Some(previous), Ok(commits), Some(listing)) = (previous, &commits, &listing)
        && previous.head.listed == *commits
        && previous.listing.files == listing.files
        && !previous.listing.is_outdated()
        && previous.is_sound()
    {
        return Ok(Some(previous.clone()));
    }
    let head = match commits {
        Ok(commits) if commits.is_empty() && is_new => return Ok(None),
        Ok(commits) => log.head_of(commits).await,
        // One file can be read where nothing can be listed, as over HTTP. A folder cannot, and left
        // to DataFusion it would get a cached listing of any age.
        Err(error) if is_new && location.file.is_some() => {
            log::debug!("cannot look for indexes in {}: {}", log.folder, cause(&error));
            return Ok(None);
        }
        Err(error) => Err(error),
    };
    let head = head.unwrap_or_else(Head::unreadable);
    let listing = match listing {
        Some(listing) => listing,
        None => Listing::read(table, location, session).await?,
    };
    let snapshot = Snapshot::assemble(log, head, Arc::new(listing), &table.columns(), session).await;
    let known = previous.map(|previous| previous.warnings()).unwrap_or_default();
    for warning in snapshot.warnings().into_iter().filter(|warning| !known.contains(warning)) {
        log::warn!("{warning}");
    }
    Ok(Some(Arc::new(snapshot)))
}

/// Everything that decides which files a table has, and how their columns are typed.
fn cache_key(table: &Arc<dyn Table>, config: &IndexConfig, session: &dyn Session) -> String {
    let mut shape = DefaultHasher::new();
    table.columns().hash(&mut shape);
    table.hash_selection(session, &mut shape);
    table.trusts_page_index(session).hash(&mut shape);
    config.root.hash(&mut shape);
    format!("{} {:x}", table.url(), shape.finish())
}
