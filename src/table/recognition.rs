//! Telling from a folder's contents which table format manages it.

use object_store::ObjectStore;
use object_store::path::Path;

/// A table format whose log says which rows of a folder's Parquet files count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ManagedBy {
    /// Delta Lake.
    Delta,
    /// Apache Iceberg.
    Iceberg,
    /// Apache Hudi.
    Hudi,
}

/// A folder that cannot be listed shows no format.
pub async fn manager_of(store: &dyn ObjectStore, root: &Path) -> Option<ManagedBy> {
    let mut folders = store.list_with_delimiter(Some(root)).await.ok()?.common_prefixes;
    // Delta and Hudi can mirror their logs as Iceberg metadata, which lags. Their folders sort first.
    folders.sort();
    for folder in folders {
        match folder.filename() {
            Some("_delta_log") => return Some(ManagedBy::Delta),
            Some(".hoodie") => return Some(ManagedBy::Hudi),
            Some("metadata") => {
                let files = store.list_with_delimiter(Some(&folder)).await.ok()?.objects;
                if files.iter().any(|file| file.location.as_ref().contains(".metadata.json")) {
                    return Some(ManagedBy::Iceberg);
                }
            }
            _ => {}
        }
    }
    None
}
