//! Writing and checking the seek maps of a table's data files.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Maintainer, spawned};
use crate::batch::SharedMemory;
use crate::definition::BoundIndex;
use crate::error::{ErrorKind, cause};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{FileKind, SourceFile, is_worth_mapping, read_seek_map, seek_map_name, write_seek_map};
use crate::table::SeekMap;

/// Which data files get a new seek map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mapping {
    None,
    Unmapped,
    All,
}

impl Maintainer {
    pub async fn map_files(&self, snapshot: &Arc<Snapshot>, mapping: Mapping) -> Result<()> {
        if mapping == Mapping::None {
            return Ok(());
        }
        let folder = &snapshot.log.folder;
        let mut unmapped = snapshot.lineage.files.iter().filter(|source| is_worth_mapping(source)).collect_vec();
        unmapped.retain(|source| snapshot.position(source.id).is_some());
        if mapping == Mapping::Unmapped && !unmapped.is_empty() {
            let listed = folder.list(FileKind::SeekMap).await?;
            let mapped: HashSet<_> =
                listed.iter().filter_map(|file| folder.name_of(FileKind::SeekMap, &file.location)).collect();
            unmapped.retain(|source| !mapped.contains(&seek_map_name(source)));
        }
        let memory = Arc::new(SharedMemory::reserve("IndexSeekMaps", &self.session.task_ctx()));
        let map = |source: SourceFile| {
            let snapshot = snapshot.clone();
            let memory = memory.clone();
            spawned(async move {
                match map_file(&snapshot, &source, &memory).await {
                    // No query will read that version of the file again.
                    Err(error) if ErrorKind::Retry.caused(&error) => Ok(()),
                    outcome => outcome,
                }
            })
        };
        let unmapped = unmapped.into_iter().cloned().collect_vec();
        // Twice the cores, since a task also waits for its reads and for its map to be durable.
        let at_once = 2 * self.session.config().target_partitions().max(1);
        stream::iter(unmapped).map(map).buffer_unordered(at_once).try_collect().await
    }
}

async fn map_file(snapshot: &Snapshot, source: &SourceFile, memory: &SharedMemory) -> Result<()> {
    let Some(position) = snapshot.position(source.id) else {
        return Ok(());
    };
    let map = SeekMap::build(&snapshot.listing, snapshot.file(position), memory).await?;
    write_seek_map(&snapshot.log.folder, source, &map).await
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
