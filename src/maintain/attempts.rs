//! Backing off when another writer commits first.

use std::time::Duration;

use datafusion::error::Result;

use crate::error::bail;
use crate::random::random;

const MAX_ATTEMPTS: u32 = 60;

pub(super) struct Attempts(u32);

impl Attempts {
    pub fn new() -> Self {
        Self(0)
    }

    /// Waits a random, growing time before the next attempt, or gives up.
    pub async fn wait(&mut self) -> Result<()> {
        self.0 += 1;
        if self.0 >= MAX_ATTEMPTS {
            bail!(Retry, "other writers committed first {MAX_ATTEMPTS} times in a row: retry the statement");
        }
        let longest_micros = 1_000 << self.0.min(8);
        tokio::time::sleep(Duration::from_micros(random() as u64 % longest_micros)).await;
        Ok(())
    }
}
