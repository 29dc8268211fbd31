//! One look at a table's files.

use std::sync::OnceLock;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use serde::{Deserialize, Serialize};

use super::{Location, ParquetTable, Store};
use crate::error::{ErrorKind, IndexError};

/// The folder, under a table, that holds its indexes.
pub(crate) const INDEX_FOLDER: &str = "_indexes";

/// What makes a data file the same file from one listing to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    /// Relative to the table, so that a table can be moved.
    pub path: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// Only on a remote store: the local one's holds the inode, which changes on a restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DataFile {
    pub meta: ObjectMeta,
    pub identity: FileIdentity,
    pub partition_values: Vec<ScalarValue>,
}

/// The files that stock DataFusion would scan, ours excepted, in path order.
#[derive(Debug)]
pub(crate) struct Listing {
    pub store: Store,
    pub is_local: bool,
    /// Whether the files' page indexes may be believed, as `enable_page_index` says.
    pub trusts_page_index: bool,
    pub files: Vec<DataFile>,
    /// The first file that a read has found to differ from this listing.
    changed: OnceLock<Path>,
}

impl Listing {
    /// Lists the store itself: DataFusion's listing cache never expires.
    pub async fn read(table: &ParquetTable, location: &Location, session: &dyn Session) -> Result<Self> {
        let objects = match &location.file {
            Some(file) => vec![file.clone()],
            None if table.is_local() => list_around_indexes(&location.store, &location.folder).await?,
            None => location.store.list(Some(&location.folder)).try_collect().await?,
        };
        Self::of(objects, table, location, session)
    }

    /// The listing of those `objects` that belong to the table.
    pub fn of(
        objects: Vec<ObjectMeta>,
        table: &ParquetTable,
        location: &Location,
        session: &dyn Session,
    ) -> Result<Self> {
        let options = table.listing().options();
        let ignore_subdirectory = session.config_options().execution.listing_table_ignore_subdirectory;
        let mut files = Vec::with_capacity(objects.len());
        for meta in objects {
            let path = meta
                .location
                .as_ref()
                .strip_prefix(location.folder.as_ref())
                .unwrap_or_default()
                .trim_start_matches('/');
            let is_ours = path.split('/').any(|part| part == INDEX_FOLDER);
            let is_data = meta.size > 0
                && meta.location.as_ref().ends_with(&options.file_extension)
                && table.contains(&meta.location, ignore_subdirectory);
            if is_data
                && !is_ours
                && let Some(partition_values) =
                    partition_values(table.url(), &options.table_partition_cols, &meta.location)?
            {
                let etag = meta.e_tag.as_ref().filter(|_| !table.is_local());
                let identity = FileIdentity {
                    path: path.into(),
                    size: meta.size,
                    modified: meta.last_modified,
                    etag: etag.map(|etag| etag.trim_matches('"').into()),
                };
                files.push(DataFile { meta, identity, partition_values });
            }
        }
        files.sort_unstable_by(|a, b| a.meta.location.cmp(&b.meta.location));
        Ok(Self {
            store: location.store.clone(),
            is_local: table.is_local(),
            trusts_page_index: table.trusts_page_index(session),
            files,
            changed: OnceLock::new(),
        })
    }

    pub(super) fn find(&self, path: &Path) -> Option<&DataFile> {
        let position = self.files.binary_search_by(|file| file.meta.location.cmp(path)).ok()?;
        Some(&self.files[position])
    }

    /// Whether a read has found a file to differ from this listing.
    pub fn is_outdated(&self) -> bool {
        self.changed.get().is_some()
    }

    pub(super) fn changed_file(&self) -> Option<&Path> {
        self.changed.get()
    }

    pub(super) fn note_change(&self, path: &Path) {
        self.changed.get_or_init(|| path.clone());
    }
}

pub(super) fn changed_since_listing(path: &Path) -> IndexError {
    ErrorKind::Retry
        .error(format!("the data file {path} was changed or removed after the table was listed: retry the statement"))
}

/// On disk a listing costs by the file, not by the request, so it pays to skip the index folder.
async fn list_around_indexes(store: &Store, folder: &Path) -> Result<Vec<ObjectMeta>> {
    let mut top = store.list_with_delimiter(Some(folder)).await?;
    top.common_prefixes.retain(|prefix| prefix.filename() != Some(INDEX_FOLDER));
    let listings = top.common_prefixes.iter().map(|prefix| store.list(Some(prefix))).collect_vec();
    let nested: Vec<_> = stream::iter(listings).flatten_unordered(8).try_collect().await?;
    top.objects.extend(nested);
    Ok(top.objects)
}

/// `None` for a file outside the table's partition folders.
pub(crate) fn partition_values(
    url: &ListingTableUrl,
    columns: &[(String, DataType)],
    path: &Path,
) -> Result<Option<Vec<ScalarValue>>> {
    const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
    let texts = parse_partitions_for_path(url, path, columns.iter().map(|(name, _)| name.as_str()));
    let Some(texts) = texts.filter(|texts| texts.len() == columns.len()) else {
        return Ok(None);
    };
    let values = texts.into_iter().zip(columns).map(|(text, (_, data_type))| match text.as_ref() {
        HIVE_NULL => ScalarValue::try_new_null(data_type),
        _ => ScalarValue::try_from_string(text.into_owned(), data_type),
    });
    values.try_collect().map(Some)
}
