//! An Iceberg table's columns.

use std::collections::HashMap;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use iceberg::spec::{
    Literal, MappedField, NameMapping, NestedField, PrimitiveType, Schema, TableMetadata, TableProperties, Type,
};
use itertools::Itertools;

use super::values::{arrow_type, to_scalar};
use crate::error::failure;
use crate::table::lake::columns::{Absent, Column, ColumnKind, Columns, ELEMENT, KEY, VALUE};

const NAME_MAPPING: &str = TableProperties::PROPERTY_DEFAULT_NAME_MAPPING;

/// Converts the fields of any of a table's schemas to columns.
pub(super) struct SchemaConverter<'a> {
    table_id: String,
    folder: &'a ListingTableUrl,
    /// For each field id, its names in files that have no ids.
    name_mapping: HashMap<i32, Vec<String>>,
}

impl<'a> SchemaConverter<'a> {
    pub fn of(table: &TableMetadata, folder: &'a ListingTableUrl) -> Result<Self> {
        let mut converter = Self { table_id: table.uuid().to_string(), folder, name_mapping: HashMap::new() };
        if let Some(json) = table.properties().get(NAME_MAPPING) {
            let mapping: NameMapping = serde_json::from_str(json).map_err(
                |error| failure!(Damaged, source: error, "the {NAME_MAPPING} of {folder} cannot be read: {error}"),
            )?;
            mapping.fields().iter().for_each(|field| converter.map(field));
        }
        Ok(converter)
    }

    fn map(&mut self, field: &MappedField) {
        self.name_mapping.extend(field.field_id().map(|id| (id, field.names().to_vec())));
        field.fields().iter().for_each(|inner| self.map(inner));
    }

    /// Converts `schema`. No column counts as a partition column, since the next file may have another partition spec.
    pub fn columns(&self, schema: &Schema, has_views: bool) -> Result<Columns> {
        let all = schema.as_struct().fields().iter().map(|field| self.column(field)).try_collect()?;
        Ok(Columns::new(self.table_id.clone(), all, Vec::new(), has_views))
    }

    pub fn column(&self, field: &NestedField) -> Result<Column> {
        let unsupported = |what: &str| {
            failure!(
                Invalid,
                "the column {} of the Iceberg table at {} has {what}, which is not supported",
                field.name,
                self.folder
            )
        };
        let item = |name, inner: &NestedField| self.column(inner).map(|inner| Column::item(name, inner.kind));
        let kind = match field.field_type.as_ref() {
            Type::Primitive(leaf) => {
                ColumnKind::Leaf(arrow_type(leaf).ok_or_else(|| unsupported(&format!("the type {leaf}")))?)
            }
            Type::Struct(members) => {
                ColumnKind::Struct(members.fields().iter().map(|member| self.column(member)).try_collect()?)
            }
            Type::List(list) => ColumnKind::List(item(ELEMENT, &list.element_field)?.into()),
            Type::Map(map) => ColumnKind::Map([item(KEY, &map.key_field)?, item(VALUE, &map.value_field)?].into()),
            Type::Variant(_) => return Err(unsupported("the type variant")),
        };
        let when_absent = match (&field.initial_default, field.field_type.as_ref()) {
            (None, _) if field.required => Absent::Refused,
            (None, _) => Absent::Null,
            (Some(Literal::Primitive(value)), Type::Primitive(leaf)) if let Some(value) = to_scalar(value, leaf) => {
                Absent::Default(value)
            }
            (Some(_), _) => return Err(unsupported("a default of a nested type")),
        };
        Ok(Column {
            name: field.name.clone(),
            id: field.id.to_string().into(),
            field_id: Some(field.id),
            names_in_files: self.name_mapping.get(&field.id).cloned().unwrap_or_default(),
            is_nullable: !field.required,
            is_uuid: *field.field_type == Type::Primitive(PrimitiveType::Uuid),
            when_absent,
            kind,
        })
    }
}
