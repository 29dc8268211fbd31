//! One byte-bounded cache for everything that the crate keeps between queries.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use quick_cache::{OptionsBuilder, Weighter};

/// A value that can say roughly how much memory it holds.
pub(crate) trait Cached: Any + Send + Sync {
    fn bytes(&self) -> usize;
}

type Key = (TypeId, String);
type Entry = (Arc<dyn Any + Send + Sync>, u64);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, (_, key): &Key, (_, bytes): &Entry) -> u64 {
        const BOOKKEEPING: u64 = 128;
        BOOKKEEPING + key.len() as u64 + bytes
    }
}

/// Keys are random file names or the identities of data files, never file ids or commit numbers,
/// which repeat when a log is lost.
pub(crate) struct Cache(quick_cache::sync::Cache<Key, Entry, ByBytes>);

impl Cache {
    pub fn new(capacity: u64) -> Self {
        // One shard, so that a large footer or listing can use the whole capacity.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(4096)
            .weight_capacity(capacity)
            .build()
            .expect("both capacities are set");
        Self(quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), Default::default()))
    }

    pub fn resize(&self, capacity: u64) {
        if self.0.capacity() != capacity {
            self.0.set_capacity(capacity);
        }
    }

    pub fn get<T: Cached>(&self, key: &str) -> Option<Arc<T>> {
        let (value, _) = self.0.get(&(TypeId::of::<T>(), key.to_owned()))?;
        value.downcast().ok()
    }

    pub fn insert<T: Cached>(&self, key: &str, value: T) -> Arc<T> {
        let bytes = value.bytes() as u64;
        let value = Arc::new(value);
        self.0.insert((TypeId::of::<T>(), key.to_owned()), (value.clone(), bytes));
        value
    }

    pub async fn get_or_load<T: Cached>(&self, key: &str, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        match self.get(key) {
            Some(value) => Ok(value),
            None => Ok(self.insert(key, load.await?)),
        }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Cache({} of {} bytes)", self.0.weight(), self.0.capacity())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Cached for Vec<u8> {
        fn bytes(&self) -> usize {
            self.len()
        }
    }

    #[test]
    fn the_cache_stays_within_its_size_when_filled_and_when_shrunk() {
        let cache = Cache::new(100_000);
        for key in 0..100 {
            cache.insert(&key.to_string(), vec![0u8; 10_000]);
        }
        assert!((50_000..=100_000).contains(&cache.0.weight()));
        cache.resize(0);
        cache.insert("late", vec![0u8]);
        assert_eq!(cache.0.weight(), 0);
    }
}
