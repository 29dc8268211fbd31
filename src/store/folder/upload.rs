//! Writing new files so that a statement that fails or is cancelled leaves none behind.
//!
//! Cancelling drops the statement's future at any moment, but a put that is under way still lands.
//! So each file is written by a task of its own, which outlives the statement and keeps
//! [`NewFiles`] alive until the file's fate is known.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use datafusion::error::Result;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::{FileKind, IndexFolder, RandomName};

use crate::error::join_error;

/// Tracks whether any statement still has files to commit or to delete.
#[derive(Debug, Default)]
pub(crate) struct Writers(watch::Sender<()>);

impl Writers {
    pub async fn finished(&self) {
        self.0.closed().await;
    }
}

/// Files that no commit names yet. They are deleted on drop, unless they have been released to a commit.
pub(crate) struct NewFiles {
    pub folder: IndexFolder,
    paths: Mutex<Vec<Path>>,
    /// Keeps [`Writers::finished`] waiting for as long as this lives.
    writer_guard: watch::Receiver<()>,
}

impl NewFiles {
    pub fn new(folder: &IndexFolder, writers: &Writers) -> Arc<Self> {
        Arc::new(Self { folder: folder.clone(), paths: Mutex::default(), writer_guard: writers.0.subscribe() })
    }

    pub fn upload(self: &Arc<Self>, kind: FileKind) -> Upload {
        let name = RandomName::new();
        let this = self.clone();
        let path = self.folder.file(kind, &name);
        let (parts, receiver) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let outcome = store_parts(&this.folder, &path, receiver).await;
            // Even a put that failed may have landed.
            this.track([path]);
            outcome
        });
        // S3 takes no part under 5 MiB, and at most 10,000.
        let part_bytes = if self.folder.is_local() { 1 << 20 } else { 10 << 20 };
        Upload { name, buffer: BytesMut::new(), part_bytes, parts, task }
    }

    pub(super) async fn put(self: &Arc<Self>, kind: FileKind, bytes: &[u8]) -> Result<RandomName> {
        let mut upload = self.upload(kind);
        upload.buffer.extend_from_slice(bytes);
        upload.finish().await
    }

    pub fn track(&self, paths: impl IntoIterator<Item = Path>) {
        self.paths.lock().extend(paths);
    }

    /// Gives up ownership of the files, to a commit or to the process that will make one.
    pub fn release(&self) -> Vec<Path> {
        std::mem::take(&mut self.paths.lock())
    }

    /// Deletes the files. Any that cannot be deleted are left to the cleaner.
    pub fn discard(&self) -> impl Future<Output = ()> + Send + use<> {
        let deletions = self.folder.store.delete_stream(stream::iter(self.release()).map(Ok).boxed());
        let writer_guard = self.writer_guard.clone();
        async move {
            deletions.count().await;
            drop(writer_guard);
        }
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        if !self.paths.get_mut().is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.discard());
        }
    }
}

struct Part {
    bytes: Bytes,
    is_last: bool,
}

/// A file that is being written. Dropping it aborts the upload.
pub(crate) struct Upload {
    name: RandomName,
    buffer: BytesMut,
    part_bytes: usize,
    parts: mpsc::Sender<Part>,
    task: JoinHandle<Result<()>>,
}

impl Upload {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        // Some stores want parts of one size, and none wants an empty last one.
        while self.buffer.len() > self.part_bytes {
            let part = Part { bytes: self.buffer.split_to(self.part_bytes).freeze(), is_last: false };
            if self.parts.send(part).await.is_err() {
                return join_task(&mut self.task).await;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<RandomName> {
        // A task that has stopped listening has an error to give.
        let _ = self.parts.send(Part { bytes: self.buffer.freeze(), is_last: true }).await;
        join_task(&mut self.task).await.map(|()| self.name)
    }
}

pub(crate) async fn join_task<T>(task: &mut JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(join_error)?
}

async fn store_parts(folder: &IndexFolder, path: &Path, mut parts: mpsc::Receiver<Part>) -> Result<()> {
    let Some(first) = parts.recv().await else {
        return Ok(());
    };
    if first.is_last {
        return folder.put(path, first.bytes).await;
    }
    let mut upload = folder.store.put_multipart(path).await.map_err(|error| folder.unwritable(error))?;
    match complete(upload.as_mut(), first, parts).await {
        Ok(true) => folder.make_durable(path).await,
        unfinished => {
            // If this fails too, only the store's own rules can free the parts.
            let _ = upload.abort().await;
            unfinished.map(drop).map_err(|error| folder.unwritable(error))
        }
    }
}

/// Uploads the parts and completes the upload. Returns false if the writer was dropped first.
async fn complete(
    upload: &mut dyn MultipartUpload,
    first: Part,
    mut rest: mpsc::Receiver<Part>,
) -> object_store::Result<bool> {
    let mut next = Some(first);
    while let Some(Part { bytes, is_last }) = next {
        upload.put_part(bytes.into()).await?;
        if is_last {
            return upload.complete().await.map(|_| true);
        }
        next = rest.recv().await;
    }
    Ok(false)
}
