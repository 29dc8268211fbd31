//! A new state of an index, from its first file to its commit.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;

use super::attempts::Attempts;
use super::{IndexChange, Maintainer};
use crate::definition::{BoundIndex, Definition};
use crate::error::ErrorKind;
use crate::folder::{Document, DocumentRef, FileKind, IndexFolder, RandomName};
use crate::lineage::Lineage;
use crate::log::{Commit, IndexRecord, Manifest, Operation, Snapshot};
use crate::segment::{Segment, SegmentWriter};

/// Files that no commit names yet. They are deleted unless one may come to.
pub(super) struct NewFiles {
    folder: IndexFolder,
    paths: Mutex<Vec<Path>>,
}

impl NewFiles {
    pub fn new(folder: &IndexFolder) -> Arc<Self> {
        Arc::new(Self { folder: folder.clone(), paths: Mutex::default() })
    }

    fn name(&self, kind: FileKind) -> RandomName {
        let name = RandomName::new();
        self.paths.lock().push(self.folder.file(kind, &name));
        name
    }

    pub async fn segment(&self, index: &BoundIndex, group: u32) -> Result<SegmentWriter> {
        SegmentWriter::try_new(&self.folder, index, self.name(FileKind::Segment), group).await
    }

    pub async fn document<T: Document>(&self, document: &T) -> Result<DocumentRef> {
        self.folder.write(self.name(T::KIND), document).await
    }

    /// Takes charge of segments that another process wrote.
    pub fn take_over(&self, segments: &[Segment]) {
        self.paths.lock().extend(segments.iter().map(|segment| self.folder.file(FileKind::Segment, &segment.name)));
    }

    /// Leaves the files to a commit, or to the process that will make one.
    pub fn hand_over(&self) -> Vec<Path> {
        std::mem::take(&mut self.paths.lock())
    }

    /// What cannot be deleted now is left to the cleaner.
    pub fn discard(&self) -> impl Future<Output = ()> + Send + use<> {
        let deletions = self.folder.store.delete_stream(stream::iter(self.hand_over()).map(Ok).boxed());
        deletions.for_each(|_| async {})
    }
}

/// For a statement that is cancelled, which drops its future.
impl Drop for NewFiles {
    fn drop(&mut self) {
        if !self.paths.get_mut().is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.discard());
        }
    }
}

pub(super) struct Draft {
    pub definition: Definition,
    pub manifest: Manifest,
    pub change: IndexChange,
    /// Whether every data file was read again, so that what is cached of them must go.
    pub is_rebuild: bool,
}

impl Maintainer {
    /// Commits `commit`, which names `files`. They stay unless it is certain to have lost.
    pub(super) async fn try_commit_with(&self, snapshot: &Snapshot, commit: &Commit, files: &NewFiles) -> Result<bool> {
        let paths = files.hand_over();
        let outcome = self.try_commit(&snapshot.log, commit).await;
        match &outcome {
            Ok(false) => *files.paths.lock() = paths,
            Err(error) if ErrorKind::Invalid.caused(error) => {
                *files.paths.lock() = paths;
                files.discard().await;
            }
            _ => {}
        }
        outcome
    }

    /// Commits a draft that was made from `snapshot`. Returns `None` if it must be made again (rule 2).
    pub(super) async fn publish(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        draft: Result<Draft>,
        files: &NewFiles,
    ) -> Result<Option<IndexChange>> {
        let published = async { self.rebase_and_commit(snapshot, operation, draft?, files).await }.await;
        files.discard().await;
        published
    }

    async fn rebase_and_commit(
        &self,
        snapshot: &Snapshot,
        operation: Operation,
        draft: Draft,
        files: &NewFiles,
    ) -> Result<Option<IndexChange>> {
        let Draft { definition, manifest, mut change, is_rebuild } = draft;
        let name = change.index.clone();
        change.count_differences(snapshot.slot(&name).and_then(|slot| slot.manifest.as_deref()), &manifest);
        let record = IndexRecord { definition, manifest: files.document(&manifest).await? };
        let mut attempts = Attempts::new();
        loop {
            let head = snapshot.log.head().await?;
            if head.commit.index_state(&name) != snapshot.head.commit.index_state(&name)
                || !ids_stand(snapshot, &head.commit, &manifest).await?
            {
                return Ok(None);
            }
            let mut commit = head.next(operation, name.clone())?;
            commit.set_index(&record)?;
            if is_rebuild {
                commit.content_token = RandomName::new();
            }
            if self.try_commit_with(snapshot, &commit, files).await? {
                change.commit_id = Some(commit.id);
                return Ok(Some(change));
            }
            attempts.wait().await?;
        }
    }
}

/// Whether each id in `manifest` means at `head` what it meant in `snapshot`, or is retired for good.
async fn ids_stand(snapshot: &Snapshot, head: &Commit, manifest: &Manifest) -> Result<bool> {
    let Some(lineage) = &head.lineage else {
        return Ok(false);
    };
    if head.lineage == snapshot.head.commit.lineage {
        return Ok(true);
    }
    let lineage = match snapshot.log.folder.read::<Lineage>(lineage, &snapshot.log.cache).await {
        Err(error) if ErrorKind::Damaged.caused(&error) => return Ok(false),
        other => other?,
    };
    let stands = |id| id < head.next_file_id && lineage.get(id).is_none_or(|now| Some(now) == snapshot.lineage.get(id));
    Ok(manifest.files.iter().all(|file| stands(file.id)))
}

impl IndexChange {
    fn count_differences(&mut self, before: Option<&Manifest>, after: &Manifest) {
        let ids: HashSet<_> = after.files.iter().map(|file| file.id).collect();
        for gone in before.iter().flat_map(|before| &before.files).filter(|file| !ids.contains(&file.id)) {
            self.files_removed += 1;
            self.entries_removed += gone.entries;
        }
        let mut old: HashSet<_> =
            before.iter().flat_map(|before| &before.segments).map(|segment| &segment.name).collect();
        for written in after.segments.iter().filter(|segment| !old.remove(&segment.name)) {
            self.index_files_written += 1;
            self.bytes_written += written.whole.length;
        }
        self.index_files_replaced = old.len() as u64;
    }
}
