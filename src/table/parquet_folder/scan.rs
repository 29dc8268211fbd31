//! Plans DataFusion's own scan of a table, over our listing.
//!
//! `ListingTable::scan` lists and reads through the session that it is given. Giving it a [`pinned_session`] keeps its
//! statistics, file groups and orderings.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::TableProviderFilterPushDown;
use itertools::{Either, Itertools};
use object_store::path::Path;

use super::last_scan::ScanKey;
use super::registration::Registration;
use super::session::pinned_session;
use crate::batch::Plan;
use crate::predicate::conjoin;
use crate::table::caches::checked_statistics;
use crate::table::scan_reader::ScanReaderFactory;
use crate::table::{FileScan, parquet_scan_config};

pub(super) async fn plan(table: &Registration, scan: FileScan<'_>, session: &dyn Session) -> Result<Plan> {
    let FileScan { listing, mut positions, projection, filters, limit, adapter, wants_statistics, .. } = scan;
    // DataFusion would compile the filters on partition columns once for each file.
    let support = table.unfiltered.supports_filters_pushdown(&filters.iter().collect_vec())?;
    let (by_file, by_row): (Vec<_>, Vec<_>) =
        filters.iter().cloned().zip(support).partition_map(|(filter, support)| {
            if support == TableProviderFilterPushDown::Exact { Either::Left(filter) } else { Either::Right(filter) }
        });
    if let Some(filter) = conjoin(by_file) {
        positions = listing.filter_by_partition(positions, &filter, &table.columns, session.execution_props())?;
    }

    // A declared partitioning holds only for the groups that DataFusion makes of all the files. So it is
    // shown them all, and the unwanted ones are taken out of its plan.
    let has_partitioning = table.unfiltered.options().output_partitioning.is_some();
    let mut kept: Option<HashSet<&Path>> = None;
    if has_partitioning && positions.len() < listing.files.len() {
        kept = Some(positions.iter().map(|&position| &listing.files[position].meta.location).collect());
        positions = (0..listing.files.len()).collect();
    }

    let is_of_all_files = positions.len() == listing.files.len() && limit.is_none();
    let mut pinned = pinned_session(listing, positions, session)?;
    if !wants_statistics {
        pinned.config_mut().options_mut().execution.collect_statistics = false;
    }
    let format = table.unfiltered.options().format.as_ref();
    let key = ScanKey::new(listing, table.columns.schema.fields().len(), pinned.config().options());
    let key = key.filter(|_| is_of_all_files);
    let plan = if let Some(last) = key.as_ref().and_then(|key| table.last_scan.get(key, format)) {
        format.create_physical_plan(&pinned, last.with_projection_indices(projection.cloned())?.build()).await?
    } else {
        let listing_table = table.unfiltered.clone().with_cache(checked_statistics(listing, session));
        let plan = listing_table.scan(&pinned, projection, &by_row, limit).await?;
        if let Some((key, config)) = key.zip(parquet_scan_config(&plan)) {
            table.last_scan.set(key, config, format);
        }
        plan
    };

    let Some((config, source)) =
        plan.downcast_ref::<DataSourceExec>().and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>)
    else {
        return Ok(plan);
    };
    let source =
        source.clone().with_parquet_file_reader_factory(Arc::new(ScanReaderFactory::new(None, listing, session)));
    let adapter = match adapter {
        Some(adapter) => adapter,
        None => table.adapter(listing).await?,
    };
    let mut builder =
        FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source)).with_expr_adapter(Some(adapter));
    if let Some(kept) = kept {
        let is_kept = |file: &&PartitionedFile| kept.contains(&file.object_meta.location);
        let groups = config.file_groups.iter().map(|group| group.iter().filter(is_kept).cloned().collect());
        let unknown = Statistics::new_unknown(&table.columns.schema);
        builder = builder.with_file_groups(groups.collect()).with_statistics(unknown);
    }
    Ok(DataSourceExec::from_data_source(builder.build()))
}
