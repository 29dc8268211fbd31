//! Running work on the calling thread or another.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};

/// Runs `work` on another thread if `in_parallel`. A small lookup is faster without the hop.
pub(super) async fn spawn_if<T: Send + 'static>(
    in_parallel: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match in_parallel {
        true => SpawnedTask::spawn(work)
            .join_unwind()
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?,
        false => work.await,
    }
}
