//! Reading a whole data file once, for both its seek map and its content hash.

use std::sync::Arc;

use datafusion::error::Result;
use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::reuse::Reused;
use super::{Hashes, Maintainer, spawn_task};
use crate::batch::SharedMemory;
use crate::error::ErrorKind;
use crate::runtime::Snapshot;
use crate::store::{SourceFile, write_seek_map};
use crate::table::{ContentHash, ContentHasher, DataFile, FileId, Listing, MapContent, SeekMap};

/// The files to read whole. The ids ascend.
#[derive(Clone, Default)]
pub(crate) struct WholeFiles {
    pub to_map: Vec<FileId>,
    pub to_hash: Vec<FileId>,
}

impl WholeFiles {
    pub fn ids(&self) -> Vec<FileId> {
        self.to_map.iter().merge(&self.to_hash).dedup().copied().collect()
    }

    pub fn only(&self, is_wanted: impl Fn(&FileId) -> bool) -> Self {
        let [to_map, to_hash] =
            [&self.to_map, &self.to_hash].map(|ids| ids.iter().copied().filter(&is_wanted).collect());
        Self { to_map, to_hash }
    }
}

pub(super) fn map_content(source: &SourceFile, listing: &Listing) -> MapContent {
    match listing.is_local {
        _ if source.has_erased_rows() => MapContent::NoValues,
        true => MapContent::Everything,
        false => MapContent::NoCheckpoints,
    }
}

/// Reads `file` for its seek map, its hash, or both.
pub(super) async fn map_and_hash(
    listing: &Arc<Listing>,
    file: &DataFile,
    maps: Option<MapContent>,
    hashes: bool,
    memory: &SharedMemory,
) -> Result<(Option<Arc<SeekMap>>, Option<ContentHash>)> {
    let mut hasher = hashes.then(|| ContentHasher::new(listing, file));
    let map = match maps {
        Some(content) => Some(Arc::new(SeekMap::build(listing, file, content, hasher.as_mut(), memory).await?)),
        None => None,
    };
    Ok((map, OptionFuture::from(hasher.map(ContentHasher::finish)).await.transpose()?))
}

impl Maintainer {
    /// Reads `files`, writes their seek maps, and returns their hashes.
    pub async fn read_whole(&self, snapshot: &Arc<Snapshot>, files: WholeFiles, reused: &Reused) -> Result<Hashes> {
        let memory = Arc::new(SharedMemory::reserve("IndexSeekMaps", &self.session.task_ctx()));
        let read = |id: FileId| {
            let maps = files.to_map.binary_search(&id).is_ok();
            let hashes = files.to_hash.binary_search(&id).is_ok();
            let known = reused.files.get(&id);
            let known_map = known.and_then(|file| file.seek_map.get().cloned()).filter(|_| maps);
            let known_hash = known.and_then(|file| file.hash.get().copied()).filter(|_| hashes);
            let (snapshot, memory) = (snapshot.clone(), memory.clone());
            async move {
                let (Some(position), Some(source)) = (snapshot.position(id), snapshot.lineage.get(id)) else {
                    return Ok(None);
                };
                let (listing, file) = (&snapshot.listing, snapshot.file(position));
                let content = (maps && known_map.is_none()).then(|| map_content(source, listing));
                let (map, hash) = map_and_hash(listing, file, content, hashes && known_hash.is_none(), &memory).await?;
                if let Some(map) = map.or(known_map) {
                    write_seek_map(&snapshot.log.folder, source, &map).await?;
                }
                Ok(hash.or(known_hash).map(|hash| (id, hash)))
            }
        };
        Ok(self.read_each(files.ids(), read).await?.into_iter().flatten().collect())
    }

    /// Reads each of `files` in its own task. A file that changes meanwhile is skipped, since no query will read that
    /// version of it again.
    pub(super) async fn read_each<File, Read, Outcome>(
        &self,
        files: Vec<File>,
        read: impl Fn(File) -> Read,
    ) -> Result<Vec<Outcome>>
    where
        Read: Future<Output = Result<Outcome>> + Send + 'static,
        Outcome: Send + 'static,
    {
        // Twice the cores, since a task also waits for its reads and for its map to be durable.
        let at_once = 2 * self.session.config().target_partitions().max(1);
        let mut reads = stream::iter(files).map(read).map(spawn_task).buffer_unordered(at_once);
        let mut outcomes = Vec::new();
        while let Some(outcome) = reads.next().await {
            match outcome {
                Err(error) if ErrorKind::Retry.caused(&error) => {}
                outcome => outcomes.push(outcome?),
            }
        }
        Ok(outcomes)
    }
}
