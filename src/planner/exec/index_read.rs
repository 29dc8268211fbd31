//! The operators of an [`IndexRead`], one for each of its steps.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlanProperties, PhysicalExpr};
use futures::StreamExt;
use itertools::Itertools;

use super::operator::{Operator, OperatorExec};
use super::row_set::{RowSet, RowSetExec};
use crate::batch::{Batches, Plan};
use crate::definition::IndexLayout;
use crate::lookup::{KeyOrder, Stop};
use crate::scan::{EntrySource, FetchStep, IndexRead, LookupStep};
use crate::trace::{TimedSpan, timed_span};

/// Returns the entries of one index that match a query.
pub(crate) type IndexLookupExec = OperatorExec<LookupStep>;
/// Turns `(file_id, row_number)` into the rows of the data files.
pub(crate) type LineageJoinExec = OperatorExec<FetchStep>;

pub(crate) fn read_operators(IndexRead { entries, fetch }: IndexRead) -> Plan {
    let entries = entry_operators(entries);
    match fetch {
        Some(step) => LineageJoinExec::plan(step, vec![entries]),
        None => entries,
    }
}

fn entry_operators(source: EntrySource) -> Plan {
    match source {
        EntrySource::Lookup(step) => IndexLookupExec::plan(step, Vec::new()),
        EntrySource::Combined { operation, inputs, estimated_rows } => {
            RowSetExec::plan(RowSet { operation, estimated_rows }, inputs.into_iter().map(entry_operators).collect())
        }
    }
}

impl Operator for LookupStep {
    const NAME: &'static str = "IndexLookupExec";

    fn schema(&self) -> SchemaRef {
        self.output.residual.as_ref().map_or(&self.output.schema, |residual| &residual.schema).clone()
    }

    fn stream(&self, exec: &IndexLookupExec, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        self.read(context, &exec.metrics)
    }

    fn span(&self) -> Option<TimedSpan> {
        timed_span!("lookup", index = self.lookup.index.bound.name())
    }

    fn time_spent_ahead(&self) -> Duration {
        self.lookup.matches.as_ref().map_or(Duration::ZERO, |matches| matches.search_time)
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let lookup = &self.lookup;
        let index = &lookup.index;
        let definition = &index.bound.definition;
        let manifest = &index.manifest;
        let groups = match self.probe_slot {
            Some(_) => "?".into(),
            None => {
                let segments = lookup.reads().into_iter().map(|read| &manifest.segments[read.segment]);
                segments
                    .filter(|segment| !segment.is_in_memory())
                    .map(|segment| segment.group)
                    .dedup()
                    .count()
                    .to_string()
            }
        };
        let mut attributes = vec![
            ("index", definition.name().into()),
            ("version", definition.version.to_string()),
            ("file_groups", format!("{groups}/{}", manifest.group_count())),
        ];
        if !index.runs.is_empty() {
            attributes.push(("files_in_memory", index.files_in_memory().to_string()));
        }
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
            let passing = if first.counts_after_residual { " passing" } else { "" };
            attributes.push(("first", format!("{}{passing}{}", first.count, first.order.map(by).unwrap_or_default())));
        }
        attributes.extend(self.output.residual.as_ref().map(|residual| ("filter", residual.predicate.to_string())));
        attributes
    }

    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        let residual = self.output.residual.as_ref().map(|residual| &residual.predicate);
        self.finder.selection.filter.iter().chain(&self.output.exprs).chain(residual).collect()
    }

    fn estimated_rows(&self, _: &[Arc<Statistics>]) -> Option<usize> {
        self.estimated_rows
    }
}

impl Operator for FetchStep {
    const NAME: &'static str = "LineageJoinExec";

    fn schema(&self) -> SchemaRef {
        self.residual.as_ref().map_or(&self.fetcher.schema, |residual| &residual.schema).clone()
    }

    fn stream(&self, exec: &LineageJoinExec, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let entries = exec.inputs[0].execute(partition, context.clone())?.boxed();
        Ok(self.read(entries, context, &exec.metrics, partition))
    }

    fn span(&self) -> Option<TimedSpan> {
        timed_span!("fetch", table = %self.fetcher.data.table.url(), columns = self.fetcher.fetched.len())
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let table = self.fetcher.data.table.columns().schema;
        let fetched = self.fetcher.fetched.iter().map(|&column| table.field(column).name()).join(", ");
        let mut attributes = vec![("fetch", format!("[{fetched}]"))];
        attributes.extend(self.residual.as_ref().map(|residual| ("filter", residual.predicate.to_string())));
        attributes
    }

    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.residual.iter().map(|residual| &residual.predicate).collect()
    }

    fn partitions(&self, inputs: &[Plan]) -> usize {
        inputs[0].output_partitioning().partition_count()
    }

    fn estimated_rows(&self, inputs: &[Arc<Statistics>]) -> Option<usize> {
        inputs[0].num_rows.get_value().copied()
    }
}
