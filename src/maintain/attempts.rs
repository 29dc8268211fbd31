//! Backing off when another writer commits first.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use datafusion::error::Result;

use crate::error::failure;
use crate::random::random;

const MAX_ATTEMPTS: usize = 60;

pub(super) struct Attempts(ExponentialBackoff);

impl Attempts {
    pub fn new() -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(1)).with_jitter();
        let delays = delays.with_max_delay(Duration::from_millis(85)).with_max_times(MAX_ATTEMPTS - 1);
        // The default seed would be the same in forked processes, which would then keep colliding.
        Self(delays.with_jitter_seed(random() as u64).build())
    }

    /// Waits a random, growing time before the next attempt, or gives up.
    pub async fn wait(&mut self) -> Result<()> {
        let gave_up =
            || failure!(Retry, "other writers committed first {MAX_ATTEMPTS} times in a row: retry the statement");
        tokio::time::sleep(self.0.next().ok_or_else(gave_up)?).await;
        Ok(())
    }
}
