//! One byte-bounded cache for everything that the crate keeps between queries.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use datafusion::error::Result;
use object_store::ObjectStore;
use parking_lot::Mutex;
use quick_cache::{Equivalent, OptionsBuilder, Weighter};
use strum::{EnumCount, VariantArray};

/// A value that can say roughly how much memory it holds.
pub(crate) trait Cached: Any + Send + Sync {
    const CACHE_KIND: CacheKind;

    fn bytes(&self) -> usize;
}

/// A row of `index_cache()`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, EnumCount, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum CacheKind {
    Plans,
    /// With their listings, and their entries in memory.
    Snapshots,
    /// Commits, manifests and lineages.
    Metadata,
    IndexDirectories,
    IndexBlocks,
    Footers,
    SeekMaps,
    DataPages,
    /// Small facts, such as that a file has been checked or a statement seen.
    Other,
}

pub(crate) struct CacheUsage {
    pub kind: CacheKind,
    pub entries: u64,
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
}

#[derive(Default)]
struct Counters {
    hits: AtomicU64,
    misses: AtomicU64,
}

/// Adds the allocator's overhead to the size of decoded data, which comes and goes in many sizes and so
/// fragments memory.
pub(crate) fn with_fragmentation(bytes: usize) -> usize {
    bytes + bytes / 4
}

/// The pointer identity of a store or table provider. These have no equality, and two with one URL may hold different
/// credentials or files. The weak reference keeps the address from being reused by a later object.
#[derive(Debug)]
pub(crate) struct Identity<T: ?Sized>(Weak<T>);

impl<T: ?Sized> Identity<T> {
    pub fn of(object: &Arc<T>) -> Self {
        Self(Arc::downgrade(object))
    }

    pub fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub fn is(&self, object: &Arc<T>) -> bool {
        std::ptr::addr_eq(self.0.as_ptr(), Arc::as_ptr(object))
    }
}

/// Whether `objects` are the `known` ones.
pub(crate) fn are<T: ?Sized>(known: &[Identity<T>], objects: &[Arc<T>]) -> bool {
    known.len() == objects.len() && known.iter().zip(objects).all(|(own, object)| own.is(object))
}

impl<T: ?Sized> Clone for Identity<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Identity<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl<T: ?Sized> Eq for Identity<T> {}

impl<T: ?Sized> Hash for Identity<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().addr().hash(state);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum StoreId {
    /// The local file system. Every session has its own store for it, and all see the same files.
    PlainDisk,
    Other(Identity<dyn ObjectStore>),
}

impl StoreId {
    pub fn is_dropped(&self) -> bool {
        matches!(self, Self::Other(store) if store.is_dropped())
    }
}

/// The stores through which a value was read. Only a session that has the same ones gets it back.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub data: StoreId,
    pub indexes: StoreId,
}

/// The name of a cached value. A block or a page has its file's name, and its offset as `part`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Name<'a> {
    pub of: &'a str,
    pub part: u64,
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Name<'a> {
    fn from(name: &'a T) -> Self {
        Self { of: name.as_ref(), part: 0 }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    value_type: TypeId,
    scope: Scope,
    name: String,
    part: u64,
}

/// A [`Key`] for lookups, which hashes the same and needs no allocation.
#[derive(Hash)]
struct BorrowedKey<'a> {
    value_type: TypeId,
    scope: &'a Scope,
    name: Name<'a>,
}

impl Equivalent<Key> for BorrowedKey<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        let name = Name { of: &key.name, part: key.part };
        (self.value_type, self.scope, self.name) == (key.value_type, &key.scope, name)
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
    kind: CacheKind,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, key: &Key, entry: &Entry) -> u64 {
        const BOOKKEEPING: u64 = 256;
        BOOKKEEPING + key.name.len() as u64 + entry.bytes
    }
}

/// The values of every scope, under one bound.
#[derive(Clone)]
pub(crate) struct SharedCache(Arc<Shared>);

struct Shared {
    values: quick_cache::sync::Cache<Key, Entry, ByBytes>,
    capacity: AtomicU64,
    /// The part of `capacity` that is lent to work in progress.
    reserved: Mutex<u64>,
    counters: [Counters; CacheKind::COUNT],
}

impl SharedCache {
    pub fn new(capacity: u64) -> Self {
        // One shard, so that a large footer or listing can use the whole capacity.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(8192)
            .weight_capacity(capacity)
            .build()
            .expect("both capacities are set");
        let values = quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), Default::default());
        Self(Arc::new(Shared {
            values,
            capacity: capacity.into(),
            reserved: Mutex::default(),
            counters: <_>::default(),
        }))
    }

    pub fn capacity(&self) -> u64 {
        self.0.capacity.load(Ordering::Relaxed)
    }

    pub fn resize(&self, capacity: u64) {
        if self.capacity() != capacity {
            self.0.capacity.store(capacity, Ordering::Relaxed);
            self.change_reserved(|reserved| reserved);
        }
    }

    /// Makes room for `bytes` that are held outside the cache, until the result is dropped.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        self.change_reserved(|reserved| reserved + bytes);
        Reservation { cache: self.clone(), bytes }
    }

    fn change_reserved(&self, change: impl FnOnce(u64) -> u64) {
        let mut reserved = self.0.reserved.lock();
        *reserved = change(*reserved);
        self.0.values.set_capacity(self.capacity().saturating_sub(*reserved));
    }

    pub fn bytes(&self) -> u64 {
        self.0.values.weight()
    }

    pub fn usage(&self) -> Vec<CacheUsage> {
        let counted = |(&kind, Counters { hits, misses }): (&CacheKind, &Counters)| {
            let [hits, misses] = [hits, misses].map(|count| count.load(Ordering::Relaxed));
            CacheUsage { kind, entries: 0, bytes: 0, hits, misses }
        };
        let mut usage: Vec<_> = CacheKind::VARIANTS.iter().zip(&self.0.counters).map(counted).collect();
        for (key, entry) in self.0.values.iter() {
            usage[entry.kind as usize].entries += 1;
            usage[entry.kind as usize].bytes += ByBytes.weight(&key, &entry);
        }
        usage
    }

    pub fn clear(&self) {
        self.0.values.clear();
    }

    pub fn within(&self, scope: Scope) -> Cache {
        Cache { shared: self.clone(), scope }
    }

    pub fn downgrade(&self) -> WeakCache {
        WeakCache(Arc::downgrade(&self.0))
    }
}

