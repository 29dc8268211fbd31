//! A Delta table's columns.

use datafusion::error::Result;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{DataType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use itertools::Itertools;

use crate::error::failure;
use crate::table::lake::columns::{Absent, Column, ColumnKind, Columns, ELEMENT, KEY, VALUE};

pub(super) fn convert_schema(snapshot: &Snapshot, has_views: bool) -> Result<Columns> {
    let table = snapshot.table_configuration();
    let root = snapshot.table_root();
    let schema = snapshot.schema();
    let column = |field: &StructField| {
        convert_field(field, table.column_mapping_mode()).map_err(|data_type| {
            let name = field.name();
            failure!(
                Invalid,
                "the column {name} of the Delta table at {root} has the type {data_type}, which is not supported"
            )
        })
    };
    let position = |name: &String| {
        let position = schema.fields().position(|field| field.name().to_lowercase() == name.to_lowercase());
        position.ok_or_else(|| failure!(Damaged, "the Delta table at {root} is partitioned by {name}, which it lacks"))
    };
    Ok(Columns::new(
        table.metadata().id().into(),
        schema.fields().map(column).try_collect()?,
        table.logical_partition_columns().iter().map(position).try_collect()?,
        has_views,
    ))
}

/// Converts a field, or fails with the name of an unsupported type. The column's id is its physical name, which is
/// unique in either mode, and stays when mapping is switched on.
fn convert_field(field: &StructField, mode: ColumnMappingMode) -> Result<Column, String> {
    let physical_name = field.physical_name(mode);
    let is_by_id = mode == ColumnMappingMode::Id;
    Ok(Column {
        name: field.name().clone(),
        id: physical_name.into(),
        field_id: field.column_mapping_id().filter(|_| is_by_id).and_then(|id| id.try_into().ok()),
        names_in_files: if is_by_id { Vec::new() } else { vec![physical_name.into()] },
        is_nullable: field.is_nullable(),
        is_uuid: false,
        when_absent: if field.is_nullable() { Absent::Null } else { Absent::Refused },
        kind: convert_type(field.data_type(), mode)?,
    })
}

fn convert_type(data_type: &DataType, mode: ColumnMappingMode) -> Result<ColumnKind, String> {
    let item = |name, data_type| convert_type(data_type, mode).map(|kind| Column::item(name, kind));
    Ok(match data_type {
        // The kernel would give an interval as a bare integer.
        DataType::Primitive(leaf) if leaf.is_interval() => return Err(leaf.to_string()),
        DataType::Primitive(leaf) => ColumnKind::Leaf(data_type.try_into_arrow().map_err(|_| leaf.to_string())?),
        DataType::Struct(members) => {
            ColumnKind::Struct(members.fields().map(|field| convert_field(field, mode)).try_collect()?)
        }
        DataType::Array(list) => ColumnKind::List(item(ELEMENT, list.element_type())?.into()),
        DataType::Map(map) => ColumnKind::Map([item(KEY, map.key_type())?, item(VALUE, map.value_type())?].into()),
        DataType::Variant(_) => return Err("variant".into()),
    })
}
