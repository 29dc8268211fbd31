//! Planning a build as a job on a cluster.
//!
//! ```text
//! a task for each share of the source → shuffle by file group → a task that sorts and writes
//! ```
//!
//! The process that planned the job commits it, as after a local build.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use itertools::Itertools;

use super::build_tasks::{parse_reports, report_schema};
use super::cluster::Attached;
use super::notes::Notes;
use super::task::{Entries, Share, Task, Work, split_into_shares};
use super::{Cluster, Tasks};
use crate::definition::BoundIndex;
use crate::error::bail;
use crate::key::Value;
use crate::maintain::{
    BuildResult, GroupingStrategy, Job, Maintainer, Producer, ProgressTracker, Source, ideal_group_count,
    schema_with_group,
};
use crate::runtime::Snapshot;
use crate::store::{FileKind, Grouping};

const SAMPLES_PER_GROUP: u64 = 64;
const MIN_SAMPLES: u64 = 4_096;

#[async_trait]
impl Producer for Attached {
    /// Runs the job on the cluster. A cluster cannot retract the entries of a file that changed, so such a job fails,
    /// and is run again without the changed files.
    async fn produce(&self, maintainer: &Maintainer, job: Job<'_>) -> Result<BuildResult> {
        let error = match maintainer.produce_on(self.0.as_ref(), &job).await {
            Ok(written) => return Ok(written),
            Err(error) => error,
        };
        let Source::Files { ids } = &job.source else {
            return Err(error);
        };
        let Ok(now) = maintainer.snapshot().await else {
            return Err(error);
        };
        let (ids, changed): (Vec<_>, Vec<_>) = ids.iter().partition(|id| now.position(**id).is_some());
        if changed.is_empty() {
            return Err(error);
        }
        let mut written = maintainer.produce(Job { source: Source::Files { ids }, ..job }).await?;
        written.changed_files.extend(changed);
        Ok(written)
    }
}

impl Maintainer {
    async fn produce_on(&self, cluster: &dyn Cluster, job: &Job<'_>) -> Result<BuildResult> {
        let Job { snapshot, index, source, strategy, whole, files } = job;
        let definition = || index.definition.clone();
        let grouping = match strategy.clone() {
            GroupingStrategy::By(grouping) => grouping,
            GroupingStrategy::EvenRanges(count) => self.sample_ranges(cluster, snapshot, index, source, count).await?,
        };
        let tracker = ProgressTracker::new(index.name(), source.size(snapshot), &self.listener);
        let mut notes = Notes::new(self.new_files(snapshot));
        let job = notes.job;
        let reports_progress = self.listener.is_some();
        let work = |number, share: Share| {
            let assigned = whole.only(|id| share.ids.0.contains((*id).into()));
            Work::Entries(Entries {
                definition: definition(),
                share,
                grouping: grouping.clone(),
                to_map: assigned.to_map.into_iter().collect(),
                to_hash: assigned.to_hash.into_iter().collect(),
                note: job.note_of(Some(number)),
                reports_progress,
            })
        };
        let summary = format!("read the entries of {}", index.name());
        let sources = self.tasks(snapshot, index, source, schema_with_group(index), summary, work)?;
        let write = Work::Write {
            definition: definition(),
            grouping: grouping.clone(),
            progress: reports_progress.then_some(job),
        };
        let sink = Tasks {
            schema: report_schema(),
            summary: format!("write the file groups of {}", index.name()),
            encoded: vec![Task::encode(write, &self.table, snapshot, &[], self.session.as_ref())?],
        };
        let run = cluster.run(sources, Some(sink), &self.session);
        let reports = notes.follow(run, reports_progress.then_some(&tracker)).await?;
        let mut written = BuildResult { hashes: notes.hashes(), ..BuildResult::new(grouping) };
        for share in parse_reports::<BuildResult>(&reports)? {
            files.track(share.segments.iter().map(|segment| files.folder.file(FileKind::Segment, &segment.name)));
            written.add(share.segments, share.entries_by_file);
        }
        check_complete(&written, snapshot, index, source)?;
        // Older files that have lost their maps are in no task.
        if let Source::Files { ids } = source {
            self.read_whole(snapshot, whole.only(|id| ids.binary_search(id).is_err()), &<_>::default()).await?;
        }
        Ok(written)
    }