/// See [`SharedCache::reserve`].
pub(crate) struct Reservation {
    cache: SharedCache,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.cache.change_reserved(|reserved| reserved - self.bytes);
    }
}

/// A reference that does not keep a cache alive.
pub(crate) struct WeakCache(Weak<Shared>);

impl WeakCache {
    pub fn upgrade(&self) -> Option<SharedCache> {
        self.0.upgrade().map(SharedCache)
    }

    pub fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl PartialEq for WeakCache {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl fmt::Debug for SharedCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SharedCache({} of {} bytes)", self.bytes(), self.capacity())
    }
}

/// The cached values of one scope. Key them by random file names or the identities of data files, never by file ids
/// or commit numbers, which repeat when a log is lost.
#[derive(Debug, Clone)]
pub(crate) struct Cache {
    pub shared: SharedCache,
    scope: Scope,
}

impl Cache {
    fn key<'a, T: Cached>(&'a self, name: Name<'a>) -> BorrowedKey<'a> {
        BorrowedKey { value_type: TypeId::of::<T>(), scope: &self.scope, name }
    }

    pub fn get<'a, T: Cached>(&self, name: impl Into<Name<'a>>) -> Option<Arc<T>> {
        self.get_counting(name, |_| true)
    }

    /// As [`Self::get`], for a value that may hold only part of what is wanted. It is a miss unless it `is_enough`.
    pub fn get_counting<'a, T: Cached>(
        &self,
        name: impl Into<Name<'a>>,
        is_enough: impl FnOnce(&T) -> bool,
    ) -> Option<Arc<T>> {
        let found = self.shared.0.values.get(&self.key::<T>(name.into())).and_then(|entry| entry.value.downcast().ok());
        let Counters { hits, misses } = &self.shared.0.counters[T::CACHE_KIND as usize];
        if found.as_deref().is_some_and(is_enough) { hits } else { misses }.fetch_add(1, Ordering::Relaxed);
        found
    }

    fn key_and_entry<T: Cached>(&self, Name { of, part }: Name, value: Arc<T>) -> (Key, Entry) {
        let key = Key { value_type: TypeId::of::<T>(), scope: self.scope.clone(), name: of.into(), part };
        (key, Entry { bytes: value.bytes() as u64, value, kind: T::CACHE_KIND })
    }

    pub fn insert<'a, T: Cached>(&self, name: impl Into<Name<'a>>, value: T) -> Arc<T> {
        let value = Arc::new(value);
        let (key, entry) = self.key_and_entry(name.into(), value.clone());
        self.shared.0.values.insert(key, entry);
        value
    }

    /// As [`Self::insert`], but only in place of a value that is still cached.
    pub fn replace<T: Cached>(&self, name: Name, value: T) {
        let (key, entry) = self.key_and_entry(name, Arc::new(value));
        let _ = self.shared.0.values.replace(key, entry, false);
    }

    pub fn remove<'a, T: Cached>(&self, name: impl Into<Name<'a>>) -> Option<Arc<T>> {
        self.shared.0.values.remove(&self.key::<T>(name.into()))?.1.value.downcast().ok()
    }

    pub async fn get_or_load<T: Cached>(
        &self,
        name: impl Into<Name<'_>> + Copy,
        load: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        match self.get(name) {
            Some(value) => Ok(value),
            None => Ok(self.insert(name, load.await?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Cached for Vec<u8> {
        const CACHE_KIND: CacheKind = CacheKind::Other;

        fn bytes(&self) -> usize {
            self.len()
        }
    }

    #[test]
    fn the_cache_stays_within_its_size_when_filled_and_when_shrunk() {
        let shared = SharedCache::new(100_000);
        let cache = shared.within(Scope { data: StoreId::PlainDisk, indexes: StoreId::PlainDisk });
        for key in 0..100 {
            cache.insert(&key.to_string(), vec![0u8; 10_000]);
        }
        assert!((50_000..=100_000).contains(&shared.bytes()));
        let reservation = shared.reserve(80_000);
        assert!(shared.bytes() <= 20_000);
        drop(reservation);
        cache.insert("large", vec![0u8; 50_000]);
        assert!(shared.bytes() > 50_000);
        shared.resize(0);
        cache.insert("late", vec![0u8]);
        assert_eq!(shared.bytes(), 0);
    }
}
