//! Keeping the optimizer from assuming that the column types of the files seen so far hold for all files.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::optimizer::AnalyzerRule;

use crate::planner::table_scans::scans_in;
use crate::table::FORMATS;

/// The first analyzer rule. It makes every column of a Parquet table allow NULL, and widens narrow dictionary keys.
///
/// `register_parquet` takes both from the files that it finds. Without this rule, `v IS NULL` would be folded to false
/// because those had no NULL in `v`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PermissiveColumns;

impl AnalyzerRule for PermissiveColumns {
    fn name(&self) -> &str {
        "index_permissive_columns"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let permissive = |scan: &TableScan| {
            let provider = source_as_provider(&scan.source).ok()?;
            FORMATS.iter().find_map(|format| format.with_permissive_columns(&provider))
        };
        if scans_in(&plan, permissive)?.is_empty() {
            return Ok(plan);
        }
        let rewrite = |node: LogicalPlan| match node {
            LogicalPlan::TableScan(scan) if let Some(provider) = permissive(&scan) => {
                let builder = TableScanBuilder::new(scan.table_name, provider_as_source(provider));
                let builder =
                    builder.with_projection(scan.projection).with_filters(scan.filters).with_fetch(scan.fetch);
                builder.build().map(LogicalPlan::TableScan)
            }
            other => other.map_expressions(with_nullable_outer_references)?.data.recompute_schema(),
        };
        plan.transform_up_with_subqueries(|node| rewrite(node).map(Transformed::yes)).data()
    }
}

/// A correlated subquery has its own copy of the outer column's field.
fn with_nullable_outer_references(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| match part {
        Expr::OuterReferenceColumn(field, column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field.as_ref().clone().with_nullable(true).into(), column)))
        }
        other => Ok(Transformed::no(other)),
    })
}
