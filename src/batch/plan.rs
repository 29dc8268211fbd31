//! Execution plans built from closures, for work that no optimizer needs to inspect.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::util::Batches;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// A plan that passes each batch of `input` through `map`.
pub(crate) fn map_batches(
    input: Plan,
    schema: SchemaRef,
    map: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Result<Plan> {
    let map = Arc::new(map);
    map_streams(input, schema, move |batches, _| {
        let map = map.clone();
        batches.map(move |batch| map(batch?)).boxed()
    })
}

/// A plan that passes each partition of `input` through `map`.
pub(crate) fn map_streams(
    input: Plan,
    schema: SchemaRef,
    map: impl Fn(Batches, &TaskContext) -> Batches + Send + Sync + 'static,
) -> Result<Plan> {
    streams(schema, input.output_partitioning().partition_count(), move |partition, context| {
        Ok(map(input.execute(partition, context.clone())?.boxed(), &context))
    })
}

type Open = dyn Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

/// A plan whose partitions are the streams that `open` gives.
pub(crate) fn streams(
    schema: SchemaRef,
    partitions: usize,
    open: impl Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
) -> Result<Plan> {
    let open: Arc<Open> = Arc::new(open);
    let partition = |number| Arc::new(Partition { schema: schema.clone(), number, open: open.clone() }) as _;
    let partitions = (0..partitions).map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

struct Partition {
    schema: SchemaRef,
    number: usize,
    open: Arc<Open>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Partition({})", self.number)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([(self.open)(self.number, context)]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
