//! Tables that a statement names by path, as in `FROM 'events/'`. They open as `CREATE EXTERNAL TABLE` would open them.

use std::any::Any;
use std::path::Path;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, SchemaProvider, TableProvider, UrlTableFactory,
};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, TableType};
use datafusion::prelude::SessionContext;
use parking_lot::RwLock;
use url::Url;

use crate::error::{ErrorKind, bail, cause};
use crate::table::format_at;

type Table = Arc<dyn TableProvider>;

pub(super) const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];

/// `location` as DataFusion must be given it. A path that exists is never taken for a glob or a URL.
pub(super) fn literal_location(location: &Path) -> String {
    let url = location.exists().then(|| url_if_needed(location, location.is_dir())).flatten();
    url.unwrap_or_else(|| location.to_string_lossy().into())
}

/// The target of a `COPY` as DataFusion must be given it. It is never a glob.
pub(super) fn literal_target(target: String) -> String {
    let is_a_folder = target.ends_with('/') || Path::new(&target).is_dir();
    (!target.contains("://")).then(|| url_if_needed(target.as_ref(), is_a_folder)).flatten().unwrap_or(target)
}

/// The `file:` URL of a path that DataFusion would misread.
fn url_if_needed(path: &Path, is_a_folder: bool) -> Option<String> {
    let is_plain = path.to_str().is_some_and(|text| !text.contains(GLOB_CHARACTERS) && !text.contains(':'));
    let path = std::path::absolute(path).ok().filter(|_| !is_plain)?;
    let url = if is_a_folder { Url::from_directory_path(path) } else { Url::from_file_path(path) };
    // Parsing takes out any `..`, which an object store refuses.
    Url::parse(url.ok()?.as_str()).ok().map(String::from)
}

pub(super) fn expand_home(path: &str) -> String {
    match (path.strip_prefix('~'), std::env::home_dir()) {
        (Some(rest), Some(home)) => format!("{}{rest}", home.display()),
        _ => path.into(),
    }
}

/// Opens the Parquet, Delta or Iceberg table at `path`. `None` if there is none, as in a folder of CSV files.
pub(super) async fn open_path(path: &str, session: &SessionState) -> Result<Option<Table>> {
    if !ListingTableUrl::parse(path).is_ok_and(|url| session.runtime_env().object_store(url).is_ok()) {
        return Ok(None);
    }
    let Some(format) = format_at(path, session).await? else {
        return Ok(None);
    };
    let Some(factory) = session.table_factories().get(format) else {
        bail!(Invalid, "{path} is a table STORED AS {format}, which this session lacks: build with that cargo feature");
    };
    let statement = CreateExternalTable::builder(TableReference::bare(path), path, format, Arc::new(DFSchema::empty()));
    match factory.create(session, &statement.build()).await {
        Err(error) if format == "PARQUET" && ErrorKind::NotFound.caused(&error) => Ok(None),
        table => table.map(Some),
    }
}

/// Routes paths of our formats through [`open_path`], if the app has called `enable_url_table`. Any other session stays
/// without access to files by path.
pub(super) fn intercept_url_tables(context: &SessionContext) {
    let catalogs = context.state_ref().read().catalog_list().clone();
    if (catalogs.as_ref() as &dyn Any).is::<DynamicFileCatalog>() {
        context.register_catalog_list(Arc::new(PathCatalog::new(catalogs, Arc::new(Paths(context.state_weak_ref())))));
    }
}

#[derive(Debug)]
struct Paths(Weak<RwLock<SessionState>>);

#[async_trait]
impl UrlTableFactory for Paths {
    async fn try_new(&self, path: &str) -> Result<Option<Table>> {
        match self.0.upgrade().map(|session| session.read().clone()) {
            Some(session) => open_path(path, &session).await,
            None => Ok(None),
        }
    }
}

/// Wraps a catalog list, a catalog or a schema, to offer each path to a factory first.
/// DataFusion's asks its factory last.
#[derive(Debug)]
pub(super) struct PathCatalog<T: ?Sized> {
    inner: Arc<T>,
    paths: Arc<dyn UrlTableFactory>,
}

impl<T: ?Sized> PathCatalog<T> {
    /// `inner` gets the paths for which `paths` has no table.
    pub fn new(inner: Arc<T>, paths: Arc<dyn UrlTableFactory>) -> Self {
        Self { inner, paths }
    }
}

/// The schema inside any [`PathCatalog`].
pub(super) fn without_paths(schema: Arc<dyn SchemaProvider>) -> Arc<dyn SchemaProvider> {
    schema.downcast_ref::<PathCatalog<dyn SchemaProvider>>().map_or_else(|| schema.clone(), |paths| paths.inner.clone())
}

impl CatalogProviderList for PathCatalog<dyn CatalogProviderList> {
    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(Arc::new(PathCatalog::new(self.inner.catalog(name)?, self.paths.clone())))
    }
}

impl CatalogProvider for PathCatalog<dyn CatalogProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(PathCatalog::new(self.inner.schema(name)?, self.paths.clone())))
    }

    fn register_schema(&self, name: &str, schema: Arc<dyn SchemaProvider>) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.deregister_schema(name, cascade)
    }
}

#[async_trait]
impl SchemaProvider for PathCatalog<dyn SchemaProvider> {
    async fn table(&self, name: &str) -> Result<Option<Table>> {
        if self.inner.table_exist(name) {
            return self.inner.table(name).await;
        }
        if name.contains(['/', '.', '*']) {
            return match self.paths.try_new(name).await? {
                None => self.inner.table(name).await,
                table => Ok(table),
            };
        }
        // DataFusion also asks for the name that a statement is about to create, which must not fail for a
        // folder's sake.
        if let Some(table) = self.inner.table(name).await? {
            return Ok(Some(table));
        }
        let table = self.paths.try_new(name).await;
        Ok(table.inspect_err(|error| log::debug!("{name} is no table: {}", cause(error))).unwrap_or(None))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        match self.inner.table_exist(name) {
            true => self.inner.table_type(name).await,
            false => Ok(self.table(name).await?.map(|table| table.table_type())),
        }
    }

    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        self.inner.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        self.inner.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}
