//! `RowSetExec`: the union or intersection of some lookups, with no row twice.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, execute_stream,
};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::common::{Plan, display_operator, estimated_statistics, unordered_properties};
use crate::definition::BoundIndex;
use crate::scan::SetOperation;
use crate::store::RowAddress;
use crate::table::FileId;

/// A set of row addresses. It takes at most about one bit for each row of the table.
type RowSet = BTreeMap<FileId, RoaringTreemap>;

/// Combines inputs of `(file_id, row_number)` into one output of the same columns.
#[derive(Debug)]
pub(crate) struct RowSetExec {
    operation: SetOperation,
    inputs: Vec<Plan>,
    estimated_rows: usize,
    properties: Arc<PlanProperties>,
}

impl RowSetExec {
    pub fn new(operation: SetOperation, inputs: Vec<Plan>, estimated_rows: usize) -> Self {
        Self { operation, inputs, estimated_rows, properties: unordered_properties(Self::row_schema(), 1) }
    }

    pub fn row_schema() -> SchemaRef {
        Arc::new(Schema::new(BoundIndex::lineage_fields().to_vec()))
    }
}

impl DisplayAs for RowSetExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(self.name(), vec![("operation", self.operation.to_string())], format, f)
    }
}

impl ExecutionPlan for RowSetExec {
    fn name(&self) -> &str {
        "RowSetExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.operation, children, self.estimated_rows)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimated_statistics(Some(self.estimated_rows), &self.schema()))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let operation = self.operation;
        let schema = self.schema();
        let batch_size = context.session_config().batch_size();
        let inputs = self
            .inputs
            .iter()
            .map(|input| execute_stream(input.clone(), context.clone()).map(collect))
            .collect::<Result<Vec<_>>>()?;
        let combined = async move {
            let set =
                try_join_all(inputs).await?.into_iter().reduce(|a, b| combine(operation, a, b)).unwrap_or_default();
            let rows = set.into_iter().flat_map(|(file, rows)| rows.into_iter().map(move |row| (file, row as i64)));
            Result::<_>::Ok(stream::iter(rows).chunks(batch_size).map(move |rows| {
                let (files, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
                Ok(RecordBatch::try_new(
                    schema.clone(),
                    vec![Arc::new(UInt32Array::from(files)), Arc::new(Int64Array::from(rows))],
                )?)
            }))
        };
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            stream::once(combined).try_flatten(),
        ))))
    }
}

async fn collect(mut input: SendableRecordBatchStream) -> Result<RowSet> {
    let mut set = RowSet::new();
    while let Some(batch) = input.try_next().await? {
        for RowAddress { file, row } in RowAddress::all_in(&batch, 0) {
            set.entry(file).or_default().insert(row);
        }
    }
    Ok(set)
}

fn combine(operation: SetOperation, mut set: RowSet, mut other: RowSet) -> RowSet {
    match operation {
        SetOperation::Union => other.into_iter().for_each(|(file, rows)| *set.entry(file).or_default() |= rows),
        SetOperation::Intersection => {
            set.iter_mut().for_each(|(file, rows)| *rows &= other.remove(file).unwrap_or_default())
        }
    }
    set
}
