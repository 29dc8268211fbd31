//! Sessions with a single object store, through which DataFusion's `ListingTable` sees only the files that we choose.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{CacheManager, CacheManagerConfig};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use url::Url;

use crate::table::caches::checked_footers;
use crate::table::{Listing, PinnedStore};

/// A session builder that has `store` for every URL, and empty caches.
pub(super) fn session_with_only(store: Arc<dyn ObjectStore>, config: SessionConfig) -> Result<SessionStateBuilder> {
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(OnlyStore(store))).build_arc()?;
    Ok(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime))
}

/// A session with the settings of `session`, whose only store lists the files of `listing` at `positions`.
///
/// One is built for each scan, so it has no functions or rules: copying them is slow, and a Parquet `ListingTable`
/// reads only settings, the runtime and execution properties.
pub(super) fn pinned_session(
    listing: &Arc<Listing>,
    positions: Vec<usize>,
    session: &dyn Session,
) -> Result<SessionState> {
    let mut runtime = RuntimeEnv::clone(session.runtime_env());
    runtime.object_store_registry = Arc::new(OnlyStore(Arc::new(PinnedStore::for_scan(listing.clone(), positions))));
    runtime.cache_manager = CacheManager::try_new(&CacheManagerConfig {
        list_files_cache_limit: 0,
        file_statistics_cache_limit: 0,
        file_metadata_cache: Some(checked_footers(listing, session)),
        metadata_cache_limit: runtime.cache_manager.get_metadata_cache_limit(),
        ..Default::default()
    })?;
    // A new default catalog would replace the real one in the shared catalog list.
    let mut config = session.config().clone().with_create_default_catalog_and_schema(false);
    // The listing has already decided which files count.
    config.options_mut().execution.listing_table_ignore_subdirectory = false;
    Ok(SessionStateBuilder::new()
        .with_session_id(session.session_id().into())
        .with_config(config)
        .with_runtime_env(Arc::new(runtime))
        .with_execution_props(session.execution_props().clone())
        .with_catalog_list(session.catalog_list())
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .build())
}

#[derive(Debug)]
struct OnlyStore(Arc<dyn ObjectStore>);

impl ObjectStoreRegistry for OnlyStore {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;
    use futures::TryStreamExt;

    use super::*;
    use crate::table::open_table;

    #[tokio::test]
    async fn a_pinned_session_lists_only_the_chosen_files_and_leaves_its_parent_alone() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().to_str().unwrap();
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(7));
        for name in ["a", "b"] {
            ctx.sql(&format!("COPY (SELECT 1) TO '{folder}/{name}.parquet'")).await.unwrap().collect().await.unwrap();
        }
        ctx.register_parquet("t", format!("{folder}/"), Default::default()).await.unwrap();
        let (table, parent) = (open_table(&ctx.table_provider("t").await.unwrap()).unwrap(), ctx.state());
        let listing = Listing::read(&table, &table.locate(&parent).await.unwrap(), &parent).await.unwrap();

        let pinned = pinned_session(&Arc::new(listing), vec![1], &parent).unwrap();

        let store = pinned.runtime_env().object_store(table.url()).unwrap();
        let files: Vec<_> = store.list(None).try_collect().await.unwrap();
        assert_eq!(files.iter().map(|file| file.location.filename()).collect::<Vec<_>>(), [Some("b.parquet")]);
        assert_eq!(pinned.config().target_partitions(), 7);
        let start = |session: &SessionState| session.execution_props().query_execution_start_time;
        assert_eq!(start(&pinned), start(&parent));
        assert_eq!(ctx.table("t").await.unwrap().count().await.unwrap(), 2);
    }
}
