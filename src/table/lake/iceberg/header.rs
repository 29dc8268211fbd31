//! Repairs the header of a manifest that the `iceberg` crate would refuse or misread.
//!
//! The crate refuses the `void` field that version 1 leaves for a dropped partition field. It finds partition values by
//! name, though a writer must change a name that Avro does not allow. It refuses non-ASCII letters, which Iceberg's
//! writers leave in such names. And it decodes the 16 bytes of a UUID as text.

use apache_avro::schema::{RecordField, RecordSchema};
use apache_avro::types::Value;
use apache_avro::{Reader, Schema, Writer, from_avro_datum, to_avro_datum};
use iceberg::spec::{PartitionField, PartitionSpec, PrimitiveType, TableMetadata, Transform, Type};
use serde_json::Value as Json;

use crate::error::BoxedError;

pub(super) fn needs_repair(spec: &PartitionSpec, table: &TableMetadata) -> bool {
    let is_uuid = |id| {
        let mut fields = table.schemas_iter().filter_map(|schema| schema.field_by_id(id));
        fields.any(|field| *field.field_type == Type::Primitive(PrimitiveType::Uuid))
    };
    spec.fields().iter().any(|field| match field.transform {
        Transform::Void => true,
        Transform::Identity if is_uuid(field.source_id) => true,
        _ => !is_avro_name(&field.name),
    })
}

/// Rewrites a manifest with the same entries, but with each UUID as its bytes, and under a partition spec that has no
/// `void` field and uses the entries' field names.
pub(super) fn repair_manifest(manifest: &[u8]) -> Result<Vec<u8>, BoxedError> {
    let manifest = with_readable_schema(manifest)?;
    let reader = Reader::new(manifest.as_slice())?;
    let schema = reader.writer_schema().clone();
    let partition = ["data_file", "partition"].into_iter().try_fold(&schema, |parent, name| {
        Some(&record(parent)?.fields.iter().find(|field| field.name == name)?.schema)
    });
    let stored = &partition.and_then(record).ok_or("its entries have no partition")?.fields;

    let mut writer = Writer::new(&schema, Vec::new());
    for (key, value) in reader.user_metadata() {
        let value = match key.as_str() {
            "partition-spec" => repair_spec(value, stored)?,
            "schema" => {
                let compact = serde_json::from_slice::<Json>(value)?.to_string();
                compact.replace(r#""type":"uuid""#, r#""type":"fixed[16]""#).into()
            }
            _ => value.clone(),
        };
        writer.add_user_metadata(key.clone(), value)?;
    }
    for entry in reader {
        writer.append(entry?)?;
    }
    Ok(writer.into_inner()?)
}

fn repair_spec(spec: &[u8], stored: &[RecordField]) -> Result<Vec<u8>, BoxedError> {
    let mut fields: Vec<PartitionField> = serde_json::from_slice(spec)?;
    if fields.len() != stored.len() {
        return Err("its entries do not fit its partition spec".into());
    }
    fields.iter_mut().zip(stored).for_each(|(field, stored)| field.name = stored.name.clone());
    fields.retain(|field| field.transform != Transform::Void);
    Ok(serde_json::to_vec(&fields)?)
}

/// Replaces the Avro schema in the header, since the reader can be given no other. Records are stored by position, so
/// the data blocks stay as they are.
fn with_readable_schema(manifest: &[u8]) -> Result<Vec<u8>, BoxedError> {
    const MAGIC: &[u8] = b"Obj\x01";
    let mut rest = manifest.strip_prefix(MAGIC).ok_or("it is not an Avro file")?;
    let header_schema = Schema::map(Schema::Bytes);
    let mut header = from_avro_datum(&header_schema, &mut rest, None)?;
    if let Value::Map(entries) = &mut header
        && let Some(Value::Bytes(text)) = entries.get_mut("avro.schema")
    {
        let mut schema = serde_json::from_slice(text)?;
        sanitize(&mut schema);
        *text = serde_json::to_vec(&schema)?;
    }
    Ok([MAGIC, &to_avro_datum(&header_schema, header)?, rest].concat())
}

/// Drops the UUID annotations from an Avro schema, and gives each field with an invalid name a valid, unused one.
/// `apache_avro`'s own switch for name checks would affect the whole process.
fn sanitize(schema: &mut Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(sanitize),
        Json::Object(attributes) => {
            attributes.retain(|key, value| key != "logicalType" || value != "uuid");
            if let Some(Json::Array(fields)) = attributes.get_mut("fields") {
                for position in 0..fields.len() {
                    if fields[position]["name"].as_str().is_some_and(|name| !is_avro_name(name)) {
                        let mut name = format!("_{position}");
                        while fields.iter().any(|field| field["name"] == name) {
                            name.push('_');
                        }
                        fields[position]["name"] = name.into();
                    }
                }
            }
            attributes.values_mut().for_each(sanitize);
        }
        _ => {}
    }
}

fn is_avro_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
}

fn record(schema: &Schema) -> Option<&RecordSchema> {
    if let Schema::Record(record) = schema { Some(record) } else { None }
}

#[cfg(test)]
mod tests {
    use iceberg::io::FileIO;
    use iceberg::spec::{
        DataContentType, DataFileBuilder, DataFileFormat, Literal, Manifest, ManifestWriterBuilder, NestedField, Struct,
    };

    use super::*;

    #[tokio::test]
    async fn invalid_avro_names_are_read_without_relaxing_the_process_wide_check() {
        // The last is the name that the first would otherwise get.
        let names = ["été", "my column", "_0"];
        let field = |(id, name)| NestedField::optional(id, name, Type::Primitive(PrimitiveType::Long)).into();
        let schema = iceberg::spec::Schema::builder().with_fields((1..).zip(names).map(field)).build().unwrap();
        let mut spec = PartitionSpec::builder(schema.clone());
        for name in names {
            spec = spec.add_partition_field(name, name, Transform::Identity).unwrap();
        }
        let partition = Struct::from_iter([Some(Literal::long(7)), None, Some(Literal::long(9))]);
        let file = DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path("a.parquet".into())
            .file_format(DataFileFormat::Parquet)
            .partition(partition.clone())
            .partition_spec_id(0)
            .record_count(1)
            .file_size_in_bytes(1)
            .build();
        let (files, path) = (FileIO::new_with_memory(), "memory:///manifest.avro");
        let output = files.new_output(path).unwrap();
        let mut writer =
            ManifestWriterBuilder::new(output, Some(1), schema.into(), spec.build().unwrap()).build_v2_data();
        writer.add_file(file.unwrap(), 1).unwrap();
        writer.write_manifest_file().await.unwrap();
        let written = files.new_input(path).unwrap().read().await.unwrap();

        let manifest = Manifest::parse_avro(&repair_manifest(&written).unwrap()).unwrap();

        assert_eq!(manifest.entries()[0].data_file().partition(), &partition);
        assert!(Reader::new(&written[..]).is_err_and(|error| error.to_string().contains("été")));
        assert!((0..written.len()).step_by(97).take(20).all(|end| repair_manifest(&written[..end]).is_err()));
    }

    #[test]
    fn only_uuid_annotations_are_dropped() {
        let date = serde_json::json!({"type": "int", "logicalType": "date"});
        let mut union = serde_json::json!([{"type": "fixed", "name": "u", "size": 16, "logicalType": "uuid"}, date]);
        sanitize(&mut union);
        assert_eq!(union, serde_json::json!([{"type": "fixed", "name": "u", "size": 16}, date]));
    }
}
