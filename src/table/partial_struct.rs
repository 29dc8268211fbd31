//! Reads only some fields of a struct column, as DataFusion's scan does for `s['a']`.
//!
//! The other fields may be large, or of a type in some file that cannot be converted. The struct
//! keeps the table's type, with placeholders for them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, StructArray, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::functions::core::get_field;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use itertools::Itertools;

use crate::predicate::UsedFields;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) struct OnlyUsedFields {
    pub inner: Arc<dyn PhysicalExprAdapterFactory>,
    pub used: UsedFields,
}

impl PhysicalExprAdapterFactory for OnlyUsedFields {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        Ok(Arc::new(Adapter { inner: self.inner.create(table.clone(), file)?, used: self.used.clone(), table }))
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    used: UsedFields,
    table: SchemaRef,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let narrowed = expr.transform_up(|part| {
            if let Some(column) = part.downcast_ref::<Column>()
                && let Some(used @ UsedFields::Only(_)) = self.used.field(column.name())
                && let Some((position, field)) = self.table.column_with_name(column.name())
            {
                let column: Expr = Arc::new(Column::new(field.name(), position));
                return self.value(vec![column], field, used).map(Transformed::yes);
            }
            Ok(Transformed::no(part))
        });
        self.inner.rewrite(narrowed.data()?)
    }
}

impl Adapter {
    /// Builds the expression for the `used` part of `field`. `path` leads to it: a column, and then field names.
    fn value(&self, path: Vec<Expr>, field: &Field, used: &UsedFields) -> Result<Expr> {
        let (UsedFields::Only(_), DataType::Struct(fields)) = (used, field.data_type()) else {
            return match &path[..] {
                [column] => Ok(column.clone()),
                _ => Ok(Arc::new(ScalarFunctionExpr::try_new(get_field(), path, &self.table, Default::default())?)),
            };
        };
        let value = |field: &Arc<Field>| {
            let path = [&path[..], &[lit(field.name().as_str())]].concat();
            used.field(field.name()).map(|used| self.value(path, field, used)).transpose()
        };
        Ok(Arc::new(PartialStruct { values: fields.iter().map(value).try_collect()?, fields: fields.clone() }))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PartialStruct {
    fields: Fields,
    /// For each field, its value if it is used.
    values: Vec<Option<Expr>>,
}

impl fmt::Display for PartialStruct {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "struct({})", self.values.iter().flatten().join(", "))
    }
}

impl PhysicalExpr for PartialStruct {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Struct(self.fields.clone()))
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        let required = self.fields.iter().zip(&self.values).filter(|(field, _)| !field.is_nullable());
        let nullable = required.flat_map(|(_, value)| value).map(|value| value.nullable(schema));
        nullable.process_results(|mut nullable| nullable.contains(&true))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        let mut columns = Vec::new();
        let mut nulls = None;
        for (field, value) in self.fields.iter().zip(&self.values) {
            let column = match value {
                Some(value) => value.evaluate(batch)?.into_array(rows)?,
                None if field.is_nullable() => new_null_array(field.data_type(), rows),
                None => ScalarValue::new_default(field.data_type())?.to_array_of_size(rows)?,
            };
            // A required field is NULL only where its struct is.
            if !field.is_nullable() {
                nulls = NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref());
            }
            columns.push(column);
        }
        Ok(ColumnarValue::Array(Arc::new(StructArray::try_new(self.fields.clone(), columns, nulls)?)))
    }

    fn children(&self) -> Vec<&Expr> {
        self.values.iter().flatten().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        let mut children = children.into_iter();
        let values = self.values.iter().map(|value| value.as_ref().and_then(|_| children.next())).collect();
        Ok(Arc::new(Self { fields: self.fields.clone(), values }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
