//! Noticing that a folder of Parquet files belongs to a table format, whose log says which rows count.

use object_store::ObjectStore;
use object_store::path::Path;

/// Warns if `folder` is a Delta Lake, Iceberg or Hudi table, or its data or a partition of it.
pub(super) async fn warn_of_table_format(store: &dyn ObjectStore, folder: &Path) {
    let mut root = folder.clone();
    while root.filename().is_some_and(|name| name.contains('=')) {
        root = root.parent().unwrap_or_default();
    }
    let mut format = format_of(store, &root).await;
    if format.is_none() && root.filename() == Some("data") {
        format = format_of(store, &root.parent().unwrap_or_default()).await.filter(|found| *found == Format::Iceberg);
    }
    let (name, remedy) = match format {
        None => return,
        Some(Format::Delta) => ("a Delta Lake", "STORED AS DELTA, in a session that has that format"),
        Some(Format::Iceberg) => ("an Iceberg", "STORED AS ICEBERG, in a session that has that format"),
        Some(Format::Hudi) => ("a Hudi", "with a Hudi reader, or convert it for STORED AS DELTA or ICEBERG"),
    };
    log::warn!(
        "{folder} belongs to {name} table. Read as PARQUET, its deleted rows and old versions will show: register it {remedy}"
    );
}

#[derive(PartialEq, Eq)]
enum Format {
    Delta,
    Iceberg,
    Hudi,
}

/// A folder that cannot be listed shows no format.
async fn format_of(store: &dyn ObjectStore, root: &Path) -> Option<Format> {
    for folder in store.list_with_delimiter(Some(root)).await.ok()?.common_prefixes {
        match folder.filename() {
            Some("_delta_log") => return Some(Format::Delta),
            Some(".hoodie") => return Some(Format::Hudi),
            Some("metadata") => {
                let files = store.list_with_delimiter(Some(&folder)).await.ok()?.objects;
                if files.iter().any(|file| file.location.as_ref().contains(".metadata.json")) {
                    return Some(Format::Iceberg);
                }
            }
            _ => {}
        }
    }
    None
}
