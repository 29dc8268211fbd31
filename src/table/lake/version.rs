//! The interface that a lake format implements: opening a table's log, and reading its versions.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::future::BoxFuture;
use object_store::path::Path;
use url::Url;

use super::columns::Columns;
use crate::table::DataFiles;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LakeFormat {
    /// The word after `STORED AS`.
    pub(super) keyword: &'static str,
    /// The format's name with its article, as in "a Delta table".
    pub(super) described: &'static str,
    /// The accepted options. A name that ends with `*` matches by prefix.
    pub(super) options: &'static [&'static str],
    pub(super) open: for<'a> fn(OpenRequest, &'a dyn Session) -> BoxFuture<'a, Result<OpenedLog>>,
}

/// The location and options of a `CREATE EXTERNAL TABLE`.
pub(super) struct OpenRequest {
    /// The location, with no final slash unless it is the root of its store.
    pub location: Url,
    pub options: BTreeMap<String, String>,
    /// Whether strings and binary values get view types.
    pub has_views: bool,
}

pub(super) struct OpenedLog {
    pub folder: ListingTableUrl,
    /// The folder that every commit changes, if there is one.
    pub log_folder: Option<Path>,
    pub log: Box<dyn Log>,
}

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
