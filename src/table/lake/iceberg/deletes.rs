//! Which rows of each data file a snapshot's delete files remove, by the spec's rules for scan planning.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;

use super::equality::may_share_a_key;
use super::manifest::{Content, DeleteId, Entry, Partition, Pending, RowsByFile};
use super::reader::{CONCURRENT_READS, SnapshotReader};
use crate::error::{bail, failure};
use crate::table::lake::columns::{Column, ColumnKind, Columns};

/// The rows that some delete files remove from one data file.
#[derive(Debug, Clone, Default)]
pub(super) struct Deleted {
    by: Vec<Arc<Entry>>,
    pub rows: Arc<RoaringTreemap>,
}

/// The data files that a delete file may apply to.
#[derive(PartialEq, Eq, Hash)]
enum Scope<'a> {
    File(&'a str),
    Partition(&'a Partition),
    Table,
}

fn scope_of(delete: &Entry) -> Scope<'_> {
    match &delete.content {
        Content::DeletionVector { data_file, .. } | Content::PositionDeletes { data_file: Some(data_file) } => {
            Scope::File(data_file)
        }
        Content::EqualityDeletes { is_global: true, .. } => Scope::Table,
        _ => Scope::Partition(&delete.partition),
    }
}

fn applicable_deletes(file: &Entry, by_scope: &HashMap<Scope, Vec<&Arc<Entry>>>, columns: &Columns) -> Vec<Arc<Entry>> {
    let scopes = [Scope::File(&file.name), Scope::Partition(&file.partition), Scope::Table];
    let applies = |delete: &&Arc<Entry>| match &delete.content {
        Content::EqualityDeletes { field_ids, .. } => {
            delete.sequence > file.sequence && may_share_a_key(file, delete, field_ids, columns)
        }
        _ => delete.sequence >= file.sequence,
    };
    let in_scope = scopes.iter().filter_map(|scope| by_scope.get(scope)).flatten().copied();
    let mut deletes = in_scope.filter(applies).cloned().collect_vec();
    // A deletion vector includes all earlier position deletes.
    if deletes.iter().any(|delete| matches!(delete.content, Content::DeletionVector { .. })) {
        deletes.retain(|delete| !matches!(delete.content, Content::PositionDeletes { .. }));
    }
    deletes
}

impl SnapshotReader<'_> {
    /// Finds the deleted rows of each data file that has deletes, by its name. Only what `known` lacks is read.
    pub async fn deleted_rows(
        &self,
        data: &[&Arc<Entry>],
        deletes: &[&Arc<Entry>],
        known: &HashMap<String, Deleted>,
    ) -> Result<HashMap<String, Deleted>> {
        let by_scope = deletes.iter().copied().into_group_map_by(|&delete| scope_of(delete));
        let mut deleted = HashMap::new();
        let mut pending = Vec::new();
        for file in data {
            let by = applicable_deletes(file, &by_scope, self.columns);
            if by.is_empty() {
                continue;
            }
            let ids: HashSet<_> = by.iter().map(|delete| delete.delete_id()).collect();
            let is_reusable = |known: &&Deleted| known.by.iter().all(|delete| ids.contains(&delete.delete_id()));
            let base = known.get(&file.name).filter(is_reusable).cloned().unwrap_or_default();
            let applied: HashSet<_> = base.by.iter().map(|delete| delete.delete_id()).collect();
            let deletes = by.iter().filter(|delete| !applied.contains(&delete.delete_id())).cloned().collect_vec();
            pending.extend((!deletes.is_empty()).then_some(Pending { file, deletes }));
            deleted.insert(file.name.clone(), Deleted { by, rows: base.rows });
        }

        let mut by_equality = self.deleted_by_equality(&pending).await?;
        let by_position = self.deleted_by_position(&pending).await?;
        for Pending { file, deletes } in &pending {
            if let Some(Deleted { rows, .. }) = deleted.get_mut(&file.name) {
                let rows = Arc::make_mut(rows);
                *rows |= by_equality.remove(&file.name).unwrap_or_default();
                for more in deletes.iter().filter_map(|delete| by_position.get(&delete.delete_id())?.get(&file.name)) {
                    *rows |= more;
                }
                rows.remove_range(file.stats.rows.unwrap_or(u64::MAX)..);
            }
        }
        Ok(deleted)
    }

    async fn deleted_by_position<'a>(&self, pending: &'a [Pending<'a>]) -> Result<HashMap<DeleteId<'a>, RowsByFile>> {
        let read = |delete: &'a Arc<Entry>| async move {
            let rows = match &delete.content {
                Content::DeletionVector { data_file, bytes } => {
                    [(data_file.clone(), self.read_vector(delete, bytes.clone()).await?)].into()
                }
                Content::PositionDeletes { .. } => self.read_positions(delete).await?,
                Content::Data | Content::EqualityDeletes { .. } => RowsByFile::new(),
            };
            Ok((delete.delete_id(), rows))
        };
        let reads =
            pending.iter().flat_map(|item| &item.deletes).unique_by(|&item| item.delete_id()).map(read).collect_vec();
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await
    }

    async fn read_positions(&self, delete: &Entry) -> Result<RowsByFile> {
        let column = |name: &str, id, data_type| Column {
            field_id: Some(id),
            names_in_files: vec![name.into()],
            is_nullable: false,
            ..Column::item(name, ColumnKind::Leaf(data_type))
        };
        let columns = vec![
            column("file_path", RESERVED_FIELD_ID_DELETE_FILE_PATH, DataType::Utf8View),
            column("pos", RESERVED_FIELD_ID_DELETE_FILE_POS, DataType::Int64),
        ];
        let mut rows = RowsByFile::new();
        let take = |batch: RecordBatch| {
            let positions = batch.column(1).as_primitive::<Int64Type>().values();
            for (file, group) in &batch.column(0).as_string_view().iter().zip(positions).chunk_by(|(file, _)| *file) {
                rows.entry(file.unwrap_or_default().into()).or_default().extend(group.map(|(_, &row)| row as u64));
            }
            Ok(())
        };
        self.read_rows(delete, columns, take).await?;
        Ok(rows)
    }

    /// Reads a deletion vector. The `iceberg` crate keeps its own reader private.
    async fn read_vector(&self, delete: &Entry, bytes: Range<u64>) -> Result<RoaringTreemap> {
        const MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
        let path = &delete.location;
        let blob = self.paths.store.get_range(path, bytes).await.map_err(|error| self.unreadable(path, error))?;
        let path = self.paths.store.show(path);
        // A length, the magic number, a portable 64-bit Roaring bitmap, and a checksum of the middle two.
        let checked = blob.get(4..).and_then(<[u8]>::split_last_chunk);
        let checked = checked.filter(|(body, checksum)| crc32fast::hash(body).to_be_bytes() == **checksum);
        let Some(bitmap) = checked.and_then(|(body, _)| body.strip_prefix(&MAGIC)) else {
            bail!(Damaged, "a deletion vector in {path} is corrupt: its checksum does not match");
        };
        RoaringTreemap::deserialize_from(bitmap)
            .map_err(|error| failure!(Damaged, source: error, "a deletion vector in {path} is corrupt: {error}"))
    }
}
