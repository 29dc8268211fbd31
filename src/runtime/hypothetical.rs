//! Hypothetical snapshots and indexes, with which the advisor costs indexes that do not exist.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;

use super::snapshot::{OpenIndex, Snapshot, StoredCommit};
use crate::definition::{BoundIndex, TableColumns};
use crate::kind::find_kind;
use crate::store::{Grouping, Lineage, Manifest, SourceFile};
use crate::table::{FileId, Footer};

impl Snapshot {
    /// Returns a snapshot of the same listing with no index, in which each file's id is its position.
    pub async fn hypothetical(&self, columns: &TableColumns, session: &dyn Session) -> Result<Self> {
        let adopt = |(position, footer): (usize, Arc<Footer>)| {
            SourceFile::unstored(position as FileId, self.file(position), footer.rows(), footer.checksum)
        };
        let files = self.footers(0..self.listing.files.len()).await?.into_iter().enumerate().map(adopt).collect();
        let commit = StoredCommit::from_lineage(self.log.clone(), self.head.clone(), Lineage { files });
        Ok(commit.into_snapshot(self.listing.clone(), self.usage.clone(), columns, session).await)
    }

    /// Returns an index that covers every file. It can be planned with, but never read.
    pub fn hypothetical_index(&self, bound: Arc<BoundIndex>) -> Result<Arc<OpenIndex>> {
        let manifest = Manifest {
            grouping: Grouping::KeyHash(1),
            files: Vec::new(),
            segments: Vec::new(),
            first_counted_file: None,
        };
        Ok(Arc::new(OpenIndex {
            kind: find_kind(bound.definition.kind())?,
            segments: self.segment_reader(&bound),
            bound,
            manifest: Arc::new(manifest),
            live_files: self.all_files.ids.clone(),
            live_entries: 0,
            stored_entries: 0,
            unretired_files: self.all_files.ids.clone(),
            usage: Arc::default(),
            runs: Vec::new(),
            entries_by_file: <_>::default(),
        }))
    }
}
