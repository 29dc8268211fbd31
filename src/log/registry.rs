//! Gets each table its snapshot, and reuses it for as long as that is allowed.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::TableScopedPath;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::store::Listed;
use super::{Commit, Head, Log, Snapshot};
use crate::cache::{Cache, Cached};
use crate::config::IndexConfig;
use crate::error::{cause, failure};
use crate::folder::{IndexFolder, Writers};
use crate::source::{INDEX_FOLDER, Listing, Location, ParquetTable};

/// How long "no index here" is remembered for a remote table.
const NO_INDEX_MEMORY: Duration = Duration::from_secs(30);

/// What a session and its clones share.
#[derive(Debug)]
pub(crate) struct Registry {
    cache: Arc<Cache>,
    /// Counts our own writes, each of which ends the reuse of all that was seen before it.
    writes: AtomicU64,
    /// The URL of each table that has been seen with an index folder. Should that go, the table is
    /// still listed afresh: DataFusion's cached listing may be older than any that a query has used.
    once_indexed: Mutex<HashSet<String>>,
    pub writers: Writers,
}

struct Seen {
    /// `None` if the table has no log.
    snapshot: Option<Arc<Snapshot>>,
    at: Instant,
    writes: u64,
    reusable_for: Duration,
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

impl Registry {
    pub fn new() -> Self {
        Self {
            cache: Arc::new(Cache::new(IndexConfig::default().cache_size)),
            writes: AtomicU64::new(0),
            once_indexed: Mutex::default(),
            writers: Writers::default(),
        }
    }

    pub fn note_indexed(&self, url: &ListingTableUrl) {
        self.once_indexed.lock().insert(url.to_string());
    }

    fn was_indexed(&self, url: &ListingTableUrl, session: &dyn Session) -> bool {
        self.once_indexed.lock().contains(url.as_str()) || is_cached_with_index_files(url, session)
    }

    pub fn note_write(&self) {
        self.writes.fetch_add(1, Ordering::SeqCst);
    }

    async fn open_log(&self, table: &ParquetTable, session: &dyn Session) -> Result<(Location, Log)> {
        self.cache.resize(IndexConfig::of(session.config_options()).cache_size);
        let location = table.locate(session).await?;
        let log = Log { folder: IndexFolder::of(table, &location, session)?, cache: self.cache.clone() };
        Ok((location, log))
    }

    pub async fn log(&self, table: &ParquetTable, session: &dyn Session) -> Result<Log> {
        Ok(self.open_log(table, session).await?.1)
    }

