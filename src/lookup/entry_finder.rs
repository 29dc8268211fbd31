//! From a lookup to its entries, whatever has become of the index's files.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{PhysicalExpr, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::check::Checker;
use super::entry_stream::{EntryReader, LookupMetrics};
use super::first_entries::first_entries;
use super::recovery::{checking_numbers, recovering};
use super::{Check, Lookup, Trial};
use crate::batch::{BatchSize, Batches, allowance, flatten};
use crate::kind::EntryScan;
use crate::predicate::{compile, conjoin, guarded};
use crate::runtime::Snapshot;
use crate::table::DataReader;

#[derive(Debug, Clone)]
pub(crate) struct EntryFinder {
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// For a lookup whose first entries are checked.
    pub check: Option<Arc<Check>>,
    pub trial: Option<Arc<Trial>>,
    /// Whether rows will be fetched by numbers that release 1 made.
    has_doubtful_numbers: bool,
    snapshot: Arc<Snapshot>,
    /// For recovery from damage, so it reads whatever the index stores.
    data: Arc<DataReader>,
    props: ExecutionProps,
}

impl EntryFinder {
    /// A finder for `lookup`, and for any that is [narrowed](Lookup::narrowed) from it.
    pub fn try_new(
        lookup: &Lookup,
        uses_row_numbers: bool,
        snapshot: &Arc<Snapshot>,
        data: &Arc<DataReader>,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let index = &lookup.index;
        let filter = conjoin(lookup.entry_filters.iter().cloned());
        Ok(Self {
            filter: filter.map(|filter| guarded(compile(&filter, &index.bound.entry_schema, props)?)).transpose()?,
            check: None,
            trial: None,
            has_doubtful_numbers: uses_row_numbers && lookup.may_misnumber(),
            snapshot: snapshot.clone(),
            data: data.clone(),
            props: props.clone(),
        })
    }

    /// The entries that `lookup` matches, of rows that the table still has.
    pub fn entries(
        &self,
        lookup: &Arc<Lookup>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Batches> {
        let reader = Arc::new(EntryReader {
            index: lookup.index.clone(),
            snapshot: self.snapshot.clone(),
            files: lookup.leaves_out_entries().then(|| lookup.files.clone()),
            filter: self.filter.clone(),
            batch_size: BatchSize::of(&context),
            allowance: allowance(&context),
            metrics: LookupMetrics::new(metrics),
            trial: self.trial.clone(),
        });
        if let Some(matches) = &lookup.matches {
            return Ok(reader.of_matches(matches, &lookup.files));
        }
        let numbered = |entries| match self.has_doubtful_numbers {
            true => checking_numbers(entries, reader.clone()),
            false => entries,
        };
        let entries = match lookup.first {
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
                    Some(checker) => checker.passing(numbered(entries), first.count),
                    None => entries,
                };
                let entries = first_entries(&reader, lookup, first, passing, &context)?;
                // The first row that comes out ends a trial, and the last entry may be far harder to find.
                if self.trial.is_some() { flatten(stream::once(entries.try_collect())) } else { entries }
            }
        };
        let entries = numbered(entries);
        Ok(recovering(entries, reader, self.clone().rescan(lookup.clone(), context)))
    }

    /// The entries of the lookup's files, made from the files themselves once the stream is polled.
    fn rescan(self, lookup: Arc<Lookup>, context: Arc<TaskContext>) -> Batches {
        let start = async move {
            let scan = EntryScan {
                reader: &self.data,
                index: &lookup.index.bound,
                files: self.snapshot.listed(&lookup.files),
                lineage: &self.snapshot.lineage,
                partitions: context.session_config().target_partitions().max(1),
                changed: None,
            };
            execute_stream(scan.plan(&self.props, |_| {})?, context)
        };
        stream::once(start).try_flatten().boxed()
    }
}
