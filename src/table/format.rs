//! The seam for table formats.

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
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::{BoxFuture, OptionFuture};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::{DataFile, DataFiles, FORMATS, Listing, Store};
use crate::cache::Identity;
use crate::definition::TableColumns;
use crate::error::{bail, failure};

/// To be told of a table whose registration saw an index folder. What it returns reads ahead for the first query, and
/// is best run beside the registration's own requests.
pub(crate) type OnIndexFolder = Arc<dyn Fn(&ListingTableUrl, &dyn Session) -> BoxFuture<'static, ()> + Send + Sync>;

/// A way of keeping a table in Parquet files.
#[async_trait]
pub(crate) trait TableFormat: Sync {
    /// The word after `STORED AS`.
    fn name(&self) -> &'static str;

    /// What makes its tables for `CREATE EXTERNAL TABLE`, given the factory that the session has under
    /// that name. `None` leaves the session as it is.
    fn factory(
        &self,
        existing: Option<Arc<dyn TableProviderFactory>>,
        on_index_folder: OnIndexFolder,
    ) -> Option<Arc<dyn TableProviderFactory>>;

    /// `None` for a provider of another format. Fails with the reason that the table cannot be indexed.
    fn open(&self, provider: &Arc<dyn TableProvider>) -> Option<Result<Arc<dyn Table>, &'static str>>;

    /// A copy of `provider` whose columns hold whatever a later file can have, if it is this format's and its own do not.
    fn with_permissive_columns(&self, _provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        None
    }

    /// What scans in place of `provider`, if that is this format's but cannot be opened, and would miss new files.
    fn listing_for_itself(&self, _provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        None
    }

    /// Whether `location`, which has no table's log, has files that it would read.
    async fn has_files_at(&self, _location: &str, _session: &dyn Session) -> Result<bool> {
        Ok(false)
    }

    /// The table that [`Table::encode`] described, which lists only the files that it was given, and `more`.
    fn decode(&self, _description: serde_json::Value, _more: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        bail!(Invalid, "a {} table cannot be read on a cluster: use a local session", self.name())
    }
}

/// One table of some format.
#[async_trait]
pub(crate) trait Table: Debug + Send + Sync {
    /// The table as plans have it. That answers for its constraints and pushdown.
    fn provider(&self) -> &Arc<dyn TableProvider>;

    /// Its folder, glob or file. That decides its object store.
    fn url(&self) -> &ListingTableUrl;

    fn columns(&self) -> TableColumns;

    /// How its files are to be read.
    fn parquet_options(&self) -> &TableParquetOptions;

    /// Hashes whatever decides its files, besides its URL and columns. Tables that agree in all of these
    /// share one cached snapshot.
    fn hash_selection(&self, session: &dyn Session, state: &mut DefaultHasher);

    /// Where its indexes belong. This must not change as the table does.
    async fn locate(&self, session: &dyn Session) -> Result<Location>;

    /// Its data files as of now, and never from a cache that may be behind.
    async fn files(&self, location: &Location, session: &dyn Session) -> Result<DataFiles>;

    /// The same for a query, or only the `wanted` ones if a format can list those faster. It may have others too.
    async fn files_again(
        &self,
        _last: &Listing,
        _wanted: WantedFiles<'_>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        self.files(location, session).await
    }

    /// The file or folder in which any change to its files would show, if its listing is the store's.
    fn listed_place(&self) -> Option<&Path> {
        None
    }

    /// What makes the table's columns from those of any of its files: by name, or by field id.
    async fn column_mapping(
        &self,
        listing: &Arc<Listing>,
        session: &dyn Session,
    ) -> Result<Arc<dyn PhysicalExprAdapterFactory>>;

    /// A scan of some listed files, without their deleted rows.
    ///
    /// It must read through a [`PinnedStore`](super::PinnedStore), so that a file that has changed since it
    /// was listed fails the query, and is never mixed with the entries of its old rows.
    async fn scan(&self, scan: FileScan<'_>, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>>;

    /// As `TableProvider::insert_into`.
    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.provider().insert_into(session, input, operation).await
    }

    /// `Some` if a log of the table's own lists its files, none of which ever changes.
    fn versioned(&self) -> Option<&dyn Versioned> {
        None
    }

    /// The table, with only these of its files, for another process.
    fn encode(&self, _files: &[&DataFile]) -> Result<PortableTable> {
        bail!(Invalid, "the table at {} cannot be read on a cluster: use a local session", self.url())
    }
}

/// What only a table with a log of its own has.
#[async_trait]
pub(crate) trait Versioned: Sync {
    fn renaming(&self) -> Arc<dyn Renaming>;

