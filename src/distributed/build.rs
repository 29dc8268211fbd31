//! A build as a job on a cluster: planning its tasks, and doing them.
//!
//! ```text
//! a task for each share of the source → shuffle by file group → a task that sorts and writes
//! ```
//!
//! The process that planned the job commits it, as after a local build.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::cluster::Attached;
use super::task::{Task, Work};
use super::{Cluster, Tasks};
use crate::batch::{map_batches, streams};
use crate::definition::{BoundIndex, Definition};
use crate::error::{bail, external};
use crate::key::Value;
use crate::maintain::{
    Division, Job, Maintainer, Mapping, Output, Producer, Sorter, Source, Tracker, Written, ideal_group_count,
    schema_with_group, with_groups, write_segments,
};
use crate::runtime::Snapshot;
use crate::store::{FileKind, Grouping};

type Plan = Arc<dyn ExecutionPlan>;

const SAMPLES_PER_GROUP: u64 = 64;
const FEWEST_SAMPLES: u64 = 4_096;

fn report_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("written", DataType::Binary, false)]))
}

impl Source {
    fn split(&self, shares: usize) -> Vec<Self> {
        match self {
            Self::Files { ids, mapping } => ids
                .chunks(ids.len().div_ceil(shares))
                .map(|ids| Self::Files { ids: ids.to_vec(), mapping: *mapping })
                .collect(),
            Self::Segments { segments, ids } => {
                let shares = segments.chunks(segments.len().div_ceil(shares));
                shares.map(|segments| Self::Segments { segments: segments.to_vec(), ids: ids.clone() }).collect()
            }
        }
    }
}

#[async_trait]
impl Producer for Attached {
    /// A cluster cannot take back the entries of a file that changed, so its job fails. If files have indeed
    /// changed, it starts again without them.
    async fn produce(&self, maintainer: &Maintainer, job: Job<'_>) -> Result<Written> {
        let error = match maintainer.produce_on(self.0.as_ref(), &job).await {
            Ok(written) => return Ok(written),
            Err(error) => error,
        };
        let Source::Files { ids, mapping } = &job.source else {
            return Err(error);
        };
        let Ok(now) = maintainer.snapshot().await else {
            return Err(error);
        };
        let (ids, changed): (Vec<_>, Vec<_>) = ids.iter().partition(|id| now.position(**id).is_some());
        if changed.is_empty() {
            return Err(error);
        }
        let mut written = maintainer.produce(Job { source: Source::Files { ids, mapping: *mapping }, ..job }).await?;
        written.changed_files.extend(changed);
        Ok(written)
    }
}

impl Maintainer {
    async fn produce_on(&self, cluster: &dyn Cluster, job: &Job<'_>) -> Result<Written> {
        let Job { snapshot, index, source, division, files } = job;
        let definition = || index.definition.clone();
        let grouping = match division.clone() {
            Division::By(grouping) => grouping,
            Division::EvenRanges(count) => self.sample_ranges(cluster, snapshot, index, source, count).await?,
        };
        let work = |source| Work::Entries { definition: definition(), source, grouping: grouping.clone() };
        let sources = self.tasks(
            snapshot,
            source,
            schema_with_group(index),
            format!("read the entries of {}", index.name()),
            work,
        )?;
        let write = Work::Write { definition: definition(), grouping: grouping.clone() };
        let sink = Tasks {
            schema: report_schema(),
            summary: format!("write the file groups of {}", index.name()),
            encoded: vec![Task::encode(write, &self.table, snapshot, &[], self.session.as_ref())?],
        };
        let mut written = Written::new(grouping);
        for reports in cluster.run(sources, Some(sink), &self.session).await? {
            for report in reports.column(0).as_binary::<i32>().iter().flatten() {
                let share: Written = serde_json::from_slice(report).map_err(external)?;
                files.take_over(
                    share.segments.iter().map(|segment| files.folder.file(FileKind::Segment, &segment.name)),
                );
                written.add(share.segments, share.entries_by_file);
            }
        }
        check_complete(&written, snapshot, index, source).map(|()| written)
    }

    fn tasks(
        &self,
        snapshot: &Snapshot,
        source: &Source,
        schema: SchemaRef,
        summary: String,
        work: impl Fn(Source) -> Work,
    ) -> Result<Tasks> {
        let encode = |share: Source| {
            let positions = match &share {
                Source::Files { ids, .. } => ids.iter().filter_map(|id| snapshot.position(*id)).collect(),
                Source::Segments { .. } => Vec::new(),
            };
            Task::encode(work(share), &self.table, snapshot, &positions, self.session.as_ref())
        };
        let shares = source.split(self.session.config().target_partitions().max(1));
        Ok(Tasks { schema, summary, encoded: shares.into_iter().map(encode).try_collect()? })
    }

