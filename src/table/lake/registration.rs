//! A registered Delta Lake or Iceberg table.

use std::sync::Arc;

use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use object_store::path::Path;

use super::columns::Columns;
use super::follower::LogFollower;
use super::version::LakeFormat;

/// The state that one `CREATE EXTERNAL TABLE` opened.
#[derive(Debug)]
pub(super) struct Registration {
    pub format: LakeFormat,
    pub folder: ListingTableUrl,
    /// The folder that every commit changes, if there is one.
    pub log_folder: Option<Path>,
    /// A hash of the location and options that chose the table and its version.
    pub selection: u64,
    pub parquet: TableParquetOptions,
    pub definition: Option<String>,
    pub follower: LogFollower,
}

/// A provider with fixed columns. It reads the files of later versions too, with those same columns.
#[derive(Debug, Clone)]
pub(super) struct LakeProvider {
    pub registration: Arc<Registration>,
    pub columns: Arc<Columns>,
}

impl LakeProvider {
    pub fn as_last_seen(registration: Arc<Registration>) -> Self {
        Self { columns: registration.follower.last_seen().columns.clone(), registration }
    }
}
