//! `IndexLookupExec`: the entries of one index that match a query.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::{LateLookup, Plan, about, display, unordered};
use crate::batch::{batch_of, compact, flatten, map_in_parts};
use crate::definition::{BoundIndex, IndexLayout};
use crate::lookup::{Check, EntryFinder, FirstEntries, KeyOrder, Lookup, Stop, Trial};
use crate::predicate::compile;
use crate::runtime::Snapshot;
use crate::table::DataReader;

#[derive(Debug, Clone)]
pub(crate) struct IndexLookupExec {
    lookup: Arc<Lookup>,
    /// If set, a probe gives the lookup its keys at run time.
    late: Option<LateLookup>,
    finder: EntryFinder,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    estimated_rows: Option<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl IndexLookupExec {
    /// `outputs` are expressions on the entry's columns, one for each field of `schema`.
    pub fn try_new(
        lookup: Lookup,
        outputs: &[Expr],
        schema: SchemaRef,
        snapshot: &Arc<Snapshot>,
        data: &Arc<DataReader>,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let on_entries = |expr: &Expr| compile(expr, &lookup.index.bound.entry_schema, props);
        let is_row_number =
            |output: &Expr| output.try_as_col().is_some_and(|column| column.name == BoundIndex::ROW_NUMBER);
        let uses_row_numbers = outputs.iter().any(is_row_number);
        Ok(Self {
            finder: EntryFinder::try_new(&lookup, uses_row_numbers, snapshot, data, props)?,
            outputs: outputs.iter().map(on_entries).try_collect()?,
            lookup: Arc::new(lookup),
            late: None,
            estimated_rows: None,
            properties: unordered(schema, 1),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn with_estimated_rows(mut self, rows: f64) -> Self {
        self.estimated_rows = Some(rows.ceil() as usize);
        self
    }

    pub fn estimated_rows(&self) -> Option<usize> {
        self.estimated_rows
    }

    pub fn with_late_keys(mut self, late: LateLookup) -> Self {
        self.late = Some(late);
        self
    }

    pub fn with_check(mut self, check: Option<Check>) -> Self {
        self.finder.check = check.map(Arc::new);
        self
    }

    pub fn with_trial(mut self, trial: Option<Arc<Trial>>) -> Self {
        self.finder.trial = trial;
        self
    }

    pub fn first(&self) -> Option<FirstEntries> {
        self.lookup.first
    }

    /// The same lookup reading every match, if this one stops early.
    pub fn without_limit(&self) -> Option<Self> {
        let lookup = self.lookup.first.map(|_| Lookup { first: None, ..Lookup::clone(&self.lookup) })?;
        Some(Self { lookup: Arc::new(lookup), estimated_rows: None, ..self.clone() })
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let lookup = &self.lookup;
        let index = &self.lookup.index;
        let definition = &index.bound.definition;
        let manifest = &index.manifest;
        let groups = match self.late {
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
    }
}

impl DisplayAs for IndexLookupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display(self.name(), self.attributes(), format, f)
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
        apply_expression_roots(self.finder.filter.iter().chain(&self.outputs), visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(about(self.estimated_rows, &self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let lookup = self.late.as_ref().and_then(|late| late.lock().clone()).unwrap_or_else(|| self.lookup.clone());
        let entries = self.finder.entries(&lookup, context, &self.metrics)?;
        lookup.index.usage.count_lookup();
        let schema = self.schema();
        let outputs = self.outputs.clone();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rows = entries.map(move |entries| {
            map_in_parts(&entries?, |part| {
                let columns = outputs.iter().map(|expr| expr.evaluate(part)?.into_array(part.num_rows()));
                compact(batch_of(schema.clone(), columns.try_collect()?, part.num_rows())?)
            })
        });
        let rows = flatten(rows).map_ok(move |rows| rows.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }
}
