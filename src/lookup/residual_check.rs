//! Applying the residual filter to entries as they arrive in key order, so that a limit counts only those that pass.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

use super::fetch_batches::{Growth, fetch_batches};
use super::row_fetcher::RowFetcher;
use super::trial::{Trial, Work};
use crate::batch::{Batches, map_in_parts};
use crate::definition::BoundIndex;
use crate::predicate::{compile, guarded};

/// A residual filter, and a fetcher of only the columns that it reads, since most rows may fail.
#[derive(Debug)]
pub(crate) struct ResidualCheck {
    /// Returns each entry's position in its round, followed by the filter's columns.
    fetcher: Arc<RowFetcher>,
    residual: Arc<dyn PhysicalExpr>,
}

/// One execution of a [`ResidualCheck`].
#[derive(Clone)]
pub(super) struct Checker {
    pub check: Arc<ResidualCheck>,
    pub file_id_position: usize,
    pub trial: Option<Arc<Trial>>,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
}

/// The sizes of the rounds in which entries are checked. They start near the `wanted` number, and grow.
pub(super) fn round_sizes(wanted: usize) -> Growth {
    Growth { first: wanted.saturating_mul(2).max(16), factor: 4 }
}

fn position_field() -> Field {
    Field::new("__datafusion_index_position", DataType::UInt32, false)
}

impl ResidualCheck {
    /// `fetcher` must return just the columns of `residual`, and carry none from the entries.
    pub fn try_new(fetcher: RowFetcher, residual: &Expr, props: &ExecutionProps) -> Result<Self> {
        let fields = [Arc::new(position_field())].into_iter().chain(fetcher.schema.fields().iter().cloned());
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self {
            residual: guarded(compile(residual, &schema, props)?)?,
            fetcher: Arc::new(RowFetcher { outputs: (2..2 + schema.fields().len()).collect(), schema, ..fetcher }),
        })
    }
}

impl Checker {
    /// Keeps the `entries` whose rows pass the filter, in the same order.
    pub fn passing(self, entries: Batches, wanted: usize) -> Batches {
        let rounds = fetch_batches(entries, Some(round_sizes(wanted)), self.context.clone());
        let passing = rounds.and_then(move |round| self.clone().round(round));
        passing.try_filter(|entries| std::future::ready(entries.num_rows() > 0)).boxed()
    }

    async fn round(self, entries: Vec<RecordBatch>) -> Result<RecordBatch> {
        let entries = concat_batches(&entries[0].schema(), &entries)?;
        let count = entries.num_rows();
        if let Some(trial) = &self.trial {
            trial.spend(Work { checked: count, ..Work::default() })?;
        }
        let mut columns = entries.columns()[self.file_id_position..][..2].to_vec();
        columns.push(Arc::new(UInt32Array::from_iter_values(0..count as u32)));
        let fields = BoundIndex::lineage_fields().into_iter().chain([position_field()]);
        let numbered = RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)?;

        let numbered = stream::iter([Ok(numbered)]).boxed();
        let mut rows = self.check.fetcher.clone().rows(numbered, None, self.context, &self.metrics, 0);
        let mut keep = vec![false; count];
        while let Some(rows) = rows.try_next().await? {
            for passed in map_in_parts(&rows, |part| batch_filter(part, &self.check.residual))? {
                for &position in passed.column(0).as_primitive::<UInt32Type>().values() {
                    keep[position as usize] = true;
                }
            }
        }
        Ok(filter_record_batch(&entries, &BooleanArray::from(keep))?)
    }
}
