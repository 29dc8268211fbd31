//! Carrying prepared statements over to a session's new state.
//!
//! A planner can be set only by building a new state, which has no prepared statements, and DataFusion
//! offers no way to list or read the old ones. So each is executed with marked values for its parameters,
//! which only plans it, and prepared again with parameters in place of the marks.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Deallocate, Execute, Expr, LogicalPlan, LogicalPlanBuilder, Prepare, Statement, cast};
use datafusion::prelude::SessionContext;
use futures::FutureExt;

use crate::error::{bail, cause};

const MAX_PARAMETERS: usize = 1_000;
/// The metadata key under which a marked value has its parameter's position.
const MARK: &str = "datafusion_index.parameter";

/// Copies the prepared statements of `old` into `new`.
pub(super) fn copy_prepared_statements(old: &SessionState, new: SessionState) -> SessionState {
    let names = guess_statement_names(old);
    if names.is_empty() {
        return new;
    }
    let new = SessionContext::from(new);
    for name in names {
        let deallocate = Statement::Deallocate(Deallocate { name: name.clone() });
        if run(&old.clone().into(), deallocate).is_ok()
            && let Err(error) =
                read(&old.clone().into(), &name).and_then(|prepare| run(&new, Statement::Prepare(prepare)))
        {
            log::warn!("with_indexes cannot keep the prepared statement {name} ({}): prepare it again", cause(&error));
        }
    }
    SessionState::clone(&new.state_ref().read())
}

/// Finds statement names in the state's `Debug` output, the only place that shows them. A string in some plan could
/// look like one, so each must be confirmed.
fn guess_statement_names(state: &SessionState) -> Vec<String> {
    let mut state = state.clone();
    // Its tables could print all of their rows.
    state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    let text = format!("{state:?}");
    let name_before = |(end, _): (usize, &str)| {
        // A quote inside a name has a backslash before it.
        let start = text[..end].rfind("{\"").max(text[..end].rfind(" \""))? + 2;
        Some(unescaped(text.get(start..end)?))
    };
    text.match_indices("\": PreparedPlan {").filter_map(name_before).collect()
}

/// Undoes the escapes that `Debug` puts in a name that can be typed.
fn unescaped(name: &str) -> String {
    serde_json::from_str(&format!("\"{name}\"")).unwrap_or_else(|_| name.into())
}

/// Runs a statement on prepared plans. These do no I/O, so they finish at once.
fn run(context: &SessionContext, statement: Statement) -> Result<LogicalPlan> {
    let outcome = context.execute_logical_plan(LogicalPlan::Statement(statement)).now_or_never();
    Ok(outcome
        .ok_or_else(|| internal_datafusion_err!("the statement did not finish at once"))??
        .into_unoptimized_plan())
}

fn read(old: &SessionContext, name: &str) -> Result<Prepare> {
    let marked = |position: usize| {
        let mark = FieldMetadata::from(BTreeMap::from([(MARK.into(), position.to_string())]));
        Expr::Literal(ScalarValue::Null, Some(mark))
    };
    let execute = |count| {
        run(old, Statement::Execute(Execute { name: name.into(), parameters: (0..count).map(marked).collect() }))
    };
    let Some(count) = (0..=MAX_PARAMETERS).find(|count| execute(*count).is_ok()) else {
        bail!(Invalid, "it runs with no list of up to {MAX_PARAMETERS} values");
    };
    // Each marked value has been cast to its parameter's declared type.
    let plan = execute(count)?;
    let mut types = vec![None; count];
    let input = with_parameters(plan.clone(), |position, data_type| {
        types[position] = field_of(data_type);
        parameter(position, data_type)
    })?;
    let (fields, input) = match types.into_iter().collect() {
        Some(fields) => (fields, input),
        // Either it declares no types, or the optimizer has removed a parameter. `PREPARE` then declares none.
        None => (Vec::new(), with_parameters(plan, cast_parameter)?),
    };
    Ok(Prepare { name: name.into(), fields, input: Arc::new(input) })
}

fn field_of(data_type: &DataType) -> Option<FieldRef> {
    (!data_type.is_null()).then(|| Arc::new(Field::new("", data_type.clone(), true)))
}

fn parameter(position: usize, data_type: &DataType) -> Expr {
    Expr::Placeholder(Placeholder::new_with_field(format!("${}", position + 1), field_of(data_type)))
}

fn cast_parameter(position: usize, data_type: &DataType) -> Expr {
    // A parameter that had the type would lose the cast to the optimizer.
    let untyped = parameter(position, &DataType::Null);
    if data_type.is_null() { untyped } else { cast(untyped, data_type.clone()) }
}

/// Replaces each marked value in `plan` with the `parameter` of its position and type.
fn with_parameters(plan: LogicalPlan, mut parameter: impl FnMut(usize, &DataType) -> Expr) -> Result<LogicalPlan> {
    let mut unmark = |expr: Expr| {
        let Expr::Literal(value, Some(metadata)) = &expr else {
            return Ok(Transformed::no(expr));
        };
        Ok(match metadata.inner().get(MARK).and_then(|position| position.parse().ok()) {
            Some(position) => Transformed::yes(parameter(position, &value.data_type())),
            None => Transformed::no(expr),
        })
    };
    let restored = plan.transform_up_with_subqueries(|node| {
        // The marks have also found their way into the schemas.
        node.map_expressions(|expr| expr.transform_up(&mut unmark))?.map_data(|node| match node {
            LogicalPlan::Values(values) => LogicalPlanBuilder::values(values.values)?.build(),
            other => other.recompute_schema(),
        })
    })?;
    Ok(restored.data)
}
