//! Making the table's columns from those of a file whose footer has been renamed.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{self, lit};
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory};
use itertools::Itertools;
use object_store::path::Path;

use super::columns::{Column, Columns};
use super::conform::Conformed;
use super::facts::Facts;
use super::rename::PATH_KEY;
use crate::table::Listing;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) struct Adapters {
    pub columns: Arc<Columns>,
    pub listing: Arc<Listing>,
}

/// How a column that DataFusion's adapter would get wrong is made.
#[derive(Debug)]
enum Source {
    /// The file lacks it. Unless its partition gives the value, the column's own rule does.
    Absent(Option<ScalarValue>),
    /// The file has it with inner fields that no cast makes the table's.
    Reshaped,
}

#[derive(Debug)]
struct Special {
    column: Column,
    field: FieldRef,
    source: Source,
}

impl PhysicalExprAdapterFactory for Adapters {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let partition_value = |column: &Column| {
            let path = Path::parse(file.metadata().get(PATH_KEY)?).ok()?;
            Facts::of(self.listing.find(&path)?)?.column(&column.id)?.constant.as_deref().cloned()
        };
        let stored: HashMap<_, _> = file.fields().iter().map(|field| (field.name(), field)).collect();
        let columns: HashMap<_, _> = self.columns.in_files().map(|column| (&column.name, column)).collect();
        let mut special = HashMap::new();
        // DataFusion's adapter casts each column to its field here, so one that it is to leave alone has the file's.
        let cast_to = table.fields().iter().map(|field| {
            let Some(&column) = columns.get(field.name()) else {
                return field.clone();
            };
            let stored = stored.get(field.name()).copied();
            let source = match stored {
                None => Source::Absent(partition_value(column)),
                Some(stored) if stored.data_type() == field.data_type() => return stored.clone(),
                Some(stored) if column.can_be_cast_from(stored, false) => return field.clone(),
                Some(_) => Source::Reshaped,
            };
            special.insert(field.name().clone(), Special { column: column.clone(), field: field.clone(), source });
            stored.unwrap_or(field).clone()
        });
        let casts = DefaultPhysicalExprAdapter::new(Arc::new(Schema::new(cast_to.collect_vec())), file.clone());
        Ok(Arc::new(Adapter { casts, special }))
    }
}

#[derive(Debug)]
struct Adapter {
    casts: DefaultPhysicalExprAdapter,
    special: HashMap<String, Special>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let made = expr.transform_up(|part| {
            let special = part.downcast_ref::<expressions::Column>().and_then(|own| self.special.get(own.name()));
            let Some(Special { column, field, source }) = special else {
                return Ok(Transformed::no(part));
            };
            let data_type = field.data_type();
            Ok(Transformed::yes(match source {
                Source::Absent(Some(value)) => lit(value.cast_to(data_type)?),
                Source::Absent(None) => lit(column.absent_value(data_type)?),
                Source::Reshaped => {
                    Arc::new(Conformed { stored: [part], column: column.clone(), data_type: data_type.clone() })
                }
            }))
        });
        self.casts.rewrite(made.data()?)
    }
}
