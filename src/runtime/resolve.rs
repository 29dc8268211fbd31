//! Resolving a table to its snapshot, which is reused for as long as it is fresh.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use super::cached_snapshot::{CachedSnapshot, Watches};
use super::index_runtime::IndexRuntime;
use super::loader::SnapshotLoader;
use super::memory_index;
use super::snapshot::{Snapshot, StoredCommit};
use super::table_memory::TableMemory;
use super::view::View;
use crate::cache::Name;
use crate::config::IndexConfig;
use crate::store::{Commit, Head, IndexFolder, Log};
use crate::table::{Listing, Location, Store, Table};
use crate::trace::{in_span, timed_span};

/// A table's most recently loaded snapshot.
pub(crate) struct LastSnapshot {
    pub snapshot: Arc<Snapshot>,
    /// Whether a query may use the snapshot without listing anything.
    pub is_fresh: bool,
}

impl IndexRuntime {
    async fn open(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<(Location, Log)> {
        let location = table.locate(session).await?;
        let cache = self.cache_for(&location.store, session)?;
        let folder = IndexFolder::of(table, &location, session)?;
        Ok((location, Log { folder, cache }))
    }

    pub(crate) async fn log(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Log> {
        self.open(table, session).await.map(|(_, log)| log)
    }

    /// Prefetches the newest commit of a remote folder into the cache. A failure is left for a query to report.
    pub(crate) fn read_ahead(&self, url: &ListingTableUrl, session: &dyn Session) -> impl Future<Output = ()> + use<> {
        let log = IndexFolder::of_folder(url, session)
            .filter(|folder| !folder.is_local())
            .and_then(|folder| Some(Log { cache: self.cache_for(&folder.store, session).ok()?, folder }));
        // The table may be remembered as having no log.
        if log.is_some() {
            self.note_write();
        }
        async {
            if let Some(log) = log
                && let Ok(head) = log.head().await
            {
                StoredCommit::read(log, head).await;
            }
        }
    }

    /// Loads a new snapshot, for a writer. The listing is taken after the head, so a file that the commit knows and
    /// the listing lacks is really gone.
    pub(crate) async fn current(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        loop {
            let (location, log) = self.open(table, session).await?;
            let head = log.head().await?;
            let location = match table.url().is_collection() {
                true => location,
                false => table.locate(session).await?,
            };
            let listing = Listing::read(table, &location, session).await?;
            let usage = self.usage_of(&log.folder);
            usage.forget_dropped(&head);
            let stored = StoredCommit::read(log, head).await;
            let snapshot = stored.into_snapshot(Arc::new(listing), usage, &table.columns(), session).await;
            // Files that seem to be missing were cleaned, if the log has moved on meanwhile.
            if !snapshot.seems_damaged() || snapshot.log.head().await?.commit.id == snapshot.head.commit.id {
                return Ok(Arc::new(snapshot));
            }
        }
    }

    /// Loads the table's snapshot at a commit that another process has read.
    pub(crate) async fn at_commit(
        &self,
        table: &Arc<dyn Table>,
        commit: Arc<Commit>,
        session: &dyn Session,
    ) -> Result<Arc<Snapshot>> {
        let (location, log) = self.open(table, session).await?;
        let listing = Arc::new(Listing::read(table, &location, session).await?);
        let usage = self.usage_of(&log.folder);
        let stored = StoredCommit::read(log, Head::detached(commit)).await;
        Ok(Arc::new(stored.into_snapshot(listing, usage, &table.columns(), session).await))
    }

    /// Returns the table's cached snapshot, if it loaded without problems. Nothing is listed.
    pub(crate) fn last_snapshot(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Option<LastSnapshot>> {
        let last = |cached: Arc<CachedSnapshot>| LastSnapshot {
            is_fresh: self.is_fresh(&cached, session)
                && cached.view.snapshot.check_unfinished(&cached.view.snapshot.listing).is_ok(),
            snapshot: cached.view.snapshot.clone(),
        };
        Ok(self.cached_valid_snapshot(table, session)?.map(last))
    }

    /// Returns the table's cached snapshot only if a query would have to list the table: it is older than
    /// `index.max_staleness`, and its files cannot be watched.
    pub(crate) fn last_snapshot_if_stale(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        let is_stale =
            |cached: &Arc<CachedSnapshot>| !self.is_recent(cached, session) && !cached.can_be_watched(table.as_ref());
        Ok(self.cached_valid_snapshot(table, session)?.filter(is_stale).map(|cached| cached.view.snapshot.clone()))
    }

    pub(super) fn cached_valid_snapshot(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<CachedSnapshot>>> {
        let cache = self.snapshot_cache_for(&Store::of(table.url(), session)?, session)?;
        let is_valid = |snapshot: &Arc<Snapshot>| snapshot.is_fully_loaded() && snapshot.has_functions_of(session);
        Ok(cache.get::<CachedSnapshot>(cache_key(table, session)).filter(|cached| is_valid(&cached.view.snapshot)))
    }

    pub(super) fn is_recent(&self, cached: &CachedSnapshot, session: &dyn Session) -> bool {
        cached.is_recent(self.writes.load(Ordering::SeqCst), IndexConfig::of(session.config_options()))
    }

    fn is_fresh(&self, cached: &CachedSnapshot, session: &dyn Session) -> bool {
        self.is_recent(cached, session) || cached.is_unchanged(self.writes.load(Ordering::SeqCst))
    }

    /// Returns the snapshot for a query. For a table with no log, it has only the listing.
    pub(crate) async fn snapshot_for_query(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Arc<Snapshot>> {
        let snapshot = self.fresh_view(table, session).await?.view.snapshot.clone();
        snapshot.check_unfinished(&snapshot.listing)?;
        Ok(snapshot)
    }

    /// As [`Self::snapshot_for_query`], without the entries in memory. It is the same object until the table changes.
    pub(crate) async fn stored_snapshot(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        Ok(self.fresh_view(table, session).await?.view.stored.clone())
    }

    async fn fresh_view(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<CachedSnapshot>> {
        let cache = self.snapshot_cache_for(&Store::of(table.url(), session)?, session)?;
        let key = cache_key(table, session);
        let loaded_at = Instant::now();
        let writes = self.writes.load(Ordering::SeqCst);
        let cached = cache.get::<CachedSnapshot>(key).filter(|cached| cached.view.snapshot.has_functions_of(session));
        if let Some(cached) = cached.as_ref().filter(|cached| self.is_fresh(cached, session)) {
            return Ok(cached.clone());
        }

        // Watches start before the table is located, since for a single file that is its listing.
        let unchanged = cached.as_ref().map(|cached| cached.unchanged(writes)).unwrap_or_default();
        let mut watches = match &cached {
            Some(cached) => cached.next_watches(unchanged, table.as_ref()).await,
            None => Watches::default(),
        };
        let (location, log) = self.open(table, session).await?;
        let usage = self.usage_of(&log.folder);
        let loader = SnapshotLoader { table, location, log, usage, round_trip: loaded_at.elapsed(), session };
        let load = async {
            match &cached {
                Some(cached) => Box::pin(loader.reload(&cached.view.stored, unchanged)).await,
                None => Box::pin(loader.load()).await,
            }
        };
        let stored = in_span(timed_span!("listing", table = %table.url()), pin!(load)).await?;
        self.has_seen_an_index.fetch_or(!stored.indexes.is_empty(), Ordering::Relaxed);
        // Another registration of the table may share this snapshot, and must list it to learn of the columns.
        watches.files.take_if(|_| table.has_new_columns());
        let log_listed_at = cached.as_ref().filter(|_| unchanged.log).map_or(loaded_at, |cached| cached.log_listed_at);
        // A build may have added entries while the table was listed.
        let latest = cache.get::<CachedSnapshot>(key).filter(|cached| cached.view.snapshot.has_functions_of(session));
        let view = match latest.or(cached) {
            Some(cached) if Arc::ptr_eq(&cached.view.stored, &stored) => cached.view.clone(),
            cached => View::new(stored, cached.as_ref().map(|cached| &cached.view), session),
        };
        Ok(cache.insert(key, CachedSnapshot { view, loaded_at, writes, log_listed_at, watches }))
    }

    /// The in-memory entries that `session` has for `table`. `None` until a query has read it.
    pub(crate) fn memory_of(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Option<TableMemory> {
        let view = &self.cached_valid_snapshot(table, session).ok()??.view;
        let cache = self.snapshot_cache_for(&Store::of(table.url(), session).ok()?, session).ok()?;
        TableMemory::of(view, cache, cache_key(table, session))
    }

    /// Drops the table's cached snapshot, and with it the in-memory entries.
    pub(crate) fn forget_snapshot(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<()> {
        let cache = self.snapshot_cache_for(&Store::of(table.url(), session)?, session)?;
        cache.remove::<CachedSnapshot>(cache_key(table, session));
        Ok(())
    }
}

/// Hashes everything that decides which files a table has, and how their columns are typed.
fn cache_key<'a>(table: &'a Arc<dyn Table>, session: &dyn Session) -> Name<'a> {
    let mut hasher = DefaultHasher::new();
    table.hash_selection(session, &mut hasher);
    table.trusts_page_index(session).hash(&mut hasher);
    IndexConfig::of(session.config_options()).root.hash(&mut hasher);
    memory_index::is_enabled(session).hash(&mut hasher);
    Name { of: table.url().as_str(), part: hasher.finish() }
}
