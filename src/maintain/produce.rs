//! From data files or old segments to new segments.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use roaring::RoaringBitmap;

use super::progress::ProgressTracker;
use super::sort::Sorter;
use super::stored_entries::read_entries;
use super::write::{BuildResult, GroupingStrategy, Output, write_segments};
use super::{Maintainer, WholeFiles};
use crate::definition::BoundIndex;
use crate::error::bail;
use crate::kind::EntryScan;
use crate::runtime::Snapshot;
use crate::store::{Destination, NewFiles, Segment};
use crate::table::{ChangedFiles, FileId};

/// Where an index's entries come from.
#[derive(Debug, Clone)]
pub(crate) enum Source {
    Files {
        ids: Vec<FileId>,
    },
    /// Existing segments, of which only the entries of the files `ids` are kept.
    Segments {
        segments: Vec<Segment>,
        ids: Vec<FileId>,
    },
}

impl Source {
    /// The number of rows or entries to read.
    pub fn size(&self, snapshot: &Snapshot) -> u64 {
        match self {
            Self::Files { ids } => ids.iter().filter_map(|id| snapshot.lineage.get(*id)).map(|file| file.rows).sum(),
            Self::Segments { segments, .. } => segments.iter().map(|segment| segment.entries).sum(),
        }
    }
}

/// A request to write new segments for one index.
#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub snapshot: &'a Arc<Snapshot>,
    pub index: &'a Arc<BoundIndex>,
    pub source: Source,
    pub strategy: GroupingStrategy,
    pub whole: WholeFiles,
    pub files: &'a Arc<NewFiles>,
}

/// Runs build jobs in other processes.
#[async_trait]
pub(crate) trait Producer: Send + Sync {
    /// Runs `job`, whose source is not empty.
    async fn produce(&self, maintainer: &Maintainer, job: Job<'_>) -> Result<BuildResult>;
}

/// The config extension of a session that has a cluster.
pub(crate) struct RemoteProducer(pub Arc<dyn Producer>);

impl Maintainer {
    /// Writes the job's entries as new segments, on the session's cluster if it has one.
    pub async fn produce(&self, job: Job<'_>) -> Result<BuildResult> {
        let size = job.source.size(job.snapshot);
        if let Some(remote) = self.session.config().get_extension::<RemoteProducer>().filter(|_| size > 0) {
            return remote.0.produce(self, job).await;
        }
        let Job { snapshot, index, source, strategy, whole, files } = job;
        let sorter = Sorter::new(&self.session);
        let tracker = ProgressTracker::new(index.name(), size, &self.listener);
        let changed = Arc::<ChangedFiles>::default();
        let (source, reused) = self.split_off_reusable(snapshot, index, source);
        let mut parts = Vec::new();
        for source in [source].into_iter().chain(reused.source(snapshot)) {
            parts.push(
                self.entries(snapshot, index, &source, sorter.lanes, tracker.clone(), Some(changed.clone())).await?,
            );
        }
        let output = Output { index: index.clone(), destination: Destination::Store(files.clone()), tracker, changed };
        let written = write_segments(UnionExec::try_new(parts)?, strategy, &sorter, output).await?;
        Ok(BuildResult { hashes: self.read_whole(snapshot, whole, &reused).await?, ..written })
    }

    pub async fn entries(
        &self,
        snapshot: &Snapshot,
        index: &Arc<BoundIndex>,
        source: &Source,
        partitions: usize,
        tracker: Arc<ProgressTracker>,
        changed: Option<Arc<ChangedFiles>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let note_read = move |rows| tracker.note_read(rows);
        match source {
            Source::Files { ids } => {
                let files = snapshot.listed(&RoaringBitmap::from_iter(ids));
                if files.len() != ids.len() {
                    bail!(Retry, "the file ids of {} can no longer be read: retry the statement", self.table_name);
                }
                let reader = snapshot.data_reader(&self.table).await?;
                EntryScan { reader: &reader, index, files, lineage: &snapshot.lineage, partitions, changed }
                    .plan(self.session.execution_props(), note_read)
            }
            Source::Segments { segments, ids } => {
                read_entries(&snapshot.segment_reader(index), segments, ids.iter().collect(), partitions, note_read)
            }
        }
    }
}
