//! Repairs the header of a manifest that the `iceberg` crate would refuse or misread.
//!
//! The crate refuses the `void` field that version 1 leaves for a dropped partition field. It finds partition values by
//! name, though a writer must change a name that Avro does not allow. It refuses non-ASCII letters, which Iceberg's
//! writers leave in such names. And it decodes the 16 bytes of a UUID as text.

use apache_avro::schema::{RecordField, RecordSchema};
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Reader, Schema, Writer};
use iceberg::spec::{PartitionField, PartitionSpec, PrimitiveType, TableMetadata, Transform, Type};
use itertools::Itertools;

use crate::error::BoxedError;

/// Iceberg's writers take any letter for one that Avro allows, and `apache_avro` has only this switch, for the whole
/// process. It has no effect once that has read a schema.
pub(super) fn allow_any_field_name() {
    struct AnyName;
    impl RecordFieldNameValidator for AnyName {
        fn validate(&self, _: &str) -> AvroResult<()> {
            Ok(())
        }
    }
    let _already_set = set_record_field_name_validator(Box::new(AnyName));
}

pub(super) fn needs_repair(spec: &PartitionSpec, table: &TableMetadata) -> bool {
    let is_avro_name = |name: &str| {
        !name.starts_with(|first: char| first.is_ascii_digit())
            && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
    };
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
    let manifest = without_uuid_annotations(manifest);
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
                let compact = serde_json::from_slice::<serde_json::Value>(value)?.to_string();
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

/// The reader cannot be given another schema, but passes over a logical type that it does not know.
fn without_uuid_annotations(manifest: &[u8]) -> Vec<u8> {
    let mut changed = manifest.to_vec();
    for annotation in [&br#""logicalType":"uuid""#[..], br#""logicalType": "uuid""#] {
        for start in manifest.windows(annotation.len()).positions(|bytes| bytes == annotation) {
            changed[start + annotation.len() - 2] = b'_';
        }
    }
    changed
}

fn record(schema: &Schema) -> Option<&RecordSchema> {
    if let Schema::Record(record) = schema { Some(record) } else { None }
}
