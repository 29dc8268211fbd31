//! The interface to a table's log, and the versions that it gives.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;

use super::columns::Columns;
use crate::table::DataFiles;

/// A table as one commit left it.
#[derive(Debug)]
pub(super) struct Version {
    pub columns: Arc<Columns>,
    pub files: DataFiles,
}

/// One table's log, with the state of the last read.
#[async_trait]
pub(super) trait Log: Debug + Send + Sync {
    /// Reads the version to use, or gives `None` if the last call already returned it. After a failure or cancellation,
    /// the next call starts again from the same point.
    async fn read_if_changed(&mut self, session: &dyn Session) -> Result<Option<Version>>;

    /// Whether the log follows the latest version, and is not pinned to one that may be older.
    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool>;
}
