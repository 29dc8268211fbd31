//! A Delta table's columns.

use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::arrow::datatypes::TimeUnit::Microsecond;
use datafusion::error::Result;
use delta_kernel::Snapshot;
use delta_kernel::schema::{DataType, PrimitiveType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use itertools::Itertools;

use crate::error::failure;
use crate::table::lake::columns::{Absent, Column, Columns, ELEMENT, KEY, Shape, UTC, VALUE};

pub(super) fn columns_of(snapshot: &Snapshot, has_views: bool) -> Result<Columns> {
    let table = snapshot.table_configuration();
    let root = snapshot.table_root();
    let schema = snapshot.schema();
    let column = |field: &StructField| {
        column_of(field, table.column_mapping_mode()).map_err(|data_type| {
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

/// Its id is its physical name. That is unique in either mode, and stays when mapping is switched on.
/// Fails with a type that is not supported.
fn column_of(field: &StructField, mode: ColumnMappingMode) -> Result<Column, String> {
    let physical_name = field.physical_name(mode);
    let is_by_id = mode == ColumnMappingMode::Id;
    Ok(Column {
        name: field.name().clone(),
        id: physical_name.into(),
        field_id: field.column_mapping_id().filter(|_| is_by_id).and_then(|id| id.try_into().ok()),
        names_in_files: if is_by_id { Vec::new() } else { vec![physical_name.into()] },
        is_nullable: field.is_nullable(),
        when_absent: if field.is_nullable() { Absent::Null } else { Absent::Refused },
        shape: shape_of(field.data_type(), mode)?,
    })
}

fn shape_of(data_type: &DataType, mode: ColumnMappingMode) -> Result<Shape, String> {
    let item = |name, data_type| shape_of(data_type, mode).map(|shape| Column::item(name, shape));
    Ok(match data_type {
        DataType::Primitive(leaf) => Shape::Leaf(arrow_type(leaf).ok_or_else(|| leaf.to_string())?),
        DataType::Struct(members) => Shape::Struct(members.fields().map(|field| column_of(field, mode)).try_collect()?),
        DataType::Array(list) => Shape::List(item(ELEMENT, list.element_type())?.into()),
        DataType::Map(map) => Shape::Map([item(KEY, map.key_type())?, item(VALUE, map.value_type())?].into()),
        DataType::Variant(_) => return Err("variant".into()),
    })
}

fn arrow_type(leaf: &PrimitiveType) -> Option<ArrowType> {
    Some(match leaf {
        PrimitiveType::String => ArrowType::Utf8,
        PrimitiveType::Long => ArrowType::Int64,
        PrimitiveType::Integer => ArrowType::Int32,
        PrimitiveType::Short => ArrowType::Int16,
        PrimitiveType::Byte => ArrowType::Int8,
        PrimitiveType::Float => ArrowType::Float32,
        PrimitiveType::Double => ArrowType::Float64,
        PrimitiveType::Boolean => ArrowType::Boolean,
        PrimitiveType::Binary => ArrowType::Binary,
        PrimitiveType::Date => ArrowType::Date32,
        PrimitiveType::Timestamp => ArrowType::Timestamp(Microsecond, Some(UTC.into())),
        PrimitiveType::TimestampNtz => ArrowType::Timestamp(Microsecond, None),
        PrimitiveType::Void => ArrowType::Null,
        PrimitiveType::Decimal(decimal) => ArrowType::Decimal128(decimal.precision(), decimal.scale().try_into().ok()?),
        _ => return None,
    })
}
