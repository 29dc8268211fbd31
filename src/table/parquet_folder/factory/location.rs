//! Which files a location means.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::table::INDEX_FOLDER;
use crate::table::parquet_folder::glob_table::glob_matches;
use crate::table::parquet_folder::other_formats::warn_of_table_format;

/// A location that is a folder, or a glob in one.
pub(super) struct Surveyed {
    pub url: ListingTableUrl,
    /// Without index files, which DataFusion would take for data under a location such as `t/*`.
    pub files: Vec<ObjectMeta>,
    pub has_index_files: bool,
    /// If set, `files` are only those that the glob matches.
    pub needs_glob_table: bool,
}

impl Surveyed {
    /// `None` for a single file, and for a location that cannot be listed: DataFusion will say why.
    pub async fn read(location: &str, is_only_location: bool, session: &SessionState) -> Result<Option<Self>> {
        let written = ListingTableUrl::parse(location)?;
        let Ok(store) = session.runtime_env().object_store(&written) else {
            return Ok(None);
        };
        let is_a_folder =
            async || matches!(store.head(written.prefix()).await, Err(object_store::Error::NotFound { .. }));
        if !written.is_collection() && !is_a_folder().await {
            return Ok(None);
        }
        let remote_glob = remote_glob(location, &written).filter(|_| is_only_location);
        let spans_folders = written.get_glob().as_ref().is_some_and(|glob| glob.as_str().contains('/'));
        let needs_glob_table = remote_glob.is_some() || (spans_folders && is_only_location);
        let url = remote_glob.unwrap_or(written);
        let Ok(mut files) = store.list(Some(url.prefix())).try_collect::<Vec<_>>().await else {
            return Ok(None);
        };
        warn_of_table_format(store.as_ref(), url.prefix()).await;

        let listed = files.len();
        files.retain(|file| {
            url.strip_prefix(&file.location).is_some_and(|mut names| names.all(|name| name != INDEX_FOLDER))
        });
        let has_index_files = files.len() < listed;
        let ignore_subdirectory = session.config_options().execution.listing_table_ignore_subdirectory;
        if ignore_subdirectory && url.get_glob().is_none() {
            warn_of_subfolders(&url, &files);
        }
        if needs_glob_table {
            files
                .retain(|file| glob_matches(&url, &file.location) || url.contains(&file.location, ignore_subdirectory));
        }
        Ok(Some(Self { url, files, has_index_files, needs_glob_table }))
    }

    /// A location under which DataFusion takes every file that it is shown.
    pub fn all_of_the_folder(&self) -> String {
        match self.url.get_url().to_file_path() {
            // Or it would add `*.parquet`.
            Ok(folder) if self.url.is_folder() => folder.join("*").display().to_string(),
            _ => self.url.to_string(),
        }
    }

    /// Whether every file's path begins with the same partition folders, and has no others.
    /// DataFusion passes over a file whose path does not.
    pub fn is_evenly_partitioned(&self) -> bool {
        let columns = |file: &ObjectMeta| {
            let folder = file.location.parent().unwrap_or_default();
            let names = self.url.strip_prefix(&folder).into_iter().flatten();
            let mut columns = names.map(|name| name.split_once('=').map(|(column, _)| column.to_owned())).collect_vec();
            while columns.pop_if(|column| column.is_none()).is_some() {}
            columns.into_iter().collect::<Option<Vec<_>>>()
        };
        matches!(self.files.iter().map(columns).all_equal_value(), Ok(Some(_)))
    }
}

/// Other engines read a folder's subfolders, and DataFusion only those that are partitions.
fn warn_of_subfolders(url: &ListingTableUrl, files: &[ObjectMeta]) {
    let is_left_out = |file: &&ObjectMeta| {
        file.location.extension() == Some("parquet")
            && !url.contains(&file.location, true)
            && url.strip_prefix(&file.location).is_some_and(|mut names| names.all(|name| !name.starts_with(['_', '.'])))
    };
    if let Some(file) = files.iter().find(is_left_out) {
        log::warn!(
            "subfolders that are not named key=value are left out of the table, and {} is in one: \
             to read them too, end the location with /**/*.parquet",
            file.location
        );
    }
}

/// DataFusion takes a `*` in a URL for part of a name.
fn remote_glob(location: &str, written: &ListingTableUrl) -> Option<ListingTableUrl> {
    let star = location.find('*').filter(|_| written.get_glob().is_none())?;
    let (folder, glob) = location.split_at(location[..star].rfind('/')? + 1);
    ListingTableUrl::parse(folder).ok()?.with_glob(glob).ok()
}
