//! A Delta Lake or Iceberg table, as the rest of the crate sees it.

use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use object_store::path::Path;

use super::adapter::LakeAdapterFactory;
use super::registration::{LakeProvider, Registration};
use super::scan::ScanPlanner;
use super::version::Version;
use crate::batch::Plan;
use crate::definition::TableColumns;
use crate::error::bail;
use crate::table::{
    DataFile, DataFiles, FileScan, Listing, Location, PortableTable, Renaming, Store, Table, Versioned, WantedFiles,
};

/// The [`Table`] of a [`LakeProvider`].
#[derive(Debug)]
pub(super) struct LakeTable(pub Arc<dyn TableProvider>);

impl LakeTable {
    fn lake(&self) -> &LakeProvider {
        self.0.downcast_ref().expect("checked when it was opened")
    }

    fn registration(&self) -> &Registration {
        &self.lake().registration
    }

    fn files_of(&self, version: &Version) -> Result<DataFiles> {
        if !self.lake().columns.is_compatible_with(&version.columns) {
            bail!(
                Retry,
                "the columns of the table at {} have changed: run the statement again, after making anew any view, \
                 prepared statement or provider through which it reads the table",
                self.url()
            );
        }
        Ok(version.files.clone())
    }
}

#[async_trait]
impl Table for LakeTable {
    fn provider(&self) -> &Arc<dyn TableProvider> {
        &self.0
    }

    fn url(&self) -> &ListingTableUrl {
        &self.registration().folder
    }

    fn columns(&self) -> TableColumns {
        self.lake().columns.table_columns()
    }

    fn parquet_options(&self) -> &TableParquetOptions {
        &self.registration().parquet
    }

    fn hash_selection(&self, _: &dyn Session, state: &mut DefaultHasher) {
        (self.registration().selection, self.lake().columns.fingerprint).hash(state);
    }

    /// The selector keeps the table's indexes apart from those of the same folder read as plain Parquet.
    async fn locate(&self, session: &dyn Session) -> Result<Location> {
        Ok(Location {
            store: Store::of(self.url(), session)?,
            folder: self.url().prefix().clone(),
            selector: Some(format!("{} table", self.registration().format.keyword.to_lowercase())),
            file: None,
        })
    }

    async fn files(&self, _: &Location, session: &dyn Session) -> Result<DataFiles> {
        self.files_of(&*self.registration().follower.latest(session).await?)
    }

    async fn relist_files(
        &self,
        last: &Listing,
        _: WantedFiles<'_>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        // The log may be watched from now on, and the statement's own check came before that.
        if last.is_local && self.watched_path().is_some() {
            return self.files(location, session).await;
        }
        self.files_of(&*self.registration().follower.for_query(session).await?)
    }

    fn watched_path(&self) -> Option<&Path> {
        self.registration().log_folder.as_ref()
    }

    async fn column_mapping(&self, listing: &Arc<Listing>) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        Ok(Arc::new(LakeAdapterFactory { columns: self.lake().columns.clone(), listing: listing.clone() }))
    }

    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Plan> {
        ScanPlanner { columns: &self.lake().columns, folder: self.url(), options: self.parquet_options(), session }
            .plan(scan)
    }

    fn follows_columns(&self) -> bool {
        true
    }

    fn has_new_columns(&self) -> bool {
        self.registration().follower.last_seen().columns.fingerprint != self.lake().columns.fingerprint
    }

    fn provider_as_last_seen(&self) -> Option<Arc<dyn TableProvider>> {
        Some(Arc::new(LakeProvider::as_last_seen(self.lake().registration.clone())))
    }

    fn versioned(&self) -> Option<&dyn Versioned> {
        Some(self)
    }

    fn encode(&self, _: &[&DataFile]) -> Result<PortableTable> {
        bail!(
            Invalid,
            "{} is {} table, which a cluster cannot index: run the statement in a local session",
            self.url(),
            self.registration().format.described
        )
    }
}

#[async_trait]
impl Versioned for LakeTable {
    fn renaming(&self) -> Arc<dyn Renaming> {
        self.lake().columns.clone()
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        self.registration().follower.is_at_the_head(session).await
    }

    async fn catch_up(&self, session: &dyn Session) {
        self.registration().follower.catch_up(session).await;
    }
}
