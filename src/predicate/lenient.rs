//! A filter that drops the rows that it can, and never fails.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::PhysicalExpr;

use super::guarded;

/// `filter`, but passing every row of a batch on which it fails. A later filter must repeat it.
pub(crate) fn lenient(filter: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    Ok(Arc::new(Lenient([guarded(filter)?])))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Lenient([Arc<dyn PhysicalExpr>; 1]);

impl fmt::Display for Lenient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "unless it fails, {}", self.0[0])
    }
}

impl PhysicalExpr for Lenient {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.0[0].data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.0[0].nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        Ok(self.0[0].evaluate(batch).unwrap_or(ColumnarValue::Scalar(true.into())))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0[0]]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self([children[0].clone()])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0[0].fmt_sql(f)
    }
}
