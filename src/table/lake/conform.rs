//! Converts a nested column to the fields that the table has now.
//!
//! DataFusion's own cast knows no defaults, goes by position inside a map, and refuses a struct whose fields are all new.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use datafusion::arrow::compute::{cast_with_options, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::columns::{Absent, Column, ColumnKind};
use crate::error::bail;

impl Column {
    /// The column's value in the rows of a file that lacks it.
    pub fn absent_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match &self.when_absent {
            Absent::Null => ScalarValue::try_new_null(data_type),
            Absent::Default(value) => value.cast_to(data_type),
            Absent::Refused => bail!(Damaged, "a file of the table lacks the required column {}", self.name),
        }
    }

    /// Whether a plain cast can convert `stored` to this column. It must have exactly the same inner fields, in order.
    /// None may be required inside a nullable struct, since DataFusion would read a value for it where the struct is
    /// NULL.
    pub fn can_be_cast_from(&self, stored: &Field, is_in_optional_struct: bool) -> bool {
        if is_in_optional_struct && !stored.is_nullable() {
            return false;
        }
        let are_same = |fields: &[FieldRef], by_name: bool| {
            let is_same = |(column, field): (&Column, &FieldRef)| {
                (!by_name || column.name == *field.name())
                    && column.can_be_cast_from(field, by_name && stored.is_nullable())
            };
            fields.len() == self.inner().len() && self.inner().iter().zip(fields).all(is_same)
        };
        match (&self.kind, stored.data_type()) {
            (ColumnKind::Leaf(_), _) => true,
            (ColumnKind::Struct(_), DataType::Struct(fields)) => are_same(fields, true),
            (ColumnKind::List(_), DataType::List(element)) => are_same(std::slice::from_ref(element), false),
            (ColumnKind::Map(_), DataType::Map(entries, _)) => {
                matches!(entries.data_type(), DataType::Struct(entry) if are_same(entry, false))
            }
            _ => false,
        }
    }

    fn conform(&self, stored: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
        Ok(match (&self.kind, stored.data_type(), wanted) {
            (ColumnKind::Leaf(_), ..) => cast_with_options(stored, wanted, &DEFAULT_CAST_OPTIONS)?,
            (ColumnKind::Struct(_), DataType::Struct(_), DataType::Struct(fields)) => {
                Arc::new(self.members(stored.as_struct(), fields)?)
            }
            (ColumnKind::List(element), DataType::List(_), DataType::List(field)) => {
                let (_, offsets, elements, nulls) = stored.as_list::<i32>().clone().into_parts();
                let elements = element.conform(&elements, field.data_type())?;
                Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls)?)
            }
            (ColumnKind::Map(_), DataType::Map(..), DataType::Map(field, is_sorted))
                if let DataType::Struct(entry) = field.data_type() =>
            {
                let (_, offsets, entries, nulls, _) = stored.as_map().clone().into_parts();
                Arc::new(MapArray::try_new(field.clone(), offsets, self.members(&entries, entry)?, nulls, *is_sorted)?)
            }
            (_, stored, _) => {
                bail!(Damaged, "a file has the column {} as {stored}, and the table as {wanted}", self.name)
            }
        })
    }

    fn members(&self, stored: &StructArray, wanted: &Fields) -> Result<StructArray> {
        let member = |(column, field): (&Column, &FieldRef)| {
            let values = match stored.column_by_name(&column.name) {
                Some(values) => values.clone(),
                None => column.absent_value(field.data_type())?.to_array_of_size(stored.len())?,
            };
            let inherits_nulls = stored.null_count() > 0 && !values.data_type().is_null();
            let values = if inherits_nulls { nullif(&values, &is_null(stored)?)? } else { values };
            column.conform(&values, field.data_type())
        };
        let members = self.inner().iter().zip(wanted).map(member).try_collect()?;
        Ok(StructArray::try_new_with_length(wanted.clone(), members, stored.nulls().cloned(), stored.len())?)
    }
}

/// An expression that converts a file's nested column to the table's `column`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Conformed {
    pub stored: [Arc<dyn PhysicalExpr>; 1],
    pub column: Column,
    pub data_type: DataType,
}

impl fmt::Display for Conformed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "conform({})", self.stored[0])
    }
}

impl PhysicalExpr for Conformed {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(self.column.is_nullable)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.stored[0].evaluate(batch)?.into_array(batch.num_rows())?;
        self.column.conform(&stored, &self.data_type).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.stored.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { stored: [children[0].clone()], ..Arc::unwrap_or_clone(self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
