//! Reading rows through indexes: look up entries, fetch what they lack, and apply the residual filter.
//!
//! ```text
//! FetchStep         absent when the entries have every column
//!   LookupStep      or a union or intersection of several
//! ```

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::batch::{Batches, batch_of, compact, flatten, map_in_parts};
use crate::lookup::{EntryFinder, Lookup, RowFetcher, Trial, Work};
use crate::parameter::bind_physical;

/// The compiled steps that return the rows of one [`Access`](super::Access). Every indexed read is one of these.
#[derive(Debug)]
pub(crate) struct IndexRead {
    pub entries: EntrySource,
    pub fetch: Option<FetchStep>,
}

#[derive(Debug)]
pub(crate) enum EntrySource {
    Lookup(LookupStep),
    /// Its inputs and its output are `(file_id, row_number)`.
    Combined {
        operation: SetOperation,
        inputs: Vec<EntrySource>,
        estimated_rows: usize,
    },
}

#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum SetOperation {
    Union,
    Intersection,
}

/// Where a probe leaves the lookup that has its keys, once those are known.
pub(crate) type ProbeSlot = Arc<Mutex<Option<Arc<Lookup>>>>;

/// Returns the entries of one index that match.
#[derive(Debug, Clone)]
pub(crate) struct LookupStep {
    pub lookup: Arc<Lookup>,
    pub probe_slot: Option<ProbeSlot>,
    pub finder: EntryFinder,
    pub output: Arc<EntryOutput>,
    pub estimated_rows: Option<usize>,
}

/// What a lookup returns for each entry: the row itself, or its address and the columns to carry through the fetch.
#[derive(Debug, Clone)]
pub(crate) struct EntryOutput {
    /// One for each field of `schema`.
    pub exprs: Vec<Arc<dyn PhysicalExpr>>,
    pub schema: SchemaRef,
    /// Only if nothing is fetched.
    pub residual: Option<Arc<Residual>>,
}

/// Turns entries into the rows of the data files.
#[derive(Debug, Clone)]
pub(crate) struct FetchStep {
    pub fetcher: Arc<RowFetcher>,
    pub residual: Option<Arc<Residual>>,
    /// How many rows the query is likely to need, if not all.
    pub limit: Option<usize>,
    pub trial: Option<Arc<Trial>>,
}

/// The conditions that entries cannot answer.
#[derive(Debug, Clone)]
pub(crate) struct Residual {
    pub predicate: Arc<dyn PhysicalExpr>,
    /// For each field of `schema`, its position in the input. Columns that only the predicate reads are dropped.
    pub kept: Vec<usize>,
    pub schema: SchemaRef,
}

impl LookupStep {
    pub fn read(&self, context: Arc<TaskContext>, metrics: &ExecutionPlanMetricsSet) -> Result<Batches> {
        let probed = self.probe_slot.as_ref().and_then(|slot| slot.lock().clone());
        let entries = self.finder.entries(probed.as_ref().unwrap_or(&self.lookup), context, metrics)?;
        self.lookup.index.usage.count_lookup();
        let output = self.output.clone();
        let rows = flatten(entries.map(move |entries| map_in_parts(&entries?, |part| output.evaluate(part))));
        Ok(filtered(rows, self.output.residual.clone()))
    }

    /// The same step reading every match, if this one stops early.
    pub fn without_limit(&self) -> Option<Self> {
        let whole = |_| Lookup { first: None, is_brief: false, ..Lookup::clone(&self.lookup) };
        Some(Self { lookup: Arc::new(self.lookup.first.map(whole)?), estimated_rows: None, ..self.clone() })
    }

    /// Puts `values` in place of the parameters of its filters.
    pub fn bind_filters(&mut self, values: &[ScalarValue]) -> Result<()> {
        if let Some(filter) = self.finder.selection.filter.clone() {
            Arc::make_mut(&mut self.finder.selection).filter = Some(bind_physical(&filter, values)?);
        }
        if let Some(residual) = self.output.residual.clone() {
            Arc::make_mut(&mut self.output).residual = Some(residual.bind(values)?);
        }
        Ok(())
    }
}

impl Residual {
    pub fn bind(&self, values: &[ScalarValue]) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { predicate: bind_physical(&self.predicate, values)?, ..self.clone() }))
    }
}

impl EntryOutput {
    fn evaluate(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.exprs.iter().map(|expr| expr.evaluate(entries)?.into_array(entries.num_rows()));
        compact(batch_of(self.schema.clone(), columns.try_collect()?, entries.num_rows())?)
    }
}

impl FetchStep {
    pub fn read(
        &self,
        entries: Batches,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Batches {
        let trial = self.trial.clone();
        let within_budget = entries.map(move |entries| {
            let entries = entries?;
            let work = Work { fetched: entries.num_rows(), ..Work::default() };
            trial.as_ref().map_or(Ok(()), |trial| trial.spend(work)).map(|()| entries)
        });
        let rows = self.fetcher.clone().rows(within_budget.boxed(), self.limit, context, metrics, partition);
        filtered(rows, self.residual.clone())
    }
}

fn filtered(rows: Batches, residual: Option<Arc<Residual>>) -> Batches {
    let Some(residual) = residual else {
        return rows;
    };
    let passing = move |rows: Result<RecordBatch>| {
        map_in_parts(&rows?, |part| {
            let passed = batch_filter(part, &residual.predicate)?;
            let kept = residual.kept.iter().map(|&at| passed.column(at).clone()).collect();
            batch_of(residual.schema.clone(), kept, passed.num_rows())
        })
    };
    flatten(rows.map(passing)).try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed()
}
