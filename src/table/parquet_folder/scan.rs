//! Plans DataFusion's own scan of a table, over our listing.
//!
//! `ListingTable::scan` lists and reads through the session that it is given. Giving it a [`pinned_session`] keeps its
//! statistics, file groups and orderings.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session, TableProvider};
use datafusion::common::{DFSchema, Statistics};
use datafusion::config::TableOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{CacheManager, CacheManagerConfig};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableProviderFilterPushDown, WindowUDF,
};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;
use itertools::{Either, Itertools};
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use super::last_scan::ScanKey;
use super::registration::Registration;
use crate::predicate::conjoin;
use crate::table::caches::{checked_footers, checked_statistics};
use crate::table::scan_reader::ScanReaderFactory;
use crate::table::{FileScan, Listing, PinnedStore, config_of, in_passing_partitions};

pub(super) async fn plan(
    table: &Registration,
    scan: FileScan<'_>,
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let FileScan { listing, mut positions, projection, filters, limit, adapter, wants_statistics, .. } = scan;
    // DataFusion would compile the filters on partition columns once for each file.
    let support = table.unfiltered.supports_filters_pushdown(&filters.iter().collect_vec())?;
    let (by_file, by_row): (Vec<_>, Vec<_>) =
        filters.iter().cloned().zip(support).partition_map(|(filter, support)| {
            if support == TableProviderFilterPushDown::Exact { Either::Left(filter) } else { Either::Right(filter) }
        });
    if let Some(filter) = conjoin(by_file) {
        positions = in_passing_partitions(&filter, &table.columns, listing, &positions, session)?;
    }

    // A declared partitioning holds only for the groups that DataFusion makes of all the files. So it is
    // shown them all, and the unwanted ones are taken out of its plan.
    let has_partitioning = table.unfiltered.options().output_partitioning.is_some();
    let mut kept: Option<HashSet<&Path>> = None;
    if has_partitioning && positions.len() < listing.files.len() {
        kept = Some(positions.iter().map(|&position| &listing.files[position].meta.location).collect());
        positions = (0..listing.files.len()).collect();
    }

    let is_of_all_files = positions.len() == listing.files.len() && limit.is_none();
    let mut pinned = PinnedSession::for_scan(listing, positions, session)?;
    if !wants_statistics {
        pinned.config.options_mut().execution.collect_statistics = false;
    }
    let format = table.unfiltered.options().format.as_ref();
    let key = ScanKey::new(listing, table.columns.schema.fields().len(), pinned.config.options());
    let key = key.filter(|_| is_of_all_files);
    let plan = if let Some(last) = key.as_ref().and_then(|key| table.last_scan.get(key, format)) {
        format.create_physical_plan(&pinned, last.with_projection_indices(projection.cloned())?.build()).await?
    } else {
        let listing_table = table.unfiltered.clone().with_cache(checked_statistics(listing, session));
        let plan = listing_table.scan(&pinned, projection, &by_row, limit).await?;
        if let Some((key, config)) = key.zip(config_of(&plan)) {
            table.last_scan.set(key, config, format);
        }
        plan
    };

    let Some((config, source)) =
        plan.downcast_ref::<DataSourceExec>().and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>)
    else {
        return Ok(plan);
    };
    let source =
        source.clone().with_parquet_file_reader_factory(Arc::new(ScanReaderFactory::new(None, listing, session)));
    let adapter = match adapter {
        Some(adapter) => adapter,
        None => table.adapter(listing).await?,
    };
    let mut builder =
        FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source)).with_expr_adapter(Some(adapter));
    if let Some(kept) = kept {
        let is_kept = |file: &&PartitionedFile| kept.contains(&file.object_meta.location);
        let groups = config.file_groups.iter().map(|group| group.iter().filter(is_kept).cloned().collect());
        let unknown = Statistics::new_unknown(&table.columns.schema);
        builder = builder.with_file_groups(groups.collect()).with_statistics(unknown);
    }
    Ok(DataSourceExec::from_data_source(builder.build()))
}

/// A session builder that has `store` for every URL, and empty caches.
pub(super) fn session_with_only(store: Arc<dyn ObjectStore>, config: SessionConfig) -> Result<SessionStateBuilder> {
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(OnlyStore(store))).build_arc()?;
    Ok(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime))
}

/// A session whose only store lists some files of a [`Listing`].
pub(super) struct PinnedSession<'a> {
    session: &'a dyn Session,
    runtime: Arc<RuntimeEnv>,
    config: SessionConfig,
    table_options: Option<TableOptions>,
}

impl<'a> PinnedSession<'a> {
    pub fn for_scan(listing: &Arc<Listing>, positions: Vec<usize>, session: &'a dyn Session) -> Result<Self> {
        let mut runtime = RuntimeEnv::clone(session.runtime_env());
        runtime.object_store_registry =
            Arc::new(OnlyStore(Arc::new(PinnedStore::for_scan(listing.clone(), positions))));
        runtime.cache_manager = CacheManager::try_new(&CacheManagerConfig {
            list_files_cache_limit: 0,
            file_statistics_cache_limit: 0,
            file_metadata_cache: Some(checked_footers(listing, session)),
            metadata_cache_limit: runtime.cache_manager.get_metadata_cache_limit(),
            ..Default::default()
        })?;
        let mut config = session.config().clone();
        // The listing has already decided which files count.
        config.options_mut().execution.listing_table_ignore_subdirectory = false;
        Ok(Self { session, runtime: Arc::new(runtime), config, table_options: None })
    }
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

#[async_trait]
impl Session for PinnedSession<'_> {
    fn config(&self) -> &SessionConfig {
        &self.config
    }

    fn runtime_env(&self) -> &Arc<RuntimeEnv> {
        &self.runtime
    }

    fn session_id(&self) -> &str {
        self.session.session_id()
    }

    fn catalog_list(&self) -> Arc<dyn CatalogProviderList> {
        self.session.catalog_list()
    }

    async fn create_physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.session.create_physical_plan(plan).await
    }

    fn create_physical_expr(&self, expr: Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.session.create_physical_expr(expr, schema)
    }

    fn scalar_functions(&self) -> &HashMap<String, Arc<ScalarUDF>> {
        self.session.scalar_functions()
    }

    fn higher_order_functions(&self) -> &HashMap<String, Arc<HigherOrderUDF>> {
        self.session.higher_order_functions()
    }

    fn aggregate_functions(&self) -> &HashMap<String, Arc<AggregateUDF>> {
        self.session.aggregate_functions()
    }

    fn window_functions(&self) -> &HashMap<String, Arc<WindowUDF>> {
        self.session.window_functions()
    }

    fn extension_type_registry(&self) -> &ExtensionTypeRegistryRef {
        self.session.extension_type_registry()
    }

    fn execution_props(&self) -> &ExecutionProps {
        self.session.execution_props()
    }

    fn as_any(&self) -> &dyn Any {
        self.session.as_any()
    }

    fn table_options(&self) -> &TableOptions {
        self.table_options.as_ref().unwrap_or(self.session.table_options())
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        self.table_options.get_or_insert_with(|| self.session.table_options().clone())
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.session.task_ctx()
    }
}
