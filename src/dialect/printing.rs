//! Values that Arrow's writers refuse, or print in a form that nobody can use: UUIDs, JSON values and nested types.
//! The shell, `COPY` and Python's previews all print through this.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MapArray, RecordBatch, StringArray, StringBuilder, StructArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, JsonFormat, NullableEncoder, Writer, WriterBuilder, make_encoder,
};
use datafusion::error::Result;

use super::uuid_type::{hyphenated, is_uuid};
use crate::batch::batch_of;

/// A format whose cells are text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextFormat {
    /// A table for a person. Lists and structs keep Arrow's short form, unless they hold a UUID or a JSON value.
    Table,
    /// CSV and TSV, in which any nested value is JSON text.
    Separated,
}

impl TextFormat {
    /// The columns that [`Self::convert`] gives.
    pub fn schema(self, schema: &Schema) -> SchemaRef {
        let printed = |field: &FieldRef| match self.needs_text(field) {
            true => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
            false => field.clone(),
        };
        Arc::new(Schema::new(schema.fields().iter().map(printed).collect::<Vec<_>>()))
    }

    /// `batch`, with text in place of the columns that need it.
    pub fn convert(self, batch: &RecordBatch) -> Result<RecordBatch> {
        if !batch.schema_ref().fields().iter().any(|field| self.needs_text(field)) {
            return Ok(batch.clone());
        }
        let convert = |(field, values): (&FieldRef, &ArrayRef)| -> Result<ArrayRef> {
            Ok(match self.needs_text(field) {
                true if is_uuid(field) => Arc::new(hyphenated(values)?),
                true => Arc::new(json_texts(field, values)?),
                false => values.clone(),
            })
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(convert).collect::<Result<_>>()?;
        batch_of(self.schema(batch.schema_ref()), columns, batch.num_rows())
    }

    fn needs_text(self, field: &FieldRef) -> bool {
        (self == Self::Separated && field.data_type().is_nested()) || has_special_values(field)
    }
}

/// Whether `field` is or holds a UUID or a JSON value.
pub(crate) fn has_special_values(field: &Field) -> bool {
    use DataType::*;
    match field.data_type() {
        Struct(members) => members.iter().any(|member| has_special_values(member)),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => has_special_values(item),
        other => is_uuid(field) || is_json_value(other),
    }
}

/// Whether this is the type of `->`, which is a union of JSON's types.
pub(crate) fn is_json_value(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_json_value(values),
        #[cfg(feature = "json")]
        DataType::Union(..) => *data_type == *datafusion_functions_json::JSON_UNION_DATA_TYPE,
        _ => false,
    }
}

/// Arrow's JSON writer, which also writes UUIDs, JSON values, and maps whose keys are not text.
pub fn json_writer<W: Write, F: JsonFormat>(output: W) -> Writer<W, F> {
    WriterBuilder::new().with_encoder_factory(Arc::new(SpecialValues)).build(output)
}

/// `batch` with a number after each name that an earlier column has, since a JSON reader would keep only one of them.
pub fn with_distinct_names(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields();
    let mut taken: HashSet<String> = fields.iter().map(|field| field.name().clone()).collect();
    let mut seen = HashSet::new();
    let renamed = fields.iter().map(|field| {
        if seen.insert(field.name()) {
            return field.clone();
        }
        let name = (1..).map(|number| format!("{}_{number}", field.name())).find(|name| taken.insert(name.clone()));
        Arc::new(field.as_ref().clone().with_name(name.unwrap_or_default()))
    });
    batch_of(Arc::new(Schema::new(renamed.collect::<Vec<_>>())), batch.columns().to_vec(), batch.num_rows())
}

/// Each of `values` as JSON text. A NULL stays NULL.
fn json_texts(field: &FieldRef, values: &dyn Array) -> Result<StringArray, ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(SpecialValues));
    let mut encoder = make_encoder(field, values, &options)?;
    let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
    for row in 0..values.len() {
        if encoder.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            encoder.encode(row, &mut text);
            texts.append_value(String::from_utf8_lossy(&text));
        }
    }
    Ok(texts.finish())
}

#[derive(Debug)]
struct SpecialValues;

impl EncoderFactory for SpecialValues {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoded = match values.data_type() {
            _ if is_uuid(field) => json_texts(&Field::new("", DataType::Utf8, true).into(), &hyphenated(values)?)?,
            DataType::Map(..) if !values.as_map().key_type().is_string() => {
                json_texts(field, &with_text_keys(values.as_map())?)?
            }
            #[cfg(feature = "json")]
            DataType::Union(..) if is_json_value(values.data_type()) => super::json::value_texts(values)?,
            _ => return Ok(None),
        };
        let nulls = encoded.nulls().cloned();
        Ok(Some(NullableEncoder::new(Box::new(Encoded(encoded)), nulls)))
    }
}

/// Values that are JSON text already.
struct Encoded(StringArray);

impl Encoder for Encoded {
    fn encode(&mut self, row: usize, output: &mut Vec<u8>) {
        output.extend_from_slice(if self.0.is_null(row) { "null" } else { self.0.value(row) }.as_bytes());
    }
}

fn with_text_keys(map: &MapArray) -> Result<MapArray, ArrowError> {
    let (_, value) = map.entries_fields();
    let fields = vec![Field::new("key", DataType::Utf8, false), value.clone()];
    let entries =
        StructArray::try_new(fields.into(), vec![cast(map.keys(), &DataType::Utf8)?, map.values().clone()], None)?;
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    MapArray::try_new(entry, map.offsets().clone(), entries, map.nulls().cloned(), false)
}
