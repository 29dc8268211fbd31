//! Finds the log file that the kernel failed to decode, which its error does not name.

use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::de::IgnoredAny;

use crate::table::Store;

/// The name of the newest commit or checkpoint that is not well formed.
pub(super) async fn find(store: &Store, log: &Path) -> Option<String> {
    let files = store.list_with_delimiter(Some(log)).await.ok()?.objects;
    for file in files.iter().sorted_by(|a, b| b.location.cmp(&a.location)) {
        if !is_well_formed(file, store).await? {
            return file.location.filename().map(String::from);
        }
    }
    None
}

async fn is_well_formed(file: &ObjectMeta, store: &Store) -> Option<bool> {
    const PARQUET_END: &[u8] = b"PAR1";
    Some(match file.location.extension() {
        // The kernel skips an empty checkpoint.
        _ if file.size == 0 => true,
        Some("json") => {
            let bytes = store.get(&file.location).await.ok()?.bytes().await.ok()?;
            serde_json::Deserializer::from_slice(&bytes).into_iter::<IgnoredAny>().all(|action| action.is_ok())
        }
        Some("parquet") => {
            let end = file.size.saturating_sub(PARQUET_END.len() as u64)..file.size;
            store.get_range(&file.location, end).await.ok()? == PARQUET_END
        }
        _ => true,
    })
}
