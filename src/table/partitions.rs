//! Selects files by their partition values.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::listing::Listing;
use crate::batch::retry_in_halves;
use crate::definition::TableColumns;
use crate::predicate::{compile, guarded};

/// Keeps the `positions` whose files pass `filter`, which reads only partition columns.
pub(crate) fn filter_by_partition(
    filter: &Expr,
    table: &TableColumns,
    listing: &Listing,
    positions: &[usize],
    session: &dyn Session,
) -> Result<Vec<usize>> {
    if positions.is_empty() {
        return Ok(Vec::new());
    }
    let schema = Arc::new(table.schema.project(&table.partitions)?);
    let filter = guarded(compile(filter, &schema, session.execution_props())?)?;
    let values_of = |positions: &[usize]| -> Result<RecordBatch> {
        let files = positions.iter().map(|&position| &listing.files[position]);
        let values =
            |column: usize| ScalarValue::iter_to_array(files.clone().map(|file| file.partition_values[column].clone()));
        Ok(RecordBatch::try_new(schema.clone(), (0..schema.fields().len()).map(values).try_collect()?)?)
    };
    let passes = retry_in_halves(0..positions.len(), &|part| {
        let positions = &positions[part];
        // Building the arrays takes far longer than filtering them, so the whole listing's are cached.
        let values = match (positions.iter().copied().eq(0..listing.files.len()), listing.partition_values.get()) {
            (true, Some(known)) => known,
            (true, None) => {
                let all = values_of(positions)?;
                listing.partition_values.get_or_init(|| all)
            }
            (false, _) => &values_of(positions)?,
        };
        filter.evaluate(values)?.into_array(positions.len())
    })?;
    let passes = passes.iter().filter_map(|part| part.as_boolean_opt()).flatten();
    Ok(positions.iter().zip(passes).filter(|(_, passes)| *passes == Some(true)).map(|(&at, _)| at).collect())
}
