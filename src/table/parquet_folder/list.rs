//! Which of a folder's files are the table's: those that DataFusion would scan, ours excepted.

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::ParquetFolder;
use super::glob_table::glob_matches;
use crate::table::{DataFile, DataFiles, FileIdentity, INDEX_FOLDER, Listing, Location, Store, Table};

impl ParquetFolder {
    /// Lists the store itself: DataFusion's listing cache never expires.
    pub(super) async fn objects(&self, location: &Location) -> Result<Vec<ObjectMeta>> {
        match &location.file {
            Some(file) => Ok(vec![file.clone()]),
            // On disk a listing costs by the file, not by the request, so it pays to skip the index folder.
            None if self.is_local() => TopLevel::of(location).await?.all_objects(&location.store).await,
            None => Ok(location.store.list(Some(&location.folder)).try_collect().await?),
        }
    }

    /// Those of `objects` that belong to the table. The ones that were in the `last` listing are known to.
    pub(super) fn data_files(
        &self,
        objects: Vec<ObjectMeta>,
        last: Option<&Listing>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<DataFiles> {
        let options = self.listing_table().options();
        let ignore_subdirectory = session.config_options().execution.listing_table_ignore_subdirectory;
        let is_local = self.is_local();
        let url = self.url();
        let is_glob_table = self.glob_table().is_some();
        let contains =
            |path: &Path| url.contains(path, ignore_subdirectory) || (is_glob_table && glob_matches(url, path));
        let mut files = Vec::with_capacity(objects.len());
        for meta in objects {
            if let Some(known) = last.and_then(|last| last.find(&meta.location)).filter(|known| known.meta == meta) {
                files.push(DataFile {
                    meta,
                    identity: known.identity.clone(),
                    partition_values: known.partition_values.clone(),
                    deleted_rows: None,
                    facts: None,
                });
                continue;
            }
            let path = meta.location.as_ref().strip_prefix(location.folder.as_ref());
            let path = path.unwrap_or_default().trim_start_matches('/');
            let is_ours = path.split('/').any(|part| part == INDEX_FOLDER);
            let is_data =
                meta.size > 0 && meta.location.as_ref().ends_with(&options.file_extension) && contains(&meta.location);
            if is_data
                && !is_ours
                && let Some(partition_values) = partition_values(url, &options.table_partition_cols, &meta.location)?
            {
                let etag = meta.e_tag.as_ref().filter(|_| !is_local);
                let identity = FileIdentity {
                    path: path.into(),
                    size: meta.size,
                    modified: meta.last_modified,
                    etag: etag.map(|etag| etag.trim_matches('"').into()),
                };
                files.push(DataFile { meta, identity, partition_values, deleted_rows: None, facts: None });
            }
        }
        Ok(files.into())
    }

    fn is_local(&self) -> bool {
        <dyn Table>::is_local(self)
    }
}

/// What lies directly in a table's folder, without the index folder.
pub(super) struct TopLevel {
    pub objects: Vec<ObjectMeta>,
    pub subfolders: Vec<Path>,
}

impl TopLevel {
    pub async fn of(Location { store, folder, .. }: &Location) -> Result<Self> {
        let ListResult { objects, common_prefixes: mut subfolders } = store.list_with_delimiter(Some(folder)).await?;
        subfolders.retain(|subfolder| subfolder.filename() != Some(INDEX_FOLDER));
        Ok(Self { objects, subfolders })
    }

    async fn all_objects(mut self, store: &Store) -> Result<Vec<ObjectMeta>> {
        let listings = self.subfolders.iter().map(|subfolder| store.list(Some(subfolder))).collect_vec();
        let nested: Vec<_> = stream::iter(listings).flatten_unordered(8).try_collect().await?;
        self.objects.extend(nested);
        Ok(self.objects)
    }
}

/// `None` for a file outside the table's partition folders.
pub(super) fn partition_values(
    url: &ListingTableUrl,
    columns: &[(String, DataType)],
    path: &Path,
) -> Result<Option<Vec<ScalarValue>>> {
    const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
    if columns.is_empty() {
        return Ok(Some(Vec::new()));
    }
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
