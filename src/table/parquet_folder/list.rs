//! Lists a table's files, and reads their partition values from their paths.

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path;

use super::disk;
use super::membership::FileSelector;
use super::object::Object;
use super::registration::ParquetFolder;
use crate::error::{cause, failure};
use crate::table::lossless::parse_exactly;
use crate::table::{DataFile, DataFiles, Listing, Location, Store};

impl FileSelector {
    /// Lists the members. It asks the store itself, since DataFusion's cached listing never expires.
    pub async fn list(&self, location: &Location, session: &dyn Session) -> Result<Vec<Object>> {
        match &location.file {
            Some(file) => Ok(vec![Object::listed_by(&location.store, file.clone())]),
            None => self.members(self.objects_in(&location.folder, &location.store).await?, location, session).await,
        }
    }

    /// Lists the files at any depth under `folder`. Hidden ones may be left out.
    pub async fn objects_in(&self, folder: &Path, store: &Store) -> Result<Vec<Object>> {
        match store.on_disk(folder) {
            Some(on_disk) => disk::list(on_disk, folder.clone(), self.url.clone()).await,
            None => Ok(store.list(Some(folder)).map_ok(|meta| Object::listed_by(store, meta)).try_collect().await?),
        }
    }
}

impl ParquetFolder {
    /// Makes data files of `members`, reusing the partition values that the `last` listing has parsed.
    pub(super) fn data_files(
        &self,
        members: Vec<Object>,
        selector: &FileSelector,
        location: &Location,
        last: Option<&Listing>,
    ) -> Result<DataFiles> {
        let columns = self.registration.partition_columns();
        let describe = |member: Object| {
            let partition_values = match last.and_then(|last| last.find(&member.meta.location)) {
                Some(known) => known.partition_values.clone(),
                None => required_partition_values(&selector.url, columns, &member.meta.location, &location.store)?,
            };
            Ok(DataFile { partition_values, ..member.into_data_file(location) })
        };
        members.into_iter().map(describe).collect::<Result<Vec<_>>>().map(Into::into)
    }
}

/// Parses a file's partition values, and fails if it is outside the partition folders. DataFusion would skip it.
pub(super) fn required_partition_values(
    url: &ListingTableUrl,
    columns: &[(String, DataType)],
    path: &Path,
    store: &Store,
) -> Result<Vec<ScalarValue>> {
    let values = partition_values(url, columns, path).map_err(|error| {
        failure!(
            Invalid,
            source: error,
            "a folder of the data file {} is no value of its partition column ({}): rename it, or declare the column as text",
            store.show(path),
            cause(&error)
        )
    })?;
    values.ok_or_else(|| {
        failure!(
            Invalid,
            "the table is partitioned as {}, and the data file {} is not in such a folder: \
             check PARTITIONED BY, move the file into one, or leave it out with a glob such as folder/*/*",
            columns.iter().map(|(name, _)| format!("{name}=…/")).join(""),
            store.show(path)
        )
    })
}

/// Parses a path's partition values. `None` for a path outside the table's partition folders.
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
        _ => parse_exactly(&text, data_type),
    });
    values.try_collect().map(Some)
}
