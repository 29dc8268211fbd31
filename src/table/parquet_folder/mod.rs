//! The table format of a plain folder, glob or file of Parquet, which DataFusion registers as a `ListingTable`.
//!
//! The `ListingTable` only describes the table. However it was registered, its files are listed and read here.

mod disk;
mod factory;
mod follower;
mod last_scan;
mod list;
mod membership;
mod object;
mod other_formats;
mod portable;
mod provider;
mod registration;
mod relist;
mod scan;
mod schema;
mod session;
mod spark_stream;
mod statistics;
mod unfinished;

use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::{
    DataFile, DataFiles, FileScan, Listing, Location, OnIndexFolder, PortableTable, Table, TableFormat, WantedFiles,
};
use crate::batch::Plan;
use crate::definition::TableColumns;
use factory::ParquetFactory;
use object::Object;
use registration::{FolderProvider, ParquetFolder};

pub(super) struct ParquetFolderFormat;

#[async_trait]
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
        Some(ParquetFolder::open(provider)?.and_then(|table| {
            table.registration.check_indexable()?;
            Ok(Arc::new(table) as _)
        }))
    }

    fn with_permissive_columns(&self, provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        let table = ParquetFolder::open(provider)?.ok()?;
        (!Arc::ptr_eq(&table.provider, provider)).then_some(table.provider)
    }

    fn self_listing_provider(&self, provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        let registration = ParquetFolder::open(provider)?.ok()?.registration;
        registration.check_indexable().is_err().then(|| Arc::new(FolderProvider(registration)) as _)
    }

    async fn has_files_at(&self, location: &str, session: &dyn Session) -> Result<bool> {
        factory::holds_parquet(location, session).await
    }

    fn decode(&self, description: serde_json::Value, more: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(portable::decode(description, more)?))
    }
}

#[async_trait]
impl Table for ParquetFolder {
    fn provider(&self) -> &Arc<dyn TableProvider> {
        &self.provider
    }

    fn url(&self) -> &ListingTableUrl {
        &self.registration.selectors[0].url
    }

    fn columns(&self) -> TableColumns {
        self.registration.columns.clone()
    }

    fn parquet_options(&self) -> &TableParquetOptions {
        self.registration.format.options()
    }

    fn hash_selection(&self, session: &dyn Session, state: &mut DefaultHasher) {
        self.registration.columns_hash.hash(state);
        self.registration.selectors[0].hash(state);
        (session.config_options().execution.listing_table_ignore_subdirectory, self.follows_columns()).hash(state);
    }

    async fn locate(&self, session: &dyn Session) -> Result<Location> {
        self.registration.selectors[0].locate(session).await
    }

    async fn files(&self, location: &Location, session: &dyn Session) -> Result<DataFiles> {
        let selectors = &self.registration.selectors;
        if let Some(listed) = &self.listed {
            let objects = listed.iter().map(|meta| Object::stamped(meta.clone(), None)).collect();
            return self.data_files(objects, &selectors[0], location, None);
        }
        let mut files =
            self.whole_files(selectors[0].list(location, session).await?, &selectors[0], location, None).await?;
        for selector in &selectors[1..] {
            let location = selector.locate(session).await?;
            files = files
                .merged(&self.whole_files(selector.list(&location, session).await?, selector, &location, None).await?);
        }
        self.follow(&files, false, &location.store, session).await?;
        Ok(files)
    }

    async fn relist_files(
        &self,
        last: &Listing,
        wanted: WantedFiles<'_>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        if self.listed.is_some() || location.file.is_some() {
            return self.files(location, session).await;
        }
        let selector = &self.registration.selectors[0];
        let objects = self.relist_objects(last, wanted, location).await?;
        let members = selector.members(objects, location, session).await?;
        let files = self.whole_files(members, selector, location, Some(last)).await?;
        self.follow(&files, !matches!(wanted, WantedFiles::All), &location.store, session).await?;
        Ok(files)
    }

    fn could_have(&self, path: &Path, session: &dyn Session) -> bool {
        self.registration.selectors[0].matches(path, session)
    }

    fn follows_columns(&self) -> bool {
        self.registration.follows_columns()
    }

    fn has_new_columns(&self) -> bool {
        self.registration.has_new_columns()
    }

    fn provider_as_last_seen(&self) -> Option<Arc<dyn TableProvider>> {
        self.registration.provider_as_last_seen()
    }

    fn watched_path(&self) -> Option<&Path> {
        self.listed.is_none().then(|| self.url().prefix())
    }

    async fn column_mapping(&self, listing: &Arc<Listing>) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        self.registration.adapter(listing).await
    }

    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Plan> {
        scan::plan(&self.registration, scan, session).await
    }

    async fn insert_into(&self, session: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        FolderProvider(self.registration.clone()).insert_into(session, input, operation).await
    }

    fn encode(&self, files: &[&DataFile]) -> Result<PortableTable> {
        Ok(PortableTable { format: ParquetFolderFormat.name().into(), description: portable::encode(self, files)? })
    }
}
