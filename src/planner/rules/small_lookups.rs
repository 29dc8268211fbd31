//! Keeping a small lookup on one thread.
//!
//! DataFusion partitions any input of inexact size over every core. For a lookup of one
//! batch, that only adds tasks and channels.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::planner::exec::index_read::{IndexLookupExec, LineageJoinExec};
use crate::planner::exec::row_set::RowSetExec;

/// The physical rule that keeps a small lookup on one thread. It goes after DataFusion has partitioned the plan.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SmallLookups;

impl PhysicalOptimizerRule for SmallLookups {
    fn name(&self) -> &str {
        "index_small_lookups"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let batch_size = options.execution.batch_size.get();
        plan.transform_up(|node| match node.downcast_ref::<RepartitionExec>() {
            Some(repartition)
                if matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_))
                    && is_small(repartition.input(), batch_size) =>
            {
                Ok(Transformed::yes(repartition.input().clone()))
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }
}

fn is_small(plan: &Arc<dyn ExecutionPlan>, batch_size: usize) -> bool {
    match plan.downcast_ref::<IndexLookupExec>() {
        Some(lookup) => lookup.operator.estimated_rows.is_some_and(|rows| rows <= batch_size),
        None => {
            let adds_no_rows = plan.is::<LineageJoinExec>()
                || plan.is::<RowSetExec>()
                || plan.is::<FilterExec>()
                || plan.is::<ProjectionExec>();
            adds_no_rows && plan.children().into_iter().all(|input| is_small(input, batch_size))
        }
    }
}
