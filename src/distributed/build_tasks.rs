//! Running the tasks of a build, on an executor.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::notes::{JobName, Reporter};
use super::task::{Entries, Share};
use crate::batch::{Plan, map_batches, map_streams, streams};
use crate::definition::{BoundIndex, Definition};
use crate::error::{external, failure};
use crate::maintain::{
    BuildResult, Counts, GroupingStrategy, Hashes, Maintainer, Output, ProgressTracker, Sorter, Source, WholeFiles,
    add_group_column, write_segments,
};
use crate::runtime::Snapshot;
use crate::store::Destination;
use crate::store::Grouping;

/// A task reports in several rows, since each must fit in a message.
const ITEMS_PER_REPORT: usize = 2_000;

pub(super) fn report_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("report", DataType::Binary, false)]))
}

pub(super) fn parse_reports<T: DeserializeOwned>(batches: &[RecordBatch]) -> Result<Vec<T>> {
    let rows = batches.iter().flat_map(|batch| batch.column(0).as_binary::<i32>()).flatten();
    rows.map(|report| serde_json::from_slice(report).map_err(external)).collect()
}

fn report_plan(reports: impl Iterator<Item = impl Serialize>) -> Result<Plan> {
    let batch = |report| {
        let row: ArrayRef = Arc::new(BinaryArray::from_iter_values([serde_json::to_vec(&report).map_err(external)?]));
        Result::<_>::Ok(RecordBatch::try_new(report_schema(), vec![row])?)
    };
    let batches: Vec<_> = reports.map(batch).try_collect()?;
    streams(report_schema(), 1, move |_, _| Ok(stream::iter(batches.clone()).map(Ok).boxed()))
}

impl Maintainer {
    /// The plan of a `Work::Entries` task.
    pub(super) async fn grouped_entries(&self, snapshot: &Arc<Snapshot>, work: Entries) -> Result<Plan> {
        let Entries { definition, share, grouping, to_map, to_hash, note, reports_progress } = work;
        let index = self.bind(definition)?;
        let tracker = Arc::<ProgressTracker>::default();
        let entries =
            add_group_column(self.share_entries(&share, snapshot, &index, tracker.clone()).await?, index, grouping)?;
        let hashes = self
            .read_whole(snapshot, WholeFiles { to_map: to_map.ids(), to_hash: to_hash.ids() }, &<_>::default())
            .await?;
        if hashes.is_empty() && !reports_progress {
            return Ok(entries);
        }
        let folder = snapshot.log.folder.clone();
        map_streams(entries.clone(), entries.schema(), move |entries, _| {
            let [counted, reported] = [tracker.clone(), tracker.clone()];
            let reporter = Reporter::start(&folder, &note, move || reported.counts(), hashes.clone());
            let end = stream::once(reporter.finish()).filter_map(|()| future::ready(None));
            entries.inspect_ok(move |batch| counted.note_entries(batch.num_rows())).chain(end).boxed()
        })
    }

    /// The plan of a `Work::Sample` task.
    pub(super) async fn sampled_keys(
        &self,
        snapshot: &Snapshot,
        definition: Definition,
        share: &Share,
        one_in: u64,
    ) -> Result<Plan> {
        let index = self.bind(definition)?;
        let entries = self.share_entries(share, snapshot, &index, Arc::default()).await?;
        map_batches(entries, Arc::new(index.entry_schema.project(&[0])?), move |batch| {
            let lots = Grouping::EntryHash(one_in.try_into().unwrap_or(u32::MAX)).groups_of(&index, &batch);
            Ok(filter_record_batch(&batch.project(&[0])?, &BooleanArray::from_unary(&lots, |lot| lot == 0))?)
        })
    }

    async fn share_entries(
        &self,
        share: &Share,
        snapshot: &Snapshot,
        index: &Arc<BoundIndex>,
        tracker: Arc<ProgressTracker>,
    ) -> Result<Plan> {
        let ids = share.ids.ids();
        let source = match &share.segments {
            None => Source::Files { ids },
            Some(positions) => {
                let manifest = snapshot.manifest_of(index.name());
                let segments = positions.0.iter().map(|position| manifest?.segments.get(position as usize).cloned());
                let lost =
                    || failure!(Retry, "the manifest of {} can no longer be read: retry the statement", index.name());
                Source::Segments { segments: segments.collect::<Option<_>>().ok_or_else(lost)?, ids }
            }
        };
        self.entries(snapshot, index, &source, 1, tracker, None).await
    }

    /// Does a `Work::Write` task, and returns the plan of its reports.
    pub(super) async fn write_share(
        &self,
        snapshot: &Snapshot,
        definition: Definition,
        grouping: Grouping,
        progress: Option<JobName>,
        input: SendableRecordBatchStream,
    ) -> Result<Plan> {
        let index = self.bind(definition)?;
        let files = self.new_files(snapshot);
        let input = Mutex::new(Some(input));
        let schema = index.entry_schema.clone();
        let entries = streams(schema.clone(), 1, move |_, _| {
            let schema = schema.clone();
            let Some(input) = input.lock().take() else {
                return internal_err!("a task's input can be read only once");
            };
            let without_group = move |batch: RecordBatch| {
                Ok(RecordBatch::try_new(schema.clone(), batch.columns()[..schema.fields().len()].to_vec())?)
            };
            Ok(input.map(move |batch| without_group(batch?)).boxed())
        })?;
        let tracker = Arc::<ProgressTracker>::default();
        let destination = Destination::Store(files.clone());
        let output = Output { tracker: tracker.clone(), index, destination, changed: Arc::default() };
        // The previous stage has counted the entries.
        let counts = move || Counts { written: tracker.counts().written, ..Counts::default() };
        let reporter = progress.map(|job| Reporter::start(&files.folder, &job.note_of(None), counts, Hashes::new()));
        let written =
            write_segments(entries, GroupingStrategy::By(grouping), &Sorter::new(&self.session), output).await?;
        OptionFuture::from(reporter.map(Reporter::finish)).await;

        // The client knows the grouping.
        let empty = || BuildResult::new(Grouping::SourceFile);
        let of_segments =
            written.segments.chunks(ITEMS_PER_REPORT).map(|chunk| BuildResult { segments: chunk.into(), ..empty() });
        let counts = written.entries_by_file.into_iter().collect_vec();
        let of_counts = counts
            .chunks(ITEMS_PER_REPORT)
            .map(|chunk| BuildResult { entries_by_file: chunk.iter().copied().collect(), ..empty() });
        let reports = report_plan(of_segments.chain(of_counts))?;
        files.release();
        Ok(reports)
    }
}
