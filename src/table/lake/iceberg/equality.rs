//! Turning equality deletes into row numbers, once for each data file, so that a covering index need read no file.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Schema;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::deletes::{Pending, RowsByFile};
use super::files::{CONCURRENT_READS, Reading};
use super::manifest::{Content, Entry};
use crate::error::failure;
use crate::table::lake::columns::{Absent, Column, Columns, Shape};

/// False if the limits of some column show that `delete` removes no row of `file`.
pub(super) fn may_share_a_key(file: &Entry, delete: &Entry, field_ids: &[i32], columns: &Columns) -> bool {
    let are_apart = |id: &i32| {
        // Limits leave NaN out.
        let column = columns.all.iter().find(|own| own.field_id == Some(*id) && !own.data_type().is_floating())?;
        let (own, other) = (file.facts.column(&column.id)?, delete.facts.column(&column.id)?);
        let (own_limits, other_limits) = (own.limits.as_ref()?, other.limits.as_ref()?);
        let may_share_null = own.nulls != Some(0) && other.nulls != Some(0);
        Some(!may_share_null && (own_limits.max < other_limits.min || other_limits.max < own_limits.min))
    };
    !field_ids.iter().any(|id| are_apart(id) == Some(true))
}

/// The fields that some delete files compare.
struct Key {
    /// The table's columns that are or hold them.
    columns: Vec<Column>,
    /// For each field, its column's position and then those of the struct fields that lead to it.
    paths: Vec<Vec<usize>>,
    encoder: RowConverter,
}

impl Key {
    /// NULL equals NULL in these, as it must.
    fn of_rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let field = |path: &Vec<usize>| {
            path[1..].iter().fold(batch.column(path[0]), |parent, &at| parent.as_struct().column(at)).clone()
        };
        let fields: Vec<_> = self.paths.iter().map(field).collect();
        Ok(self.encoder.convert_columns(&fields)?)
    }
}

/// The position of the field `id` among `columns`, and then inside structs.
fn path_to(id: i32, columns: &[Column]) -> Option<Vec<usize>> {
    columns.iter().enumerate().find_map(|(position, column)| match &column.shape {
        Shape::Leaf(_) if column.field_id == Some(id) => Some(vec![position]),
        Shape::Struct(members) => Some([vec![position], path_to(id, members)?].concat()),
        _ => None,
    })
}

impl Reading<'_> {
    pub async fn deleted_by_equality(&self, pending: &[Pending<'_>]) -> Result<RowsByFile> {
        let deletes = pending.iter().flat_map(|own| &own.deletes).unique_by(|&own| own.delete_id());
        let by_fields = deletes.filter_map(|delete| match &delete.content {
            Content::EqualityDeletes { field_ids, .. } => Some((field_ids, delete.as_ref())),
            _ => None,
        });
        let mut deleted = RowsByFile::new();
        for (field_ids, deletes) in by_fields.into_group_map() {
            let key = self.key_of(field_ids)?;
            let keys = self.keys_in(&deletes, &key).await?;
            let reads = pending.iter().map(|own| self.matching(own, &key, &deletes, &keys)).collect_vec();
            let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
            for (Pending { file, .. }, rows) in pending.iter().zip(found) {
                *deleted.entry(file.name.clone()).or_default() |= rows;
            }
        }
        Ok(deleted)
    }

    /// A delete still applies once its column has been dropped, so the fields may be of an earlier schema.
    fn key_of(&self, field_ids: &[i32]) -> Result<Key> {
        let unknown = || {
            let folder = self.paths.folder;
            failure!(Damaged, "an equality delete of {folder} compares the fields {field_ids:?}, which no schema has")
        };
        let has_all = |schema: &&Schema| field_ids.iter().all(|id| schema.field_by_id(*id).is_some());
        let schemas = self.table.schemas_iter().map(AsRef::as_ref).filter(has_all);
        let current = self.table.current_schema_id();
        let schema = schemas.max_by_key(|own| (own.schema_id() == current, own.schema_id())).ok_or_else(unknown)?;
        let fields = schema.as_struct().fields().iter().filter_map(|field| self.types.column(field).ok());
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

    /// For each key, the positions among `deletes` of those that have it.
    async fn keys_in(&self, deletes: &[&Entry], key: &Key) -> Result<HashMap<Box<[u8]>, Vec<usize>>> {
        let read = |delete| async move {
            let mut own = Vec::new();
            self.read_rows(delete, in_delete_files(key), |batch| key.of_rows(&batch).map(|rows| own.push(rows)))
                .await?;
            Result::<_>::Ok(own)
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

    async fn matching(
        &self,
        Pending { file, deletes: own }: &Pending<'_>,
        key: &Key,
        deletes: &[&Entry],
        keys: &HashMap<Box<[u8]>, Vec<usize>>,
    ) -> Result<RoaringTreemap> {
        let own: HashSet<_> = own.iter().map(|delete| delete.delete_id()).collect();
        let applies = deletes.iter().map(|delete| own.contains(&delete.delete_id())).collect_vec();
        let mut deleted = RoaringTreemap::new();
        let mut numbers = 0..;
        let take = |batch| {
            for (row, number) in key.of_rows(&batch)?.iter().zip(&mut numbers) {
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

/// A delete file must have each of the key's columns, and need have no other field of a struct.
fn in_delete_files(key: &Key) -> Vec<Column> {
    fn relax(column: &mut Column) {
        if let Shape::Struct(members) = &mut column.shape {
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
