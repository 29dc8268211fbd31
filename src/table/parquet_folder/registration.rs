//! The state that is derived once from a `ListingTable`, however it was registered.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock, OnceLock};

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::Result;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory};
use datafusion::prelude::SessionConfig;
use object_store::ObjectMeta;
use parking_lot::RwLock;

use super::follower::FolderFollower;
use super::last_scan::LastScan;
use super::membership::FileSelector;
use super::session::session_with_only;
use super::statistics::CheckedStatistics;
use crate::cache::Identity;
use crate::definition::TableColumns;
use crate::table::{Listing, LosslessAdapterFactory, PinnedStore, parquet_scan_config, permissive_schema};

/// Keeps the statistics that we cache apart from those that plain DataFusion caches for the same files.
const STATISTICS_SCOPE: &str = "datafusion-index";

#[derive(Debug)]
pub(super) struct Registration {
    /// The table as it was registered. It handles `INSERT`, and may have the app's own adapter.
    pub registered: ListingTable,
    /// A copy with permissive columns and no file filter, which plans the scans.
    pub unfiltered: ListingTable,
    /// One selector for each location.
    pub selectors: Vec<FileSelector>,
    pub columns: TableColumns,
    pub columns_hash: u64,
    pub format: ParquetFormat,
    pub last_scan: LastScan,
    adapter: OnceLock<Arc<dyn PhysicalExprAdapterFactory>>,
    follower: OnceLock<Arc<FolderFollower>>,
    /// The follower's columns that it was made with. `None` if the columns were declared.
    followed_columns: OnceLock<SchemaRef>,
}

/// A registration as a [`Table`](crate::table::Table).
#[derive(Debug)]
pub(super) struct ParquetFolder {
    /// A `ListingTable` or [`FolderProvider`], with the registration's columns.
    pub provider: Arc<dyn TableProvider>,
    pub registration: Arc<Registration>,
    /// The files, if they have been listed already, as by the process that sent a cluster's task.
    pub listed: Option<Vec<ObjectMeta>>,
}

/// A registration as a provider that lists its files at each scan.
#[derive(Debug, Clone)]
pub(super) struct FolderProvider(pub Arc<Registration>);

/// The cached result of opening a `ListingTable`.
#[derive(Clone)]
struct Opened {
    registration: Arc<Registration>,
    /// A copy of the table with permissive columns, if its own are not.
    copy: Option<Arc<dyn TableProvider>>,
}

/// The opened tables. DataFusion's `register_parquet` and `read_parquet` have no hook, and a `ListingTable` has no room
/// for our state. So it is kept here, until a later registration finds that the table has been dropped.
static OPENED: LazyLock<RwLock<HashMap<Identity<dyn TableProvider>, Opened>>> = LazyLock::new(RwLock::default);

impl ParquetFolder {
    /// Opens `provider`, or gives the reason that its files cannot be indexed. `None` unless it is a table of files.
    pub fn open(provider: &Arc<dyn TableProvider>) -> Option<Result<Self, &'static str>> {
        let opened = match provider.downcast_ref::<FolderProvider>() {
            Some(FolderProvider(registration)) => Some(Opened { registration: registration.clone(), copy: None }),
            None => Opened::of(provider, provider.downcast_ref()?),
        };
        let table = opened.map(|Opened { registration, copy }| Self {
            provider: copy.unwrap_or_else(|| provider.clone()),
            registration,
            listed: None,
        });
        Some(table.ok_or("its files are not Parquet; convert them with COPY … STORED AS PARQUET and register that"))
    }
}

impl Opened {
    fn of(provider: &Arc<dyn TableProvider>, table: &ListingTable) -> Option<Self> {
        table.options().format.downcast_ref::<ParquetFormat>()?;
        if let Some(known) = OPENED.read().get(&Identity::of(provider)) {
            return Some(known.clone());
        }
        let registration = Arc::new(Registration::of(table)?);
        let copy = match registration.columns.schema == table.schema() {
            true => None,
            false => Some(Arc::new(permissive_copy(table, table.table_paths().clone(), table.options().clone())?) as _),
        };
        let mut all = OPENED.write();
        // Sweep only before the map grows, so that the cost is constant for each table.
        if all.len() == all.capacity() {
            all.retain(|provider, _| !provider.is_dropped());
        }
        if let Some(copy) = &copy {
            all.insert(Identity::of(copy), Self { registration: registration.clone(), copy: None });
        }
        Some(all.entry(Identity::of(provider)).or_insert(Self { registration, copy }).clone())
    }
}

impl Registration {
    /// `None` unless `table` has some location, and its files are Parquet.
    pub fn of(table: &ListingTable) -> Option<Self> {
        let options = table.options();
        let parquet = options.format.downcast_ref::<ParquetFormat>()?.options();
        table.table_paths().first()?;
        let without_glob = |url: &ListingTableUrl| {
            Some(ListingTableUrl::try_new(url.get_url().clone(), None).ok()?.with_table_ref(STATISTICS_SCOPE.into()))
        };
        let format = Arc::new(CheckedStatistics { inner: options.format.clone(), url: table.table_paths()[0].clone() });
        let unfiltered = permissive_copy(
            table,
            table.table_paths().iter().map(without_glob).collect::<Option<_>>()?,
            ListingOptions { format, file_extension: String::new(), ..options.clone() },
        )?;
        let schema = unfiltered.schema();
        let count = schema.fields().len();
        let zone = parquet.global.coerce_int96_tz.as_ref().map(|zone| format!(" {zone}")).unwrap_or_default();
        let columns = TableColumns {
            coerce_int96: parquet.global.coerce_int96.as_ref().map(|unit| unit.to_lowercase() + &zone),
            partitions: (count - options.table_partition_cols.len()..count).collect(),
            ids: None,
            schema,
        };
        Some(Self {
            registered: table.clone().with_cache(None),
            unfiltered,
            selectors: table.table_paths().iter().map(|url| FileSelector::new(url, &options.file_extension)).collect(),
            columns_hash: BuildHasherDefault::<DefaultHasher>::default().hash_one(&columns),
            columns,
            format: ParquetFormat::new().with_options(parquet.clone()),
            last_scan: LastScan::default(),
            adapter: OnceLock::new(),
            follower: OnceLock::new(),
            followed_columns: OnceLock::new(),
        })
    }

