//! Rewriting a footer's schema so that it has the table's names.
//!
//! DataFusion finds columns, prunes and narrows structs by name, and so does a lookup. With the names put right
//! here, none of that need know of field ids or physical names.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::{ConvertedType, Repetition};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use itertools::Itertools;
use twox_hash::XxHash64;

use super::columns::{Column, Columns, ELEMENT, ENTRIES, Shape};
use super::facts::Facts;
use crate::error::bail;
use crate::table::footer::with_file_metadata;
use crate::table::{DataFile, Renaming};

/// The key under which a renamed footer has its file's path, since an adapter is shown only the schema.
pub(super) const PATH_KEY: &str = "datafusion-index:path";

impl Renaming for Columns {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn rename(&self, footer: &ParquetMetaData, file: &DataFile) -> Result<ParquetMetaData> {
        let about = footer.file_metadata();
        let root = about.schema();
        let has_ids = root.get_fields().iter().any(|field| id_of(field).is_some());
        if !has_ids && self.in_files().all(|column| column.names_in_files.is_empty()) {
            bail!(
                Invalid,
                "the columns of {} have no field ids, and the table maps no names to ids: \
                 rewrite the file, or give an Iceberg table a schema.name-mapping.default",
                file.name()
            );
        }
        // Iceberg takes an identity partition's value before a column that only the name mapping finds.
        let is_from_the_partition = |column: &Column| {
            let has_its_id = root.get_fields().iter().any(|field| id_of(field) == column.field_id);
            Facts::of(file).and_then(|facts| facts.column(&column.id)).is_some_and(|own| own.constant.is_some())
                && !has_its_id
        };
        let schema = schema_of(root, self.in_files().filter(|column| !is_from_the_partition(column)))?;
        // The writer's own Arrow schema goes, since it has the old names.
        let path = KeyValue::new(PATH_KEY.into(), file.meta.location.to_string());
        Ok(with_file_metadata(footer, about.num_rows(), Some(vec![path]), Arc::new(schema)))
    }

    fn name_mapping(&self) -> Option<u64> {
        fn add(columns: &[Column], lines: &mut Vec<String>) {
            for column in columns {
                if let Some(id) = column.field_id {
                    lines.extend(column.names_in_files.iter().map(|name| format!("{id} {name}")));
                }
                add(column.inner(), lines);
            }
        }
        let mut lines = Vec::new();
        add(&self.all, &mut lines);
        stable_hash(lines)
    }

    fn mapped_fields(&self, footer: &ParquetMetaData) -> Result<Option<u64>> {
        let stored = footer.file_metadata().schema_descr();
        if self.name_mapping().is_none() || stored.columns().iter().all(|leaf| id_of(leaf.self_type()).is_some()) {
            return Ok(None);
        }
        let by_id = self.in_files().map(Column::named_by_id).collect_vec();
        let schema = schema_of(stored.root_schema(), by_id.iter())?;
        Ok(stable_hash(schema.columns().iter().map(|leaf| leaf.path().string()).collect()))
    }

    fn partition_hash(&self, file: &DataFile) -> Option<u64> {
        let constants = Facts::of(file).into_iter().flat_map(Facts::constants);
        // As text, which is the same once an integer has been widened.
        stable_hash(file.partition_values.iter().chain(constants).map(ToString::to_string).collect())
    }
}

/// It is stored, so it must be the same in every release. `None` for no lines.
fn stable_hash(lines: Vec<String>) -> Option<u64> {
    (!lines.is_empty()).then(|| XxHash64::oneshot(0, lines.join("\n").as_bytes()))
}

fn id_of(field: &Type) -> Option<i32> {
    field.get_basic_info().has_id().then(|| field.get_basic_info().id())
}

