//! Concurrency of a lookup's reads.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;

use crate::error::join_error;

/// How many footers, directories, or tasks on a remote store, are in flight at once.
pub(super) const CONCURRENT_REQUESTS: usize = 32;

/// Runs `work` on another thread if `in_parallel`. A small lookup is faster without the hop.
pub(super) async fn spawn_if<T: Send + 'static>(
    in_parallel: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match in_parallel {
        true => SpawnedTask::spawn(work).join_unwind().await.map_err(join_error)?,
        false => work.await,
    }
}
