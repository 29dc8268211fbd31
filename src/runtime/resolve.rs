//! Gets each table its snapshot, and reuses it for as long as that is allowed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use super::look::Look;
use super::seen::{Seen, Watches};
use super::snapshot::StoredCommit;
use super::{IndexRuntime, Snapshot};
use crate::config::IndexConfig;
use crate::store::{Commit, Head, IndexFolder, Log};
use crate::table::{Listing, Location, Store, Table};

/// How long "no index here" is remembered for a remote table.
const NO_INDEX_MEMORY: Duration = Duration::from_secs(30);

/// What the last look at a table found.
pub(crate) struct LastSnapshot {
    pub snapshot: Arc<Snapshot>,
    /// Whether a query may use it with no new look.
    pub stands: bool,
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

    /// Brings the newest commit of a remote folder into the cache. A failure is left for a query to meet.
    pub(crate) fn read_ahead(&self, url: &ListingTableUrl, session: &dyn Session) -> impl Future<Output = ()> + use<> {
        let log = IndexFolder::of_folder(url, session)
            .filter(|folder| !folder.is_local())
            .and_then(|folder| Some(Log { cache: self.cache_for(&folder.store, session).ok()?, folder }));
        async {
            if let Some(log) = log
                && let Ok(head) = log.head().await
            {
                StoredCommit::read(log, head).await;
            }
        }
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
            let usage = self.usage_of(&log.folder);
            usage.forget_dropped(&head);
            let snapshot = Snapshot::assemble(log, head, Arc::new(listing), usage, &table.columns(), session).await;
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
        let usage = self.usage_of(&log.folder);
        Ok(Arc::new(Snapshot::assemble(log, Head::detached(commit), listing, usage, &table.columns(), session).await))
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

    /// The last snapshot of a table, if its log was sound. Nothing is listed.
    pub(crate) fn last_snapshot(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Option<LastSnapshot>> {
        let last = |seen: Arc<Seen>| {
            Some(LastSnapshot {
                stands: self.is_recent(&seen, session) || seen.is_unchanged(),
                snapshot: seen.snapshot.clone()?,
            })
        };
        Ok(self.sound_look(table, session)?.and_then(last))
    }

    /// The same, unless `index.max_staleness` lets a query use it as it is.
    pub(crate) fn due_to_be_listed(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        let seen = self.sound_look(table, session)?.filter(|seen| !self.is_recent(seen, session));
        Ok(seen.and_then(|seen| seen.snapshot.clone()))
    }

    fn sound_look(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Option<Arc<Seen>>> {
        let cache = self.snapshots_for(&Store::of(table.url(), session)?, session)?;
        let is_sound = |own: &Arc<Snapshot>| own.is_sound() && own.has_functions_of(session);
        Ok(cache.get::<Seen>(&cache_key(table, session)).filter(|seen| seen.snapshot.as_ref().is_some_and(is_sound)))
    }

    fn is_recent(&self, seen: &Seen, session: &dyn Session) -> bool {
        seen.is_recent(self.writes.load(Ordering::SeqCst), IndexConfig::of(session.config_options()))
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
        let cache = self.snapshots_for(&store, session)?;
        let key = cache_key(table, session);
        let at = Instant::now();
        let writes = self.writes.load(Ordering::SeqCst);
        let fits_the_session = |seen: &Arc<Seen>| match &seen.snapshot {
            Some(snapshot) => snapshot.has_functions_of(session),
            None => !must_list,
        };
        let seen = cache.get::<Seen>(&key).filter(fits_the_session);
        if let Some(seen) = seen.as_ref().filter(|seen| self.is_recent(seen, session) || seen.is_unchanged()) {
            return Ok(seen.snapshot.clone());
        }

        // Before the table is located, since that is the listing of a single file.
        let unchanged = seen.as_ref().map(|seen| seen.unchanged()).unwrap_or_default();
        let watches = match &seen {
            Some(seen) => seen.next_watches(unchanged, table.as_ref()).await,
            None => Watches::default(),
        };
        let Opened { location, log } = self.open(table, session).await?;
        let reusable_for = if log.folder.is_local() { Duration::ZERO } else { NO_INDEX_MEMORY };
        let look = Look { table, location, usage: self.usage_of(&log.folder), log, session };
        let snapshot = match seen.as_ref().and_then(|seen| seen.snapshot.as_ref()) {
            Some(previous) => Some(look.again(previous, unchanged).await?),
            None if must_list => Some(look.whole().await?),
            None => look.first(at.elapsed()).await?,
        };
        if snapshot.is_some() && !needs_listing {
            self.note_indexed(table.url(), session);
        }
        if snapshot.is_some() || seen.is_some() || !reusable_for.is_zero() {
            cache.insert(&key, Seen { snapshot: snapshot.clone(), at, writes, reusable_for, watches });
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
    pub(super) fn is_sound(&self) -> bool {
        self.head.problems.is_empty() && self.indexes.iter().all(|slot| slot.open.is_ok())
    }
}

/// Everything that decides which files a table has, and how their columns are typed.
fn cache_key(table: &Arc<dyn Table>, session: &dyn Session) -> String {
    let mut shape = DefaultHasher::new();
    table.columns().hash(&mut shape);
    table.hash_selection(session, &mut shape);
    table.trusts_page_index(session).hash(&mut shape);
    IndexConfig::of(session.config_options()).root.hash(&mut shape);
    format!("{} {:x}", table.url(), shape.finish())
}
