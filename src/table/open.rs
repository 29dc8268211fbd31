//! Finds which of the [`FORMATS`] a provider, a location or a serialized table has.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use object_store::ObjectMeta;

use super::FORMATS;
use super::format::{PortableTable, Table};
use super::recognition::{ManagedBy, detect_table_format};
use super::storage::Store;
use crate::error::failure;

/// Opens the table behind `provider`, or gives the reason that it cannot be indexed.
pub(crate) fn open_table(provider: &Arc<dyn TableProvider>) -> Result<Arc<dyn Table>, &'static str> {
    let unknown_format =
        "it is not a table of Parquet files; write it out with COPY … STORED AS PARQUET and register that";
    FORMATS.iter().find_map(|format| format.open(provider)).unwrap_or(Err(unknown_format))
}

impl dyn Table {
    /// The table with the columns that it was last seen to have, if those are new.
    pub fn successor(&self) -> Option<Arc<Self>> {
        open_table(&self.provider_with_new_schema()?).ok()
    }
}

impl PortableTable {
    pub fn open(&self, more_files: Vec<ObjectMeta>) -> Result<Arc<dyn Table>> {
        let format = FORMATS.iter().find(|format| format.name() == self.format);
        let lacking =
            || failure!(Invalid, "this executor cannot read {} tables: build it with that format", self.format);
        format.ok_or_else(lacking)?.decode(self.description.clone(), more_files)
    }
}

/// The word for `STORED AS` that opens `location`. `None` if it holds no table of any format of ours.
///
/// # Errors
///
/// If it cannot be listed, or holds a table that we cannot read correctly.
pub async fn format_at(location: &str, session: &dyn Session) -> Result<Option<&'static str>> {
    if [".metadata.json", ".metadata.json.gz"].iter().any(|end| location.ends_with(end)) {
        return Ok(Some("ICEBERG"));
    }
    let url = ListingTableUrl::parse(location)?;
    let may_be_a_folder = url.get_glob().is_none() && (url.is_collection() || url.file_extension() != Some("parquet"));
    // A web server lists no folder, and its client would try for seconds.
    if may_be_a_folder && !url.scheme().starts_with("http") {
        match detect_table_format(Store::of(&url, session)?.as_ref(), url.prefix()).await {
            Some(ManagedBy::Delta) => return Ok(Some("DELTA")),
            Some(ManagedBy::Iceberg) => return Ok(Some("ICEBERG")),
            // The search for Parquet files below reports these formats as unsupported.
            Some(ManagedBy::Hudi | ManagedBy::Paimon) | None => {}
        }
    }
    for format in FORMATS {
        if format.has_files_at(location, session).await? {
            return Ok(Some(format.name()));
        }
    }
    Ok(None)
}
