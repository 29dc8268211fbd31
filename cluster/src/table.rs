//! The placeholder table that replaces an indexed scan in the plan that the scheduler gets.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::exec::{IndexTaskExec, Plan};

#[derive(Debug)]
pub struct TaskTable {
    pub schema: SchemaRef,
    pub summary: String,
    pub tasks: Vec<Bytes>,
}

#[async_trait]
impl TableProvider for TaskTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let plan = IndexTaskExec::from_tasks(&self.tasks, self.schema.clone(), self.summary.clone())?;
        let Some(columns) = projection.filter(|columns| !columns.iter().copied().eq(0..self.schema.fields().len()))
        else {
            return Ok(plan);
        };
        let column = |&position: &usize| {
            let name = self.schema.field(position).name();
            (Arc::new(Column::new(name, position)) as Arc<dyn PhysicalExpr>, name.clone())
        };
        Ok(Arc::new(ProjectionExec::try_new(columns.iter().map(column), plan)?))
    }
}
