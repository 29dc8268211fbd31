//! Lists a table's files, and reads their partition values from their paths.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::membership::FileSelector;
use super::{ParquetFolder, disk};
use crate::error::{bail, cause, failure};
use crate::table::lossless::parse_exactly;
use crate::table::{ChangeStamp, DataFile, DataFiles, FileIdentity, Listing, Location, Store};

/// A listed file, which may or may not be data.
#[derive(Clone)]
pub(super) struct Object {
    pub meta: ObjectMeta,
    pub stamp: Option<ChangeStamp>,
    /// Whether a Spark streaming log, and not the listing alone, says that the file belongs.
    pub is_logged: bool,
}

/// The `format_data` of a data file that [is logged](Object::is_logged).
pub(super) struct Logged;

impl Object {
    /// Makes the stamp the file's ETag, by which every cache tells one version of a file from another.
    pub fn stamped(meta: ObjectMeta, stamp: Option<ChangeStamp>) -> Self {
        let e_tag = stamp.map(ChangeStamp::to_etag).or(meta.e_tag);
        Self { meta: ObjectMeta { e_tag, ..meta }, stamp, is_logged: false }
    }

    /// Wraps a file that `store` has listed. A custom store may serve `file://` from anywhere, so a file gets a stamp
    /// only if the disk agrees on its size and time.
    pub fn listed_by(store: &Store, meta: ObjectMeta) -> Self {
        let on_disk = store.is_local().then(|| std::fs::metadata(store.show(&meta.location)).ok()).flatten();
        let same = on_disk
            .filter(|found| found.len() == meta.size && found.modified().ok() == Some(meta.last_modified.into()));
        Self::stamped(meta, same.as_ref().and_then(ChangeStamp::of))
    }

    /// Makes a data file with no partition values.
    pub fn into_data_file(self, Location { store, folder, .. }: &Location) -> DataFile {
        let Self { meta, stamp, is_logged } = self;
        let path = meta.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default().trim_start_matches('/');
        let etag = meta.e_tag.as_ref().filter(|_| !store.is_local()).map(|etag| etag.trim_matches('"').into());
        DataFile {
            identity: FileIdentity { path: path.into(), size: meta.size, modified: meta.last_modified, etag },
            meta,
            stamp,
            is_local: store.is_local(),
            partition_values: Vec::new(),
            deleted_rows: None,
            format_data: is_logged.then(|| Arc::new(Logged) as _),
        }
    }
}

impl FileSelector {
    /// Lists the data files. It asks the store itself, since DataFusion's cached listing never expires.
    pub async fn list(&self, location: &Location, session: &dyn Session) -> Result<Vec<Object>> {
        match &location.file {
            Some(file) => Ok(Vec::from_iter((file.size > 0).then(|| Object::listed_by(&location.store, file.clone())))),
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
    });
    let Some(values) = values? else {
        bail!(
            Invalid,
            "the table is partitioned as {}, and the data file {} is not in such a folder: \
             check PARTITIONED BY, move the file into one, or leave it out with a glob such as folder/*/*",
            columns.iter().map(|(name, _)| format!("{name}=…/")).join(""),
            store.show(path)
        );
    };
    Ok(values)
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
