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

use super::metadata::{Metadata, Revision};
use super::paths::url_as_written;
use crate::error::{bail, failure};
use crate::table::Store;
use crate::table::lake::urls::{as_folder, canonical_store_name};

pub(super) struct CatalogTable {
    catalog: RestCatalog,
    ident: TableIdent,
    /// The table's and the catalog's names, for messages.
    described: String,
}

/// Omits the catalog, which holds credentials.
impl fmt::Debug for CatalogTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.described)
    }
}

impl CatalogTable {
    /// Connects to the catalog. Each option but `catalog.table` is a catalog property.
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
        // The client puts names into a URL without escaping them.
        let escaped =
            |part: &str| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        let ident = TableIdent::from_strs(name.split('.').map(escaped))
            .map_err(|_| failure!(Invalid, "catalog.table is '{name}': write it as 'namespace.name'"))?;
        // The client's storage is never used: files are read through the session's stores.
        let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(MemoryStorageFactory));
        let catalog = builder.load("rest", properties).await.map_err(|error| explain(error, &described))?;
        Ok(Self { catalog, ident, described })
    }

    pub async fn current(&self) -> Result<Metadata> {
        let loaded = self.catalog.load_table(&self.ident).await.map_err(|error| explain(error, &self.described))?;
        let table = loaded.metadata_ref();
        let revision = Revision::Catalog {
            file: loaded.metadata_location().map(String::from),
            table: table.uuid(),
            updated_ms: table.last_updated_ms(),
            snapshot: table.current_snapshot_id(),
        };
        Ok(Metadata { revision, table })
    }

    /// The table's folder according to the catalog. `location` only names the store, perhaps by another scheme.
    pub async fn folder(&self, location: &Url, session: &dyn Session) -> Result<ListingTableUrl> {
        let Metadata { table, .. } = self.current().await?;
        let (described, written) = (&self.described, table.location());
        let mut url =
            url_as_written(written).ok_or_else(|| failure!(Invalid, "{described} is at {written}, which is no URL"))?;
        if canonical_store_name(&url) == canonical_store_name(location) {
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

/// Strips the user, password and query from `uri`, since they can hold secrets.
fn without_secrets(uri: &str) -> Result<String> {
    let url = Url::parse(uri).ok().filter(Url::has_host);
    let url = url.ok_or_else(|| failure!(Invalid, "catalog.uri is no URL: write it as 'https://host/path'"))?;
    let rest = &url[Position::BeforeHost..Position::AfterPath];
    Ok(format!("{}://{}", url.scheme(), rest.trim_end_matches('/')))
}

/// Converts a client error, keeping only its own message, the HTTP status, and the system's reason for a failed
/// connection. The rest, like its JSON parser's error, can quote the whole reply, with a token or vended keys.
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
