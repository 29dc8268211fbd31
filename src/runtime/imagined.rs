//! A table as it would be with indexes that it does not have, for weighing them.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::snapshot::StoredCommit;
use super::{OpenIndex, Snapshot};
use crate::definition::{BoundIndex, TableColumns};
use crate::kind::kind_named;
use crate::store::{Grouping, Lineage, Manifest, SegmentReader, SourceFile};
use crate::table::FileId;

const CONCURRENT_READS: usize = 32;

impl Snapshot {
    /// The same listing with no index, in which each file's id is its position.
    pub async fn imagined(&self, columns: &TableColumns, session: &dyn Session) -> Result<Self> {
        let adopt = |position: usize| async move {
            let footer = self.footer(position).await?;
            Result::<_>::Ok(SourceFile {
                id: position as FileId,
                identity: self.file(position).identity.clone(),
                first_row_id: 0,
                rows: footer.metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum(),
                footer_checksum: footer.checksum,
                has_int96: false,
                seek_map: None,
                erased_rows: None,
            })
        };
        let reads = (0..self.listing.files.len()).map(adopt).collect_vec();
        let files = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
        let commit = StoredCommit::of_lineage(self.log.clone(), self.head.clone(), Lineage { files });
        Ok(commit.against(self.listing.clone(), self.usage.clone(), columns, session))
    }

    /// An index that covers every file, and can be planned with but never read.
    pub fn imagined_index(&self, bound: Arc<BoundIndex>) -> Result<Arc<OpenIndex>> {
        let manifest = Manifest {
            grouping: Grouping::KeyHash(1),
            files: Vec::new(),
            segments: Vec::new(),
            first_counted_file: None,
        };
        Ok(Arc::new(OpenIndex {
            kind: kind_named(bound.definition.kind())?,
            segments: SegmentReader {
                index: bound.clone(),
                folder: self.log.folder.clone(),
                cache: self.log.cache.clone(),
            },
            bound,
            manifest: Arc::new(manifest),
            live_files: self.all_files.ids.clone(),
            live_entries: 0,
            stored_entries: 0,
            unretired_files: self.all_files.ids.clone(),
            usage: Arc::default(),
        }))
    }
}
