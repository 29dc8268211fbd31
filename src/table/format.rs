//! The interface that a table format implements.

use std::fmt::Debug;
use std::hash::DefaultHasher;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use futures::future::{BoxFuture, OptionFuture};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::data_file::{DataFile, DataFiles};
use super::listing::{Listing, Renaming};
use super::storage::Store;
use crate::batch::Plan;
use crate::cache::Identity;
use crate::definition::TableColumns;
use crate::error::bail;

/// A callback for a table whose registration found an index folder. Its future prefetches for the first query, and is
/// best run concurrently with the registration's own requests.
pub(crate) type OnIndexFolder = Arc<dyn Fn(&ListingTableUrl, &dyn Session) -> BoxFuture<'static, ()> + Send + Sync>;

/// A way of storing a table in Parquet files.
#[async_trait]
pub(crate) trait TableFormat: Sync {
    /// The word after `STORED AS`.
    fn name(&self) -> &'static str;

    /// The factory for `CREATE EXTERNAL TABLE`, given the session's `existing` one for this format. `None` leaves the
    /// session as it is.
    fn factory(
        &self,
        existing: Option<Arc<dyn TableProviderFactory>>,
        on_index_folder: OnIndexFolder,
    ) -> Option<Arc<dyn TableProviderFactory>>;

    /// Opens `provider`, or gives the reason that it cannot be indexed. `None` for a provider of another format.
    fn open(&self, provider: &Arc<dyn TableProvider>) -> Option<Result<Arc<dyn Table>, &'static str>>;

    /// A copy of `provider` with columns wide enough for any later file. `None` if it needs none, or has another
    /// format.
    fn with_permissive_columns(&self, _provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        None
    }

    /// A replacement that lists its files at each scan, for a `provider` of this format that cannot be opened and would
    /// miss new files.
    fn self_listing_provider(&self, _provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        None
    }

    /// Whether `location`, which has no table log, has files that this format would read.
    async fn has_files_at(&self, _location: &str, _session: &dyn Session) -> Result<bool> {
        Ok(false)
    }

    /// Rebuilds a table from [`Table::encode`]'s description. It lists only the encoded files, and `more`.
    fn decode(&self, _description: serde_json::Value, _more: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        bail!(Invalid, "a {} table cannot be read on a cluster: use a local session", self.name())
    }
}

/// One table of some format.
#[async_trait]
pub(crate) trait Table: Debug + Send + Sync {
    /// The provider that plans refer to, which supplies the table's constraints and filter pushdown.
    fn provider(&self) -> &Arc<dyn TableProvider>;

    /// The table's folder, glob or file, which also decides its object store.
    fn url(&self) -> &ListingTableUrl;

    fn columns(&self) -> TableColumns;

    /// The options for reading the table's files.
    fn parquet_options(&self) -> &TableParquetOptions;

    /// Hashes the table's columns, and whatever selects its files besides its URL. Tables that agree in all of these
    /// share one cached snapshot. Every lookup calls this, so it must not take longer for a wide table.
    fn hash_selection(&self, session: &dyn Session, state: &mut DefaultHasher);

    /// Finds where the table's indexes belong. The location must not change as the table does.
    async fn locate(&self, session: &dyn Session) -> Result<Location>;

    /// Lists the current data files, never from a cache that may be stale.
    async fn files(&self, location: &Location, session: &dyn Session) -> Result<DataFiles>;

    /// Lists the data files for a query. A format may list just the `wanted` ones, or any superset, if that is faster.
    async fn relist_files(
        &self,
        _last: &Listing,
        _wanted: WantedFiles<'_>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        self.files(location, session).await
    }

    /// The file or folder that changes whenever the table does, if there is one.
    fn watched_path(&self) -> Option<&Path> {
        None
    }

    /// The adapter that maps any file's columns to the table's, by name or by field id.
    async fn column_mapping(&self, listing: &Arc<Listing>) -> Result<Arc<dyn PhysicalExprAdapterFactory>>;

    /// Plans a scan of some listed files, without their deleted rows.
    ///
    /// The scan must read through a [`PinnedStore`](super::PinnedStore), so that a file that has changed since it was
    /// listed fails the query, and is never mixed with the entries of its old rows.
    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Plan>;

    /// Plans an `INSERT`, like `TableProvider::insert_into`.
    async fn insert_into(&self, session: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        self.provider().insert_into(session, input, operation).await
    }

    /// Whether the table would have the file at `path`, if there were one. Tables that select other files of one folder
    /// can share its indexes.
    fn could_have(&self, _path: &Path, _session: &dyn Session) -> bool {
        true
    }

    /// Whether the table's columns change with its files or its log.
    fn follows_columns(&self) -> bool {
        false
    }

    /// Whether the table, as last seen, has other columns than its provider.
    fn has_new_columns(&self) -> bool {
        false
    }

    /// A provider of the same registration, with the columns that the table was last seen to have.
    fn provider_as_last_seen(&self) -> Option<Arc<dyn TableProvider>> {
        None
    }

