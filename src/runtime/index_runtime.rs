//! The state that sessions can share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use datafusion::catalog::Session;
use datafusion::error::Result;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::table_key::TableKey;
use super::usage::{AllUsage, TableUsage};
use super::workload::Workload;
use crate::cache::{Cache, CacheUsage, Scope, SharedCache, StoreId};
use crate::config::IndexConfig;
use crate::store::{IndexFolder, IndexRoot, Writers};
use crate::table::{Store, Table};

/// The cache of listings, logs, footers and hot blocks, the tables that are open in it, their indexes' usage
/// counts, and for each session the queries that `SUGGEST INDEXES` analyzes.
///
/// Each session gets its own, bounded by `index.cache_size`, unless its config holds one. Give the same
/// one to many sessions, and they share one cache under one bound.
///
/// A value is only ever given to a session that has the very object stores that it was read through. So
/// sessions with other stores or credentials see nothing of each other's, even at the same URL. Those
/// that should share must share their stores, as through one `RuntimeEnv`, or be named to
/// [`share_cache`](Self::share_cache). All share the local disk.
///
/// The [front page](crate#serve-many-sessions-from-one-cache) has an example.
#[derive(Debug)]
pub struct IndexRuntime {
    cache: SharedCache,
    /// Whether the cache ignores `index.cache_size`.
    has_fixed_bound: bool,
    /// Counts this runtime's own writes. Each one makes all earlier snapshots stale.
    pub(super) writes: AtomicU64,
    plan_cache_hits: AtomicU64,
    pub(super) has_seen_an_index: AtomicBool,
    /// The store behind each wrapper that shares its cache.
    wrapped: Mutex<HashMap<StoreId, StoreId>>,
    usage: AllUsage,
    pub(crate) workload: Workload,
    pub(crate) writers: Writers,
    /// Held while files are indexed in memory, so that this takes at most one core.
    pub(crate) memory_builder: Arc<Semaphore>,
}

impl IndexRuntime {
    /// A runtime whose cache takes at most `cache_size` bytes, whatever its sessions' `index.cache_size`.
    pub fn new(cache_size: u64) -> Self {
        Self {
            cache: SharedCache::new(cache_size),
            has_fixed_bound: true,
            writes: AtomicU64::new(0),
            plan_cache_hits: AtomicU64::new(0),
            has_seen_an_index: AtomicBool::new(false),
            wrapped: Mutex::default(),
            usage: AllUsage::default(),
            workload: Workload::default(),
            writers: Writers::default(),
            memory_builder: Arc::new(Semaphore::new(1)),
        }
    }

    /// About how many bytes the cache holds.
    pub fn cached_bytes(&self) -> u64 {
        self.cache.bytes()
    }

    pub(crate) fn cache_usage(&self) -> Vec<CacheUsage> {
        self.cache.usage()
    }

    /// How many queries have run a cached plan, and so needed no planning.
    pub fn shortcuts_taken(&self) -> u64 {
        self.plan_cache_hits.load(Ordering::Relaxed)
    }

    /// Gives `wrapper` and `store` one cache. Whatever a session still reads goes through its own store.
    ///
    /// This is for a wrapper that only watches, as one that profiles or traces does. One that hides or
    /// refuses files must not be named here, since it would be given what `store` has read.
    pub fn share_cache(&self, wrapper: &Arc<dyn ObjectStore>, store: &Arc<dyn ObjectStore>) {
        let origin = self.unwrapped_store(Store::id_of(store));
        let mut wrapped = self.wrapped.lock();
        if wrapped.insert(Store::id_of(wrapper), origin).is_none() {
            wrapped.retain(|wrapper, _| !wrapper.is_dropped());
        }
    }

    fn unwrapped_store(&self, store: StoreId) -> StoreId {
        self.wrapped.lock().get(&store).cloned().unwrap_or(store)
    }

    /// The default runtime, whose cache follows `index.cache_size`.
    pub(crate) fn sized_by_config() -> Arc<Self> {
        let mut runtime = Self::new(IndexConfig::default().cache_size);
        runtime.has_fixed_bound = false;
        Arc::new(runtime)
    }

    /// The runtime in `session`'s config, or else this one.
    pub(crate) fn for_session(self: &Arc<Self>, session: &dyn Session) -> Arc<Self> {
        session.config().get_extension().unwrap_or_else(|| self.clone())
    }

    /// Whether any table that a query has read had an index. Until then, the plan cache need not look at queries.
    pub(crate) fn has_seen_an_index(&self) -> bool {
        self.has_seen_an_index.load(Ordering::Relaxed)
    }

    pub(crate) fn note_plan_cache_hit(&self) {
        self.plan_cache_hits.fetch_add(1, Ordering::Relaxed);
    }

    /// The part of the cache for values that come from no object store, such as plans.
    pub(crate) fn store_independent_cache(&self) -> Cache {
        self.cache.within(Scope { data: StoreId::PlainDisk, indexes: StoreId::PlainDisk })
    }

    pub(crate) fn note_write(&self) {
        self.writes.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn table_key(&self, table: &dyn Table, session: &dyn Session) -> Result<TableKey> {
        let store = self.unwrapped_store(Store::of(table.url(), session)?.id());
        Ok(TableKey { store, url: table.url().to_string() })
    }

    pub(super) fn usage_of(&self, folder: &IndexFolder) -> TableUsage {
        self.usage.of(TableKey { store: self.unwrapped_store(folder.store.id()), url: folder.to_string() })
    }

    /// The part of the cache that `session` may see for a table in `store`.
    pub(super) fn cache_for(&self, store: &Store, session: &dyn Session) -> Result<Cache> {
        let Scope { data, indexes } = scope_of(store, session)?;
        Ok(self
            .cache_within(Scope { data: self.unwrapped_store(data), indexes: self.unwrapped_store(indexes) }, session))
    }

    /// The part of the cache for snapshots. They hold the stores that they read through, so a wrapper has its own.
    pub(super) fn snapshot_cache_for(&self, store: &Store, session: &dyn Session) -> Result<Cache> {
        Ok(self.cache_within(scope_of(store, session)?, session))
    }

    fn cache_within(&self, scope: Scope, session: &dyn Session) -> Cache {
        if !self.has_fixed_bound {
            self.cache.resize(IndexConfig::of(session.config_options()).cache_size);
        }
        self.cache.within(scope)
    }
}

fn scope_of(store: &Store, session: &dyn Session) -> Result<Scope> {
    let indexes = IndexRoot::of(session)?.map_or_else(|| store.id(), |root| root.store.id());
    Ok(Scope { data: store.id(), indexes })
}

/// Breaks the cycle cache → snapshot → cache, which would never be freed.
impl Drop for IndexRuntime {
    fn drop(&mut self) {
        self.cache.clear();
    }
}
