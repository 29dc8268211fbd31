//! The functions `to_uuid` and `try_to_uuid`, which take a string or a list of strings.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use itertools::Itertools;
use uuid::Uuid;

use super::uuid_type::{UUID, marked_as_uuid};
use crate::error::failure;

pub(super) static TO_UUID: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| ToUuid::function(true));
pub(super) static TRY_TO_UUID: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| ToUuid::function(false));

/// Parses a UUID in upper or lower case, with or without hyphens, braces or `urn:uuid:`.
pub(crate) fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    Uuid::try_parse(text.trim()).map(Uuid::into_bytes).map_err(|_| {
        failure!(Invalid, "'{text:.80}' is no UUID: write 32 hex digits, as in '123e4567-e89b-12d3-a456-426614174000'")
    })
}

pub(super) fn element_type(list: &DataType) -> Option<&DataType> {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToUuid {
    /// Whether invalid text is an error. Otherwise it gives NULL.
    is_strict: bool,
    signature: Signature,
}

impl ToUuid {
    fn function(is_strict: bool) -> Arc<ScalarUDF> {
        Arc::new(Self { is_strict, signature: Signature::any(1, Volatility::Immutable) }.into())
    }

    fn parse_each(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        if *texts.data_type() == UUID {
            return Ok(texts.clone());
        }
        let parse = |text: Option<&str>| match text.map(parse_uuid) {
            Some(Err(_)) if !self.is_strict => Ok(None),
            parsed => parsed.transpose(),
        };
        let uuids: Vec<_> = cast(texts, &DataType::Utf8View)?.as_string_view().iter().map(parse).try_collect()?;
        Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
    }
}

impl ScalarUDFImpl for ToUuid {
    fn name(&self) -> &str {
        if self.is_strict { "to_uuid" } else { "try_to_uuid" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().and_then(element_type).map_or(UUID, |_| DataType::new_list(UUID, true)))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let arguments = call.arg_fields.iter().map(|argument| argument.data_type().clone()).collect_vec();
        let field = Field::new(self.name(), self.return_type(&arguments)?, true);
        Ok(Arc::new(if *field.data_type() == UUID { marked_as_uuid(field) } else { field }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = call.args[0].to_array(call.number_rows)?;
        let Some(element) = element_type(texts.data_type()) else {
            return self.parse_each(&texts).map(ColumnarValue::Array);
        };
        let lists = cast(&texts, &DataType::new_list(element.clone(), true))?;
        let lists = lists.as_list::<i32>();
        let (item, uuids) = (Arc::new(Field::new_list_field(UUID, true)), self.parse_each(lists.values())?);
        let uuids = ListArray::try_new(item, lists.offsets().clone(), uuids, lists.nulls().cloned())?;
        Ok(ColumnarValue::Array(Arc::new(uuids)))
    }
}
