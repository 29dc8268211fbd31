//! Keeping a table's indexes current from a background task.

use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::error::cause;
use crate::maintain::Maintainer;
use crate::store::CleanMode;

/// The task of [`maintain_in_background`](super::TableIndexes::maintain_in_background).
/// Dropping it cancels the task, which is safe at any moment.
#[derive(Debug)]
#[must_use = "the task is cancelled when this is dropped"]
pub struct MaintenanceTask {
    task: SpawnedTask<()>,
    stop: oneshot::Sender<()>,
}

impl MaintenanceTask {
    pub(super) fn start(mut maintainer: Maintainer, refresh_every: Duration, optimize_every: Duration) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let task = SpawnedTask::spawn(async move {
            let mut optimized_at = Instant::now();
            loop {
                maintainer.table = maintainer.table.at_latest_version(maintainer.session.as_ref()).await;
                let mut failures =
                    Vec::from_iter(maintainer.refresh_all(false).await.into_iter().filter_map(Result::err));
                if optimized_at.elapsed() >= optimize_every {
                    failures.extend(optimize_all(&maintainer).await);
                    optimized_at = Instant::now();
                }
                failures.extend(clean(&maintainer).await.err());
                for failure in failures {
                    log::warn!("background maintenance of {}: {}", maintainer.table_name, cause(&failure));
                }
                if timeout(refresh_every, &mut stopped).await.is_ok() {
                    return;
                }
            }
        });
        Self { task, stop }
    }

    /// Lets the round that is under way finish, and ends the task.
    pub async fn stop(self) {
        drop(self.stop);
        // The only error is that the runtime has already cancelled it.
        let _ = self.task.join_unwind().await;
    }
}

async fn optimize_all(maintainer: &Maintainer) -> Vec<DataFusionError> {
    let mut failures = Vec::new();
    for name in maintainer.index_names().await.map_err(|error| failures.push(error)).unwrap_or_default() {
        failures.extend(maintainer.optimize(&name).await.err());
    }
    failures
}

/// Runs the cleaner. Files can expire by age, with no commit to trigger it.
async fn clean(maintainer: &Maintainer) -> Result<()> {
    let (_, mode) = maintainer.clean_policy().await?;
    if mode != CleanMode::Off {
        maintainer.clean(None, false).await?;
    }
    Ok(())
}
