//! Rewriting a footer's schema so that it has the table's names.
//!
//! DataFusion finds columns, prunes and narrows structs by name, and so does a lookup. With the names put right
//! here, none of that need know of field ids or physical names.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::{ConvertedType, Repetition};
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use itertools::Itertools;

use super::columns::{Column, Columns, ELEMENT, ENTRIES, Shape};
use crate::error::bail;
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
        let has_ids = root.get_fields().iter().any(|field| field.get_basic_info().has_id());
        if !has_ids && self.in_files().all(|column| column.names_in_files.is_empty()) {
            bail!(
                Invalid,
                "the columns of {} have no field ids, and the table maps no names to ids: \
                 rewrite the file, or give an Iceberg table a schema.name-mapping.default",
                file.meta.location
            );
        }
        let root = Type::group_type_builder(root.name()).with_fields(members(root, self.in_files())?).build()?;
        // The writer's own Arrow schema goes, since it has the old names.
        let about = FileMetaData::new(
            about.version(),
            about.num_rows(),
            about.created_by().map(String::from),
            Some(vec![KeyValue::new(PATH_KEY.into(), file.meta.location.to_string())]),
            Arc::new(SchemaDescriptor::new(Arc::new(root))),
            about.column_orders().cloned(),
        );
        Ok(ParquetMetaDataBuilder::new(about)
            .set_row_groups(footer.row_groups().to_vec())
            .set_column_index(footer.column_index().cloned())
            .set_offset_index(footer.offset_index().cloned())
            .build())
    }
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
    let is_it = |field: &TypePtr| match (column.field_id, field.get_basic_info()) {
        (Some(id), info) if info.has_id() => info.id() == id,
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
