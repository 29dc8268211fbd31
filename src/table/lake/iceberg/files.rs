//! The data files of one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::config::TableParquetOptions;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestFile, SnapshotRef, TableMetadata};
use itertools::Itertools;

use super::deletes::Deleted;
use super::manifest::{Content, Entry};
use super::paths::Paths;
use super::schema::Types;
use crate::error::bail;
use crate::table::lake::columns::{Column, Columns};
use crate::table::lake::facts::Owner;
use crate::table::lake::scan::{Scanner, with_int96_in_microseconds};
use crate::table::{DataFile, FileScan, Listing};

pub(super) const CONCURRENT_READS: usize = 16;

/// What one snapshot is read with.
pub(super) struct Reading<'a> {
    pub paths: Paths<'a>,
    pub table: &'a TableMetadata,
    pub types: &'a Types<'a>,
    pub columns: &'a Arc<Columns>,
    pub session: &'a dyn Session,
}

/// What has been read of the last snapshot. The next shares most of it.
#[derive(Debug, Default)]
pub(super) struct Known {
    /// Of the columns that the entries' facts are typed by.
    fingerprint: u64,
    manifests: HashMap<String, Arc<[Arc<Entry>]>>,
    /// By the name of each data file that has deletes.
    deleted: HashMap<String, Deleted>,
}

impl Reading<'_> {
    pub async fn files_of(&self, snapshot: Option<&SnapshotRef>, known: &Known) -> Result<(Vec<DataFile>, Known)> {
        let Some(snapshot) = snapshot else {
            return Ok(Default::default());
        };
        let fingerprint = self.columns.fingerprint;
        let nothing = Known::default();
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

        let (data, deletes): (Vec<_>, Vec<_>) =
            manifests.values().flat_map(|own| own.iter()).partition(|entry| matches!(entry.content, Content::Data));
        if let Some(twice) = data.iter().map(|entry| &entry.name).duplicates().next() {
            bail!(Damaged, "the snapshot {} has the file {twice} twice", snapshot.snapshot_id());
        }
        let deleted = self.deleted_rows(&data, &deletes, &known.deleted).await?;
        let file = |entry: &&Arc<Entry>| DataFile {
            deleted_rows: deleted.get(&entry.name).map(|own| own.rows.clone()).filter(|rows| !rows.is_empty()),
            ..self.file_of(entry)
        };
        Ok((data.iter().map(file).collect(), Known { fingerprint, manifests, deleted }))
    }

    fn file_of(&self, entry: &Entry) -> DataFile {
        let owner = Owner {
            folder: self.paths.folder.prefix(),
            is_local: self.paths.store.is_local(),
            table_id: &self.columns.ids.table,
        };
        owner.file(entry.location.clone(), entry.size, entry.facts.clone())
    }

    /// Gives `take` these `columns` of every row of a data or delete file, in order.
    pub async fn read_rows(
        &self,
        entry: &Entry,
        columns: Vec<Column>,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let columns = Arc::new(Columns::new(self.columns.ids.table.clone(), columns, Vec::new(), false));
        let folder = self.paths.folder;
        let file = self.file_of(entry);
        let listing = Arc::new(Listing::of_one(file.clone(), self.paths.store.clone(), columns.clone()));
        let options = with_int96_in_microseconds(TableParquetOptions::default());
        let scanner = Scanner { columns: &columns, folder, options: &options, session: self.session };
        let plan = scanner.plan(FileScan { wants_statistics: false, ..FileScan::of_all(&listing) })?;
        let mut batches = plan.execute(0, self.session.task_ctx())?;
        while let Some(batch) = batches.next().await {
            take(batch.map_err(|error| match listing.is_outdated() {
                true => listing.changed(&entry.location).into(),
                false => file.blame(error),
            })?)?;
        }
        Ok(())
    }
}
