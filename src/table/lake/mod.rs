//! What Delta Lake and Iceberg have in common: a log whose every version names some columns and some files, and
//! which rows of those are deleted.
//!
//! Each format implements [`Log`]. Everything else here serves both.

#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(dead_code))]

mod adapter;
mod columns;
mod conform;
#[cfg(feature = "delta")]
mod delta;
mod factory;
mod facts;
mod follower;
#[cfg(feature = "iceberg")]
mod iceberg;
mod nested_filters;
mod place;
mod provider;
mod rename;
mod scan;
mod stamp;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;

use super::DataFiles;
use columns::Columns;

#[cfg(feature = "delta")]
pub(super) use self::delta::DELTA;
#[cfg(feature = "iceberg")]
pub(super) use self::iceberg::ICEBERG;

/// A table as one commit left it.
#[derive(Debug)]
struct Version {
    columns: Arc<Columns>,
    files: DataFiles,
}

/// One table's log, and how far it has been read.
#[async_trait]
trait Log: Debug + Send + Sync {
    /// The version to read, unless that is still the one that this last gave. If it fails or is cancelled, the next
    /// call starts again from the same point.
    async fn newer(&mut self, session: &dyn Session) -> Result<Option<Version>>;

    /// False if it is held at a version that may not be the table's current one.
    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool>;
}
