//! What outlasts a query: the cache, and each table's latest snapshot.

mod imagined;
mod look;
mod open_files;
mod resolve;
mod same_rows;
mod seen;
mod snapshot;
mod usage;
mod workload;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::catalog::Session;
use datafusion::error::Result;
use object_store::ObjectStore;
use parking_lot::Mutex;

use crate::cache::{Cache, Scope, SharedCache, StoreId};
use crate::config::IndexConfig;
use crate::store::{IndexFolder, IndexRoot, Writers};
use crate::table::{Store, Table};

pub(crate) use resolve::LastSnapshot;
pub(crate) use same_rows::{Hashes, content_hash};
pub(crate) use snapshot::{AverageFile, FileSet, IndexSlot, OpenIndex, Snapshot};
use usage::{AllUsage, TableUsage, Usage};
use workload::Workload;
pub(crate) use workload::{Example, SeenShape, WantedScan};

/// The cache of listings, logs, footers and hot blocks, the tables that are open in it, their indexes' usage
/// counts, and for each session the queries that `SUGGEST INDEXES` goes by.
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
    /// If not, the bound follows `index.cache_size`.
    has_fixed_bound: bool,
    /// Counts our own writes, each of which ends the reuse of all that was seen before it.
    writes: AtomicU64,
    shortcuts_taken: AtomicU64,
    /// The store behind each wrapper that shares its cache.
    wrapped: Mutex<HashMap<StoreId, StoreId>>,
    usage: AllUsage,
    pub(crate) workload: Workload,
    pub(crate) writers: Writers,
}

/// A URL, as one store has it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct TablePlace {
    store: StoreId,
    url: String,
}

impl IndexRuntime {
    /// A runtime whose cache takes at most `cache_size` bytes, whatever its sessions' `index.cache_size`.
    pub fn new(cache_size: u64) -> Self {
        Self {
            cache: SharedCache::new(cache_size),
            has_fixed_bound: true,
            writes: AtomicU64::new(0),
            shortcuts_taken: AtomicU64::new(0),
            wrapped: Mutex::default(),
            usage: AllUsage::default(),
            workload: Workload::default(),
            writers: Writers::default(),
        }
    }

    /// About how many bytes the cache holds.
    pub fn cached_bytes(&self) -> u64 {
        self.cache.bytes()
    }

    /// How many queries have run a cached plan, and so needed no planning.
    pub fn shortcuts_taken(&self) -> u64 {
        self.shortcuts_taken.load(Ordering::Relaxed)
    }

    /// Gives `wrapper` and `store` one cache. Whatever a session still reads goes through its own store.
    ///
    /// This is for a wrapper that only watches, as one that profiles or traces does. One that hides or
    /// refuses files must not be named here, since it would be given what `store` has read.
    pub fn share_cache(&self, wrapper: &Arc<dyn ObjectStore>, store: &Arc<dyn ObjectStore>) {
        let origin = self.origin_of(Store::id_of(store));
        let mut wrapped = self.wrapped.lock();
        if wrapped.insert(Store::id_of(wrapper), origin).is_none() {
            wrapped.retain(|wrapper, _| !wrapper.is_dropped());
        }
    }

    fn origin_of(&self, store: StoreId) -> StoreId {
        self.wrapped.lock().get(&store).cloned().unwrap_or(store)
    }

    /// A runtime that no app has asked for.
    pub(crate) fn following_the_setting() -> Arc<Self> {
        let mut runtime = Self::new(IndexConfig::default().cache_size);
        runtime.has_fixed_bound = false;
        Arc::new(runtime)
    }

    /// The runtime in `session`'s config, or else this one.
    pub(crate) fn for_session(self: &Arc<Self>, session: &dyn Session) -> Arc<Self> {
        session.config().get_extension().unwrap_or_else(|| self.clone())
    }

    pub(crate) fn note_plan_cache_hit(&self) {
        self.shortcuts_taken.fetch_add(1, Ordering::Relaxed);
    }

    /// The part of the cache for what was read from no store.
    pub(crate) fn own_cache(&self) -> Cache {
        self.cache.within(Scope { data: StoreId::PlainDisk, indexes: StoreId::PlainDisk })
    }

    pub(crate) fn note_write(&self) {
        self.writes.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn place_of_table(&self, table: &dyn Table, session: &dyn Session) -> Result<TablePlace> {
        Ok(TablePlace { store: self.origin_of(Store::of(table.url(), session)?.id()), url: table.url().to_string() })
    }

    fn usage_of(&self, folder: &IndexFolder) -> TableUsage {
        self.usage.of(TablePlace { store: self.origin_of(folder.store.id()), url: folder.to_string() })
    }

    /// The part of the cache that `session` may see for a table in `store`.
    fn cache_for(&self, store: &Store, session: &dyn Session) -> Result<Cache> {
        let Scope { data, indexes } = scope_of(store, session)?;
        Ok(self.cache_within(Scope { data: self.origin_of(data), indexes: self.origin_of(indexes) }, session))
    }

    /// A snapshot holds the stores that it reads through, so a wrapper has snapshots of its own.
    fn snapshots_for(&self, store: &Store, session: &dyn Session) -> Result<Cache> {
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

/// A cached snapshot holds the cache in turn, so neither would ever be freed.
impl Drop for IndexRuntime {
    fn drop(&mut self) {
        self.cache.clear();
    }
}
