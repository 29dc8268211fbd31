//! From a lookup to its entries.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

use super::entry_stream::{EntryReader, LookupMetrics};
use super::first_entries::first_entries;
use super::recovery::{with_recovery, with_row_number_check};
use super::residual_check::{Checker, ResidualCheck};
use super::search::Lookup;
use super::selection::EntrySelection;
use super::trial::Trial;
use crate::batch::{BatchSize, Batches, allowance, flatten};
use crate::kind::EntryScan;
use crate::runtime::Snapshot;
use crate::table::DataReader;

/// Finds the entries of a [`Lookup`] in one snapshot.
#[derive(Debug, Clone)]
pub(crate) struct EntryFinder {
    pub selection: Arc<EntrySelection>,
    pub snapshot: Arc<Snapshot>,
    /// Set if only the entries whose rows pass a residual filter count toward the lookup's limit.
    pub check: Option<Arc<ResidualCheck>>,
    pub trial: Option<Arc<Trial>>,
    /// `None` makes a damaged index fail the lookup.
    pub recovery: Option<Arc<Recovery>>,
}

/// What is needed to recompute an index's entries from the data files.
#[derive(Debug)]
pub(crate) struct Recovery {
    /// Reads whole structs, since the index may store any of their fields.
    pub data: Arc<DataReader>,
    pub props: ExecutionProps,
}

impl EntryFinder {
    /// Streams the entries that `lookup` matches, except those of deleted rows.
    pub fn entries(
        &self,
        lookup: &Arc<Lookup>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Batches> {
        let reader = Arc::new(EntryReader {
            lookup: lookup.clone(),
            selection: self.selection.clone(),
            snapshot: self.snapshot.clone(),
            batch_size: BatchSize::of(&context),
            allowance: allowance(&context),
            metrics: LookupMetrics::new(metrics),
            trial: self.trial.clone(),
        });
        if let Some(matches) = &lookup.matches {
            return Ok(reader.token_matches(matches));
        }
        let with_valid_rows = |entries| match self.selection.checks_row_numbers {
            true => with_row_number_check(entries, reader.clone()),
            false => entries,
        };
        let entries = match lookup.first {
            None if lookup.is_brief => reader.all_at_once(lookup.reads()),
            None => reader.unordered(lookup.reads(), context.session_config().target_partitions()),
            Some(first) => {
                let checker = self.check.clone().map(|check| Checker {
                    check,
                    file_id_position: lookup.index.bound.file_id_position(),
                    trial: self.trial.clone(),
                    context: context.clone(),
                    metrics: metrics.clone(),
                });
                let passing = |entries| match checker.clone() {
                    Some(checker) => checker.passing(with_valid_rows(entries), first.count),
                    None => entries,
                };
                let entries = first_entries(&reader, lookup, first, passing, &context)?;
                // A trial is confirmed by its first output row, so find the last entry first: it may cost far more.
                if self.trial.is_some() { flatten(stream::once(entries.try_collect())) } else { entries }
            }
        };
        let entries = with_valid_rows(entries);
        Ok(match self.recovery.clone() {
            Some(recovery) => with_recovery(entries, reader.clone(), recovery.rescan(reader, context)),
            None => entries,
        })
    }
}

impl Recovery {
    /// Recomputes the entries of the lookup's files from the files themselves, once the stream is polled.
    fn rescan(self: Arc<Self>, reader: Arc<EntryReader>, context: Arc<TaskContext>) -> Batches {
        let start = async move {
            let scan = EntryScan {
                reader: &self.data,
                index: &reader.lookup.index.bound,
                files: reader.snapshot.listed(&reader.lookup.files),
                lineage: &reader.snapshot.lineage,
                partitions: context.session_config().target_partitions().max(1),
                changed: None,
            };
            execute_stream(scan.plan(&self.props, |_| {})?, context)
        };
        stream::once(start).try_flatten().boxed()
    }
}
