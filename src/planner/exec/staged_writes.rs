//! Holding back the files of a `COPY` or `INSERT` until all of its rows have been written.
//!
//! DataFusion's writers finish their files even when their input has failed, which leaves part of a result that looks
//! whole. A store shows an upload only once it is completed, so here that step, and each small put, waits.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as StoreResult, UploadPart,
};
use parking_lot::Mutex;
use url::Url;

const CONCURRENT_REQUESTS: usize = 8;
/// No writer of DataFusion's reads what a put returns.
const NOT_YET_WRITTEN: PutResult = PutResult { e_tag: None, version: None };

type Store = Arc<dyn ObjectStore>;
type SharedUpload = Arc<Mutex<Option<Box<dyn MultipartUpload>>>>;

/// The files that one statement has written. If it is dropped, none appears.
#[derive(Debug, Clone, Default)]
pub(super) struct StagedWrites(Arc<Mutex<Vec<StagedFile>>>);

#[derive(Debug)]
struct StagedFile {
    store: Store,
    path: Path,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Whole(PutPayload, PutOptions),
    Upload(SharedUpload),
}

impl StagedWrites {
    /// A copy of `context` in which every store stages its writes here.
    pub fn context(&self, context: &TaskContext) -> Arc<TaskContext> {
        let mut runtime = RuntimeEnv::clone(&context.runtime_env());
        runtime.object_store_registry =
            Arc::new(Staging { inner: runtime.object_store_registry, writes: self.clone() });
        Arc::new(TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone(),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            Arc::new(runtime),
        ))
    }

    /// Makes the files appear. If one cannot, the others are deleted again.
    pub async fn commit(self) -> Result<()> {
        let files = std::mem::take(&mut *self.0.lock());
        let commits = stream::iter(files.iter().map(StagedFile::commit).collect_vec());
        let outcomes: Vec<_> = commits.buffered(CONCURRENT_REQUESTS).collect().await;
        if outcomes.iter().any(Result::is_err) {
            for (file, _) in files.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()) {
                warn_of_leftover(&file.path, file.store.delete(&file.path).await);
            }
        }
        Ok(outcomes.into_iter().collect::<StoreResult<()>>()?)
    }

    pub async fn abort(self) {
        let files = std::mem::take(&mut *self.0.lock());
        for file in files {
            if let Some(mut upload) = file.take_upload() {
                warn_of_leftover(&file.path, upload.abort().await);
            }
        }
    }
}

fn warn_of_leftover(path: &Path, removal: StoreResult<()>) {
    if let Err(error) = removal {
        log::warn!("cannot remove what the failed statement wrote to {path}: {error}");
    }
}

impl StagedFile {
    fn take_upload(&self) -> Option<Box<dyn MultipartUpload>> {
        if let Content::Upload(upload) = &self.content { upload.lock().take() } else { None }
    }

    async fn commit(&self) -> StoreResult<()> {
        match (self.take_upload(), &self.content) {
            (Some(mut upload), _) => upload.complete().await.map(drop),
            (None, Content::Whole(bytes, options)) => {
                self.store.put_opts(&self.path, bytes.clone(), options.clone()).await.map(drop)
            }
            (None, Content::Upload(_)) => Ok(()),
        }
    }
}

/// Wraps a registry, and each store that it gives.
#[derive(Debug)]
struct Staging<T: ?Sized> {
    inner: Arc<T>,
    writes: StagedWrites,
}

impl ObjectStoreRegistry for Staging<dyn ObjectStoreRegistry> {
    fn register_store(&self, url: &Url, store: Store) -> Option<Store> {
        self.inner.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Store> {
        Ok(Arc::new(Staging { inner: self.inner.get_store(url)?, writes: self.writes.clone() }))
    }
}

impl Staging<dyn ObjectStore> {
    fn stage(&self, path: &Path, content: Content) {
        self.writes.0.lock().push(StagedFile { store: self.inner.clone(), path: path.clone(), content });
    }
}

impl fmt::Display for Staging<dyn ObjectStore> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Staging({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for Staging<dyn ObjectStore> {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, options: PutOptions) -> StoreResult<PutResult> {
        self.stage(path, Content::Whole(bytes, options));
        Ok(NOT_YET_WRITTEN)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        let upload = Arc::new(Mutex::new(Some(self.inner.put_multipart_opts(path, options).await?)));
        self.stage(path, Content::Upload(upload.clone()));
        Ok(Box::new(StagedUpload(upload)))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> StoreResult<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, StoreResult<Path>>) -> BoxStream<'static, StoreResult<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

/// Sends its parts at once, and leaves the last step to [`StagedWrites`].
#[derive(Debug)]
struct StagedUpload(SharedUpload);

#[async_trait]
impl MultipartUpload for StagedUpload {
    fn put_part(&mut self, bytes: PutPayload) -> UploadPart {
        // The writer of a statement that has failed may still be running.
        self.0.lock().as_mut().map_or_else(|| async { Ok(()) }.boxed(), |upload| upload.put_part(bytes))
    }

    async fn complete(&mut self) -> StoreResult<PutResult> {
        Ok(NOT_YET_WRITTEN)
    }

    async fn abort(&mut self) -> StoreResult<()> {
        let upload = self.0.lock().take();
        match upload {
            Some(mut upload) => upload.abort().await,
            None => Ok(()),
        }
    }
}
