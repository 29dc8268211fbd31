//! A version's columns, and how each is found in a data file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::parquet::transform_schema_to_view;
use itertools::Itertools;

use crate::definition::{ColumnIds, FieldId, TableColumns};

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
    /// It stays through a rename, and a column that is added later has another.
    pub id: Arc<str>,
    /// If set, it finds the column among Parquet fields that have ids.
    pub field_id: Option<i32>,
    /// These find it among the others.
    pub names_in_files: Vec<String>,
    pub is_nullable: bool,
    pub when_absent: Absent,
    pub shape: Shape,
}

/// What a column holds in the rows of a file that lacks it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Absent {
    Null,
    Default(ScalarValue),
    /// Every file must have it.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    Leaf(DataType),
    Struct(Vec<Column>),
    /// Its element.
    List(Box<Column>),
    /// Its key and value.
    Map(Box<[Column; 2]>),
}

impl Column {
    /// An element, key or value, which is found by its position.
    pub fn item(name: &str, shape: Shape) -> Self {
        Self {
            name: name.into(),
            id: name.into(),
            field_id: None,
            names_in_files: Vec::new(),
            is_nullable: name != KEY,
            when_absent: Absent::Refused,
            shape,
        }
    }

    pub fn inner(&self) -> &[Column] {
        match &self.shape {
            Shape::Leaf(_) => &[],
            Shape::Struct(members) => members,
            Shape::List(element) => std::slice::from_ref(element),
            Shape::Map(entry) => entry.as_slice(),
        }
    }

    /// The same, with its id for its name at every depth.
    pub fn named_by_id(&self) -> Self {
        let shape = match &self.shape {
            Shape::Leaf(_) => self.shape.clone(),
            Shape::Struct(members) => Shape::Struct(members.iter().map(Self::named_by_id).collect()),
            Shape::List(element) => Shape::List(element.named_by_id().into()),
            Shape::Map(entry) => Shape::Map(entry.each_ref().map(Self::named_by_id).into()),
        };
        Self { name: self.id.to_string(), shape, ..self.clone() }
    }

    /// Inner fields all allow NULL, since writers mark them so whatever the table says.
    pub fn data_type(&self) -> DataType {
        let nullable = |column: &Column| Field::new(&column.name, column.data_type(), true);
        match &self.shape {
            Shape::Leaf(data_type) => data_type.clone(),
            Shape::Struct(members) => DataType::Struct(members.iter().map(nullable).collect()),
            Shape::List(element) => DataType::List(nullable(element).into()),
            Shape::Map(entry) => {
                let entry = Fields::from(vec![nullable(&entry[0]).with_nullable(false), nullable(&entry[1])]);
                DataType::Map(Field::new_struct(ENTRIES, entry, false).into(), false)
            }
        }
    }

    fn ids(&self) -> FieldId {
        let inner = self.inner().iter().map(Self::ids).collect();
        let mut ids = FieldId { name: self.name.clone(), id: self.id.to_string(), members: vec![], items: vec![] };
        *if matches!(self.shape, Shape::Struct(_)) { &mut ids.members } else { &mut ids.items } = inner;
        ids
    }

    /// Whether one of `later` is this column, with the same type.
    fn lives_on_in(&self, later: &[Column]) -> bool {
        later.iter().find(|own| own.id == self.id).is_some_and(|later| {
            let is_same_type = match (&self.shape, &later.shape) {
                (Shape::Leaf(own), Shape::Leaf(later)) => own == later,
                (own, later) => std::mem::discriminant(own) == std::mem::discriminant(later),
            };
            is_same_type
                && (self.is_nullable || !later.is_nullable)
                && self.inner().iter().all(|inner| inner.lives_on_in(later.inner()))
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Columns {
    /// Stands for all the rest, and is compared first.
    pub fingerprint: u64,
    pub all: Vec<Column>,
    /// The positions of those whose values are only in the log.
    pub partitions: Vec<usize>,
    pub schema: SchemaRef,
    pub ids: Arc<ColumnIds>,
}

impl Columns {
    /// `has_views` gives strings and binary values their view types, as DataFusion does for Parquet.
    pub fn new(table_id: String, all: Vec<Column>, partitions: Vec<usize>, has_views: bool) -> Self {
        let field = |column: &Column| Field::new(&column.name, column.data_type(), column.is_nullable);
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

    pub fn of_table(&self) -> TableColumns {
        TableColumns {
            schema: self.schema.clone(),
            partitions: self.partitions.clone(),
            ids: Some(self.ids.clone()),
            coerce_int96: None,
        }
    }

    pub fn in_files(&self) -> impl Iterator<Item = &Column> + Clone {
        self.all.iter().enumerate().filter(|(position, _)| !self.partitions.contains(position)).map(|(_, own)| own)
    }

    /// Whether the files of a version with the `later` columns can still be read as these.
    pub fn live_on_in(&self, later: &Self) -> bool {
        let partitions = |own: &Self| own.partitions.iter().map(|&position| own.all[position].id.clone()).collect_vec();
        self.fingerprint == later.fingerprint
            || (self.ids.table == later.ids.table
                && partitions(self) == partitions(later)
                && self.all.iter().all(|column| column.lives_on_in(&later.all)))
    }
}
