//! A table in a REST catalog.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use iceberg::io::MemoryStorageFactory;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, TableIdent};
use iceberg_catalog_rest::{RestCatalog, RestCatalogBuilder};
use url::{Url, form_urlencoded};

use super::Metadata;
use super::paths::url_as_written;
use crate::error::{bail, failure};
use crate::table::Store;
use crate::table::lake::place::{as_folder, store_of};

pub(super) struct CatalogTable {
    catalog: RestCatalog,
    ident: TableIdent,
    /// Its name and its catalog's, for messages.
    described: String,
}

/// The catalog holds credentials.
impl fmt::Debug for CatalogTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.described)
    }
}

impl CatalogTable {
    /// Each option but `catalog.table` is a property of the catalog.
    pub async fn connect(options: BTreeMap<String, String>) -> Result<Self> {
        let property = |(name, value): (String, String)| Some((name.strip_prefix("catalog.")?.to_owned(), value));
        let mut properties: HashMap<_, _> = options.into_iter().filter_map(property).collect();
        let (Some(name), Some(uri)) = (properties.remove("table"), properties.get_mut("uri")) else {
            bail!(
                Invalid,
                "a table in a catalog needs OPTIONS ('catalog.uri' 'https://…', 'catalog.table' 'namespace.name')"
            );
        };
        uri.truncate(uri.trim_end_matches('/').len());
        let described = format!("the table {name} in the catalog at {uri}");
        // The client puts them into a URL as they are.
        let escaped =
            |part: &str| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        let ident = TableIdent::from_strs(name.split('.').map(escaped))
            .map_err(|_| failure!(Invalid, "catalog.table is '{name}': write it as 'namespace.name'"))?;
        // Its storage is never used: files are read through the session's stores.
        let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(MemoryStorageFactory));
        let catalog = builder.load("rest", properties).await.map_err(|error| explain(error, &described))?;
        Ok(Self { catalog, ident, described })
    }

    pub async fn current(&self) -> Result<Metadata> {
        let loaded = self.catalog.load_table(&self.ident).await.map_err(|error| explain(error, &self.described))?;
        let table = loaded.metadata_ref();
        let token = (loaded.metadata_location(), table.uuid(), table.last_updated_ms(), table.current_snapshot_id());
        Ok(Metadata { token: format!("{token:?}"), table })
    }

    /// Where the catalog says that it is. The statement's `location` only names the store, perhaps by another scheme.
    pub async fn folder(&self, location: &Url, session: &dyn Session) -> Result<ListingTableUrl> {
        let Metadata { table, .. } = self.current().await?;
        let (described, written) = (&self.described, table.location());
        let mut url =
            url_as_written(written).ok_or_else(|| failure!(Invalid, "{described} is at {written}, which is no URL"))?;
        if store_of(&url) == store_of(location) {
            let path = url.path().to_owned();
            url = location.clone();
            url.set_path(&path);
        }
        let folder = as_folder(url)?;
        Store::of(&folder, session).map_err(|error| {
            failure!(Invalid, source: error, "{described} is at {written}, which has no object store: give that as the LOCATION")
        })?;
        Ok(folder)
    }
}

fn explain(error: iceberg::Error, described: &str) -> DataFusionError {
    match error.kind() {
        ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound => {
            failure!(NotFound, source: error, "{described} does not exist: check catalog.table and catalog.warehouse")
        }
        _ => failure!(Invalid, source: error, "cannot load {described}: {error}"),
    }
}
