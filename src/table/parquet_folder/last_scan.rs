//! Caches how DataFusion grouped a small table's files and summed their statistics.
//!
//! That work is an eighth of a query that statistics answer, and about what it costs to check that the table is
//! unchanged.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use parking_lot::Mutex;

use crate::cache::Identity;
use crate::table::Listing;

/// The limit on files times columns. So many statistics take about 1 MB, which no cache's limit counts.
const MAX_COLUMN_STATISTICS: usize = 4096;

/// A table's last scan of all its files.
#[derive(Debug, Default)]
pub(super) struct LastScan(Mutex<Option<(ScanKey, FileScanConfig)>>);

/// All that DataFusion's grouping depends on, besides the table.
#[derive(Debug, PartialEq)]
pub(super) struct ScanKey {
    listing: Identity<Listing>,
    partitions: usize,
    collects_statistics: bool,
    splits_by_statistics: bool,
    preserves_partitions: usize,
}

impl ScanKey {
    /// `None` if the table is too large to remember.
    pub fn new(listing: &Arc<Listing>, columns: usize, options: &ConfigOptions) -> Option<Self> {
        (listing.files.len() * columns <= MAX_COLUMN_STATISTICS).then(|| Self {
            listing: Identity::of(listing),
            partitions: options.execution.target_partitions,
            collects_statistics: options.execution.collect_statistics,
            splits_by_statistics: options.execution.split_file_groups_by_statistics,
            preserves_partitions: options.optimizer.preserve_file_partitions,
        })
    }
}

impl LastScan {
    /// The cached scan, of every column and with fresh metrics.
    pub fn get(&self, key: &ScanKey, format: &dyn FileFormat) -> Option<FileScanConfigBuilder> {
        self.0.lock().as_ref().filter(|(cached, _)| cached == key).map(|(_, scan)| with_new_source(scan, format))
    }

    pub fn set(&self, key: ScanKey, scan: &FileScanConfig, format: &dyn FileFormat) {
        // The old source would keep the listing alive.
        *self.0.lock() = Some((key, with_new_source(scan, format).build()));
    }
}

fn with_new_source(scan: &FileScanConfig, format: &dyn FileFormat) -> FileScanConfigBuilder {
    FileScanConfigBuilder::from(scan.clone()).with_source(format.file_source(scan.file_source.table_schema().clone()))
}
