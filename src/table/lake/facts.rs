//! What a log says of a data file, and which filters that rules out.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::key::{KeyType, Value, ValueSet};
use crate::table::{DataFile, FileIdentity, Limits};

/// Deleted rows still count in all of it.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub rows: Option<u64>,
    /// In the order of their ids.
    columns: Vec<ColumnFacts>,
}

#[derive(Debug, Default)]
pub(super) struct ColumnFacts {
    pub id: Arc<str>,
    /// No value but NaN lies outside them, though none need reach them.
    pub limits: Option<Limits>,
    pub nulls: Option<u64>,
    pub bucket: Option<Bucket>,
    /// Its value in every row, if the file is partitioned by it.
    pub constant: Option<Box<ScalarValue>>,
}

/// The one bucket, of `count`, that all of a file's values hash to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bucket {
    pub count: u32,
    pub number: i32,
    /// The number of a value's bucket, given its type and the count.
    pub number_of: fn(&Value, &DataType, u32) -> Option<i32>,
}

impl Facts {
    pub fn new(rows: Option<u64>, mut columns: Vec<ColumnFacts>) -> Self {
        columns.retain(|own| {
            own.limits.is_some() || own.nulls.is_some() || own.bucket.is_some() || own.constant.is_some()
        });
        columns.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        columns.shrink_to_fit();
        Self { rows, columns }
    }

    pub fn of(file: &DataFile) -> Option<&Self> {
        file.facts.as_ref()?.downcast_ref()
    }

    /// In the order of their columns' ids.
    pub fn constants(&self) -> impl Iterator<Item = &ScalarValue> {
        self.columns.iter().filter_map(|column| column.constant.as_deref())
    }

    pub fn column(&self, id: &str) -> Option<&ColumnFacts> {
        self.columns.binary_search_by(|own| own.id.as_ref().cmp(id)).ok().map(|position| &self.columns[position])
    }
}

/// The table that some files belong to.
pub(super) struct Owner<'a> {
    pub folder: &'a Path,
    pub is_local: bool,
    pub table_id: &'a str,
}

impl Owner<'_> {
    /// A file with no partition values and no deleted rows. A log's times are not the store's, so it has none. The
    /// table's id stands in for an ETag, and tells it from a like file of an earlier table at the same place.
    pub fn file(&self, location: Path, size: u64, facts: Arc<Facts>) -> DataFile {
        let path = match location.prefix_match(self.folder) {
            Some(within) => Path::from_iter(within).to_string(),
            None => format!("/{location}"),
        };
        let (modified, etag) = (DateTime::UNIX_EPOCH, Some(self.table_id.to_owned()));
        DataFile {
            meta: ObjectMeta { location, last_modified: modified, size, e_tag: etag.clone(), version: None },
            identity: FileIdentity { path, size, modified, etag },
            stamp: None,
            is_local: self.is_local,
            partition_values: Vec::new(),
            deleted_rows: None,
            facts: Some(facts),
        }
    }
}

/// The values that a filter leaves of one column.
pub(super) struct Wanted<'a> {
    id: &'a str,
    data_type: &'a DataType,
    null: bool,
    nan: bool,
    values: ValueSet,
    /// For each count of buckets, the numbers of those values' buckets. `None` if there are too many values.
    buckets: HashMap<u32, Option<Vec<i32>>>,
}

impl<'a> Wanted<'a> {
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

    pub fn may_be_in(&mut self, file: &Facts) -> bool {
        let Some(column) = file.column(self.id) else {
            return true;
        };
        let is_all_null = column.nulls.is_some() && column.nulls == file.rows;
        let is_in_range = self.nan || column.limits.as_ref().is_none_or(|own| self.values.touches(&own.min, &own.max));
        (self.null && column.nulls != Some(0))
            || (!self.values.is_empty()
                && !is_all_null
                && is_in_range
                && column.bucket.is_none_or(|own| self.hashes_to(own)))
    }

    fn hashes_to(&mut self, Bucket { count, number, number_of }: Bucket) -> bool {
        const MOST_VALUES: usize = 1_000;
        let numbers = self.buckets.entry(count).or_insert_with(|| {
            self.values.members(MOST_VALUES)?.iter().map(|value| number_of(value, self.data_type, count)).collect()
        });
        numbers.as_ref().is_none_or(|numbers| numbers.contains(&number))
    }
}
