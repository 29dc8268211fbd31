//! What this project's Python package needs of the crate's insides. It is no public API, and can change in any release.

use std::sync::Arc;

use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use crate::table;
pub use crate::table::{ManagedBy, manager_of};

/// Plans a statement that `IndexStatement::parse` has passed over, and runs nothing.
pub fn plan<'a>(sql: &'a str, session: &'a SessionState) -> BoxFuture<'a, Result<LogicalPlan>> {
    Box::pin(crate::sql::plan_with_current_columns(sql, session))
}

/// `plan`, which is not yet optimized, with no Parquet scan that could lose NaN.
pub fn keeping_nan(plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| Ok(table::keeping_nan(node, options))).data()
}

/// `plan`, which is optimized, with scans that name the file that they fail to decode.
pub fn naming_damaged_files(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    table::naming_damaged_files(plan, &[])
}
