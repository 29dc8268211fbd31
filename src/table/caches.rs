//! Wraps DataFusion's caches of footers and statistics so that they compare ETags.
//!
//! DataFusion compares only a file's size and time. But S3 keeps times only to the second, and a program can set a
//! local file's.

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::{HashMap, TableReference};
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{FileMetadataCache, FileStatisticsCache};
use datafusion::execution::cache::{Cache, CacheEntryInfo, CacheKey, CacheValue};
use object_store::ObjectMeta;

use super::listing::Listing;

pub(super) fn checked_footers(listing: &Arc<Listing>, session: &dyn Session) -> Arc<FileMetadataCache> {
    let inner = session.runtime_env().cache_manager.get_file_metadata_cache();
    Arc::new(EtagChecked { inner, listing: listing.clone(), file_of: |footer| &footer.meta })
}

pub(super) fn checked_statistics(listing: &Arc<Listing>, session: &dyn Session) -> Option<Arc<FileStatisticsCache>> {
    let inner = session.runtime_env().cache_manager.get_file_statistic_cache()?;
    Some(Arc::new(EtagChecked { inner, listing: listing.clone(), file_of: |statistics| &statistics.meta }))
}

/// A cache that returns a value only if it was read from a file with the listed ETag.
struct EtagChecked<K, V> {
    inner: Arc<dyn Cache<K, V>>,
    listing: Arc<Listing>,
    file_of: fn(&V) -> &ObjectMeta,
}

impl<K: CacheKey, V: CacheValue> Cache<K, V> for EtagChecked<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        let value = self.inner.get(key)?;
        let cached = (self.file_of)(&value);
        (self.listing.find(&cached.location)?.meta.e_tag == cached.e_tag).then_some(value)
    }

    fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    fn put(&self, key: &K, value: V) -> Option<V> {
        self.inner.put(key, value)
    }

    fn remove(&self, key: &K) -> Option<V> {
        self.inner.remove(key)
    }

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn clear(&self) {
        self.inner.clear();
    }

    fn name(&self) -> String {
        self.inner.name()
    }

    fn cache_limit(&self) -> usize {
        self.inner.cache_limit()
    }

    fn update_cache_limit(&self, limit: usize) {
        self.inner.update_cache_limit(limit);
    }

    fn cache_ttl(&self) -> Option<Duration> {
        self.inner.cache_ttl()
    }

    fn update_cache_ttl(&self, ttl: Option<Duration>) {
        self.inner.update_cache_ttl(ttl);
    }

    fn drop_table_entries(&self, table: &TableReference) -> Result<()> {
        self.inner.drop_table_entries(table)
    }

    fn list_entries(&self) -> HashMap<K, CacheEntryInfo<V>> {
        self.inner.list_entries()
    }
}
