//! The data files of one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::config::TableParquetOptions;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestFile, SnapshotRef};
use itertools::Itertools;

use super::deletes::Deleted;
use super::manifest::{Content, Entry};
use super::reader::{CONCURRENT_READS, SnapshotReader};
use crate::error::bail;
use crate::table::lake::columns::{Column, Columns};
use crate::table::lake::file_stats::data_file;
use crate::table::lake::scan::{ScanPlanner, with_int96_in_microseconds};
use crate::table::{DataFile, FileScan, Listing};

/// What was read for the last snapshot, most of which the next one shares.
#[derive(Debug, Default)]
pub(super) struct SnapshotCache {
    /// The fingerprint of the columns that typed the entries' statistics.
    fingerprint: u64,
    manifests: HashMap<String, Arc<[Arc<Entry>]>>,
    /// The deleted rows of each data file that has deletes, by its name.
    deleted: HashMap<String, Deleted>,
}

impl SnapshotReader<'_> {
    pub async fn files_of(
        &self,
        snapshot: Option<&SnapshotRef>,
        known: &SnapshotCache,
    ) -> Result<(Vec<DataFile>, SnapshotCache)> {
        let Some(snapshot) = snapshot else {
            return Ok(Default::default());
        };
        let fingerprint = self.columns.fingerprint;
        let nothing = SnapshotCache::default();
        let known = if known.fingerprint == fingerprint { known } else { &nothing };
        let read = |listed: ManifestFile| async move {
            let entries = match known.manifests.get(&listed.manifest_path) {
                Some(entries) => entries.clone(),
                None => self.entries_of(&listed).await?.into(),
            };
            Result::<_>::Ok((listed.manifest_path, entries))
        };
        let reads = self.manifests_of(snapshot).await?.into_iter().map(read).collect_vec();
        let manifests: HashMap<_, _> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await?;

        let (data, deletes): (Vec<_>, Vec<_>) = manifests
            .values()
            .flat_map(|entries| entries.iter())
            .partition(|entry| matches!(entry.content, Content::Data));
        if let Some(twice) = data.iter().map(|entry| &entry.name).duplicates().next() {
            bail!(Damaged, "the snapshot {} has the file {twice} twice", snapshot.snapshot_id());
        }
        let deleted = self.deleted_rows(&data, &deletes, &known.deleted).await?;
        let file = |entry: &&Arc<Entry>| DataFile {
            deleted_rows: deleted.get(&entry.name).map(|deleted| deleted.rows.clone()).filter(|rows| !rows.is_empty()),
            ..self.file_of(entry)
        };
        Ok((data.iter().map(file).collect(), SnapshotCache { fingerprint, manifests, deleted }))
    }

    fn file_of(&self, entry: &Entry) -> DataFile {
        data_file(self.paths.folder, &self.columns.ids.table, entry.location.clone(), entry.size, entry.stats.clone())
    }

    /// Passes `take` these `columns` of every row of a data or delete file, in order.
    pub async fn read_rows(
        &self,
        entry: &Entry,
        columns: Vec<Column>,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let columns = Arc::new(Columns::new(self.columns.ids.table.clone(), columns, Vec::new(), false));
        let folder = self.paths.folder;
        let file = self.file_of(entry);
        let mut listing = Listing::of_files(vec![file.clone()].into(), self.paths.store.clone());
        listing.renaming = Some(columns.clone());
        let listing = Arc::new(listing);
        let options = with_int96_in_microseconds(TableParquetOptions::default());
        let planner = ScanPlanner { columns: &columns, folder, options: &options, session: self.session };
        let plan = planner.plan(FileScan { wants_statistics: false, ..FileScan::of_all(&listing) })?;
        let mut batches = plan.execute(0, self.session.task_ctx())?;
        while let Some(batch) = batches.next().await {
            take(batch.map_err(|error| match listing.is_outdated() {
                true => listing.changed(&entry.location).into(),
                false => file.name_in_error(error),
            })?)?;
        }
        Ok(())
    }
}
