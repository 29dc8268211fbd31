//! Selects files by their partition values.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::data_file::DataFile;
use crate::batch::{map_in_parts, retry_in_halves};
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
    /// Their values, a row for each. There are several batches only if a dictionary's keys would overflow.
    values: Vec<RecordBatch>,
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
    pub fn of(files: &[DataFile], filter: &PartitionFilter) -> Result<Self> {
        let groups = (0..files.len()).into_group_map_by(|&position| &files[position].partition_values);
        let groups = groups.into_values().sorted_unstable_by_key(|positions| positions[0]).collect_vec();
        let batch = |part: Range<usize>| {
            let firsts = groups[part].iter().map(|positions| &files[positions[0]]);
            let column =
                |at: usize| ScalarValue::iter_to_array(firsts.clone().map(|file| file.partition_values[at].clone()));
            Ok(RecordBatch::try_new(filter.schema.clone(), (0..filter.schema.fields().len()).map(column).try_collect()?)?)
        };
        let values = if groups.is_empty() { Vec::new() } else { retry_in_halves(0..groups.len(), &batch)? };
        Ok(Self { values, files: groups })
    }

    pub fn passing(&self, filter: &PartitionFilter, parameters: &[ScalarValue]) -> Result<Vec<usize>> {
        let condition = bind_physical(&filter.condition, parameters)?;
        let (mut positions, mut first) = (Vec::new(), 0);
        for values in &self.values {
            let evaluate = |rows: &RecordBatch| {
                let passes = condition.evaluate(rows)?.into_array(rows.num_rows())?;
                Ok(RecordBatch::try_from_iter([("passes", passes)])?)
            };
            for part in map_in_parts(values, evaluate)? {
                if let Some(passes) = part.column(0).as_boolean_opt() {
                    let passing = passes.values().set_indices().filter(|&row| passes.is_valid(row));
                    positions.extend(passing.flat_map(|row| &self.files[first + row]));
                }
                first += part.num_rows();
            }
        }
        positions.sort_unstable();
        Ok(positions)
    }
}
