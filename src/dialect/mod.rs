//! What SQL gains in a session with indexes, so that UUIDs and fields of JSON can be keys.

#[cfg(feature = "json")]
mod json;
mod uuid;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, ScalarUDF};

pub(crate) use self::uuid::{UUID, parse_uuid};

pub(crate) fn add_to(builder: &mut SessionStateBuilder) {
    self::uuid::add_to(builder);
    #[cfg(feature = "json")]
    json::add_to(builder);
}

/// The scalar functions that `with_indexes` adds, which a cluster's servers need too.
pub fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let mut builder = SessionStateBuilder::new();
    add_to(&mut builder);
    builder.scalar_functions().take().into_iter().flatten()
}

/// `expr` after the session's function rewrites, which DataFusion applies only to whole plans.
pub(crate) fn rewritten(expr: Expr, schema: &DFSchema, session: &dyn Session) -> Result<Expr> {
    let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
        return Ok(expr);
    };
    let rewrite = |part| {
        state.analyzer().function_rewrites().iter().try_fold(Transformed::no(part), |part, rule| {
            part.transform_data(|part| rule.rewrite(part, schema, state.config_options()))
        })
    };
    expr.transform_up(rewrite).data()
}

fn has_function(builder: &mut SessionStateBuilder, name: &str) -> bool {
    builder.scalar_functions().iter().flatten().any(|function| function.name() == name)
}