    /// The table as it is now, for a writer. The listing is taken after the head, so a file that
    /// the commit knows and the listing lacks is really gone.
    pub async fn current(&self, table: &ParquetTable, session: &dyn Session) -> Result<Arc<Snapshot>> {
        loop {
            let (location, log) = self.open_log(table, session).await?;
            let head = log.head().await?;
            if !head.listed.is_empty() {
                self.note_indexed(table.url());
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

    /// The snapshot of a commit and files that another process has read and listed.
    pub async fn given(
        &self,
        table: &ParquetTable,
        commit: Arc<Commit>,
        files: Vec<ObjectMeta>,
        session: &dyn Session,
    ) -> Result<Arc<Snapshot>> {
        let (location, log) = self.open_log(table, session).await?;
        let listing = Arc::new(Listing::of(files, table, &location, session)?);
        Ok(Arc::new(Snapshot::assemble(log, Head::given(commit), listing, &table.columns(), session).await))
    }

    /// The snapshot for a query, or `None` if the table has never been seen with a log.
    pub async fn for_query(&self, table: &ParquetTable, session: &dyn Session) -> Result<Option<Arc<Snapshot>>> {
        let was_indexed = self.was_indexed(table.url(), session);
        if !was_indexed && IndexFolder::is_plainly_absent(table, session)? {
            return Ok(None);
        }
        let config = IndexConfig::of(session.config_options());
        self.cache.resize(config.cache_size);
        let key = cache_key(table, config, session)?;
        let (at, writes) = (Instant::now(), self.writes.load(Ordering::SeqCst));
        let seen = self.cache.get::<Seen>(&key);
        let seen = seen.filter(|seen| seen.snapshot.as_ref().map_or(!was_indexed, |own| own.has_functions_of(session)));
        let previous = seen.as_ref().and_then(|seen| seen.snapshot.as_ref());
        if let Some(seen) = &seen {
            let limit = if previous.is_some() { config.max_staleness } else { seen.reusable_for };
            if seen.writes == writes
                && at.duration_since(seen.at) < limit
                && previous.is_none_or(|snapshot| !snapshot.listing.is_outdated())
            {
                return Ok(seen.snapshot.clone());
            }
        }

        let (location, log) = self.open_log(table, session).await?;
        let reusable_for = if log.folder.is_local() { Duration::ZERO } else { NO_INDEX_MEMORY };
        let expectation = match previous {
            Some(previous) => Expectation::Same(previous),
            None if was_indexed => Expectation::Log,
            None => Expectation::Nothing { round_trip: at.elapsed() },
        };
        let snapshot = read(table, &location, log, expectation, session).await?;
        if snapshot.is_some() {
            self.note_indexed(table.url());
        }
        if snapshot.is_some() || seen.is_some() || !reusable_for.is_zero() {
            let snapshot = snapshot.clone();
            self.cache.insert(&key, Seen { snapshot, at, writes, reusable_for });
        }
        Ok(snapshot)
    }
}

/// Whether DataFusion saw an index folder when it listed the table, as for `register_parquet`.
fn is_cached_with_index_files(url: &ListingTableUrl, session: &dyn Session) -> bool {
    let key = TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() };
    let cached = session.runtime_env().cache_manager.get_list_files_cache().and_then(|cache| cache.get(&key));
    let is_ours = |file: &ObjectMeta| {
        file.location
            .as_ref()
            .get(url.prefix().as_ref().len()..)
            .is_some_and(|own| own.trim_start_matches('/').starts_with(INDEX_FOLDER))
    };
    cached.is_some_and(|files| files.iter().any(is_ours))
}

/// What earlier looks at a table have shown.
#[derive(Clone, Copy)]
enum Expectation<'a> {
    Nothing { round_trip: Duration },
    Log,
    Same(&'a Arc<Snapshot>),
}

/// A plain web server answers a listing with 501, which its client retries for seconds.
async fn list_unless_slow(log: &Log, round_trip: Duration) -> Result<Listed> {
    const PATIENCE: Duration = Duration::from_millis(50);
    let listed = tokio::time::timeout(PATIENCE + 3 * round_trip, log.list()).await;
    listed.unwrap_or_else(|_| Err(failure!(Retry, "the server gave no listing in time")))
}

async fn read(
    table: &ParquetTable,
    location: &Location,
    log: Log,
    expectation: Expectation<'_>,
    session: &dyn Session,
) -> Result<Option<Arc<Snapshot>>> {
    let previous = if let Expectation::Same(previous) = expectation { Some(previous) } else { None };
    let is_new = matches!(expectation, Expectation::Nothing { .. });
    // A table that had a log most likely still has one, so both listings go out together.
    let list_files = || Listing::read(table, location, session);
    let (entries, listing) = match expectation {
        Expectation::Same(_) => futures::join!(log.list(), async { list_files().await.map(Some) }),
        Expectation::Nothing { round_trip } if location.file.is_some() && log.folder.is_on_http() => {
            (list_unless_slow(&log, round_trip).await, Ok(None))
        }
        Expectation::Nothing { .. } | Expectation::Log => (log.list().await, Ok(None)),
    };
    let listing = listing?;
    if let (Some(previous), Ok(entries), Some(listing)) = (previous, &entries, &listing)
        && previous.head.listed == *entries
        && previous.listing.files == listing.files
        && !previous.listing.is_outdated()
        && previous.head.problems.is_empty()
        && previous.indexes.iter().all(|slot| slot.open.is_ok())
    {
        return Ok(Some(previous.clone()));
    }
    let head = match entries {
        Ok(entries) if entries.is_empty() && is_new => return Ok(None),
        Ok(entries) => log.head_of(entries).await,
        // One file can be read where nothing can be listed, as over HTTP. A folder cannot, and left
        // to DataFusion it would get a cached listing of any age.
        Err(error) if is_new && location.file.is_some() => {
            log::debug!("cannot look for indexes in {}: {}", log.folder, cause(&error));
            return Ok(None);
        }
        Err(error) => Err(error),
    };
    let head = head.unwrap_or_else(|error| Head::unreadable(&error));
    let listing = match listing {
        Some(listing) => listing,
        None => list_files().await?,
    };
    let snapshot = Snapshot::assemble(log, head, Arc::new(listing), &table.columns(), session).await;
    let known = previous.map(|previous| previous.warnings()).unwrap_or_default();
    for warning in snapshot.warnings().into_iter().filter(|warning| !known.contains(warning)) {
        log::warn!("{warning}");
    }
    Ok(Some(Arc::new(snapshot)))
}

/// Everything that decides which files a table has, and how their columns are typed.
fn cache_key(table: &ParquetTable, config: &IndexConfig, session: &dyn Session) -> Result<String> {
    let mut shape = DefaultHasher::new();
    table.columns().hash(&mut shape);
    table.url().get_glob().hash(&mut shape);
    table.listing().options().file_extension.hash(&mut shape);
    session.config_options().execution.listing_table_ignore_subdirectory.hash(&mut shape);
    config.root.hash(&mut shape);
    table.glob_table().is_some().hash(&mut shape);
    table.trusts_page_index(session).hash(&mut shape);
    Arc::as_ptr(&session.runtime_env().object_store(table.url())?).cast::<()>().hash(&mut shape);
    Ok(format!("{} {:x}", table.url(), shape.finish()))
}
