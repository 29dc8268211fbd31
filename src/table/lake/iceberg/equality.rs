//! Turns equality deletes into row numbers, once for each data file, so that a covering index need read no file.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Schema;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::manifest::{Content, Entry, Pending, RowsByFile};
use super::reader::{CONCURRENT_READS, SnapshotReader};
use crate::error::failure;
use crate::table::lake::columns::{Absent, Column, ColumnKind, Columns};

/// False if some column's min and max show that `delete` removes no row of `file`.
pub(super) fn may_share_a_key(file: &Entry, delete: &Entry, field_ids: &[i32], columns: &Columns) -> bool {
    let are_apart = |id: &i32| {
        // Bounds leave NaN out.
        let column =
            columns.all.iter().find(|column| column.field_id == Some(*id) && !column.data_type().is_floating())?;
        let (data, other) = (file.stats.column(&column.id)?, delete.stats.column(&column.id)?);
        let (data_limits, delete_limits) = (data.limits.as_ref()?, other.limits.as_ref()?);
        let may_share_null = data.nulls != Some(0) && other.nulls != Some(0);
        Some(!may_share_null && (data_limits.max < delete_limits.min || delete_limits.max < data_limits.min))
    };
    !field_ids.iter().any(|id| are_apart(id) == Some(true))
}

/// The fields that some delete files compare.
struct Key {
    /// The table's columns that are, or contain, those fields.
    columns: Vec<Column>,
    /// For each field, its column's position and then those of the struct fields that lead to it.
    paths: Vec<Vec<usize>>,
    encoder: RowConverter,
}

impl Key {
    /// Encodes the key of each row. In this encoding NULL equals NULL, as the spec requires.
    fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let field = |path: &Vec<usize>| {
            path[1..].iter().fold(batch.column(path[0]), |parent, &at| parent.as_struct().column(at)).clone()
        };
        let fields: Vec<_> = self.paths.iter().map(field).collect();
        Ok(self.encoder.convert_columns(&fields)?)
    }
}

/// The position of the field `id` among `columns`, and then inside structs.
fn path_to(id: i32, columns: &[Column]) -> Option<Vec<usize>> {
    columns.iter().enumerate().find_map(|(position, column)| match &column.kind {
        ColumnKind::Leaf(_) if column.field_id == Some(id) => Some(vec![position]),
        ColumnKind::Struct(members) => Some([vec![position], path_to(id, members)?].concat()),
        _ => None,
    })
}

impl SnapshotReader<'_> {
    pub async fn deleted_by_equality(&self, pending: &[Pending<'_>]) -> Result<RowsByFile> {
        let deletes = pending.iter().flat_map(|item| &item.deletes).unique_by(|&item| item.delete_id());
        let by_fields = deletes.filter_map(|delete| match &delete.content {
            Content::EqualityDeletes { field_ids, .. } => Some((field_ids, delete.as_ref())),
            _ => None,
        });
        let mut deleted = RowsByFile::new();
        for (field_ids, deletes) in by_fields.into_group_map() {
            let key = self.build_key(field_ids)?;
            let keys = self.read_keys(&deletes, &key).await?;
            let reads = pending.iter().map(|item| self.matching_rows(item, &key, &deletes, &keys)).collect_vec();
            let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
            for (Pending { file, .. }, rows) in pending.iter().zip(found) {
                *deleted.entry(file.name.clone()).or_default() |= rows;
            }
        }
        Ok(deleted)
    }

    /// Builds the key for `field_ids`. A delete outlives a dropped column, so the fields may be of an earlier schema.
    fn build_key(&self, field_ids: &[i32]) -> Result<Key> {
        let unknown = || {
            let folder = self.paths.folder;
            failure!(Damaged, "an equality delete of {folder} compares the fields {field_ids:?}, which no schema has")
        };
        let has_all = |schema: &&Schema| field_ids.iter().all(|id| schema.field_by_id(*id).is_some());
        let schemas = self.table.schemas_iter().map(AsRef::as_ref).filter(has_all);
        let current = self.table.current_schema_id();
        let schema =
            schemas.max_by_key(|schema| (schema.schema_id() == current, schema.schema_id())).ok_or_else(unknown)?;
        let fields = schema.as_struct().fields().iter().filter_map(|field| self.converter.column(field).ok());
        let is_needed =
            |column: &Column| field_ids.iter().any(|id| path_to(*id, std::slice::from_ref(column)).is_some());
        let columns = fields.filter(is_needed).collect_vec();
        let paths: Vec<_> =
            field_ids.iter().map(|id| path_to(*id, &columns)).collect::<Option<_>>().ok_or_else(unknown)?;
        let field = |path: &Vec<usize>| {
            SortField::new(path[1..].iter().fold(&columns[path[0]], |column, &at| &column.inner()[at]).data_type())
        };
        Ok(Key { encoder: RowConverter::new(paths.iter().map(field).collect())?, columns, paths })
    }

    /// Reads the deleted keys. Each maps to the positions in `deletes` of the files that have it.
    async fn read_keys(&self, deletes: &[&Entry], key: &Key) -> Result<HashMap<Box<[u8]>, Vec<usize>>> {
        let read = |delete| async move {
            let mut batches = Vec::new();
            self.read_rows(delete, delete_file_columns(key), |batch| key.encode(&batch).map(|rows| batches.push(rows)))
                .await?;
            Result::<_>::Ok(batches)
        };
        let mut reads =
            stream::iter(deletes.iter().copied().map(read).collect_vec()).buffered(CONCURRENT_READS).enumerate();
        let mut keys: HashMap<_, Vec<_>> = HashMap::new();
        while let Some((position, batches)) = reads.next().await {
            for row in batches?.iter().flatten() {
                keys.entry(row.data().into()).or_default().push(position);
            }
        }
        Ok(keys)
    }

    async fn matching_rows(
        &self,
        Pending { file, deletes: applicable }: &Pending<'_>,
        key: &Key,
        deletes: &[&Entry],
        keys: &HashMap<Box<[u8]>, Vec<usize>>,
    ) -> Result<RoaringTreemap> {
        let applicable: HashSet<_> = applicable.iter().map(|delete| delete.delete_id()).collect();
        let applies = deletes.iter().map(|delete| applicable.contains(&delete.delete_id())).collect_vec();
        let mut deleted = RoaringTreemap::new();
        let mut numbers = 0..;
        let take = |batch| {
            for (row, number) in key.encode(&batch)?.iter().zip(&mut numbers) {
                if keys.get(row.data()).is_some_and(|among| among.iter().any(|&delete| applies[delete])) {
                    deleted.insert(number);
                }
            }
            Ok(())
        };
        if applies.contains(&true) {
            self.read_rows(file, key.columns.clone(), take).await?;
        }
        Ok(deleted)
    }
}

/// The key's columns as read from a delete file, which must have each of them but may lack a struct's other fields.
fn delete_file_columns(key: &Key) -> Vec<Column> {
    fn relax(column: &mut Column) {
        if let ColumnKind::Struct(members) = &mut column.kind {
            for member in members {
                member.when_absent = Absent::Null;
                relax(member);
            }
        }
    }
    let mut columns = key.columns.clone();
    for column in &mut columns {
        column.when_absent = Absent::Refused;
        relax(column);
    }
    columns
}
