//! Noticing that a folder of Parquet files belongs to a table format, whose log says which rows count.

use object_store::ObjectStore;
use object_store::path::Path;

use crate::table::{ManagedBy, manager_of};

/// Warns if `folder` is a Delta Lake, Iceberg or Hudi table, or its data or a partition of it.
pub(super) async fn warn_of_table_format(store: &dyn ObjectStore, folder: &Path) {
    let mut root = folder.clone();
    while root.filename().is_some_and(|name| name.contains('=')) {
        root = root.parent().unwrap_or_default();
    }
    let mut format = manager_of(store, &root).await;
    if format.is_none() && root.filename() == Some("data") {
        format =
            manager_of(store, &root.parent().unwrap_or_default()).await.filter(|found| *found == ManagedBy::Iceberg);
    }
    let (name, remedy) = match format {
        None => return,
        Some(ManagedBy::Delta) => ("a Delta Lake", "STORED AS DELTA, in a session that has that format"),
        Some(ManagedBy::Iceberg) => ("an Iceberg", "STORED AS ICEBERG, in a session that has that format"),
        Some(ManagedBy::Hudi) => ("a Hudi", "with a Hudi reader, or convert it for STORED AS DELTA or ICEBERG"),
    };
    log::warn!(
        "{folder} belongs to {name} table. Read as PARQUET, its deleted rows and old versions will show: register it {remedy}"
    );
}
