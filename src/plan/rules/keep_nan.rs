//! Keeping NaN in every Parquet scan, for the Python package. The library itself leaves a plan that uses no
//! index as DataFusion made it, and that can prune NaN away.

use std::sync::Arc;

use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::table::keeping_nan;

/// It goes before every other physical rule.
#[derive(Debug)]
pub struct KeepNan;

impl KeepNan {
    /// The rule. It is made in one place, so that it has one vtable to be known by.
    #[inline(never)]
    pub fn rule() -> Arc<dyn PhysicalOptimizerRule + Send + Sync> {
        Arc::new(Self)
    }
}

impl PhysicalOptimizerRule for KeepNan {
    fn name(&self) -> &str {
        "index_keep_nan"
    }

    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| Ok(keeping_nan(node, options))).data()
    }
}
