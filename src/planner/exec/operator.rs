//! The `ExecutionPlan` of an operator that promises no order, written once for all of them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, Metric, MetricCategory, MetricType, MetricValue, MetricsSet,
    RecordOutput, Time,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, apply_expression_roots,
};
use futures::TryStreamExt;

use super::common::{display_operator, estimated_statistics, unordered_properties};
use super::timing::{timed, total_time};
use crate::batch::{Batches, Plan};
use crate::trace::TimedSpan;

/// What one operator does. [`OperatorExec`] holds its inputs and metrics.
pub(crate) trait Operator: Clone + fmt::Debug + Send + Sync + 'static {
    const NAME: &'static str;

    fn schema(&self) -> SchemaRef;

    fn stream(&self, exec: &OperatorExec<Self>, partition: usize, context: Arc<TaskContext>) -> Result<Batches>;

    /// What `EXPLAIN` shows.
    fn attributes(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn span(&self) -> Option<TimedSpan> {
        None
    }

    /// The time of any work that was done for it during planning.
    fn time_spent_ahead(&self) -> Duration {
        Duration::ZERO
    }

    fn partitions(&self, _inputs: &[Plan]) -> usize {
        1
    }

    fn estimated_rows(&self, _inputs: &[Arc<Statistics>]) -> Option<usize> {
        None
    }

    /// The operator that does the work of `projection` too, if there is one.
    fn with_projection(&self, _projection: &ProjectionExec) -> Option<Self> {
        None
    }
}

#[derive(Debug)]
pub(crate) struct OperatorExec<O> {
    pub operator: O,
    pub inputs: Vec<Plan>,
    pub metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
    /// False where nobody can see its times and row counts, which would take a tenth of a warm lookup.
    times_itself: bool,
    /// How long its consumer has waited for it, and so for its inputs too.
    waited: Time,
}

impl<O: Operator> OperatorExec<O> {
    pub fn plan(operator: O, inputs: Vec<Plan>) -> Plan {
        let properties = unordered_properties(operator.schema(), operator.partitions(&inputs));
        let metrics = ExecutionPlanMetricsSet::new();
        Arc::new(Self { operator, inputs, metrics, properties, times_itself: true, waited: Time::new() })
    }

    /// An operator in this one's place, with the same columns and partitions.
    pub fn replaced(&self, operator: O, inputs: Vec<Plan>, times_itself: bool) -> Plan {
        let (metrics, properties) = (ExecutionPlanMetricsSet::new(), self.properties.clone());
        Arc::new(Self { operator, inputs, metrics, properties, times_itself, waited: Time::new() })
    }
}

impl<O: Operator> DisplayAs for OperatorExec<O> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(O::NAME, self.operator.attributes(), format, f)
    }
}

impl<O: Operator> ExecutionPlan for OperatorExec<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// Several partitions of a fetch would each read the same row groups.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.operator.clone(), children))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.operator.expressions(), visit)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        Ok(self.operator.with_projection(projection).map(|operator| Self::plan(operator, self.inputs.clone())))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition); self.inputs.len()]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimated_statistics(self.operator.estimated_rows(inputs), &self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.metrics.clone_inner();
        if self.waited.value() > 0 {
            let own = Duration::from_nanos(self.waited.value().saturating_sub(total_time(&self.inputs)) as u64);
            let time = Time::new();
            time.add_duration(own + self.operator.time_spent_ahead());
            let metric = Metric::new(MetricValue::ElapsedCompute(time), None).with_type(MetricType::Summary);
            metrics.push(Arc::new(metric.with_category(MetricCategory::Timing)));
        }
        Some(metrics)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let baseline = self.times_itself.then(|| BaselineMetrics::new(&self.metrics, partition));
        let span = self.operator.span();
        let mut rows = self.operator.stream(self, partition, context)?;
        if self.times_itself || span.is_some() {
            rows = timed(rows, self.waited.clone(), span);
        }
        let rows = rows.inspect_ok(move |rows| {
            if let Some(baseline) = &baseline {
                rows.record_output(baseline);
            }
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