fn schema_of<'a>(root: &Type, columns: impl Iterator<Item = &'a Column>) -> Result<SchemaDescriptor> {
    let root = Type::group_type_builder(root.name()).with_fields(members(root, columns)?).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

/// The fields of `group`. One that is none of `columns` gets a name that no column has.
fn members<'a>(group: &Type, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<TypePtr>> {
    let fields = group.get_fields();
    let mut found = vec![None; fields.len()];
    for column in columns {
        if let Some(position) = position_of(column, fields) {
            found[position] = Some(column);
        }
    }
    let member = |(position, (field, column)): (usize, (&TypePtr, Option<&Column>))| match column {
        Some(column) => renamed(field, &column.name, &column.shape),
        None => rebuilt(field, &format!("\0{position}"), None),
    };
    fields.iter().zip(found).enumerate().map(member).try_collect()
}

fn position_of(column: &Column, fields: &[TypePtr]) -> Option<usize> {
    let is_it = |field: &TypePtr| match (column.field_id, id_of(field)) {
        (Some(id), Some(stored)) => stored == id,
        _ => column.names_in_files.iter().any(|name| name == field.name()),
    };
    // Delta's names ignore case, and a converted folder's files may differ in it.
    let is_it_in_other_case = |field: &TypePtr| {
        column.field_id.is_none()
            && column.names_in_files.iter().any(|name| name.to_lowercase() == field.name().to_lowercase())
    };
    fields.iter().position(is_it).or_else(|| fields.iter().position(is_it_in_other_case))
}

/// A field of another shape is left as it is inside, and fails when it is converted.
fn renamed(field: &Type, name: &str, shape: &Shape) -> Result<TypePtr> {
    let inner = if field.is_group() { field.get_fields() } else { &[] };
    let is_repeated = |field: &Type| field.get_basic_info().repetition() == Repetition::REPEATED;
    let inner = match (shape, inner) {
        (_, []) => None,
        (Shape::Struct(columns), _) => Some(members(field, columns.iter())?),
        // The oldest lists are a repeated field, with no group around it.
        (Shape::List(element), _) if is_repeated(field) && !is_annotated(field) => {
            return renamed(field, name, &element.shape);
        }
        (Shape::List(element), [repeated]) => Some(vec![elements(repeated, field.name(), &element.shape)?]),
        (Shape::Map(entry), [repeated]) if repeated.is_group() && repeated.get_fields().len() == entry.len() => {
            let parts = repeated.get_fields().iter().zip(entry.iter());
            let parts = parts.map(|(part, column)| renamed(part, &column.name, &column.shape)).try_collect()?;
            Some(vec![rebuilt(repeated, ENTRIES, Some(parts))?])
        }
        _ => None,
    };
    rebuilt(field, name, inner)
}

fn is_annotated(field: &Type) -> bool {
    field.get_basic_info().converted_type() != ConvertedType::NONE
}

/// The repeated field of the list that was written as `list`. By Parquet's rules for old writers, its shape
/// and name say whether it is itself the element.
fn elements(repeated: &Type, list: &str, element: &Shape) -> Result<TypePtr> {
    const OLD_NAME: &str = "array";
    let has_old_name = repeated.name() == OLD_NAME || repeated.name() == format!("{list}_tuple");
    match if repeated.is_group() { repeated.get_fields() } else { &[] } {
        [only] if !has_old_name && only.get_basic_info().repetition() != Repetition::REPEATED => {
            rebuilt(repeated, "list", Some(vec![renamed(only, ELEMENT, element)?]))
        }
        _ => renamed(repeated, OLD_NAME, element),
    }
}

/// `field` with another name and no id, and with `inner` for its own fields if that is given.
fn rebuilt(field: &Type, name: &str, inner: Option<Vec<TypePtr>>) -> Result<TypePtr> {
    let info = field.get_basic_info();
    let built = match field {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .build()
        }
        Type::GroupType { fields, .. } => Type::group_type_builder(name)
            .with_fields(inner.unwrap_or_else(|| fields.clone()))
            .with_repetition(info.repetition())
            .with_converted_type(info.converted_type())
            .with_logical_type(info.logical_type_ref().cloned())
            .build(),
    };
    Ok(Arc::new(built?))
}
