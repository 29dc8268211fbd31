//! Which data files need a seek map, and checking those that are stored.

use datafusion::common::utils::quote_identifier;
use datafusion::error::Result;
use futures::{StreamExt, future, stream};
use itertools::Itertools;

use crate::definition::BoundIndex;
use crate::error::cause;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{FileKind, is_worth_mapping, seek_map_name, verify_seek_map};
use crate::table::FileId;

/// The files that a build of `index` maps. A rebuild maps all again, since one may have been overwritten
/// with the same size and time, and maps that exist also serve an index that asks for none.
pub(super) async fn files_to_map(index: &BoundIndex, is_rebuild: bool, snapshot: &Snapshot) -> Result<Vec<FileId>> {
    let is_wanted = index.definition.index_options.seek_map;
    Ok(match is_rebuild {
        true if is_wanted || !snapshot.log.folder.list(FileKind::SeekMap).await?.is_empty() => mappable_files(snapshot),
        false if is_wanted => unmapped_files(snapshot).await?,
        _ => Vec::new(),
    })
}

fn mappable_files(snapshot: &Snapshot) -> Vec<FileId> {
    snapshot.all_files.ids.iter().filter(|id| snapshot.lineage.get(*id).is_some_and(is_worth_mapping)).collect()
}

pub(super) async fn unmapped_files(snapshot: &Snapshot) -> Result<Vec<FileId>> {
    let mut ids = mappable_files(snapshot);
    if !ids.is_empty() {
        let mapped = snapshot.log.folder.names(FileKind::SeekMap).await?;
        ids.retain(|id| snapshot.lineage.get(*id).is_some_and(|source| !mapped.contains(&seek_map_name(source))));
    }
    Ok(ids)
}

/// Describes each seek map of `index` that is corrupt or missing.
pub(super) async fn damaged_maps(snapshot: &Snapshot, index: &OpenIndex) -> Vec<String> {
    let files = index.live_files.iter().filter_map(|id| snapshot.lineage.get(id));
    let mapped = files.filter(|file| index.bound.definition.index_options.seek_map && is_worth_mapping(file));
    let reads = mapped.map(|file| verify_seek_map(&snapshot.log.folder, file)).collect_vec();
    stream::iter(reads).buffered(4).filter_map(|read| future::ready(read.err().as_ref().map(cause))).collect().await
}

/// Says how many of the files of `index` have a map of an earlier version, and how to replace those.
pub(super) fn old_maps_advice(index: &OpenIndex, snapshot: &Snapshot) -> Option<String> {
    let old_files = index.live_files.range(..snapshot.head.commit.first_file_with_new_seek_map());
    let count = old_files.filter(|id| snapshot.lineage.get(*id).is_some_and(is_worth_mapping)).count();
    (count > 0 && index.bound.definition.index_options.seek_map).then(|| {
        format!(
            "{count} of its files have seek maps of an earlier release: run REFRESH INDEX {} FULL once to fetch rows faster",
            quote_identifier(index.bound.name())
        )
    })
}
