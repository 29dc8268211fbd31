//! Rewrites a footer's schema so that it has the table's column names.
//!
//! DataFusion finds columns, prunes and narrows structs by name, and so does a lookup. With the names corrected here,
//! none of them need know of field ids or physical names.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::{ConvertedType, Repetition};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use itertools::Itertools;
use twox_hash::XxHash64;

use super::columns::{Column, ColumnKind, Columns, ELEMENT, ENTRIES};
use super::file_stats::FileStats;
use crate::error::bail;
use crate::table::footer::with_file_metadata;
use crate::table::{DataFile, Renaming};

/// The metadata key that holds a renamed footer's file path, since an adapter is given only the schema.
pub(super) const PATH_KEY: &str = "datafusion-index:path";

impl Renaming for Columns {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn rename(&self, footer: &ParquetMetaData, file: &DataFile) -> Result<ParquetMetaData> {
        let file_metadata = footer.file_metadata();
        let root = file_metadata.schema();
        let has_ids = root.get_fields().iter().any(|field| field_id_of(field).is_some());
        if !has_ids && self.in_files().all(|column| column.names_in_files.is_empty()) {
            bail!(
                Invalid,
                "the columns of {} have no field ids, and the table maps no names to ids: \
                 rewrite the file, or give an Iceberg table a schema.name-mapping.default",
                file.name()
            );
        }
        // Iceberg prefers an identity partition's value to a column that only the name mapping finds.
        let is_from_the_partition = |column: &Column| {
            let has_its_id = root.get_fields().iter().any(|field| field_id_of(field) == column.field_id);
            FileStats::of(file).and_then(|stats| stats.column(&column.id)).is_some_and(|known| known.constant.is_some())
                && !has_its_id
        };
        let schema = rename_schema(root, self.in_files().filter(|column| !is_from_the_partition(column)))?;
        // Drop the writer's Arrow schema, which has the old names.
        let path = KeyValue::new(PATH_KEY.into(), file.meta.location.to_string());
        Ok(with_file_metadata(footer, file_metadata.num_rows(), Some(vec![path]), Arc::new(schema)))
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
        if self.name_mapping().is_none() || stored.columns().iter().all(|leaf| field_id_of(leaf.self_type()).is_some())
        {
            return Ok(None);
        }
        let by_id = self.in_files().map(Column::named_by_id).collect_vec();
        let schema = rename_schema(stored.root_schema(), by_id.iter())?;
        Ok(stable_hash(schema.columns().iter().map(|leaf| leaf.path().string()).collect()))
    }

    fn partition_hash(&self, file: &DataFile) -> Option<u64> {
        let constants = FileStats::of(file).into_iter().flat_map(FileStats::constants);
        // Hash the text, which stays the same when an integer is widened.
        stable_hash(file.partition_values.iter().chain(constants).map(ToString::to_string).collect())
    }
}

/// A hash that is stored, and so must be the same in every release. `None` for no lines.
fn stable_hash(lines: Vec<String>) -> Option<u64> {
    (!lines.is_empty()).then(|| XxHash64::oneshot(0, lines.join("\n").as_bytes()))
}

fn field_id_of(field: &Type) -> Option<i32> {
    field.get_basic_info().has_id().then(|| field.get_basic_info().id())
}

fn rename_schema<'a>(root: &Type, columns: impl Iterator<Item = &'a Column>) -> Result<SchemaDescriptor> {
    let root = Type::group_type_builder(root.name()).with_fields(rename_members(root, columns)?).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

/// Renames the fields of `group`. A field that matches none of `columns` gets a name that no column has.
fn rename_members<'a>(group: &Type, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<TypePtr>> {
    let fields = group.get_fields();
    let mut found = vec![None; fields.len()];
    for column in columns {
        if let Some(position) = position_of(column, fields) {
            found[position] = Some(column);
        }
    }
    let member = |(position, (field, column)): (usize, (&TypePtr, Option<&Column>))| match column {
        Some(column) => rename_field(field, &column.name, &column.kind),
        None => copy_field(field, &format!("\0{position}"), None),
    };
    fields.iter().zip(found).enumerate().map(member).try_collect()
}

fn position_of(column: &Column, fields: &[TypePtr]) -> Option<usize> {
    let is_match = |field: &TypePtr| match (column.field_id, field_id_of(field)) {
        (Some(id), Some(stored)) => stored == id,
        _ => column.names_in_files.iter().any(|name| name == field.name()),
    };
    // Delta's names ignore case, and a converted folder's files may differ in it.
    let is_match_ignoring_case = |field: &TypePtr| {
        column.field_id.is_none()
            && column.names_in_files.iter().any(|name| name.to_lowercase() == field.name().to_lowercase())
    };
    fields.iter().position(is_match).or_else(|| fields.iter().position(is_match_ignoring_case))
}

/// Renames `field` and its inner fields. If it is nested differently, those are left, and its conversion fails later.
fn rename_field(field: &Type, name: &str, kind: &ColumnKind) -> Result<TypePtr> {
    let inner = if field.is_group() { field.get_fields() } else { &[] };
    let is_repeated = |field: &Type| field.get_basic_info().repetition() == Repetition::REPEATED;
    let inner = match (kind, inner) {
        (_, []) => None,
        (ColumnKind::Struct(columns), _) => Some(rename_members(field, columns.iter())?),
        // The oldest lists are a repeated field, with no group around it.
        (ColumnKind::List(element), _) if is_repeated(field) && !is_annotated(field) => {
            return rename_field(field, name, &element.kind);
        }
        (ColumnKind::List(element), [repeated]) => Some(vec![rename_elements(repeated, field.name(), &element.kind)?]),
        (ColumnKind::Map(entry), [repeated]) if repeated.is_group() && repeated.get_fields().len() == entry.len() => {
            let parts = repeated.get_fields().iter().zip(entry.iter());
            let parts = parts.map(|(part, column)| rename_field(part, &column.name, &column.kind)).try_collect()?;
            Some(vec![copy_field(repeated, ENTRIES, Some(parts))?])
        }
        _ => None,
    };
    copy_field(field, name, inner)
}

fn is_annotated(field: &Type) -> bool {
    field.get_basic_info().converted_type() != ConvertedType::NONE
}

/// Renames the repeated field of the list that was written as `list`. By Parquet's rules for old writers, its structure
/// and name say whether it is itself the element.
fn rename_elements(repeated: &Type, list: &str, element: &ColumnKind) -> Result<TypePtr> {
    const OLD_NAME: &str = "array";
    let has_old_name = repeated.name() == OLD_NAME || repeated.name() == format!("{list}_tuple");
    match if repeated.is_group() { repeated.get_fields() } else { &[] } {
        [only] if !has_old_name && only.get_basic_info().repetition() != Repetition::REPEATED => {
            copy_field(repeated, "list", Some(vec![rename_field(only, ELEMENT, element)?]))
        }
        _ => rename_field(repeated, OLD_NAME, element),
    }
}

/// Copies `field` with another name and no id, and with `inner` as its fields if that is given.
fn copy_field(field: &Type, name: &str, inner: Option<Vec<TypePtr>>) -> Result<TypePtr> {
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
