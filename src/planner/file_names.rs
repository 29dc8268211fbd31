//! `input_file_name()` for rows that an index finds. DataFusion's own scan replaces the call with each file's path.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::error::Result;
use datafusion::functions::core::input_file_name;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::batch::Plan;
use crate::predicate::compile;
use crate::runtime::Snapshot;

/// The column that holds the name, until the scan's last projection.
pub(super) const FILE_NAME: &str = "__datafusion_index_file_name";

/// Puts the file's name in place of the file id and the row number with which each of `rows` ends.
pub(super) fn name_files_by_id(rows: Plan, snapshot: Arc<Snapshot>) -> Result<Plan> {
    let path_of = move |ids: &[ColumnarValue]| {
        let path = |id: Option<u32>| Some(snapshot.file(snapshot.position(id?)?).meta.location.as_ref());
        let paths: StringArray = ids[0].to_array(1)?.as_primitive::<UInt32Type>().iter().map(path).collect();
        Ok(ColumnarValue::Array(Arc::new(paths)))
    };
    // Volatile, since it is another function for each snapshot.
    let function =
        create_udf("file_name", vec![DataType::UInt32], DataType::Utf8, Volatility::Volatile, Arc::new(path_of));
    let (schema, file_id) = (rows.schema(), rows.schema().fields().len() - 2);
    let argument = Arc::new(Column::new(schema.field(file_id).name(), file_id));
    let name = ScalarFunctionExpr::try_new(function.into(), vec![argument], &schema, Arc::default())?;
    Ok(Arc::new(followed_by(rows, file_id, Arc::new(name))?))
}

/// Adds the file's name to the rows of DataFusion's `scan`.
pub(super) fn name_scanned_files(scan: Plan, props: &ExecutionProps) -> Result<Plan> {
    let name = compile(&input_file_name().call(Vec::new()), &scan.schema(), props)?;
    let projection = followed_by(scan.clone(), scan.schema().fields().len(), name)?;
    // Only the scan can evaluate it, and a later rule could put an operator between them.
    Ok(scan.try_swapping_with_projection(&projection)?.unwrap_or_else(|| Arc::new(projection)))
}

/// The first `count` columns of `rows`, and then `name`.
fn followed_by(rows: Plan, count: usize, name: Arc<dyn PhysicalExpr>) -> Result<ProjectionExec> {
    let schema = rows.schema();
    let kept =
        (0..count).map(|at| (Arc::new(Column::new(schema.field(at).name(), at)) as _, schema.field(at).name().clone()));
    ProjectionExec::try_new(kept.chain([(name, FILE_NAME.to_owned())]), rows)
}