    /// False if it is opened at a version that may not be the table's current one.
    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool>;

    /// Looks for new commits, as far as `index.max_staleness` demands. A failure is left for the statement to meet.
    async fn catch_up(&self, session: &dyn Session);

    /// A provider with the table's columns as they were last seen, if those are not this one's.
    fn successor(&self) -> Option<Arc<dyn TableProvider>>;
}

/// Gives the columns in a file's footer the names that the table has for them. Whatever reads the file then
/// goes by name.
pub(crate) trait Renaming: Debug + Send + Sync {
    /// Stands for it in cache keys.
    fn fingerprint(&self) -> u64;

    fn rename(&self, footer: &ParquetMetaData, file: &DataFile) -> Result<ParquetMetaData>;

    /// A stable hash of the table's name mapping, which finds the columns of files that have no field ids. `None` if
    /// it has none.
    fn name_mapping(&self) -> Option<u64>;

    /// A stable hash of which column each of a file's fields is taken for. `None` if field ids alone decide that.
    fn mapped_fields(&self, footer: &ParquetMetaData) -> Result<Option<u64>>;

    /// A stable hash of the values that the log gives for all of a file's rows. `None` if it gives none.
    fn partition_hash(&self, file: &DataFile) -> Option<u64>;
}

impl dyn Table {
    pub async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        OptionFuture::from(self.versioned().map(|own| own.is_at_the_head(session))).await.unwrap_or(Ok(true))
    }

    /// The table, with the columns that it has now.
    pub async fn caught_up(self: Arc<Self>, session: &dyn Session) -> Arc<Self> {
        let Some(versioned) = self.versioned() else {
            return self;
        };
        versioned.catch_up(session).await;
        versioned.successor().and_then(|provider| open_table(&provider).ok()).unwrap_or(self)
    }

    /// Whether both come from one registration.
    pub fn is(&self, other: &dyn Table) -> bool {
        Identity::of(self.provider()) == Identity::of(other.provider())
    }

    pub fn trusts_page_index(&self, session: &dyn Session) -> bool {
        self.parquet_options().global.enable_page_index && session.config_options().execution.parquet.enable_page_index
    }
}

/// The table behind `provider`, or the reason that it cannot be indexed.
pub(crate) fn open_table(provider: &Arc<dyn TableProvider>) -> Result<Arc<dyn Table>, &'static str> {
    let of_no_format =
        "it is not a table of Parquet files; write it out with COPY … STORED AS PARQUET and register that";
    FORMATS.iter().find_map(|format| format.open(provider)).unwrap_or(Err(of_no_format))
}

/// What a table's indexes belong to.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub store: Store,
    /// The folder that the paths of data files are relative to.
    pub folder: Path,
    /// What tells it from other tables in the folder, such as a glob or a file's name. It then has an index
    /// folder of its own.
    pub selector: Option<String>,
    /// The table's only file, if its URL names one.
    pub file: Option<ObjectMeta>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum WantedFiles<'a> {
    All,
    /// Those whose partition values can pass these filters.
    Passing(&'a [Expr]),
    /// Any will do, since a limit ends the scan.
    Few,
}

/// The arguments of [`Table::scan`]. The projection, filters and limit are as for `TableProvider::scan`: the
/// scan need heed only the filters that the table's provider calls exact.
pub(crate) struct FileScan<'a> {
    pub listing: &'a Arc<Listing>,
    /// Of the files to read, in `listing.files`.
    pub positions: Vec<usize>,
    pub projection: Option<&'a Vec<usize>>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
    /// Conditions that a filter above the scan applies. Files that cannot meet them may be left out.
    #[cfg_attr(not(any(feature = "delta", feature = "iceberg")), expect(dead_code))]
    pub applied_above: &'a [Expr],
    /// If set, it converts the files' columns in place of [`Table::column_mapping`].
    pub adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    /// If not, planning reads no footer.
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

/// What `plan` reads, if it is a scan of Parquet files.
pub(crate) fn config_of(plan: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    Some(plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?.0)
}

/// A table and some of its files, in a form that can travel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PortableTable {
    /// Its [`TableFormat::name`].
    pub format: String,
    pub description: serde_json::Value,
}

impl PortableTable {
    pub fn open(&self, more_files: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        let format = FORMATS.iter().find(|format| format.name() == self.format);
        let lacking =
            || failure!(Invalid, "this executor cannot read {} tables: build it with that format", self.format);
        format.ok_or_else(lacking)?.decode(self.description.clone(), more_files)
    }
}
