//! Guarding the filters of a plan that has a lookup.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal};
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use super::keep_every_row::uses_an_index;
use crate::predicate::{guarded, needs_guarding};

/// The last physical rule. A lookup's batches hold other rows than a scan's, so in a plan that has one,
/// `kind = 0 AND CAST(text AS INT) > 0` is made to fail only on a row whose `kind` is 0.
///
/// It comes last so that DataFusion's rules see the conditions as they were written.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GuardFilters;

impl PhysicalOptimizerRule for GuardFilters {
    fn name(&self) -> &str {
        "index_guard_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        if uses_an_index(&plan)? { with_guarded_filters(plan) } else { Ok(plan) }
    }
}

pub(crate) fn with_guarded_filters(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        let Some(filter) = node.downcast_ref::<FilterExec>().filter(|filter| !only_compares(filter.predicate())) else {
            return Ok(Transformed::no(node));
        };
        if !needs_guarding(filter.predicate())? {
            return Ok(Transformed::no(node));
        }
        // Equalities stay visible, since a sort above may rely on the constants that they give.
        let is_equality = |condition: &&Arc<dyn PhysicalExpr>| {
            condition.downcast_ref::<BinaryExpr>().is_some_and(|binary| *binary.op() == Operator::Eq)
                && only_compares(condition)
        };
        let equalities = split_conjunction(filter.predicate()).into_iter().filter(is_equality).cloned();
        let predicate = conjunction(equalities.chain([guarded(filter.predicate().clone())?]));
        Ok(Transformed::yes(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?)))
    })
    .data()
}

/// Whether `condition` does nothing but compare columns and constants, which cannot fail.
fn only_compares(condition: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::*;
    let does_more = condition.exists(|part| {
        let compares = part.downcast_ref::<BinaryExpr>().map(BinaryExpr::op);
        let is_plain = matches!(compares, Some(And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq))
            || part.is::<Column>()
            || part.is::<Literal>()
            || part.is::<InListExpr>()
            || part.is::<IsNullExpr>()
            || part.is::<IsNotNullExpr>();
        Ok(!is_plain)
    });
    does_more.is_ok_and(|does_more| !does_more)
}
