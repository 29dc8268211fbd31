//! Mending the partition spec in a manifest's header, where the `iceberg` crate would refuse or misread it.
//!
//! It refuses the `void` field that version 1 leaves of a dropped one. And it finds partition values by name, though
//! a writer must change a name that Avro does not allow.

use apache_avro::schema::RecordSchema;
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Reader, Schema, Writer};
use iceberg::spec::{PartitionField, PartitionSpec, Transform};

use crate::error::BoxedError;

const SPEC_KEY: &str = "partition-spec";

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

pub(super) fn needs_mending(spec: &PartitionSpec) -> bool {
    let is_avro_name = |name: &str| {
        !name.starts_with(|first: char| first.is_ascii_digit())
            && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
    };
    spec.fields().iter().any(|field| field.transform == Transform::Void || !is_avro_name(&field.name))
}

/// The same entries, under a spec that has no `void` field and the names that the entries have.
pub(super) fn mended(manifest: &[u8]) -> Result<Vec<u8>, BoxedError> {
    let reader = Reader::new(manifest)?;
    let schema = reader.writer_schema().clone();
    let partition = ["data_file", "partition"].into_iter().try_fold(&schema, |parent, name| {
        Some(&record(parent)?.fields.iter().find(|field| field.name == name)?.schema)
    });
    let stored = &partition.and_then(record).ok_or("its entries have no partition")?.fields;

    let mut writer = Writer::new(&schema, Vec::new());
    for (key, value) in reader.user_metadata() {
        if key != SPEC_KEY {
            writer.add_user_metadata(key.clone(), value)?;
            continue;
        }
        let mut fields: Vec<PartitionField> = serde_json::from_slice(value)?;
        if fields.len() != stored.len() {
            return Err("its entries do not fit its partition spec".into());
        }
        fields.iter_mut().zip(stored).for_each(|(field, stored)| field.name = stored.name.clone());
        fields.retain(|field| field.transform != Transform::Void);
        writer.add_user_metadata(key.clone(), serde_json::to_vec(&fields)?)?;
    }
    for entry in reader {
        writer.append(entry?)?;
    }
    Ok(writer.into_inner()?)
}

fn record(schema: &Schema) -> Option<&RecordSchema> {
    if let Schema::Record(record) = schema { Some(record) } else { None }
}
