//! A data file's footer, which says more of its columns than DataFusion keeps.

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileGroup, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::FooterTail;
use datafusion::physical_plan::ExecutionPlan;
use object_store::ObjectStoreExt;

/// Reads the footer of the first file that `plan` scans. `None` unless it scans just one table, of Parquet files.
pub async fn read_first_footer(mut plan: &Arc<dyn ExecutionPlan>, runtime: &RuntimeEnv) -> Result<Option<Vec<u8>>> {
    while let [input] = plan.children()[..] {
        plan = input;
    }
    let scan = plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
    let Some((config, _)) = scan else {
        return Ok(None);
    };
    let files = config.file_groups.iter().flat_map(FileGroup::iter).map(|file| &file.object_meta);
    let Some(file) = files.min_by_key(|file| &file.location) else {
        return Ok(None);
    };
    let store = runtime.object_store(&config.object_store_url)?;
    let last = |bytes: usize| store.get_range(&file.location, file.size.saturating_sub(bytes as u64)..file.size);
    let tail = FooterTail::try_from(&last(FOOTER_SIZE).await?[..])?;
    Ok(Some(last(tail.metadata_length() + FOOTER_SIZE).await?.into()))
}
