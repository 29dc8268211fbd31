//! `ParameterizedScanExec`: the leaf of a cached plan. Each run replaces it with the operators of an index read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::operator::{Operator, OperatorExec};
use crate::batch::{Batches, Plan};

/// A table with this schema, whose scan is a [`ParameterizedScanExec`].
#[derive(Debug)]
pub(crate) struct PlaceholderTable(pub SchemaRef);

#[async_trait]
impl TableProvider for PlaceholderTable {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.0.fields().len()).collect());
        Ok(ParameterizedScanExec::plan(
            Placeholder { schema: self.0.project(&projection)?.into(), projection },
            Vec::new(),
        ))
    }
}

pub(crate) type ParameterizedScanExec = OperatorExec<Placeholder>;

#[derive(Debug, Clone)]
pub(crate) struct Placeholder {
    /// The table's column for each field of `schema`.
    pub projection: Vec<usize>,
    schema: SchemaRef,
}

impl Operator for Placeholder {
    const NAME: &'static str = "ParameterizedScanExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn stream(&self, _: &ParameterizedScanExec, _: usize, _: Arc<TaskContext>) -> Result<Batches> {
        internal_err!("a cached plan must be given its scan before it runs")
    }

    /// An index read reorders and renames columns at no cost.
    fn with_projection(&self, above: &ProjectionExec) -> Option<Self> {
        let columns =
            above.expr().iter().map(|output| Some(self.projection[output.expr.downcast_ref::<Column>()?.index()]));
        Some(Self { projection: columns.collect::<Option<_>>()?, schema: above.schema() })
    }
}
