//! `ParameterizedScanExec`: the leaf of a cached plan. Each run replaces it with the operators of an index read.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};

use super::common::{Plan, display_operator, unordered_properties};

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
        let properties = unordered_properties(Arc::new(self.0.project(&projection)?), 1);
        Ok(Arc::new(ParameterizedScanExec { projection, properties }))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ParameterizedScanExec {
    /// The table column behind each output column.
    pub projection: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for ParameterizedScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(self.name(), Vec::new(), format, f)
    }
}

impl ExecutionPlan for ParameterizedScanExec {
    fn name(&self) -> &str {
        "ParameterizedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// An index read reorders and renames columns at no cost.
    fn try_swapping_with_projection(&self, above: &ProjectionExec) -> Result<Option<Plan>> {
        let columns =
            above.expr().iter().map(|output| Some(self.projection[output.expr.downcast_ref::<Column>()?.index()]));
        let swapped =
            |projection| Arc::new(Self { projection, properties: unordered_properties(above.schema(), 1) }) as _;
        Ok(columns.collect::<Option<_>>().map(swapped))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a cached plan must be given its scan before it runs")
    }
}
