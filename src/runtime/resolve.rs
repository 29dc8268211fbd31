//! Gets each table its snapshot, and reuses it for as long as that is allowed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use super::look::Look;
use super::seen::{Seen, Watches};
use super::snapshot::StoredCommit;
use super::{IndexRuntime, Snapshot};
use crate::config::IndexConfig;
use crate::store::{Commit, Head, IndexFolder, Log};
use crate::table::{Listing, Location, Store, Table};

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

    /// The table as it is now, for a writer. The listing is taken after the head, so a file that
    /// the commit knows and the listing lacks is really gone.
    pub(crate) async fn current(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        loop {
            let Opened { location, log } = self.open(table, session).await?;
            let head = log.head().await?;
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

    /// The last snapshot of a table, if its log was sound. Nothing is listed.
    pub(crate) fn last_snapshot(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Option<LastSnapshot>> {
        let last =
            |seen: Arc<Seen>| LastSnapshot { stands: self.stands(&seen, session), snapshot: seen.snapshot.clone() };
        Ok(self.sound_look(table, session)?.map(last))
    }

    /// The same, if a query would have to list the table: `index.max_staleness` does not allow it, and no watch can vouch for it.
    pub(crate) fn due_to_be_listed(
        &self,
        table: &Arc<dyn Table>,
        session: &dyn Session,
    ) -> Result<Option<Arc<Snapshot>>> {
        let is_due = |seen: &Arc<Seen>| !self.is_recent(seen, session) && !seen.can_be_watched(table.as_ref());
        Ok(self.sound_look(table, session)?.filter(is_due).map(|seen| seen.snapshot.clone()))
    }

    fn sound_look(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Option<Arc<Seen>>> {
        let cache = self.snapshots_for(&Store::of(table.url(), session)?, session)?;
        let is_sound = |own: &Arc<Snapshot>| own.is_sound() && own.has_functions_of(session);
        Ok(cache.get::<Seen>(&cache_key(table, session)).filter(|seen| is_sound(&seen.snapshot)))
    }

    fn is_recent(&self, seen: &Seen, session: &dyn Session) -> bool {
        seen.is_recent(self.writes.load(Ordering::SeqCst), IndexConfig::of(session.config_options()))
    }

    fn stands(&self, seen: &Seen, session: &dyn Session) -> bool {
        self.is_recent(seen, session) || seen.is_unchanged(self.writes.load(Ordering::SeqCst))
    }

    /// The snapshot for a query. For a table with no log, it has only the listing.
    pub(crate) async fn for_query(&self, table: &Arc<dyn Table>, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let cache = self.snapshots_for(&Store::of(table.url(), session)?, session)?;
        let key = cache_key(table, session);
        let at = Instant::now();
        let writes = self.writes.load(Ordering::SeqCst);
        let seen = cache.get::<Seen>(&key).filter(|seen| seen.snapshot.has_functions_of(session));
        if let Some(seen) = seen.as_ref().filter(|seen| self.stands(seen, session)) {
            return Ok(seen.snapshot.clone());
        }

        // Before the table is located, since that is the listing of a single file.
        let unchanged = seen.as_ref().map(|seen| seen.unchanged(writes)).unwrap_or_default();
        let watches = match &seen {
            Some(seen) => seen.next_watches(unchanged, table.as_ref()).await,
            None => Watches::default(),
        };
        let Opened { location, log } = self.open(table, session).await?;
        let look = Look { table, location, usage: self.usage_of(&log.folder), log, round_trip: at.elapsed(), session };
        let snapshot = match &seen {
            Some(seen) => Box::pin(look.again(&seen.snapshot, unchanged)).await?,
            None => Box::pin(look.first()).await?,
        };
        let log_listed_at = seen.filter(|_| unchanged.log).map_or(at, |seen| seen.log_listed_at);
        cache.insert(&key, Seen { snapshot: snapshot.clone(), at, writes, log_listed_at, watches });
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
        self.head.problems.is_empty()
            && self.lineage_problem.is_none()
            && self.indexes.iter().all(|slot| slot.open.is_ok())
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
