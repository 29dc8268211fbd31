//! The one operator that the host sees of our plan.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, displayable,
};
use futures::{StreamExt, stream};

use crate::errors::panicked;
use crate::logging;
use crate::stream::conform_to_schema;
use crate::table::Source;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Clone)]
pub struct HostedExec {
    source: Arc<Source>,
    plan: Plan,
    context: Arc<TaskContext>,
    /// The name includes the lookups, since the host's `EXPLAIN` shows nothing else.
    name: String,
    properties: Arc<PlanProperties>,
}

impl HostedExec {
    pub fn try_new(source: Arc<Source>, plan: Plan, schema: SchemaRef, context: Arc<TaskContext>) -> Result<Self> {
        let mut name = String::from("DataFusionIndexExec");
        plan.apply(|node| {
            if node.name() == "IndexLookupExec" {
                name += &format!(" [{}]", displayable(node.as_ref()).one_line().to_string().trim_end());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(plan.output_partitioning().partition_count()),
            plan.pipeline_behavior(),
            plan.boundedness(),
        );
        source.record_plan(&plan);
        Ok(Self { source, plan, context, name, properties: Arc::new(properties) })
    }
}

impl DisplayAs for HostedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl ExecutionPlan for HostedExec {
    fn name(&self) -> &str {
        &self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    /// This is also how the host resets an operator, for the next round of a recursive query.
    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        let plan = reset_plan_states(self.plan.clone())?;
        self.source.record_plan(&plan);
        Ok(Arc::new(Self { plan, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Reports only the rows and bytes, which is enough for the host to order joins and count rows.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let inner = StatisticsContext::new().compute(self.plan.as_ref(), args)?;
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(unknown.with_num_rows(inner.num_rows).with_total_byte_size(inner.total_byte_size)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let engine = self.source.engine.clone();
        let session = engine.session()?;
        let batches = {
            let _runtime_guard = session.threads.handle.enter();
            self.plan.execute(partition, self.context.clone())?
        };
        let schema = self.schema();
        // A panic that reached the host would abort the process.
        let mut batches = AssertUnwindSafe(batches)
            .catch_unwind()
            .map(move |batch| conform_to_schema(batch.unwrap_or_else(|_| Err(panicked()))?, &schema));
        let batches = stream::poll_fn(move |waker| {
            if let Err(unusable) = engine.session() {
                return Poll::Ready(Some(Err(unusable.into())));
            }
            let _runtime_guard = session.threads.handle.enter();
            let next = batches.poll_next_unpin(waker);
            if matches!(next, Poll::Ready(None)) {
                logging::emit_soon();
            }
            next
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
