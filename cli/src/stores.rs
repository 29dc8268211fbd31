//! The shell's registry of object stores.
//!
//! datafusion-cli wraps every store for profiling, even while that is off, and again at each
//! `CREATE EXTERNAL TABLE`. A wrapped store must see every read, so a lookup could never read the
//! disk directly. Here each store is wrapped once, and the wrapper is used only while profiling is on.

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl};
use datafusion_cli::object_storage::instrumented::{InstrumentedObjectStoreMode, InstrumentedObjectStoreRegistry};
use datafusion_index::IndexRuntime;
use object_store::ObjectStore;
use url::Url;

#[derive(Debug)]
pub struct Stores {
    unwrapped: DefaultObjectStoreRegistry,
    profiled: Arc<InstrumentedObjectStoreRegistry>,
    indexes: OnceLock<Arc<IndexRuntime>>,
}

impl Stores {
    pub fn try_new(profiled: Arc<InstrumentedObjectStoreRegistry>) -> Result<Self> {
        let unwrapped = DefaultObjectStoreRegistry::new();
        let disk = ObjectStoreUrl::local_filesystem();
        profiled.register_store(disk.as_ref(), unwrapped.get_store(disk.as_ref())?);
        Ok(Self { unwrapped, profiled, indexes: OnceLock::new() })
    }

    /// Keeps the cache of `indexes` when profiling is turned on, so that a profile shows a query's usual reads.
    pub fn share_cache_of(&self, indexes: Arc<IndexRuntime>) {
        self.indexes.get_or_init(|| indexes);
    }
}

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        if self.get_store(url).is_ok_and(|current| Arc::ptr_eq(&current, &store)) {
            return Some(store);
        }
        self.profiled.register_store(url, store.clone());
        self.unwrapped.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.profiled.deregister_store(url)?;
        self.unwrapped.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let unwrapped = self.unwrapped.get_store(url)?;
        if self.profiled.instrument_mode() == InstrumentedObjectStoreMode::Disabled {
            return Ok(unwrapped);
        }
        let profiled = self.profiled.get_store(url)?;
        if let Some(indexes) = self.indexes.get() {
            indexes.share_cache(&profiled, &unwrapped);
        }
        Ok(profiled)
    }
}
