//! Which filters a scan can apply, and the form in which it takes them.

use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::error::bail;
use crate::predicate::{coerced_filter, has_float_zero_in_list, is_row_local, may_equate_signed_zeros, operands};

/// How a scan can apply `filter`. See [`ScanHints::is_rechecked`](super::ScanHints::is_rechecked).
pub(crate) fn pushdown_support(
    filter: &Expr,
    schema: &DFSchema,
    is_rechecked: bool,
) -> Result<TableProviderFilterPushDown> {
    if !can_apply(filter, schema)? || has_float_zero_in_list(filter)? {
        return Ok(TableProviderFilterPushDown::Unsupported);
    }
    let needs_recheck = |condition: &Expr| is_rechecked || may_equate_signed_zeros(condition, schema);
    Ok(match operands(&coerced_filter(filter, schema)?, Operator::And).into_iter().any(needs_recheck) {
        true => TableProviderFilterPushDown::Inexact,
        false => TableProviderFilterPushDown::Exact,
    })
}

/// Whether the scan could apply `filter`.
fn can_apply(filter: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_on_the_table =
        filter.column_refs().iter().all(|column| schema.has_column_with_unqualified_name(&column.name));
    Ok(is_on_the_table && is_row_local(filter)?)
}

/// Coerces and simplifies `filter`. A filter added by an application's provider has not been through the optimizer.
pub(crate) fn simplify_filter(filter: &Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Expr> {
    if !can_apply(filter, schema)? {
        bail!(Invalid, "an IndexedTable cannot apply the filter {filter}: pass it only those that it supports");
    }
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(session.config().options().clone())
        .with_query_execution_start_time(session.execution_props().query_execution_start_time);
    ExprSimplifier::new(context.build()).simplify(coerced_filter(filter, schema)?)
}
