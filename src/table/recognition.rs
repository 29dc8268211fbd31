//! Detects from a folder's contents which table format manages it.

use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;

/// A table format whose log says which rows of a folder's Parquet files count.
///
/// The other formats can mirror their logs as Iceberg metadata, which lags. So if a folder shows two, the first wins.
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

    /// If `file` is a table format's metadata, gives the format and the table's folder.
    pub(super) fn from_metadata_file(file: &Path) -> Option<(Self, Path)> {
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

/// Detects the format that manages `root`. `None` also if the folder cannot be listed.
pub(crate) async fn detect_table_format(store: &dyn ObjectStore, root: &Path) -> Option<ManagedBy> {
    let folders = store.list_with_delimiter(Some(root)).await.ok()?.common_prefixes;
    let candidates = folders.iter().filter_map(|folder| Some((ManagedBy::of_folder(folder.filename()?)?, folder)));
    for (format, folder) in candidates.sorted() {
        // These folder names are unambiguous, and the folders can be large.
        if matches!(format, ManagedBy::Delta | ManagedBy::Hudi) {
            return Some(format);
        }
        let files = store.list_with_delimiter(Some(folder)).await.ok()?.objects;
        if files.iter().any(|file| ManagedBy::from_metadata_file(&file.location).is_some()) {
            return Some(format);
        }
    }
    None
}
