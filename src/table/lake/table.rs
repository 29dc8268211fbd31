//! A Delta Lake or Iceberg table, as the rest of the crate sees it.

use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;

use super::Version;
use super::adapter::Adapters;
use super::provider::{LakeProvider, Registration};
use super::scan::Scanner;
use crate::definition::TableColumns;
use crate::error::bail;
use crate::table::{
    DataFile, DataFiles, FileScan, Listing, Location, PortableTable, Renaming, Store, Table, Versioned, WantedFiles,
};

/// Of a [`LakeProvider`].
#[derive(Debug)]
pub(super) struct LakeTable(pub Arc<dyn TableProvider>);

impl LakeTable {
    fn own(&self) -> &LakeProvider {
        self.0.downcast_ref().expect("checked when it was opened")
    }

    fn registration(&self) -> &Registration {
        &self.own().registration
    }

    fn files_of(&self, version: &Version) -> Result<DataFiles> {
        if !self.own().columns.live_on_in(&version.columns) {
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
        self.own().columns.of_table()
    }

    fn parquet_options(&self) -> &TableParquetOptions {
        &self.registration().parquet
    }

    fn hash_selection(&self, _: &dyn Session, state: &mut DefaultHasher) {
        (self.registration().selection, self.own().columns.fingerprint).hash(state);
    }

    /// The selector keeps its indexes apart from those of the same folder read as Parquet.
    async fn locate(&self, session: &dyn Session) -> Result<Location> {
        Ok(Location {
            store: Store::of(self.url(), session)?,
            folder: self.url().prefix().clone(),
            selector: Some(format!("{} table", self.registration().format.keyword.to_lowercase())),
            file: None,
        })
    }

    async fn files(&self, _: &Location, session: &dyn Session) -> Result<DataFiles> {
        self.files_of(&*self.registration().follower.now(session).await?)
    }

    async fn files_again(
        &self,
        _: &Listing,
        _: WantedFiles<'_>,
        _: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        self.files_of(&*self.registration().follower.for_query(session).await?)
    }

    async fn column_mapping(
        &self,
        listing: &Arc<Listing>,
        _: &dyn Session,
    ) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        Ok(Arc::new(Adapters { columns: self.own().columns.clone(), listing: listing.clone() }))
    }

    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        Scanner { columns: &self.own().columns, folder: self.url(), options: self.parquet_options(), session }
            .plan(scan)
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
        self.own().columns.clone()
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        self.registration().follower.is_at_the_head(session).await
    }

    async fn catch_up(&self, session: &dyn Session) {
        self.registration().follower.catch_up(session).await;
    }

    fn successor(&self) -> Option<Arc<dyn TableProvider>> {
        let latest = LakeProvider::as_last_seen(self.own().registration.clone());
        (latest.columns.fingerprint != self.own().columns.fingerprint).then(|| Arc::new(latest) as _)
    }
}
