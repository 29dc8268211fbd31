//! Keeping index files out of `CREATE EXTERNAL TABLE`. DataFusion infers a schema from all that a
//! location such as `t/*` matches, and would take them for data.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::CreateExternalTable;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use url::Url;

use super::INDEX_FOLDER;

/// A table factory, store registry or store whose listings leave out index folders.
#[derive(Debug)]
pub(crate) struct WithoutIndexFiles<T: ?Sized>(pub Arc<T>);

#[async_trait]
impl TableProviderFactory for WithoutIndexFiles<dyn TableProviderFactory> {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return self.0.create(session, statement).await;
        };
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        runtime.object_store_registry = Arc::new(WithoutIndexFiles(runtime.object_store_registry));
        let state = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().into())
            .with_runtime_env(Arc::new(runtime))
            .build();
        self.0.create(&state, statement).await
    }
}

impl ObjectStoreRegistry for WithoutIndexFiles<dyn ObjectStoreRegistry> {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(WithoutIndexFiles(self.0.get_store(url)?)))
    }
}

impl fmt::Display for WithoutIndexFiles<dyn ObjectStore> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl ObjectStore for WithoutIndexFiles<dyn ObjectStore> {
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let depth = prefix.map_or(0, |prefix| prefix.parts().count());
        let is_data =
            move |file: &ObjectMeta| file.location.parts().skip(depth).all(|part| part.as_ref() != INDEX_FOLDER);
        self.0.list(prefix).try_filter(move |file| std::future::ready(is_data(file))).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.0.list_with_delimiter(prefix).await?;
        listed.common_prefixes.retain(|folder| folder.filename() != Some(INDEX_FOLDER));
        Ok(listed)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.0.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
