//! The statistics that a log records for a data file, and pruning by them.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::ListingTableUrl;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::key::{KeyType, Value, ValueSet};
use crate::table::{DataFile, FileIdentity, Limits};

/// A data file's statistics. Deleted rows are still counted in all of them.
#[derive(Debug, Default)]
pub(super) struct FileStats {
    pub rows: Option<u64>,
    /// Sorted by column id.
    columns: Vec<ColumnStats>,
}

#[derive(Debug, Default)]
pub(super) struct ColumnStats {
    pub id: Arc<str>,
    /// Bounds on every value but NaN. They need not be tight.
    pub limits: Option<Limits>,
    pub nulls: Option<u64>,
    pub bucket: Option<Bucket>,
    /// The column's value in every row, if the file is partitioned by it.
    pub constant: Option<Box<ScalarValue>>,
}

/// The one bucket, of `count`, that all of a file's values hash to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bucket {
    pub count: u32,
    pub number: i32,
    /// Computes a value's bucket number, given its type and the bucket count.
    pub number_of: fn(&Value, &DataType, u32) -> Option<i32>,
}

impl FileStats {
    pub fn new(rows: Option<u64>, mut columns: Vec<ColumnStats>) -> Self {
        columns.retain(|column| {
            column.limits.is_some() || column.nulls.is_some() || column.bucket.is_some() || column.constant.is_some()
        });
        columns.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        columns.shrink_to_fit();
        Self { rows, columns }
    }

    pub fn of(file: &DataFile) -> Option<&Self> {
        file.format_data.as_ref()?.downcast_ref()
    }

    /// The file's identity-partition values, in the order of their columns' ids.
    pub fn constants(&self) -> impl Iterator<Item = &ScalarValue> {
        self.columns.iter().filter_map(|column| column.constant.as_deref())
    }

    pub fn column(&self, id: &str) -> Option<&ColumnStats> {
        self.columns.binary_search_by(|column| column.id.as_ref().cmp(id)).ok().map(|position| &self.columns[position])
    }
}

/// Makes a file with no partition values or deleted rows. It has no time, since a log's times are not the store's.
/// The table's id serves as its ETag, to tell it from a similar file of an earlier table at the same location.
pub(super) fn data_file(
    folder: &ListingTableUrl,
    table_id: &str,
    location: Path,
    size: u64,
    stats: Arc<FileStats>,
) -> DataFile {
    let path = match location.prefix_match(folder.prefix()) {
        Some(within) => Path::from_iter(within).to_string(),
        None => format!("/{location}"),
    };
    let (modified, etag) = (DateTime::UNIX_EPOCH, Some(table_id.to_owned()));
    DataFile {
        meta: ObjectMeta { location, last_modified: modified, size, e_tag: etag.clone(), version: None },
        identity: FileIdentity { path, size, modified, etag },
        stamp: None,
        is_local: folder.scheme() == "file",
        partition_values: Vec::new(),
        deleted_rows: None,
        format_data: Some(stats),
    }
}

/// The values of one column that can pass a filter.
pub(super) struct ColumnFilter<'a> {
    id: &'a str,
    data_type: &'a DataType,
    null: bool,
    nan: bool,
    values: ValueSet,
    /// For each bucket count, the buckets that those values hash to. `None` if there are too many values.
    buckets: HashMap<u32, Option<Vec<i32>>>,
}

impl<'a> ColumnFilter<'a> {
    /// `None` for a type that has no order.
    pub fn try_new(id: &'a str, data_type: &'a DataType, set: &ValueSet) -> Option<Self> {
        let key_type = KeyType::of(data_type)?;
        Some(Self {
            id,
            data_type,
            null: set.contains(&Value::Null),
            nan: key_type.may_hold_nan(set),
            values: set.intersect(&key_type.not_null()),
            buckets: HashMap::new(),
        })
    }

    pub fn may_match(&mut self, file: &FileStats) -> bool {
        let Some(column) = file.column(self.id) else {
            return true;
        };
        let is_all_null = column.nulls.is_some() && column.nulls == file.rows;
        let is_in_range =
            self.nan || column.limits.as_ref().is_none_or(|range| self.values.touches(&range.min, &range.max));
        (self.null && column.nulls != Some(0))
            || (!self.values.is_empty()
                && !is_all_null
                && is_in_range
                && column.bucket.is_none_or(|bucket| self.hashes_to(bucket)))
    }

    fn hashes_to(&mut self, Bucket { count, number, number_of }: Bucket) -> bool {
        const MAX_VALUES: usize = 1_000;
        let numbers = self.buckets.entry(count).or_insert_with(|| {
            self.values.members(MAX_VALUES)?.iter().map(|value| number_of(value, self.data_type, count)).collect()
        });
        numbers.as_ref().is_none_or(|numbers| numbers.contains(&number))
    }
}
