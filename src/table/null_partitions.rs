//! Rejects writes of a NULL partition value. DataFusion would write the folder `p=0` or `p=`, and has no way to write
//! Hive's name for NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use itertools::Itertools;

use crate::batch::Plan;
use crate::error::bail;

/// Makes each Parquet writer in `plan` fail on a NULL partition value.
pub(crate) fn reject_null_partitions(plan: Plan) -> Result<Plan> {
    plan.transform_down(|node| {
        let writer = node.downcast_ref::<DataSinkExec>();
        let Some((writer, sink)) = writer.and_then(|exec| Some((exec, exec.sink().downcast_ref::<ParquetSink>()?)))
        else {
            return Ok(Transformed::no(node));
        };
        let schema = writer.input().schema();
        let partitions =
            sink.config().table_partition_cols.iter().filter_map(|column| schema.field_with_name(&column.0).ok());
        let checks: Vec<_> =
            partitions.filter(|field| field.is_nullable()).map(|field| check(field, &schema)).try_collect()?;
        if checks.is_empty() {
            return Ok(Transformed::no(node));
        }
        let input = Arc::new(FilterExec::try_new(conjunction(checks), writer.input().clone())?);
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        node.replace_children(vec![input], options).map(Transformed::yes)
    })
    .data()
}

/// Builds a condition that fails if `column` is NULL, and is TRUE otherwise.
fn check(column: &Field, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let name = column.name().clone();
    let check = move |values: &[ColumnarValue]| {
        if values[0].to_array(1)?.logical_null_count() > 0 {
            bail!(
                Invalid,
                "NULL cannot be written into the partition column {name}: give it a value, as with coalesce({name}, …)"
            );
        }
        Ok(ColumnarValue::Scalar(true.into()))
    };
    let types = vec![column.data_type().clone()];
    let function = create_udf("check_not_null", types, DataType::Boolean, Volatility::Volatile, Arc::new(check));
    let arguments = vec![col(column.name(), schema)?];
    Ok(Arc::new(ScalarFunctionExpr::try_new(function.into(), arguments, schema, Arc::default())?))
}
