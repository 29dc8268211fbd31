//! Which filters an indexed table takes on, before it knows the rest of the plan.

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown};

use crate::definition::TableColumns;
use crate::predicate::{cannot_fail, coerced_filter, may_equate_two_zeros, needs_only_the_row, operands};

/// The scan alone applies a condition only if that is right wherever it is applied. One that can fail
/// may have a guard that the scan is never shown, such as a comparison with a subquery.
pub(super) fn support_for(
    filter: &Expr,
    columns: &TableColumns,
    schema: &DFSchema,
) -> Result<TableProviderFilterPushDown> {
    let Some(filter) = usable(filter, schema)? else {
        return Ok(TableProviderFilterPushDown::Unsupported);
    };
    let is_exact = |condition: &Expr| {
        columns.decides_by_file(condition)
            || (cannot_fail(condition, schema, |_| false) && !may_equate_two_zeros(condition, schema))
    };
    Ok(match operands(&filter, Operator::And).into_iter().all(is_exact) {
        true => TableProviderFilterPushDown::Exact,
        false => TableProviderFilterPushDown::Inexact,
    })
}

/// `filter` as the scan would evaluate it, if it can. One that an app has added may not be type-coerced.
pub(super) fn usable(filter: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_on_the_table =
        filter.column_refs().iter().all(|column| schema.has_column_with_unqualified_name(&column.name));
    (is_on_the_table && needs_only_the_row(filter)?).then(|| coerced_filter(filter, schema)).transpose()
}
