//! Converts the columns of a file, whose footer has been renamed, to the table's.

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
use super::file_stats::FileStats;
use super::rename::PATH_KEY;
use crate::table::Listing;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) struct LakeAdapterFactory {
    pub columns: Arc<Columns>,
    pub listing: Arc<Listing>,
}

/// The source of a column that DataFusion's adapter would get wrong.
#[derive(Debug)]
enum Source {
    /// The file lacks the column. The value is its partition value if there is one, or else the column's default.
    Absent(Option<ScalarValue>),
    /// The file has the column, with inner fields that no cast can convert to the table's.
    Reshaped,
}

#[derive(Debug)]
struct Override {
    column: Column,
    field: FieldRef,
    source: Source,
}

impl PhysicalExprAdapterFactory for LakeAdapterFactory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let partition_value = |column: &Column| {
            let path = Path::parse(file.metadata().get(PATH_KEY)?).ok()?;
            FileStats::of(self.listing.find(&path)?)?.column(&column.id)?.constant.as_deref().cloned()
        };
        let stored: HashMap<_, _> = file.fields().iter().map(|field| (field.name(), field)).collect();
        let columns: HashMap<_, _> = self.columns.in_files().map(|column| (&column.name, column)).collect();
        let mut overrides = HashMap::new();
        // DataFusion's adapter casts each column to its field here, so a column to be left alone gets the file's field.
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
            overrides.insert(field.name().clone(), Override { column: column.clone(), field: field.clone(), source });
            stored.unwrap_or(field).clone()
        });
        let casts = DefaultPhysicalExprAdapter::new(Arc::new(Schema::new(cast_to.collect_vec())), file.clone());
        Ok(Arc::new(Adapter { casts, overrides }))
    }
}

#[derive(Debug)]
struct Adapter {
    casts: DefaultPhysicalExprAdapter,
    overrides: HashMap<String, Override>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let rewritten = expr.transform_up(|part| {
            let overrides =
                part.downcast_ref::<expressions::Column>().and_then(|column| self.overrides.get(column.name()));
            let Some(Override { column, field, source }) = overrides else {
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
        self.casts.rewrite(rewritten.data()?)
    }
}
