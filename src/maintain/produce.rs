//! From data files or old segments to new segments, in this process.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use roaring::RoaringBitmap;

use super::Maintainer;
use super::entries::{EntryScan, read_entries};
use super::progress::Tracker;
use super::sort::Sorter;
use super::write::{Division, Output, Written, write_segments};
use crate::definition::BoundIndex;
use crate::error::bail;
use crate::fetch::ChangedFiles;
use crate::folder::NewFiles;
use crate::log::Snapshot;
use crate::segment::SegmentReader;
use crate::task::{Source, cluster_of};

impl Source {
    /// The rows or entries that it reads.
    pub(super) fn size(&self, snapshot: &Snapshot) -> u64 {
        match self {
            Self::Files { ids, .. } => {
                ids.iter().filter_map(|id| snapshot.lineage.get(*id)).map(|file| file.rows).sum()
            }
            Self::Segments { segments, .. } => segments.iter().map(|segment| segment.entries).sum(),
        }
    }
}

impl Maintainer {
    /// Writes the entries of `source` as new segments, on the session's cluster if it has one.
    pub(super) async fn produce(
        &self,
        snapshot: &Arc<Snapshot>,
        index: &Arc<BoundIndex>,
        source: Source,
        division: Division,
        files: &Arc<NewFiles>,
    ) -> Result<Written> {
        let size = source.size(snapshot);
        if let Some(cluster) = cluster_of(self.session.as_ref()).filter(|_| size > 0) {
            return match self.produce_on(cluster.as_ref(), snapshot, index, &source, division.clone(), files).await {
                Err(error) => self.produce_without_changed(error, snapshot, index, source, division, files).await,
                written => written,
            };
        }
        let sorter = Sorter::new(&self.session);
        let tracker = Tracker::new(index.name(), size, &self.listener);
        let changed = Arc::<ChangedFiles>::default();
        let entries =
            self.entries(snapshot, index, &source, sorter.lanes, tracker.clone(), Some(changed.clone())).await?;
        let output = Output { index: index.clone(), files: files.clone(), tracker, changed };
        let written = write_segments(entries, division, &sorter, output).await?;
        if let Source::Files { mapping, .. } = source {
            self.map_files(snapshot, mapping).await?;
        }
        Ok(written)
    }

    /// A cluster cannot take back the entries of a file that changed, so its job fails with `error`.
    /// If files have indeed changed, it starts again without them.
    async fn produce_without_changed(
        &self,
        error: DataFusionError,
        snapshot: &Arc<Snapshot>,
        index: &Arc<BoundIndex>,
        source: Source,
        division: Division,
        files: &Arc<NewFiles>,
    ) -> Result<Written> {
        let (Source::Files { ids, mapping }, Ok(now)) = (source, self.snapshot().await) else {
            return Err(error);
        };
        let (ids, changed): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| now.position(*id).is_some());
        if changed.is_empty() {
            return Err(error);
        }
        let mut written =
            Box::pin(self.produce(snapshot, index, Source::Files { ids, mapping }, division, files)).await?;
        written.changed_files.extend(changed);
        Ok(written)
    }

    pub(super) async fn entries(
        &self,
        snapshot: &Snapshot,
        index: &Arc<BoundIndex>,
        source: &Source,
        partitions: usize,
        tracker: Arc<Tracker>,
        changed: Option<Arc<ChangedFiles>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let note_read = move |rows| tracker.note_read(rows);
        match source {
            Source::Files { ids, .. } => {
                let files = snapshot.positions_of(&RoaringBitmap::from_iter(ids));
                if files.len() != ids.len() {
                    bail!(Retry, "the file ids of {} can no longer be read: retry the statement", self.table_name);
                }
                let reader = snapshot.data_reader(&self.table, self.session.as_ref()).await?;
                EntryScan { reader: &reader, index, files, partitions, changed }
                    .plan(self.session.execution_props(), note_read)
            }
            Source::Segments { segments, ids } => {
                let reader = SegmentReader {
                    index: index.clone(),
                    folder: snapshot.log.folder.clone(),
                    cache: snapshot.log.cache.clone(),
                };
                read_entries(&reader, segments, ids.iter().collect(), partitions, note_read)
            }
        }
    }
}
