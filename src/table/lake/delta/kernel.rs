//! Runs `delta_kernel`, which blocks, on the session's own store and runtime.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use delta_kernel::{Engine, KernelError, KernelResult};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::runtime::{EnterGuard, Handle};

use super::sorted_listings::OrderedStore;
use crate::error::failure;
use crate::table::Store;

pub(super) struct Kernel {
    engine: Arc<dyn Engine>,
    pub folder: ListingTableUrl,
}

impl Kernel {
    pub fn new(store: &Store, folder: &ListingTableUrl) -> Self {
        let builder = DefaultEngineBuilder::new(Arc::new(OrderedStore(store.clone())))
            .with_task_executor(Arc::new(RuntimeExecutor(Handle::current())));
        Self { engine: Arc::new(builder.build()), folder: folder.clone() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Engine) -> KernelResult<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        let outcome = SpawnedTask::spawn_blocking(move || work(engine.as_ref())).await;
        outcome.unwrap_or_else(|error| Err(KernelError::join_failure(error))).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: KernelError) -> DataFusionError {
        let root = &self.folder;
        match error {
            KernelError::Backtraced { source, .. } => self.explain(*source),
            KernelError::ObjectStore(error) => error.into(),
            KernelError::EmptyLog | KernelError::InvalidTableLocation(_) => {
                failure!(NotFound, source: error, "there is no Delta table at {root}: give the folder that holds its _delta_log")
            }
            KernelError::Unsupported(_) | KernelError::MaxCatalogVersion(_) => failure!(
                Invalid,
                source: error,
                "the Delta table at {root} needs a reader feature that is not supported: {error}"
            ),
            KernelError::FileNotFound(ref file) => failure!(
                NotFound,
                source: error,
                "the Delta table at {root} needs the file {file}, which is gone: if VACUUM removed it, read a later version"
            ),
            KernelError::MissingVersion(version) => failure!(
                NotFound,
                source: error,
                "the log of the Delta table at {root} lacks version {version}: it was never written, or its file is missing"
            ),
            _ => failure!(Damaged, source: error, "the log of the Delta table at {root} cannot be read: {error}"),
        }
    }
}

/// Runs the kernel's tasks on our runtime. Its own executors start a thread each, or refuse a single-threaded runtime.
struct RuntimeExecutor(Handle);

impl TaskExecutor for RuntimeExecutor {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T: Future<Output: Send> + Send + 'static>(&self, task: T) -> T::Output {
        self.0.block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.spawn(task);
    }

    fn spawn_blocking<T: FnOnce() -> R + Send + 'static, R: Send + 'static>(
        &self,
        task: T,
    ) -> BoxFuture<'_, KernelResult<R>> {
        self.0.spawn_blocking(task).map_err(KernelError::join_failure).boxed()
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}
