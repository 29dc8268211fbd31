//! UUID columns: 16 bytes that Arrow's extension name marks, and their text.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use uuid::Uuid;

pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);
const EXTENSION_NAME: &str = "arrow.uuid";

/// What a cast of 16 bytes to text calls.
pub(super) static UUID_TO_TEXT: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let to_text = |uuids: &[ColumnarValue]| Ok(ColumnarValue::Array(Arc::new(hyphenated(&uuids[0].to_array(1)?)?)));
    Arc::new(create_udf("uuid_to_text", vec![UUID], DataType::Utf8, Volatility::Immutable, Arc::new(to_text)))
});

/// Whether `field` is marked as UUIDs. Other values of 16 bytes, such as MD5 hashes, are not.
pub fn is_uuid(field: &Field) -> bool {
    *field.data_type() == UUID && field.extension_type_name() == Some(EXTENSION_NAME)
}

pub(crate) fn marked_as_uuid(mut field: Field) -> Field {
    field.metadata_mut().insert("ARROW:extension:name".into(), EXTENSION_NAME.into());
    field.metadata_mut().insert("ARROW:extension:metadata".into(), String::new());
    field
}

pub(super) fn hyphenated(uuids: &dyn Array) -> Result<StringArray> {
    let text = |bytes: &[u8]| Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string());
    Ok(cast(uuids, &UUID)?.as_fixed_size_binary().iter().map(|bytes| text(bytes?)).collect())
}
