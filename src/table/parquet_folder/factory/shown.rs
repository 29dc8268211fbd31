//! A session whose stores list only the files that a table's locations were found to mean.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use url::Url;

use super::Surveyed;

pub(super) fn session(state: &SessionState, locations: &[Surveyed]) -> datafusion::error::Result<SessionState> {
    let mut runtime = RuntimeEnv::clone(state.runtime_env());
    let folders = locations.iter().map(|location| (location.url.prefix().clone(), location.files.clone())).collect();
    runtime.object_store_registry = Arc::new(Shown { inner: runtime.object_store_registry, folders });
    let mut builder = SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().into());
    if let Some(glob) = locations.iter().find(|location| location.needs_glob_table) {
        // The builder's own copy: with the session's, `build` would replace the default catalog with an empty one.
        let execution = &mut builder.config().get_or_insert_default().options_mut().execution;
        execution.listing_table_ignore_subdirectory = false;
        execution.listing_table_factory_infer_partitions &= glob.is_evenly_partitioned();
    }
    Ok(builder.with_runtime_env(Arc::new(runtime)).build())
}

/// A store or a registry of stores, with the files to list for each of some folders.
#[derive(Debug)]
struct Shown<T: ?Sized> {
    inner: Arc<T>,
    folders: Arc<[(Path, Vec<ObjectMeta>)]>,
}

impl ObjectStoreRegistry for Shown<dyn ObjectStoreRegistry> {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(Shown { inner: self.inner.get_store(url)?, folders: self.folders.clone() }))
    }
}

impl fmt::Display for Shown<dyn ObjectStore> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl ObjectStore for Shown<dyn ObjectStore> {
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.folders.iter().find(|(folder, _)| Some(folder) == prefix) {
            Some((_, files)) => stream::iter(files.clone()).map(Ok).boxed(),
            None => self.inner.list(prefix),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
