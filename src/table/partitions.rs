//! Selects files by their partition values.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::data_file::DataFile;
use crate::batch::retry_in_halves;
use crate::definition::TableColumns;
use crate::parameter::bind_physical;
use crate::predicate::{compile, guarded};

/// A condition that reads only partition columns.
#[derive(Debug)]
pub(crate) struct PartitionFilter {
    schema: SchemaRef,
    condition: Arc<dyn PhysicalExpr>,
}

/// A listing's files, grouped by partition, so that a filter is evaluated once for each partition.
#[derive(Debug)]
pub(super) struct Partitions {
    /// Their values, a row for each. Building the arrays takes far longer than filtering them.
    values: OnceLock<RecordBatch>,
    /// The positions of each one's files.
    files: Vec<Vec<usize>>,
}

impl PartitionFilter {
    pub fn try_new(condition: &Expr, table: &TableColumns, props: &ExecutionProps) -> Result<Self> {
        let schema = Arc::new(table.schema.project(&table.partitions)?);
        Ok(Self { condition: guarded(compile(condition, &schema, props)?)?, schema })
    }
}

impl Partitions {
    pub fn of(files: &[DataFile]) -> Self {
        let groups = (0..files.len()).into_group_map_by(|&position| &files[position].partition_values);
        Self { values: OnceLock::new(), files: groups.into_values().sorted_unstable_by_key(|own| own[0]).collect() }
    }

    /// The ascending positions of those that pass `filter`, among the `files` that were grouped.
    pub fn passing(
        &self,
        files: &[DataFile],
        filter: &PartitionFilter,
        parameters: &[ScalarValue],
    ) -> Result<Vec<usize>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let values_of = |part: Range<usize>| -> Result<RecordBatch> {
            let rows = self.files[part].iter().map(|positions| &files[positions[0]].partition_values);
            let column = |at: usize| ScalarValue::iter_to_array(rows.clone().map(|row| row[at].clone()));
            Ok(RecordBatch::try_new(
                filter.schema.clone(),
                (0..filter.schema.fields().len()).map(column).try_collect()?,
            )?)
        };
        let condition = bind_physical(&filter.condition, parameters)?;
        // A cast of a dictionary converts all its values, so after a failure each half gets its own.
        let parts = retry_in_halves(0..self.files.len(), &|part| {
            let values = match (part.len() == self.files.len(), self.values.get()) {
                (true, Some(known)) => known,
                (true, None) => {
                    let all = values_of(part.clone())?;
                    self.values.get_or_init(|| all)
                }
                (false, _) => &values_of(part.clone())?,
            };
            Ok((part.start, condition.evaluate(values)?.into_array(part.len())?))
        })?;
        let mut positions = Vec::new();
        for (first, passes) in parts.iter().filter_map(|(first, passes)| Some((first, passes.as_boolean_opt()?))) {
            let rows = passes.values().set_indices().filter(|&row| passes.is_valid(row));
            positions.extend(rows.flat_map(|row| &self.files[first + row]));
        }
        positions.sort_unstable();
        Ok(positions)
    }
}
