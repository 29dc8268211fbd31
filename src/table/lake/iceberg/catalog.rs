//! A table in a REST catalog.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use iceberg::io::MemoryStorageFactory;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, TableIdent};
use iceberg_catalog_rest::{RestCatalog, RestCatalogBuilder};
use url::{Position, Url, form_urlencoded};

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
        let described = format!("the table {name} in the catalog at {}", without_secrets(uri)?);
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

/// A password or a token can be written into a URL.
fn without_secrets(uri: &str) -> Result<String> {
    let url = Url::parse(uri).ok().filter(Url::has_host);
    let url = url.ok_or_else(|| failure!(Invalid, "catalog.uri is no URL: write it as 'https://host/path'"))?;
    let rest = &url[Position::BeforeHost..Position::AfterPath];
    Ok(format!("{}://{}", url.scheme(), rest.trim_end_matches('/')))
}

/// The client's error quotes the whole reply, which can have a token or vended keys, and so can its JSON parser's. So only
/// these parts of it are kept: its own message, the HTTP status, and the system's reason for a failed connection.
fn explain(error: iceberg::Error, described: &str) -> DataFusionError {
    if matches!(error.kind(), ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound) {
        return failure!(NotFound, "{described} does not exist: check catalog.table and catalog.warehouse");
    }
    let whole = error.to_string();
    let status =
        ["{ status: ", "{ code: "].iter().find_map(|label| whole.split_once(label)?.1.get(..3)?.parse::<u16>().ok());
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let reason = causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>()).last();
    let detail = status.map(|status| format!("HTTP status {status}")).or(reason.map(ToString::to_string));
    failure!(
        Invalid,
        "cannot load {described}: {}{}. Check catalog.uri and the catalog's credentials",
        error.message(),
        detail.map(|detail| format!(" ({detail})")).unwrap_or_default()
    )
}
