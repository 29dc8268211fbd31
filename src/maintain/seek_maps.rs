//! Writing and checking the seek maps of a table's data files.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Maintainer, spawned};
use crate::batch::SharedMemory;
use crate::definition::BoundIndex;
use crate::error::{ErrorKind, cause};
use crate::fetch::{is_worth_mapping, read_seek_map, seek_map_name, write_seek_map};
use crate::folder::FileKind;
use crate::lineage::SourceFile;
use crate::log::{OpenIndex, Snapshot};
use crate::task::Mapping;

impl Maintainer {
    pub(super) async fn map_files(&self, snapshot: &Arc<Snapshot>, mapping: Mapping) -> Result<()> {
        if mapping == Mapping::None {
            return Ok(());
        }
        let folder = &snapshot.log.folder;
        let mut unmapped = (0..snapshot.listing.files.len())
            .filter_map(|position| {
                Some((position, snapshot.source(position).filter(|source| is_worth_mapping(source))?.clone()))
            })
            .collect_vec();
        if mapping == Mapping::Unmapped && !unmapped.is_empty() {
            let listed = folder.list(FileKind::SeekMap).await?;
            let mapped: HashSet<_> =
                listed.iter().filter_map(|file| folder.name_of(FileKind::SeekMap, &file.location)).collect();
            unmapped.retain(|(_, source)| !mapped.contains(&seek_map_name(source)));
        }
        let memory = Arc::new(SharedMemory::reserve("IndexSeekMaps", &self.session.task_ctx()));
        let map = |(position, source): (usize, SourceFile)| {
            let (snapshot, memory) = (snapshot.clone(), memory.clone());
            spawned(async move {
                match write_seek_map(&snapshot.log.folder, &snapshot.listing, snapshot.file(position), &source, &memory)
                    .await
                {
                    // No query will read that version of the file again.
                    Err(error) if ErrorKind::Retry.caused(&error) => Ok(()),
                    outcome => outcome,
                }
            })
        };
        // Twice the cores, since a task also waits for its reads and for its map to be durable.
        let at_once = 2 * self.session.config().target_partitions().max(1);
        stream::iter(unmapped).map(map).buffer_unordered(at_once).try_collect().await
    }
}

/// Which files a build of `index` maps. A rebuild maps all again, since one may have been overwritten
/// with the same size and time, and maps that exist also serve an index that asks for none.
pub(super) async fn mapping_for(index: &BoundIndex, is_rebuild: bool, snapshot: &Snapshot) -> Result<Mapping> {
    let is_wanted = index.definition.index_options.seek_map;
    Ok(match is_rebuild {
        true if is_wanted || !snapshot.log.folder.list(FileKind::SeekMap).await?.is_empty() => Mapping::All,
        false if is_wanted => Mapping::Unmapped,
        _ => Mapping::None,
    })
}

/// A line for each map that `index` should have, and that is corrupt or gone.
pub(super) async fn damaged_maps(snapshot: &Snapshot, index: &OpenIndex) -> Vec<String> {
    let files = index.live_files.iter().filter_map(|id| snapshot.lineage.get(id));
    let mapped = files.filter(|file| index.bound.definition.index_options.seek_map && is_worth_mapping(file));
    let reads = mapped.map(|file| read_seek_map(&snapshot.log.folder, file)).collect_vec();
    let mut reads = stream::iter(reads).buffered(16);
    let mut damage = Vec::new();
    while let Some(read) = reads.next().await {
        damage.extend(read.err().as_ref().map(cause));
    }
    damage
}
