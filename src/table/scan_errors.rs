//! Adds the data file's name to a scan's decoding error, which DataFusion leaves out.

use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::parquet::errors::ParquetError;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use super::data_file::name_file_in_error;
use super::format::parquet_scan_config;
use super::listing::Listing;
use super::lossless::{LosslessAdapterFactory, Unconvertible};
use super::storage::display_path;
use crate::batch::{Plan, TransparentExec, Wrapper};
use crate::error::{IndexError, find_source};

/// Wraps each Parquet scan of the optimized `plan` so that its errors name the file at fault. `listings` are the
/// listings that the scans are pinned to.
pub(crate) fn name_files_in_scan_errors(plan: Plan, listings: &[Arc<Listing>]) -> Result<Plan> {
    plan.transform_up(|node| match parquet_scan_config(&node) {
        Some(_) => Ok(Transformed::yes(TransparentExec::wrap(node, NameFiles(listings.into())))),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

fn is_from_decoding(error: &DataFusionError) -> bool {
    let is_inside_arrow = matches!(find_source(error), Some(ArrowError::ParquetError(_)));
    IndexError::find(error).is_none() && (is_inside_arrow || find_source::<ParquetError>(error).is_some())
}

/// Whether `error` could come from converting a file's column. The query's own casts and arithmetic fail alike.
fn may_be_from_converting(error: &DataFusionError) -> bool {
    let is_cast_error =
        matches!(error.find_root(), DataFusionError::Execution(message) if message.starts_with("Cannot cast"));
    let is_arrow_error = matches!(
        find_source(error),
        Some(ArrowError::CastError(_) | ArrowError::ArithmeticOverflow(_) | ArrowError::InvalidArgumentError(_))
    );
    is_cast_error || is_arrow_error || find_source::<Unconvertible>(error).is_some()
}

/// Finds the file that caused `error`, by reading each file alone until one fails.
async fn find_failing_file(
    scan: Plan,
    listings: Arc<[Arc<Listing>]>,
    error: DataFusionError,
    context: Arc<TaskContext>,
) -> DataFusionError {
    let Some(config) =
        parquet_scan_config(&scan).filter(|_| is_from_decoding(&error) || may_be_from_converting(&error))
    else {
        return error;
    };
    let files = || config.file_groups.iter().flat_map(FileGroup::files);
    // DataFusion turns the failure to read a footer into text, which loses its kind.
    for listing in listings.iter() {
        if let Some(path) =
            listing.changed_file().filter(|path| files().any(|file| file.object_meta.location == **path))
        {
            return listing.changed(path).into();
        }
    }
    let adapter = config.expr_adapter_factory.clone().map(LosslessAdapterFactory::checking_every_cast);
    for file in files() {
        let alone = FileScanConfigBuilder::from(config.clone())
            .with_file_groups(vec![FileGroup::new(vec![file.clone()])])
            .with_expr_adapter(adapter.clone());
        let read = async {
            let batches = DataSourceExec::from_data_source(alone.build()).execute(0, context.clone())?;
            batches.try_for_each(|_| std::future::ready(Ok(()))).await
        };
        match read.await {
            Err(failure) if is_from_decoding(&failure) || find_source::<Unconvertible>(&failure).is_some() => {
                let is_local = config.object_store_url == ObjectStoreUrl::local_filesystem();
                return name_file_in_error(&display_path(&file.object_meta.location, is_local), failure);
            }
            Err(failure) if may_be_from_converting(&failure) => break,
            _ => {}
        }
    }
    error
}

/// Makes a scan's errors name the failing file. It holds the listings that the scan is pinned to.
#[derive(Clone)]
struct NameFiles(Arc<[Arc<Listing>]>);

impl Wrapper for NameFiles {
    fn execute(&self, scan: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (failed, listings) = (scan.clone(), self.0.clone());
        let named = scan.execute(partition, context.clone())?.or_else(move |error| {
            let search = find_failing_file(failed.clone(), listings.clone(), error, context.clone());
            async { Err(search.await) }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(scan.schema(), named)))
    }
}
