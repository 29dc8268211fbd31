//! The provider of a table whose indexes cannot serve the query. It lists only the files that the scan needs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Constraints;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::ResolvedTable;
use crate::table::{FileScan, Listing, WantedFiles, config_of};

#[derive(Debug)]
pub(crate) struct UnservedTable {
    /// The table as it was last seen.
    pub last: Arc<ResolvedTable>,
    /// Those that its scans are pinned to.
    pub listings: Mutex<Vec<Arc<Listing>>>,
}

#[async_trait]
impl TableProvider for UnservedTable {
    fn schema(&self) -> SchemaRef {
        self.last.table.provider().schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.last.table.provider().constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.last.table.provider().supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let ResolvedTable { table, snapshot, .. } = self.last.as_ref();
        let location = &table.locate(session).await?;
        let scan_of = |wanted| async move {
            let listing = Arc::new(snapshot.listing.read_again(wanted, table, location, session).await?);
            self.listings.lock().push(listing.clone());
            table.scan(FileScan { projection, filters, limit, ..FileScan::of_all(&listing) }, session).await
        };
        if let Some(limit) = limit.filter(|_| filters.is_empty()) {
            let few = scan_of(WantedFiles::Few).await?;
            if counted_rows(&few) >= limit {
                return Ok(few);
            }
        }
        scan_of(WantedFiles::Passing(filters)).await
    }
}

/// The rows that the footers of the files that `scan` reads are known to declare.
fn counted_rows(scan: &Arc<dyn ExecutionPlan>) -> usize {
    let files = config_of(scan).into_iter().flat_map(|config| &config.file_groups).flat_map(|group| group.files());
    let rows = files.filter_map(|file| Some(file.statistics.as_ref()?.num_rows));
    rows.filter(|rows| rows.is_exact() == Some(true)).filter_map(|rows| rows.get_value().copied()).sum()
}
