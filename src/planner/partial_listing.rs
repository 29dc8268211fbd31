//! Listing only the files that a query needs of a large table, if no index matches the query.
//!
//! The indexes are taken from the table's last snapshot. The log is listed concurrently with the files, and if it has
//! changed the table is resolved in full.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use itertools::Itertools;

use super::indexed_table::table_of;
use super::pushdown::{push_down_to_all_tables, requests_in};
use super::table_scans::{plain_table_of, scans_in};
use crate::batch::Plan;
use crate::predicate::unqualified;
use crate::runtime::{IndexRuntime, Snapshot};
use crate::scan::has_candidates;
use crate::table::{FileScan, Listing, Table, WantedFiles, parquet_scan_config};

/// Listing fewer files takes about as long as matching the indexes a second time.
const MANY_FILES: usize = 64;

/// The only scan of a table in some query.
pub(super) struct PartialListing {
    pub table: Arc<dyn Table>,
    last: Arc<Snapshot>,
    filters: Vec<Expr>,
    limit: Option<usize>,
}

/// Finds the large tables that `plan` scans with a limit or a partition filter, and with no index. A table that is
/// scanned twice is left out, since both scans must see one listing. Does no I/O.
pub(super) fn tables_to_list_partially(
    plan: &LogicalPlan,
    runtime: &Arc<IndexRuntime>,
    session: &dyn Session,
) -> Result<Vec<PartialListing>> {
    let is_narrow = |scan: &TableScan, table: &dyn Table| {
        scan.fetch.is_some() || scan.filters.iter().any(|filter| table.columns().is_partition_filter(filter))
    };
    let narrow_scans = scans_in(plan, |scan| {
        let table = plain_table_of(scan).filter(|table| is_narrow(scan, table.as_ref()))?;
        Some((table, scan.filters.clone(), scan.fetch))
    })?;
    let mut tables = Vec::new();
    for (table, filters, limit) in narrow_scans {
        if let Some(last) = runtime.last_snapshot_if_stale(&table, session)?
            && last.listing.files.len() >= MANY_FILES
            && scans_in(plan, |scan| table_of(scan).filter(|other| other.is(table.as_ref())))?.len() == 1
        {
            let filters = filters.into_iter().map(unqualified).try_collect()?;
            tables.push(PartialListing { table, last, filters, limit });
        }
    }
    if tables.is_empty() {
        return Ok(tables);
    }
    for (scanned, request) in requests_in(&push_down_to_all_tables(plan.clone(), runtime, session)?, session)? {
        if let Some(at) = tables.iter().position(|candidate| candidate.table.is(scanned.table().as_ref()))
            && has_candidates(request, scanned.table().as_ref(), &tables[at].last, session)?
        {
            tables.swap_remove(at);
        }
    }
    Ok(tables)
}

impl PartialListing {
    /// A snapshot with no index, of the files that the scan needs. `None` if the table's indexes have changed.
    pub async fn snapshot(&self, session: &dyn Session) -> Result<Option<Arc<Snapshot>>> {
        let (true, listing) = futures::join!(self.last.has_latest_commit(), self.list(session)) else {
            return Ok(None);
        };
        let listing = listing?;
        self.last.check_unfinished(&listing)?;
        Ok(Some(Arc::new(self.last.without_indexes(listing, &self.table.columns(), session).await)))
    }

    async fn list(&self, session: &dyn Session) -> Result<Arc<Listing>> {
        let location = self.table.locate(session).await?;
        let list = |wanted| self.last.listing.read_again(wanted, &self.table, &location, session);
        if let Some(limit) = self.limit.filter(|_| self.filters.is_empty()) {
            let few = Arc::new(list(WantedFiles::Few).await?);
            let scan = self.table.scan(FileScan { limit: self.limit, ..FileScan::of_all(&few) }, session).await?;
            if exact_rows(&scan) >= limit {
                return Ok(few);
            }
        }
        list(WantedFiles::Passing(&self.filters)).await.map(Arc::new)
    }
}

/// The number of rows that the statistics of the files of `scan` guarantee.
fn exact_rows(scan: &Plan) -> usize {
    let files =
        parquet_scan_config(scan).into_iter().flat_map(|config| &config.file_groups).flat_map(|group| group.files());
    let rows = files.filter_map(|file| Some(file.statistics.as_ref()?.num_rows));
    rows.filter(|rows| rows.is_exact() == Some(true)).filter_map(|rows| rows.get_value().copied()).sum()
}
