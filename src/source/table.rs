//! The tables that can be indexed, and where their files are.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{GlobTable, Store, glob_matches};
use crate::definition::TableColumns;

/// A `ListingTable` or [`GlobTable`] of unencrypted Parquet files in one location.
#[derive(Debug, Clone)]
pub(crate) struct ParquetTable(Arc<dyn TableProvider>);

impl ParquetTable {
    /// Fails with the reason that the table cannot be indexed.
    pub fn try_new(provider: &Arc<dyn TableProvider>) -> Result<Self, &'static str> {
        let Some(listing) = listing_of(provider) else {
            return Err(
                "it is not a table of Parquet files; write it out with COPY … STORED AS PARQUET and register that",
            );
        };
        let Some(format) = listing.options().format.downcast_ref::<ParquetFormat>() else {
            return Err("its files are not Parquet; convert them with COPY … STORED AS PARQUET and register that");
        };
        let crypto = &format.options().crypto;
        if listing.table_paths().len() != 1 {
            Err("it has several locations; register one folder, glob or file")
        } else if crypto.file_decryption.is_some() || crypto.factory_id.is_some() {
            Err("its files are encrypted, and an index would hold their values in the clear")
        } else {
            Ok(Self(provider.clone()))
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn listing(&self) -> &ListingTable {
        listing_of(&self.0).expect("checked by try_new")
    }

    pub fn parquet_options(&self) -> &TableParquetOptions {
        self.listing().options().format.downcast_ref::<ParquetFormat>().expect("checked by try_new").options()
    }

    pub fn url(&self) -> &ListingTableUrl {
        self.glob_table().map_or_else(|| &self.listing().table_paths()[0], GlobTable::url)
    }

    pub fn glob_table(&self) -> Option<&GlobTable> {
        self.0.downcast_ref()
    }

    /// Whether the table's URL takes in the file at `path`.
    pub(super) fn contains(&self, path: &Path, ignore_subdirectory: bool) -> bool {
        self.url().contains(path, ignore_subdirectory)
            || (self.glob_table().is_some() && glob_matches(self.url(), path))
    }

    pub fn trusts_page_index(&self, session: &dyn Session) -> bool {
        self.parquet_options().global.enable_page_index && session.config_options().execution.parquet.enable_page_index
    }

    pub fn is_local(&self) -> bool {
        self.url().scheme() == "file"
    }

    pub fn columns(&self) -> TableColumns {
        let (schema, options) = (self.0.schema(), &self.parquet_options().global);
        let zone = options.coerce_int96_tz.as_ref().map(|zone| format!(" {zone}")).unwrap_or_default();
        TableColumns {
            coerce_int96: options.coerce_int96.as_ref().map(|unit| unit.to_lowercase() + &zone),
            first_partition: schema.fields().len() - self.listing().options().table_partition_cols.len(),
            schema,
        }
    }

    /// Asks the store whether a URL with no final slash is a file or a folder.
    pub async fn locate(&self, session: &dyn Session) -> Result<Location> {
        let url = self.url();
        let store = Store::of(url, session)?;
        let file = match url.is_collection() {
            true => None,
            false => match store.head(url.prefix()).await {
                Ok(file) => Some(file),
                Err(object_store::Error::NotFound { .. }) => None,
                Err(error) => return Err(error.into()),
            },
        };
        // `CREATE EXTERNAL TABLE` puts `*.parquet` on a plain folder, so such globs mean the folder.
        let whole_folder = ["*", "*.parquet", "**/*", "**/*.parquet"];
        let glob = url.get_glob().as_ref().map(|glob| glob.as_str()).filter(|glob| !whole_folder.contains(glob));
        let (folder, selector) = match &file {
            Some(file) => (file.location.parent().unwrap_or_default(), file.location.filename()),
            None => (url.prefix().clone(), glob),
        };
        Ok(Location { selector: selector.map(String::from), store, folder, file })
    }
}

fn listing_of(provider: &Arc<dyn TableProvider>) -> Option<&ListingTable> {
    provider.downcast_ref().or_else(|| provider.downcast_ref().map(GlobTable::folder))
}

/// What a table's indexes belong to.
#[derive(Debug)]
pub(crate) struct Location {
    pub store: Store,
    /// The folder that the paths of data files are relative to.
    pub folder: Path,
    /// The file name or glob, if the table is only part of the folder.
    pub selector: Option<String>,
    /// The table's only file, if its URL names one.
    pub file: Option<ObjectMeta>,
}
