//! `IndexLookupExec`: the entries of one index that match a query.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, apply_expression_roots,
};
use futures::TryStreamExt;
use itertools::Itertools;

use super::common::{Plan, display_operator, estimated_statistics, unordered_properties};
use crate::definition::IndexLayout;
use crate::lookup::{KeyOrder, Stop};
use crate::scan::LookupStep;

#[derive(Debug)]
pub(crate) struct IndexLookupExec {
    pub step: LookupStep,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl IndexLookupExec {
    pub fn new(step: LookupStep) -> Self {
        Self {
            properties: unordered_properties(step.schema().clone(), 1),
            step,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let lookup = &self.step.lookup;
        let index = &lookup.index;
        let definition = &index.bound.definition;
        let manifest = &index.manifest;
        let groups = match self.step.probe_slot {
            Some(_) => "?".into(),
            None => lookup.reads().iter().map(|read| manifest.segments[read.segment].group).dedup().count().to_string(),
        };
        let mut attributes = vec![
            ("index", definition.name().into()),
            ("version", definition.version.to_string()),
            ("file_groups", format!("{groups}/{}", manifest.group_count())),
        ];
        if definition.layout != IndexLayout::Hash {
            attributes.push(("layout", definition.layout.to_string()));
        }
        if let Some(matches) = &lookup.matches {
            attributes.push(("using", definition.kind().to_uppercase()));
            attributes.push((if matches.is_exact { "rows" } else { "candidates" }, matches.rows.to_string()));
        }
        if let Some(first) = lookup.first {
            let by = |order: KeyOrder| {
                let distinct = if order.stop == Stop::AfterKeys { " distinct" } else { "" };
                let keys = order.keys().zip([Some(order.options), order.second].into_iter().flatten());
                format!(
                    "{distinct} by {}",
                    keys.map(|(key, options)| format!("{} {options}", definition.key_sql(key))).join(" then ")
                )
            };
            let passing = if first.is_checked { " passing" } else { "" };
            attributes.push(("first", format!("{}{passing}{}", first.count, first.order.map(by).unwrap_or_default())));
        }
        attributes
            .extend(self.step.output.residual.as_ref().map(|residual| ("filter", residual.predicate.to_string())));
        attributes
    }
}

impl DisplayAs for IndexLookupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(self.name(), self.attributes(), format, f)
    }
}

impl ExecutionPlan for IndexLookupExec {
    fn name(&self) -> &str {
        "IndexLookupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let LookupStep { finder, output, .. } = &self.step;
        let residual = output.residual.as_ref().map(|residual| &residual.predicate);
        apply_expression_roots(finder.selection.filter.iter().chain(&output.exprs).chain(residual), visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimated_statistics(self.step.estimated_rows, &self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rows = self.step.stream(context, &self.metrics)?.map_ok(move |rows| rows.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
