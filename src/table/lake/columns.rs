//! A version's columns, and how each is found in a data file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::parquet::transform_schema_to_view;
use itertools::Itertools;

use crate::definition::{ColumnIds, FieldId, TableColumns};
use crate::dialect::marked_as_uuid;

/// The zone of every timestamp that has one.
pub(super) const UTC: &str = "UTC";
/// The names that Parquet gives the parts of a list and of a map.
pub(super) const ELEMENT: &str = "element";
pub(super) const ENTRIES: &str = "key_value";
pub(super) const KEY: &str = "key";
pub(super) const VALUE: &str = "value";

/// A column, or a field inside one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Column {
    pub name: String,
    /// An id that survives renames. A column that is added later never reuses it.
    pub id: Arc<str>,
    /// The Parquet field id, which finds the column in files that have ids.
    pub field_id: Option<i32>,
    /// The names that find the column in files without ids.
    pub names_in_files: Vec<String>,
    pub is_nullable: bool,
    pub is_uuid: bool,
    pub when_absent: Absent,
    pub kind: ColumnKind,
}

/// What a column holds in the rows of a file that lacks it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Absent {
    Null,
    Default(ScalarValue),
    /// The column is required, so a file without it is an error.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum ColumnKind {
    Leaf(DataType),
    Struct(Vec<Column>),
    List(Box<Column>),
    /// The key and the value.
    Map(Box<[Column; 2]>),
}

impl Column {
    /// A list's element or a map's key or value, which is matched by position.
    pub fn item(name: &str, kind: ColumnKind) -> Self {
        Self {
            name: name.into(),
            id: name.into(),
            field_id: None,
            names_in_files: Vec::new(),
            is_nullable: name != KEY,
            is_uuid: false,
            when_absent: Absent::Refused,
            kind,
        }
    }

    pub fn inner(&self) -> &[Column] {
        match &self.kind {
            ColumnKind::Leaf(_) => &[],
            ColumnKind::Struct(members) => members,
            ColumnKind::List(element) => std::slice::from_ref(element),
            ColumnKind::Map(entry) => entry.as_slice(),
        }
    }

    /// A copy in which every name, at every depth, is replaced by its id.
    pub fn named_by_id(&self) -> Self {
        let kind = match &self.kind {
            ColumnKind::Leaf(_) => self.kind.clone(),
            ColumnKind::Struct(members) => ColumnKind::Struct(members.iter().map(Self::named_by_id).collect()),
            ColumnKind::List(element) => ColumnKind::List(element.named_by_id().into()),
            ColumnKind::Map(entry) => ColumnKind::Map(entry.each_ref().map(Self::named_by_id).into()),
        };
        Self { name: self.id.to_string(), kind, ..self.clone() }
    }

    /// The Arrow type. Inner fields all allow NULL, since writers mark them so whatever the table says.
    pub fn data_type(&self) -> DataType {
        let nullable = |column: &Column| Field::new(&column.name, column.data_type(), true);
        match &self.kind {
            ColumnKind::Leaf(data_type) => data_type.clone(),
            ColumnKind::Struct(members) => DataType::Struct(members.iter().map(nullable).collect()),
            ColumnKind::List(element) => DataType::List(nullable(element).into()),
            ColumnKind::Map(entry) => {
                let entry = Fields::from(vec![nullable(&entry[0]).with_nullable(false), nullable(&entry[1])]);
                DataType::Map(Field::new_struct(ENTRIES, entry, false).into(), false)
            }
        }
    }

    fn ids(&self) -> FieldId {
        let inner = self.inner().iter().map(Self::ids).collect();
        let (members, items) = if let ColumnKind::Struct(_) = self.kind { (inner, vec![]) } else { (vec![], inner) };
        FieldId { name: self.name.clone(), id: self.id.to_string(), members, items }
    }

    /// Whether `later` still has this column, with the same type.
    fn is_compatible_with(&self, later: &[Column]) -> bool {
        later.iter().find(|column| column.id == self.id).is_some_and(|later| {
            let is_same_type = match (&self.kind, &later.kind) {
                (ColumnKind::Leaf(earlier), ColumnKind::Leaf(later)) => earlier == later,
                (earlier, later) => std::mem::discriminant(earlier) == std::mem::discriminant(later),
            };
            is_same_type
                && (self.is_nullable || !later.is_nullable)
                && self.inner().iter().all(|inner| inner.is_compatible_with(later.inner()))
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Columns {
    /// A hash of the other fields, which is compared first.
    pub fingerprint: u64,
    pub all: Vec<Column>,
    /// The positions of the partition columns, whose values are only in the log.
    pub partitions: Vec<usize>,
    pub schema: SchemaRef,
    pub ids: Arc<ColumnIds>,
}

impl Columns {
    /// `has_views` gives strings and binary values their view types, as DataFusion does for Parquet.
    pub fn new(table_id: String, all: Vec<Column>, partitions: Vec<usize>, has_views: bool) -> Self {
        let field = |column: &Column| {
            let field = Field::new(&column.name, column.data_type(), column.is_nullable);
            if column.is_uuid { marked_as_uuid(field) } else { field }
        };
        let schema = Schema::new(all.iter().map(field).collect_vec());
        let mut fingerprint = DefaultHasher::new();
        (&table_id, &all, &partitions, has_views).hash(&mut fingerprint);
        Self {
            fingerprint: fingerprint.finish(),
            schema: Arc::new(if has_views { transform_schema_to_view(&schema) } else { schema }),
            ids: Arc::new(ColumnIds { table: table_id, columns: all.iter().map(Column::ids).collect() }),
            all,
            partitions,
        }
    }

    pub fn table_columns(&self) -> TableColumns {
        TableColumns {
            schema: self.schema.clone(),
            partitions: self.partitions.clone(),
            ids: Some(self.ids.clone()),
            coerce_int96: None,
        }
    }

    pub fn in_files(&self) -> impl Iterator<Item = &Column> + Clone {
        (0..self.all.len()).filter(|position| !self.partitions.contains(position)).map(|position| &self.all[position])
    }

    /// Whether the files of a version with the `later` columns can still be read with these columns.
    pub fn is_compatible_with(&self, later: &Self) -> bool {
        let partitions =
            |table: &Self| table.partitions.iter().map(|&position| table.all[position].id.clone()).collect_vec();
        self.fingerprint == later.fingerprint
            || (self.ids.table == later.ids.table
                && partitions(self) == partitions(later)
                && self.all.iter().all(|column| column.is_compatible_with(&later.all)))
    }
}
