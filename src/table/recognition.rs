//! Telling from a folder's contents which table format manages it.

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use object_store::ObjectStore;
use object_store::path::Path;

use super::{FORMATS, Store};

/// A table format whose log says which rows of a folder's Parquet files count.
///
/// The others can mirror their logs as Iceberg metadata, which lags. So where a folder shows two, the first counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ManagedBy {
    Delta,
    Hudi,
    Paimon,
    Iceberg,
}

impl ManagedBy {
    /// The format whose metadata is in a folder of this name.
    pub(super) fn of_folder(name: &str) -> Option<Self> {
        match name {
            "_delta_log" => Some(Self::Delta),
            ".hoodie" => Some(Self::Hudi),
            "schema" => Some(Self::Paimon),
            "metadata" => Some(Self::Iceberg),
            _ => None,
        }
    }

    /// The format of which `file` is metadata, and the folder of that table.
    pub(super) fn shown_by(file: &Path) -> Option<(Self, Path)> {
        let mut names = file.as_ref().rsplit('/');
        let (name, format) = (names.next()?, Self::of_folder(names.next()?)?);
        let is_metadata = match format {
            Self::Delta | Self::Hudi => true,
            Self::Paimon => name.strip_prefix("schema-").is_some_and(|number| number.parse::<u64>().is_ok()),
            Self::Iceberg => name.contains(".metadata.json"),
        };
        is_metadata.then(|| (format, file.parent().and_then(|folder| folder.parent()).unwrap_or_default()))
    }
}

/// A folder that cannot be listed shows no format.
pub(crate) async fn manager_of(store: &dyn ObjectStore, root: &Path) -> Option<ManagedBy> {
    let folders = store.list_with_delimiter(Some(root)).await.ok()?.common_prefixes;
    let mut suspects: Vec<_> =
        folders.iter().filter_map(|folder| Some((ManagedBy::of_folder(folder.filename()?)?, folder))).collect();
    suspects.sort();
    for (format, folder) in suspects {
        // These names are no accident, and their folders can be large.
        if matches!(format, ManagedBy::Delta | ManagedBy::Hudi) {
            return Some(format);
        }
        let files = store.list_with_delimiter(Some(folder)).await.ok()?.objects;
        if files.iter().any(|file| ManagedBy::shown_by(&file.location).is_some()) {
            return Some(format);
        }
    }
    None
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
        match manager_of(Store::of(&url, session)?.as_ref(), url.prefix()).await {
            Some(ManagedBy::Delta) => return Ok(Some("DELTA")),
            Some(ManagedBy::Iceberg) => return Ok(Some("ICEBERG")),
            // Looking for its Parquet files gives the refusal.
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
