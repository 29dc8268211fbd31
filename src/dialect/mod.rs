//! SQL extensions that a session with indexes gets, so that UUIDs, times, maps and JSON can be searched and printed.

#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod json_path;
mod map_keys;
mod printing;
mod times;
mod to_uuid;
mod types;
mod uuid_text;
mod uuid_type;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, ScalarUDF};

use map_keys::TypedMapKeys;
pub use printing::{TextFormat, json_writer, with_distinct_names};
pub(crate) use printing::{has_special_values, is_json_value};
pub(crate) use times::{cast_constant, in_microseconds, is_refused_time, rewrite_time_literals};
use to_uuid::{TO_UUID, TRY_TO_UUID};
use types::ExtraTypes;
pub(crate) use types::type_in_sql;
use uuid_text::UuidText;
use uuid_type::UUID_TO_TEXT;
pub use uuid_type::is_uuid;
pub(crate) use uuid_type::{UUID, marked_as_uuid};

pub(crate) fn add_to(builder: &mut SessionStateBuilder) {
    for function in [&*TO_UUID, &TRY_TO_UUID, &UUID_TO_TEXT] {
        if !has_function(builder, function.name()) {
            builder.scalar_functions().get_or_insert_default().push(function.clone());
        }
    }
    let analyzer = builder.analyzer().get_or_insert_default();
    analyzer.add_function_rewrite(Arc::new(UuidText));
    analyzer.add_function_rewrite(Arc::new(TypedMapKeys));
    builder.expr_planners().get_or_insert_default().push(Arc::new(UuidText));
    builder.type_planner().get_or_insert_with(|| Arc::new(ExtraTypes));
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
