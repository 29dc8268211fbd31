//! The object stores of a scheduler or executor. Credentials come from its own environment, and
//! never travel with a job.

use std::sync::{Arc, LazyLock};

use datafusion::error::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use object_store::ObjectStore;
use url::Url;

pub fn runtime() -> Result<Arc<RuntimeEnv>> {
    static STORES: LazyLock<Arc<FromEnvironment>> = LazyLock::new(Arc::default);
    // DataFusion's cache of listings never expires, and these processes outlive many writes.
    RuntimeEnvBuilder::new().with_object_store_registry(STORES.clone()).with_object_list_cache_limit(0).build_arc()
}

#[derive(Debug, Default)]
struct FromEnvironment(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for FromEnvironment {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.0.get_store(url).or_else(|_| {
            let store = datafusion_index::bindings::from_environment(url)?;
            self.0.register_store(url, store.clone());
            Ok(store)
        })
    }
}
