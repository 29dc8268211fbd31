//! From data files or old segments to new segments, in this process.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::Maintainer;
use super::draft::NewFiles;
use super::entries::{read_entries, scan_entries};
use super::progress::Tracker;
use super::sort::Sorts;
use super::write::{Division, Output, Written, write_segments};
use crate::definition::BoundIndex;
use crate::error::{IndexError, bail};
use crate::lineage::FileId;
use crate::log::Snapshot;
use crate::segment::SegmentReader;
use crate::task::{Mapping, Source, cluster_of};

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
            return self.produce_on(cluster.as_ref(), snapshot, index, source, division, files).await;
        }
        let (sorts, tracker) = (Sorts::new(&self.session), Tracker::new(index.name(), size, &self.listener));
        let output = Output { index: index.clone(), files: files.clone(), tracker: tracker.clone() };
        let entries = self.entries(snapshot, index, &source, sorts.count, tracker).await?;
        let written = match (write_segments(entries, division, &sorts, output).await, &source) {
            (Err(error), Source::Files { ids, .. }) => {
                return Err(self.naming_the_file(error, snapshot, index, ids.clone()).await);
            }
            (outcome, _) => outcome?,
        };
        if let Source::Files { mapping, .. } = source {
            self.map_files(snapshot, mapping).await?;
        }
        Ok(written)
    }

    /// DataFusion's scan does not say which file it failed to decode, so each of `ids` is read alone until one fails.
    pub(super) async fn naming_the_file(
        &self,
        error: DataFusionError,
        snapshot: &Snapshot,
        index: &Arc<BoundIndex>,
        ids: Vec<FileId>,
    ) -> DataFusionError {
        let is_from_decoding =
            |error: &DataFusionError| IndexError::find(error).is_none() && error.to_string().contains("Parquet error");
        if !is_from_decoding(&error) {
            return error;
        }
        for (position, id) in snapshot.positions_of(&RoaringBitmap::from_iter(ids)) {
            let read = async {
                let (source, tracker) =
                    (Source::Files { ids: vec![id], mapping: Mapping::None }, Tracker::new(index.name(), 0, &None));
                let entries =
                    execute_stream(self.entries(snapshot, index, &source, 1, tracker).await?, self.session.task_ctx())?;
                entries.try_for_each(|_| std::future::ready(Ok(()))).await
            };
            if let Some(own) = read.await.err().filter(is_from_decoding) {
                return snapshot.file(position).blame(own);
            }
        }
        error
    }

    pub(super) async fn entries(
        &self,
        snapshot: &Snapshot,
        index: &Arc<BoundIndex>,
        source: &Source,
        partitions: usize,
        tracker: Arc<Tracker>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let note_read = move |rows| tracker.note_read(rows);
        match source {
            Source::Files { ids, .. } => {
                let files = snapshot.positions_of(&RoaringBitmap::from_iter(ids));
                if files.len() != ids.len() {
                    bail!(Retry, "the file ids of {} can no longer be read: retry the statement", self.table_name);
                }
                let reader = snapshot.data_reader(&self.table, self.session.as_ref()).await?;
                scan_entries(&reader, index, files, partitions, self.session.execution_props(), note_read)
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
