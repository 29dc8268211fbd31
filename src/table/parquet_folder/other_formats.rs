//! Refuses Parquet files that belong to a table format. Read as a plain folder, such a table would show its deleted
//! rows and old versions.

use datafusion::error::{DataFusionError, Result};
use itertools::Itertools;
use object_store::path::Path;

use super::object::Object;
use super::spark_stream::writes_to;
use crate::error::{bail, failure};
use crate::table::{Location, ManagedBy, Store, detect_table_format};

/// Fails if the `listed` paths show that a table format manages any of `members`, or the whole folder.
pub(super) fn refuse_managed<'a>(
    listed: impl Iterator<Item = &'a Path>,
    members: &[Object],
    location: &Location,
) -> Result<()> {
    let has_members = |root: &Path| members.iter().any(|member| member.meta.location.prefix_matches(root));
    let tables = listed.filter_map(ManagedBy::from_metadata_file).unique().sorted();
    // A marker above the folder means that the metadata itself is being read, as a Delta checkpoint can be.
    let mut within = tables.filter(|(_, root)| root.prefix_matches(&location.folder));
    match within.find(|(_, root)| *root == location.folder || has_members(root)) {
        Some((format, root)) => Err(refusal(format, &root, &location.store)),
        None => Ok(()),
    }
}

/// Fails if the folder is a partition of a table of another format, or its data folder.
pub(super) async fn refuse_managed_ancestor(Location { store, folder, .. }: &Location) -> Result<()> {
    // A link can lead into such a table.
    let target = store.on_disk(folder).and_then(|path| Path::from_filesystem_path(path).ok());
    let folder = target.as_ref().unwrap_or(folder);
    let mut root = folder.clone();
    while root.filename().is_some_and(|name| name.contains('=')) {
        root = root.parent().unwrap_or_default();
    }
    if root != *folder {
        let (format, has_a_stream) =
            futures::join!(detect_table_format(store.as_ref(), &root), writes_to(&root, store));
        if let Some(format) = format {
            return Err(refusal(format, &root, store));
        }
        if has_a_stream {
            bail!(
                Invalid,
                "a Spark stream writes to {}, and only the log there says which files it has committed: \
                 register that folder, and filter by the partition",
                store.show(&root)
            );
        }
    }
    if root.filename() == Some("data") {
        root = root.parent().unwrap_or_default();
        if let Some(format @ ManagedBy::Iceberg) = detect_table_format(store.as_ref(), &root).await {
            return Err(refusal(format, &root, store));
        }
    }
    Ok(())
}

fn refusal(format: ManagedBy, root: &Path, store: &Store) -> DataFusionError {
    let (name, remedy) = match format {
        ManagedBy::Delta => ("a Delta Lake", "register that folder STORED AS DELTA"),
        ManagedBy::Iceberg => ("an Iceberg", "register that folder STORED AS ICEBERG"),
        ManagedBy::Hudi => ("a Hudi", "use a Hudi reader, or convert it to Delta Lake or Iceberg"),
        ManagedBy::Paimon => ("a Paimon", "use a Paimon reader, or convert it to Delta Lake or Iceberg"),
    };
    let root = store.show(root);
    failure!(
        Invalid,
        "{root} is {name} table, and read as PARQUET its deleted rows and old versions would show: {remedy}"
    )
}
