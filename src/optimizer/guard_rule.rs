//! Guarding the filters of a plan that has a lookup. It runs on the optimized plan, so that
//! DataFusion's rules have seen their conditions as they were written.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal};
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::predicate::guarded;

pub(crate) fn with_guarded_filters(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        let Some(filter) = node.downcast_ref::<FilterExec>().filter(|filter| !only_compares(filter.predicate())) else {
            return Ok(Transformed::no(node));
        };
        let whole = guarded(filter.predicate().clone())?;
        if Arc::ptr_eq(&whole, filter.predicate()) {
            return Ok(Transformed::no(node));
        }
        // Equalities stay in sight, since a sort above may count on the constants that they give.
        let is_equality = |condition: &&Arc<dyn PhysicalExpr>| {
            condition.downcast_ref::<BinaryExpr>().is_some_and(|binary| *binary.op() == Operator::Eq)
                && only_compares(condition)
        };
        let equalities = split_conjunction(filter.predicate()).into_iter().filter(is_equality).cloned();
        let predicate = conjunction(equalities.chain([whole]));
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
