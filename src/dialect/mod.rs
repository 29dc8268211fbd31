//! SQL extensions that a session with indexes gets, so that UUIDs, maps and JSON fields can be searched.

#[cfg(feature = "json")]
mod json;
mod map_keys;
mod to_uuid;
mod uuid_text;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, ScalarUDF};

use map_keys::TypedMapKeys;
use to_uuid::{TO_UUID, TRY_TO_UUID};
use uuid_text::UuidText;

pub(crate) fn add_to(builder: &mut SessionStateBuilder) {
    for function in [&*TO_UUID, &TRY_TO_UUID] {
        if !has_function(builder, function.name()) {
            builder.scalar_functions().get_or_insert_default().push(function.clone());
        }
    }
    let analyzer = builder.analyzer().get_or_insert_default();
    analyzer.add_function_rewrite(Arc::new(UuidText));
    analyzer.add_function_rewrite(Arc::new(TypedMapKeys));
    builder.expr_planners().get_or_insert_default().push(Arc::new(UuidText));
    builder.type_planner().get_or_insert_with(|| Arc::new(UuidText));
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
pub(crate) fn with_function_rewrites(expr: Expr, schema: &DFSchema, session: &dyn Session) -> Result<Expr> {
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
