//! Widens a schema so that it can hold any later file of the same types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};

/// Removes from `schema` the restrictions that may be true of one file alone.
///
/// Every field allows NULL: a writer may mark a column required only because that file has no NULL in it. Dictionaries
/// have keys of at least 32 bits, since one file's few categories say nothing of how many the table has.
pub(crate) fn permissive_schema(schema: &Schema) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(permissive_field).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

fn permissive_field(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_nullable(true).with_data_type(permissive_type(field.data_type())))
}

pub(super) fn permissive_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(keys, values) if matches!(**keys, Int8 | Int16) => Dictionary(Box::new(Int32), values.clone()),
        Dictionary(keys, values) if matches!(**keys, UInt8 | UInt16) => Dictionary(Box::new(UInt32), values.clone()),
        List(item) => List(permissive_field(item)),
        LargeList(item) => LargeList(permissive_field(item)),
        FixedSizeList(item, size) => FixedSizeList(permissive_field(item), *size),
        Struct(members) => Struct(members.iter().map(permissive_field).collect()),
        // Arrow allows no NULL as an entry or a key.
        Map(entries, is_sorted)
            if let Struct(parts) = entries.data_type()
                && let [key, value] = &parts[..] =>
        {
            let parts = Struct([key.clone(), permissive_field(value)].into());
            Map(Arc::new(Field::clone(entries).with_data_type(parts)), *is_sorted)
        }
        other => other.clone(),
    }
}
