//! DataFusion's own scan of a table, over our listing.
//!
//! `ListingTable::scan` lists and reads through the session that it is given. Giving it one whose
//! only store is a [`PinnedStore`] keeps all of its partition pruning, statistics and orderings.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session, TableProvider};
use datafusion::common::{DFSchema, Statistics};
use datafusion::config::TableOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::cache::cache_manager::{CacheManager, CacheManagerConfig};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use super::{Listing, ParquetTable, PinnedStore};

pub(crate) struct StockScan<'a> {
    table: &'a ParquetTable,
    /// The files to keep, where DataFusion must be shown all of them.
    kept: Option<HashSet<Path>>,
    adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    session: &'a dyn Session,
    runtime: Arc<RuntimeEnv>,
    config: SessionConfig,
    table_options: Option<TableOptions>,
}

impl<'a> StockScan<'a> {
    /// A scan of the files at `positions` in `listing`.
    pub fn try_new(
        table: &'a ParquetTable,
        listing: &Arc<Listing>,
        positions: Vec<usize>,
        session: &'a dyn Session,
    ) -> Result<Self> {
        // A declared partitioning holds only for the groups that DataFusion makes of all the files.
        let is_regrouped =
            table.listing().options().output_partitioning.is_some() && positions.len() < listing.files.len();
        let kept = is_regrouped.then(|| positions.iter().map(|&at| listing.files[at].meta.location.clone()).collect());
        let positions = if is_regrouped { (0..listing.files.len()).collect() } else { positions };

        let mut runtime = RuntimeEnv::clone(session.runtime_env());
        runtime.object_store_registry = Arc::new(OnlyStore(Arc::new(PinnedStore::new(listing.clone(), positions))));
        runtime.cache_manager = CacheManager::try_new(&CacheManagerConfig {
            list_files_cache_limit: 0,
            file_statistics_cache_limit: 0,
            file_metadata_cache: Some(runtime.cache_manager.get_file_metadata_cache()),
            metadata_cache_limit: runtime.cache_manager.get_metadata_cache_limit(),
            ..Default::default()
        })?;
        let mut config = session.config().clone();
        if table.glob_table().is_some() {
            config.options_mut().execution.listing_table_ignore_subdirectory = false;
        }
        Ok(Self { table, kept, adapter: None, session, runtime: Arc::new(runtime), config, table_options: None })
    }

    pub fn of_all(table: &'a ParquetTable, listing: &Arc<Listing>, session: &'a dyn Session) -> Result<Self> {
        Self::try_new(table, listing, (0..listing.files.len()).collect(), session)
    }

    /// Converts the files' columns with `adapter`, in place of the table's own.
    pub fn with_adapter(mut self, adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>) -> Self {
        self.adapter = adapter;
        self
    }

    /// Plans without reading any footer.
    pub fn without_statistics(mut self) -> Self {
        self.config = self.config.with_collect_statistics(false);
        self
    }

    /// As for `TableProvider::scan`: only the filters on partition columns are applied.
    pub async fn plan(
        &self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.table.listing().scan(self, projection, filters, limit).await?;
        let Some(config) = config_of(&plan).filter(|_| self.kept.is_some() || self.adapter.is_some()) else {
            return Ok(plan);
        };
        let mut builder = FileScanConfigBuilder::from(config.clone());
        if let Some(kept) = &self.kept {
            let is_kept = |file: &&PartitionedFile| kept.contains(&file.object_meta.location);
            let groups = config.file_groups.iter().map(|group| group.iter().filter(is_kept).cloned().collect());
            let unknown = Statistics::new_unknown(&self.table.listing().schema());
            builder = builder.with_file_groups(groups.collect()).with_statistics(unknown);
        }
        if self.adapter.is_some() {
            builder = builder.with_expr_adapter(self.adapter.clone());
        }
        Ok(DataSourceExec::from_data_source(builder.build()))
    }
}

/// What `plan` reads, if it is a scan of Parquet files.
pub(crate) fn config_of(plan: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    Some(plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?.0)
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
impl Session for StockScan<'_> {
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
