//! Prunes all of a scan's files by their statistics at once.
//!
//! DataFusion rebuilds its pruning predicate for each file, which dominates a query that statistics answer. Building it
//! once wins back the time spent listing the log.

use std::any::Any;

use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::utils::{collect_columns, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use super::format::parquet_scan_config;
use crate::batch::Plan;

/// Removes from each Parquet scan of the optimized `plan` the files that their statistics rule out.
pub(crate) fn prune_scan_files(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        // Another extension's wrapper may downcast to the scan inside it, and must not be dropped.
        let is_bare = (node.as_ref() as &dyn Any).is::<DataSourceExec>();
        Ok(match parquet_scan_config(&node).filter(|_| is_bare).and_then(pruned) {
            Some(config) => Transformed::yes(DataSourceExec::from_data_source(config) as _),
            None => Transformed::no(node),
        })
    })
    .data()
}

/// Prunes one scan, or gives `None` if no file is ruled out. An emptied group stays, as the plan needs its partition.
fn pruned(config: &FileScanConfig) -> Option<FileScanConfig> {
    let filter = config.file_source.filter()?;
    let files = config.file_groups.iter().flat_map(FileGroup::iter);
    let statistics: Vec<_> = files.map(|file| file.statistics.clone()).collect::<Option<_>>()?;
    if statistics.len() < 2 {
        return None;
    }
    let schema = config.file_schema();
    // Partition columns come after the file's own, and have no statistics here.
    let is_on_the_file = |part: &&_| collect_columns(part).iter().all(|column| column.index() < schema.fields().len());
    let filter = conjunction_opt(split_conjunction(&filter).into_iter().filter(is_on_the_file).cloned())?;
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