    /// Divides `source` into tasks. `work` is given each share, and its number.
    fn tasks(
        &self,
        snapshot: &Snapshot,
        index: &BoundIndex,
        source: &Source,
        schema: SchemaRef,
        summary: String,
        work: impl Fn(usize, Share) -> Work,
    ) -> Result<Tasks> {
        let session = self.session.as_ref();
        let shares = match source {
            Source::Files { ids } => split_into_shares(ids, session)
                .map(|ids| Share { ids: ids.iter().copied().collect(), segments: None })
                .collect_vec(),
            Source::Segments { segments, ids } => {
                let wanted: HashSet<_> = segments.iter().map(|segment| &segment.name).collect();
                let stored = snapshot.manifest_of(index.name()).into_iter().flat_map(|manifest| &manifest.segments);
                let positions = stored.positions(|segment| wanted.contains(&segment.name)).collect_vec();
                let share = |positions: &[usize]| Share {
                    ids: ids.iter().copied().collect(),
                    segments: Some(positions.iter().map(|position| *position as u32).collect()),
                };
                split_into_shares(&positions, session).map(share).collect()
            }
        };
        let encode = |(number, share): (usize, Share)| {
            let data_files = if share.segments.is_none() { share.ids.ids() } else { Vec::new() };
            let positions = data_files.into_iter().filter_map(|id| snapshot.position(id)).collect_vec();
            Task::encode(work(number, share), &self.table, snapshot, &positions, session)
        };
        Ok(Tasks { schema, summary, encoded: shares.into_iter().enumerate().map(encode).try_collect()? })
    }

    /// Chooses range bounds from a sample, in a separate job, since no one process sees all the keys.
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
        let one_in = (size / MIN_SAMPLES.max(SAMPLES_PER_GROUP * most_groups)).max(1);
        let work = |_, share| Work::Sample { definition: index.definition.clone(), share, one_in };
        let schema = Arc::new(index.entry_schema.project(&[0])?);
        let tasks =
            self.tasks(snapshot, index, source, schema, format!("sample the keys of {}", index.name()), work)?;
        let samples = cluster.run(tasks, None, &self.session).await?;
        let keys = samples
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(|row| Value::at(batch.column(0), row)))
            .sorted()
            .collect_vec();
        let count = count.unwrap_or(ideal_group_count(keys.len() as u64 * one_in)) as usize;
        let starts = (0..count).filter_map(|group| keys.get(group * keys.len() / count)).dedup().skip(1);
        Ok(Grouping::KeyRange(starts.cloned().map(Value::into_owned).collect()))
    }
}

/// Fails if the cluster repeated or lost a task's rows, so that they are not committed.
fn check_complete(written: &BuildResult, snapshot: &Snapshot, index: &BoundIndex, source: &Source) -> Result<()> {
    let is_whole = |id| {
        written.entries_by_file.get(id).copied().unwrap_or(0) == snapshot.lineage.get(*id).map_or(0, |file| file.rows)
    };
    let has_every_row = match source {
        Source::Files { .. } if index.definition.has_postings() => true,
        Source::Files { ids } if index.predicate.is_none() => ids.iter().all(is_whole),
        _ => written.entries_by_file.values().sum::<u64>() <= source.size(snapshot),
    };
    if !has_every_row || !written.segments.iter().map(|segment| segment.group).all_unique() {
        bail!(Retry, "the cluster lost or repeated part of the build: retry the statement");
    }
    Ok(())
}
