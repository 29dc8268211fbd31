//! DataFusion's caches of footers and statistics, made to heed ETags.
//!
//! They take a file for the same if its size and time are, and S3 keeps times only to the second.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::{HashMap, TableReference};
use datafusion::datasource::listing::ListingTable;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::execution::cache::{Cache, CacheEntryInfo, CacheKey, CacheValue};
use object_store::ObjectMeta;

use super::Listing;

pub(super) fn checked_footers(listing: &Arc<Listing>, session: &dyn Session) -> Arc<FileMetadataCache> {
    let inner = session.runtime_env().cache_manager.get_file_metadata_cache();
    match listing.is_local && !listing.is_versioned() {
        true => inner,
        false => Arc::new(Checked { inner, listing: listing.clone(), file_of: |footer| &footer.meta }),
    }
}

/// A table does not show its cache, so a remote one is given the session's.
pub(super) fn with_checked_statistics<'a>(
    table: &'a ListingTable,
    listing: &Arc<Listing>,
    session: &dyn Session,
) -> Cow<'a, ListingTable> {
    if listing.is_local {
        return Cow::Borrowed(table);
    }
    let cache = session.runtime_env().cache_manager.get_file_statistic_cache().map(|inner| {
        Arc::new(Checked { inner, listing: listing.clone(), file_of: |statistics| &statistics.meta }) as _
    });
    Cow::Owned(table.clone().with_cache(cache))
}

/// Gives a value only if its file had the listed ETag.
struct Checked<K, V> {
    inner: Arc<dyn Cache<K, V>>,
    listing: Arc<Listing>,
    file_of: fn(&V) -> &ObjectMeta,
}

impl<K: CacheKey, V: CacheValue> Cache<K, V> for Checked<K, V> {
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