    /// The table's log, if a log lists its files. Such files never change.
    fn versioned(&self) -> Option<&dyn Versioned> {
        None
    }

    /// Serializes the table, with only these of its files, for another process.
    fn encode(&self, _files: &[&DataFile]) -> Result<PortableTable> {
        bail!(Invalid, "the table at {} cannot be read on a cluster: use a local session", self.url())
    }
}

/// The operations of a table that has its own log, such as Delta Lake or Iceberg.
#[async_trait]
pub(crate) trait Versioned: Sync {
    fn renaming(&self) -> Arc<dyn Renaming>;

    /// Whether the table follows its latest version, and is not pinned to one that may be older.
    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool>;

    /// Checks for new commits, if `index.max_staleness` requires it. Errors are ignored: the statement will hit them.
    async fn catch_up(&self, session: &dyn Session);
}

impl dyn Table {
    pub async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        OptionFuture::from(self.versioned().map(|log| log.is_at_the_head(session))).await.unwrap_or(Ok(true))
    }

    /// Lists the table, and plans a scan of what it finds.
    pub(super) async fn scan_all(
        self: Arc<Self>,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let listing = Arc::new(Listing::read(&self, &self.locate(session).await?, session).await?);
        listing.check_unfinished(|_| false)?;
        self.scan(FileScan { projection, filters, limit, ..FileScan::of_all(&listing) }, session).await
    }

    /// A provider with the table's last seen columns, if they differ from this provider's.
    pub fn provider_with_new_schema(&self) -> Option<Arc<dyn TableProvider>> {
        self.has_new_columns().then(|| self.provider_as_last_seen())?
    }

    /// Whether both tables come from one registration.
    pub fn is(&self, other: &dyn Table) -> bool {
        Identity::of(self.provider()) == Identity::of(other.provider())
    }

    pub fn trusts_page_index(&self, session: &dyn Session) -> bool {
        self.parquet_options().global.enable_page_index && session.config_options().execution.parquet.enable_page_index
    }
}

impl Listing {
    pub async fn read(table: &Arc<dyn Table>, location: &Location, session: &dyn Session) -> Result<Self> {
        Ok(Self::of(table.files(location, session).await?, table, location, session))
    }

    /// Lists the same table again. The result has at least the `wanted` files.
    pub async fn read_again(
        &self,
        wanted: WantedFiles<'_>,
        table: &Arc<dyn Table>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<Self> {
        Ok(Self::of(table.relist_files(self, wanted, location, session).await?, table, location, session))
    }

    fn of(files: DataFiles, table: &Arc<dyn Table>, location: &Location, session: &dyn Session) -> Self {
        let mut listing = Self::of_files(files, location.store.clone());
        listing.trusts_page_index = table.trusts_page_index(session);
        listing.renaming = table.versioned().map(|log| log.renaming());
        listing
    }
}

/// Where a table is stored, which decides where its indexes go.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub store: Store,
    /// The folder that the paths of data files are relative to.
    pub folder: Path,
    /// A glob, file name or format that tells the table from others in the folder, and gives it its own index folder.
    pub selector: Option<String>,
    /// The table's only file, if its URL names one.
    pub file: Option<ObjectMeta>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum WantedFiles<'a> {
    All,
    /// The files whose partition values can pass these filters.
    Passing(&'a [Expr]),
    /// Any few files, since a limit ends the scan.
    Few,
}

/// The arguments of [`Table::scan`]. The projection, filters and limit are as for `TableProvider::scan`: the scan must
/// apply only the filters that the table's provider calls exact.
pub(crate) struct FileScan<'a> {
    pub listing: &'a Arc<Listing>,
    /// The files to read, as positions in `listing.files`.
    pub positions: Vec<usize>,
    pub projection: Option<&'a Vec<usize>>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
    /// Conditions that a filter above the scan applies. Files that cannot meet them may be left out.
    #[cfg_attr(not(any(feature = "delta", feature = "iceberg")), expect(dead_code))]
    pub applied_above: &'a [Expr],
    /// An adapter to use in place of [`Table::column_mapping`].
    pub adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    /// Whether to collect statistics. Without them, planning reads no footer.
    pub wants_statistics: bool,
}

impl<'a> FileScan<'a> {
    pub fn of(listing: &'a Arc<Listing>, positions: Vec<usize>) -> Self {
        Self {
            listing,
            positions,
            projection: None,
            filters: &[],
            limit: None,
            applied_above: &[],
            adapter: None,
            wants_statistics: true,
        }
    }

    pub fn of_all(listing: &'a Arc<Listing>) -> Self {
        Self::of(listing, (0..listing.files.len()).collect())
    }
}

/// The configuration of `plan`, if it is a scan of Parquet files.
pub(crate) fn parquet_scan_config(plan: &Plan) -> Option<&FileScanConfig> {
    Some(plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?.0)
}

/// A table and some of its files, serialized for another process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PortableTable {
    /// The table's [`TableFormat::name`].
    pub format: String,
    pub description: serde_json::Value,
}
