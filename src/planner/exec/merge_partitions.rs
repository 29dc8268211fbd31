//! `MergePartitionsExec`: reads all partitions on the calling thread, where DataFusion would start a task for each.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, stream};

use super::operator::{Operator, OperatorExec};
use crate::batch::{Batches, Plan};

#[derive(Debug, Clone)]
pub(crate) struct MergePartitions(SchemaRef);

pub(crate) fn in_one_partition(input: Plan) -> Plan {
    match input.output_partitioning().partition_count() {
        1 => input,
        _ => OperatorExec::plan(MergePartitions(input.schema()), vec![input]),
    }
}

pub(super) fn all_partitions(input: &Plan, context: Arc<TaskContext>) -> Result<Batches> {
    Ok(match input.output_partitioning().partition_count() {
        1 => input.execute(0, context)?.boxed(),
        count => {
            let partitions = (0..count).map(|partition| input.execute(partition, context.clone()));
            stream::select_all(partitions.collect::<Result<Vec<_>>>()?).boxed()
        }
    })
}

impl Operator for MergePartitions {
    const NAME: &'static str = "MergePartitionsExec";

    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn stream(&self, exec: &OperatorExec<Self>, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        all_partitions(&exec.inputs[0], context)
    }
}
