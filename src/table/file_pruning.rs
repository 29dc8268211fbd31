//! Pruning all of a scan's files at once.
//!
//! DataFusion builds its pruning predicate anew for each file, which is most of what a query costs that
//! statistics answer. Building it once wins back the time that listing the log took.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;

use super::config_of;

/// `plan`, which is already optimized, without the files that its Parquet scans would skip by their statistics.
pub(crate) fn without_pruned_files(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        // Another extension's wrapper may pass for the scan inside it, and must not be lost.
        let is_bare = (node.as_ref() as &dyn Any).is::<DataSourceExec>();
        Ok(match config_of(&node).filter(|_| is_bare).and_then(pruned) {
            Some(config) => Transformed::yes(DataSourceExec::from_data_source(config) as _),
            None => Transformed::no(node),
        })
    })
    .data()
}

/// `None` if no file is ruled out. A group that loses all its files stays, since the plan counts on its partition.
fn pruned(config: &FileScanConfig) -> Option<FileScanConfig> {
    let filter = config.file_source.filter()?;
    let files = config.file_groups.iter().flat_map(FileGroup::iter);
    let statistics: Vec<_> = files.map(|file| file.statistics.clone()).collect::<Option<_>>()?;
    if statistics.len() < 2 {
        return None;
    }
    let schema = config.file_schema();
    let predicate = PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(filter)?;
    let may_match = predicate.prune(&PrunableStatistics::new(statistics, schema.clone())).ok()?;
    if !may_match.contains(&false) {
        return None;
    }
    let mut may_match = may_match.into_iter();
    let groups = config.file_groups.iter().map(|group| {
        let kept = group.iter().zip(may_match.by_ref()).filter(|(_, may_match)| *may_match);
        FileGroup::new(kept.map(|(file, _)| file.clone()).collect())
    });
    Some(FileScanConfigBuilder::from(config.clone()).with_file_groups(groups.collect()).build())
}
