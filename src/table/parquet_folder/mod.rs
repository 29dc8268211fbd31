//! The table format of a bare folder, glob or file of Parquet, which DataFusion has as a `ListingTable`.

mod factory;
mod glob_table;
mod list;
mod other_formats;
mod portable;
mod relist;
mod scan;

use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::TableScopedPath;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{
    DataFile, DataFiles, FileScan, INDEX_FOLDER, Listing, Location, OnIndexFolder, PortableTable, Store, Table,
    TableFormat, WantedFiles, config_of,
};
use crate::definition::TableColumns;
use factory::ParquetFactory;
use glob_table::GlobTable;
use other_formats::warn_of_table_format;

pub(super) struct ParquetFolderFormat;

impl TableFormat for ParquetFolderFormat {
    fn name(&self) -> &'static str {
        "PARQUET"
    }

    fn factory(
        &self,
        existing: Option<Arc<dyn TableProviderFactory>>,
        on_index_folder: OnIndexFolder,
    ) -> Option<Arc<dyn TableProviderFactory>> {
        Some(Arc::new(ParquetFactory { inner: existing?, on_index_folder }))
    }

    fn open(&self, provider: &Arc<dyn TableProvider>) -> Option<Result<Arc<dyn Table>, &'static str>> {
        let checked = check_indexable(listing_table_of(provider)?);
        Some(checked.map(|()| Arc::new(ParquetFolder::new(provider.clone())) as _))
    }

    fn decode(&self, description: serde_json::Value, more: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(portable::decode(description, more)?))
    }
}

fn listing_table_of(provider: &Arc<dyn TableProvider>) -> Option<&ListingTable> {
    provider.downcast_ref().or_else(|| provider.downcast_ref().map(GlobTable::folder))
}

fn check_indexable(table: &ListingTable) -> Result<(), &'static str> {
    let Some(format) = table.options().format.downcast_ref::<ParquetFormat>() else {
        return Err("its files are not Parquet; convert them with COPY … STORED AS PARQUET and register that");
    };
    let crypto = &format.options().crypto;
    if table.table_paths().len() != 1 {
        Err("it has several locations; register one folder, glob or file")
    } else if crypto.file_decryption.is_some() || crypto.factory_id.is_some() {
        Err("its files are encrypted, and an index would hold their values in the clear")
    } else {
        Ok(())
    }
}

#[derive(Debug)]
struct ParquetFolder {
    /// A `ListingTable` or [`GlobTable`] of Parquet files.
    provider: Arc<dyn TableProvider>,
    /// In a cluster's task, the files that another process has listed.
    listed: Option<Vec<ObjectMeta>>,
}

impl ParquetFolder {
    fn new(provider: Arc<dyn TableProvider>) -> Self {
        Self { provider, listed: None }
    }

    fn listing_table(&self) -> &ListingTable {
        listing_table_of(&self.provider).expect("checked when it was opened")
    }

    fn glob_table(&self) -> Option<&GlobTable> {
        self.provider.downcast_ref()
    }
}

#[async_trait]
impl Table for ParquetFolder {
    fn provider(&self) -> &Arc<dyn TableProvider> {
        &self.provider
    }

    fn url(&self) -> &ListingTableUrl {
        self.glob_table().map_or_else(|| &self.listing_table().table_paths()[0], GlobTable::url)
    }

    fn columns(&self) -> TableColumns {
        let schema = self.provider.schema();
        let count = schema.fields().len();
        let options = &self.parquet_options().global;
        let zone = options.coerce_int96_tz.as_ref().map(|zone| format!(" {zone}")).unwrap_or_default();
        TableColumns {
            coerce_int96: options.coerce_int96.as_ref().map(|unit| unit.to_lowercase() + &zone),
            partitions: (count - self.listing_table().options().table_partition_cols.len()..count).collect(),
            ids: None,
            schema,
        }
    }

    fn parquet_options(&self) -> &TableParquetOptions {
        let format = self.listing_table().options().format.downcast_ref::<ParquetFormat>();
        format.expect("checked when it was opened").options()
    }

    fn hash_selection(&self, session: &dyn Session, state: &mut DefaultHasher) {
        self.url().get_glob().hash(state);
        self.glob_table().is_some().hash(state);
        self.listing_table().options().file_extension.hash(state);
        session.config_options().execution.listing_table_ignore_subdirectory.hash(state);
    }

    /// Asks the store whether a URL with no final slash is a file or a folder.
    async fn locate(&self, session: &dyn Session) -> Result<Location> {
        let url = self.url();
        let store = Store::of(url, session)?;
        let file = match url.is_collection() {
            true => None,
            false => match store.head(url.prefix()).await {
                Ok(file) => Some(file),
                Err(object_store::Error::NotFound { .. }) => None,
                Err(error) => return Err(error.into()),
            },
        };
        // `CREATE EXTERNAL TABLE` puts `*.parquet` on a plain folder, so such globs mean the folder.
        let whole_folder = ["*", "*.parquet", "**/*", "**/*.parquet"];
        let glob = url.get_glob().as_ref().map(|glob| glob.as_str()).filter(|glob| !whole_folder.contains(glob));
        let (folder, selector) = match &file {
            Some(file) => (file.location.parent().unwrap_or_default(), file.location.filename()),
            None => (url.prefix().clone(), glob),
        };
        Ok(Location { selector: selector.map(String::from), store, folder, file })
    }

    async fn files(&self, location: &Location, session: &dyn Session) -> Result<DataFiles> {
        let objects = match &self.listed {
            Some(listed) => listed.clone(),
            None => self.objects(location).await?,
        };
        self.data_files(objects, None, location, session)
    }

    async fn files_again(
        &self,
        last: &Listing,
        wanted: WantedFiles<'_>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        if self.listed.is_some() || location.file.is_some() {
            return self.files(location, session).await;
        }
        self.data_files(self.objects_again(last, wanted, location).await?, Some(last), location, session)
    }

    fn listed_place(&self) -> Option<&Path> {
        self.listed.is_none().then(|| self.url().prefix())
    }

    async fn column_mapping(
        &self,
        listing: &Arc<Listing>,
        session: &dyn Session,
    ) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        // `ListingTable` shows its adapter only in the plans that it makes.
        let one_file = FileScan::of(listing, (0..listing.files.len().min(1)).collect());
        let plan = self.scan(FileScan { wants_statistics: false, ..one_file }, session).await?;
        let own = config_of(&plan).and_then(|config| config.expr_adapter_factory.clone());
        Ok(own.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)))
    }

    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        scan::plan(self, scan, session).await
    }

    fn encode(&self, files: &[&DataFile]) -> Result<PortableTable> {
        Ok(PortableTable { format: ParquetFolderFormat.name().into(), description: portable::encode(self, files)? })
    }

    /// DataFusion lists a table when it is registered, as by `register_parquet`.
    fn was_listed_with_indexes(&self, session: &dyn Session) -> bool {
        let url = self.url();
        let key = TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() };
        let cached = session.runtime_env().cache_manager.get_list_files_cache().and_then(|cache| cache.get(&key));
        let is_ours = |file: &ObjectMeta| {
            let within = file.location.as_ref().get(url.prefix().as_ref().len()..);
            within.is_some_and(|path| path.trim_start_matches('/').starts_with(INDEX_FOLDER))
        };
        cached.is_some_and(|files| files.iter().any(is_ours))
    }

    async fn warn_before_indexing(&self, session: &dyn Session) {
        if let Ok(Location { file: None, store, folder, .. }) = self.locate(session).await {
            warn_of_table_format(store.as_ref(), &folder).await;
        }
    }
}