    /// No one process sees all the keys, so the boundaries come from a sample, in a job of its own.
    async fn sample_ranges(
        &self,
        cluster: &dyn Cluster,
        snapshot: &Snapshot,
        index: &BoundIndex,
        source: &Source,
        count: Option<u32>,
    ) -> Result<Grouping> {
        let size = source.size(snapshot);
        let most_groups = u64::from(count.unwrap_or(ideal_group_count(size)));
        if most_groups == 1 {
            return Ok(Grouping::KeyRange(Vec::new()));
        }
        let one_in = (size / FEWEST_SAMPLES.max(SAMPLES_PER_GROUP * most_groups)).max(1);
        let work = |source| Work::Sample { definition: index.definition.clone(), source, one_in };
        let schema = Arc::new(index.entry_schema.project(&[0])?);
        let samples = cluster
            .run(
                self.tasks(snapshot, source, schema, format!("sample the keys of {}", index.name()), work)?,
                None,
                &self.session,
            )
            .await?;
        let keys = samples
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(|row| Value::at(batch.column(0), row)))
            .sorted()
            .collect_vec();
        let count = count.unwrap_or(ideal_group_count(keys.len() as u64 * one_in)) as usize;
        let starts = (0..count).filter_map(|group| keys.get(group * keys.len() / count)).dedup().skip(1);
        Ok(Grouping::KeyRange(starts.cloned().map(Value::into_owned).collect()))
    }

    /// The plan of a [`Work::Entries`] task.
    pub(super) async fn grouped_entries(
        &self,
        snapshot: &Arc<Snapshot>,
        definition: Definition,
        source: &Source,
        grouping: Grouping,
    ) -> Result<Plan> {
        let index = self.bind(definition)?;
        let entries = self.entries_of_task(snapshot, &index, source).await?;
        self.map_files(snapshot, if let Source::Files { mapping, .. } = source { *mapping } else { Mapping::None })
            .await?;
        with_groups(entries, index, grouping)
    }

    /// The plan of a [`Work::Sample`] task.
    pub(super) async fn sampled_keys(
        &self,
        snapshot: &Snapshot,
        definition: Definition,
        source: &Source,
        one_in: u64,
    ) -> Result<Plan> {
        let index = self.bind(definition)?;
        let entries = self.entries_of_task(snapshot, &index, source).await?;
        map_batches(entries, Arc::new(index.entry_schema.project(&[0])?), move |batch| {
            let lots = Grouping::EntryHash(one_in.try_into().unwrap_or(u32::MAX)).groups_of(&index, &batch);
            Ok(filter_record_batch(&batch.project(&[0])?, &BooleanArray::from_unary(&lots, |lot| lot == 0))?)
        })
    }

    async fn entries_of_task(&self, snapshot: &Snapshot, index: &Arc<BoundIndex>, source: &Source) -> Result<Plan> {
        self.entries(snapshot, index, source, 1, Tracker::new(index.name(), 0, &None), None).await
    }

    /// Does a [`Work::Write`] task, and returns the plan of its report.
    pub(super) async fn write_share(
        &self,
        snapshot: &Snapshot,
        definition: Definition,
        grouping: Grouping,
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
                RecordBatch::try_new(schema.clone(), batch.columns()[..schema.fields().len()].to_vec())
            };
            Ok(input.and_then(move |batch| std::future::ready(without_group(batch).map_err(Into::into))).boxed())
        })?;
        let output = Output {
            tracker: Tracker::new(index.name(), 0, &None),
            index,
            files: files.clone(),
            changed: Arc::default(),
        };
        let written = write_segments(entries, Division::By(grouping), &Sorter::new(&self.session), output).await?;
        let report: ArrayRef =
            Arc::new(BinaryArray::from_iter_values([serde_json::to_vec(&written).map_err(external)?]));
        let report = RecordBatch::try_new(report_schema(), vec![report])?;
        files.hand_over();
        streams(report_schema(), 1, move |_, _| Ok(stream::iter([Ok(report.clone())]).boxed()))
    }
}

/// A cluster that repeated or lost a task's rows must not get them committed.
fn check_complete(written: &Written, snapshot: &Snapshot, index: &BoundIndex, source: &Source) -> Result<()> {
    let is_whole = |id| {
        written.entries_by_file.get(id).copied().unwrap_or(0) == snapshot.lineage.get(*id).map_or(0, |file| file.rows)
    };
    let has_every_row = match source {
        Source::Files { .. } if index.definition.has_postings() => true,
        Source::Files { ids, .. } if index.predicate.is_none() => ids.iter().all(is_whole),
        _ => written.entries_by_file.values().sum::<u64>() <= source.size(snapshot),
    };
    if !has_every_row || !written.segments.iter().map(|segment| segment.group).all_unique() {
        bail!(Retry, "the cluster lost or repeated part of the build: retry the statement");
    }
    Ok(())
}
