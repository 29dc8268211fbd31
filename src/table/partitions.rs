//! Choosing files by their partition values.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::Listing;
use crate::batch::in_parts_that_fit;
use crate::definition::TableColumns;
use crate::predicate::{compile, guarded};

/// Those of the files at `positions` that pass `filter`, which reads only partition columns.
pub(crate) fn in_passing_partitions(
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
    let passes = in_parts_that_fit(0..positions.len(), &|part| {
        let files = positions[part.clone()].iter().map(|&position| &listing.files[position]);
        let values =
            |column: usize| ScalarValue::iter_to_array(files.clone().map(|file| file.partition_values[column].clone()));
        let batch = RecordBatch::try_new(schema.clone(), (0..schema.fields().len()).map(values).try_collect()?)?;
        filter.evaluate(&batch)?.into_array(part.len())
    })?;
    let passes = passes.iter().filter_map(|part| part.as_boolean_opt()).flatten();
    Ok(positions.iter().zip(passes).filter(|(_, passes)| *passes == Some(true)).map(|(&at, _)| at).collect())
}
