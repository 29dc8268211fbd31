//! Runs file system calls off the async runtime's threads.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use tokio::runtime::Handle;

use crate::error::join_error;

/// Runs `work` on one of Tokio's blocking threads, or on this thread if there is no Tokio runtime.
pub(super) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if Handle::try_current().is_err() {
        return Ok(work());
    }
    SpawnedTask::spawn_blocking(work).await.map_err(join_error)
}
