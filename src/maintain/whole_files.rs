//! Reading a whole data file once, for both its seek map and its content hash.

use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, future, stream};
use itertools::{EitherOrBoth, Itertools};

use super::{Hashes, Maintainer, spawn_task};
use crate::batch::SharedMemory;
use crate::error::ErrorKind;
use crate::runtime::Snapshot;
use crate::store::write_seek_map;
use crate::table::{ContentHash, ContentHasher, FileId, SeekMap};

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

#[derive(Clone, Copy)]
struct FileRead {
    id: FileId,
    maps: bool,
    hashes: bool,
}

impl Maintainer {
    /// Reads `files`, writes their seek maps, and returns their hashes.
    pub async fn read_whole(&self, snapshot: &Arc<Snapshot>, files: WholeFiles) -> Result<Hashes> {
        let file_read = |wanted: EitherOrBoth<FileId>| FileRead {
            maps: wanted.has_left(),
            hashes: wanted.has_right(),
            id: wanted.into_left(),
        };
        let file_reads = files.to_map.into_iter().merge_join_by(files.to_hash, Ord::cmp).map(file_read).collect_vec();
        let memory = Arc::new(SharedMemory::reserve("IndexSeekMaps", &self.session.task_ctx()));
        let read = |file_read: FileRead| {
            let (snapshot, memory) = (snapshot.clone(), memory.clone());
            async move { Ok(file_read.run(&snapshot, &memory).await?.map(|hash| (file_read.id, hash))) }
        };
        Ok(self.read_each(file_reads, read).await?.into_iter().flatten().collect())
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

impl FileRead {
    async fn run(self, snapshot: &Snapshot, memory: &SharedMemory) -> Result<Option<ContentHash>> {
        let (Some(position), Some(source)) = (snapshot.position(self.id), snapshot.lineage.get(self.id)) else {
            return Ok(None);
        };
        let file = snapshot.file(position);
        let mut hasher = self.hashes.then(|| ContentHasher::new(&snapshot.listing, file));
        if self.maps {
            let map = SeekMap::build(&snapshot.listing, file, hasher.as_mut(), memory).await?;
            write_seek_map(&snapshot.log.folder, source, &map).await?;
        }
        future::OptionFuture::from(hasher.map(ContentHasher::finish)).await.transpose()
    }
}