    pub fn follower(&self) -> &Arc<FolderFollower> {
        self.follower.get_or_init(Arc::default)
    }

    pub fn follows_columns(&self) -> bool {
        self.followed_columns.get().is_some()
    }

    pub fn has_new_columns(&self) -> bool {
        let is_new = |own| self.follower().columns().is_some_and(|latest| !Arc::ptr_eq(own, &latest));
        self.followed_columns.get().is_some_and(is_new)
    }

    pub fn provider_as_last_seen(&self) -> Option<Arc<dyn TableProvider>> {
        let (table, columns) = (&self.registered, self.follower().columns()?);
        let successor = copy_with(table, table.table_paths().clone(), table.options().clone(), columns)?;
        provider_of(successor, |_| self.follower().clone())
    }

    pub fn partition_columns(&self) -> &[(String, DataType)] {
        &self.registered.options().table_partition_cols
    }

    pub fn check_indexable(&self) -> Result<(), &'static str> {
        let crypto = &self.format.options().crypto;
        if self.selectors.len() != 1 {
            Err("it has several locations; register one folder, glob or file")
        } else if crypto.file_decryption.is_some() || crypto.factory_id.is_some() {
            Err("its files are encrypted, and an index would hold their values in the clear")
        } else {
            Ok(())
        }
    }

    /// The adapter that converts a file's columns to the table's.
    pub async fn adapter(&self, listing: &Arc<Listing>) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        if let Some(known) = self.adapter.get() {
            return Ok(known.clone());
        }
        // A `ListingTable` exposes its adapter only in a plan, and makes a plan only for a file that it accepts.
        let accepts = |path| self.registered.table_paths().iter().any(|url| url.contains(path, false));
        let extension = &self.registered.options().file_extension;
        let mut paths = listing.files.iter().map(|file| &file.meta.location);
        let accepted = paths.position(|path| accepts(path) && path.as_ref().ends_with(extension));
        let mut custom = None;
        // An encryption factory is registered in the real session, so such a scan cannot be planned in another.
        if let Some(position) = accepted.filter(|_| self.format.options().crypto.factory_id.is_none()) {
            let mut config = SessionConfig::new().with_collect_statistics(false);
            config.options_mut().execution.listing_table_ignore_subdirectory = false;
            let session = session_with_only(Arc::new(PinnedStore::for_scan(listing.clone(), vec![position])), config)?;
            let plan = self.registered.scan(&session.build(), None, &[], None).await?;
            custom = parquet_scan_config(&plan).and_then(|config| config.expr_adapter_factory.clone());
        }
        let adapter =
            LosslessAdapterFactory::around(custom.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)));
        Ok(if accepted.is_some() { self.adapter.get_or_init(|| adapter).clone() } else { adapter })
    }
}

/// Makes the provider of a table that we have set up. `follower` is given the columns of its files.
pub(super) fn provider_of(
    table: ListingTable,
    follower: impl FnOnce(SchemaRef) -> Arc<FolderFollower>,
) -> Option<Arc<dyn TableProvider>> {
    let columns = Arc::new(file_schema(&table));
    let mut globs = table.table_paths().iter().flat_map(ListingTableUrl::get_glob);
    let provider: Arc<dyn TableProvider> = match globs.any(|glob| glob.as_str().contains('/')) {
        true => Arc::new(FolderProvider(Arc::new(Registration::of(&table)?))),
        false => Arc::new(table),
    };
    if let Ok(ParquetFolder { registration, .. }) = ParquetFolder::open(&provider)? {
        let follower = registration.follower.get_or_init(|| follower(columns.clone()));
        if let Some(latest) = follower.columns().filter(|_| registration.check_indexable().is_ok()) {
            // The columns may have changed again since `table` was made.
            registration.followed_columns.get_or_init(|| if latest == columns { latest } else { columns });
        }
    }
    Some(provider)
}

/// The table's columns, without those of its partition folders.
fn file_schema(table: &ListingTable) -> Schema {
    let schema = table.schema();
    let in_files = &schema.fields()[..schema.fields().len() - table.options().table_partition_cols.len()];
    Schema::new_with_metadata(in_files.to_vec(), schema.metadata().clone())
}

fn permissive_copy(table: &ListingTable, urls: Vec<ListingTableUrl>, options: ListingOptions) -> Option<ListingTable> {
    copy_with(table, urls, options, Arc::new(permissive_schema(&file_schema(table))))
}

fn copy_with(
    table: &ListingTable,
    urls: Vec<ListingTableUrl>,
    options: ListingOptions,
    file_schema: SchemaRef,
) -> Option<ListingTable> {
    let schema = table.schema();
    let default_of = |name: &String| Some((name.clone(), table.get_column_default(name)?.clone()));
    let defaults = schema.fields().iter().filter_map(|field| default_of(field.name())).collect();
    let config = ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options).with_schema(file_schema);
    let copy = ListingTable::try_new(config).ok()?;
    Some(
        copy.with_definition(table.get_table_definition().map(String::from))
            .with_constraints(table.constraints().cloned().unwrap_or_default())
            .with_column_defaults(defaults),
    )
}
