//! `CachedScanExec`: a table scan in a cached plan. It is a leaf until a run gives it the scan's operators.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::StreamExt;

use super::merge_partitions::all_partitions;
use super::operator::{Operator, OperatorExec};
use super::probe_values::ProbeCondition;
use crate::batch::{Batches, batch_of};
use crate::error::bail;
use crate::scan::ProbeBranch;

pub(crate) type CachedScanExec = OperatorExec<ScanOutput>;

/// It promises no order and no exact statistics, so the plan above it is right for any rows.
#[derive(Debug, Clone)]
pub(crate) struct ScanOutput {
    /// The scan's position among the plan's.
    pub scan: usize,
    pub schema: SchemaRef,
    /// For each field of `schema`, the scan's column. `None` if they are the same.
    pub columns: Option<Arc<[usize]>>,
    /// These two are of the run that the plan was made in. They only decide the sides of joins.
    pub estimated_rows: usize,
    pub is_lookup: bool,
    pub probes: Arc<[DrivenProbe]>,
    /// Keeps other runs out of the operators above, for as long as any of them exists.
    pub _lease: Option<Arc<dyn Any + Send + Sync>>,
}

/// A proof that the plan needs only the rows of a scan that have certain keys. It holds for any snapshot.
#[derive(Debug)]
pub(crate) struct DrivenProbe {
    pub branches: Vec<ProbeBranch>,
    pub conditions: Vec<ProbeCondition>,
}

impl ScanOutput {
    /// A scan that fails when it is read, so that the query is planned for its values.
    pub fn giving_up(&self, schema: SchemaRef) -> Self {
        Self { schema, columns: None, ..self.clone() }
    }
}

impl Operator for ScanOutput {
    const NAME: &'static str = "CachedScanExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn stream(&self, exec: &CachedScanExec, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let Some(scan) = exec.inputs.first() else {
            bail!(Retry, "a join has too many keys for its cached plan");
        };
        let rows = all_partitions(scan, context)?;
        let (Some(columns), schema) = (self.columns.clone(), self.schema.clone()) else {
            return Ok(rows);
        };
        let renamed = move |rows: RecordBatch| {
            batch_of(schema.clone(), columns.iter().map(|&at| rows.column(at).clone()).collect(), rows.num_rows())
        };
        Ok(rows.map(move |rows| renamed(rows?)).boxed())
    }

    fn estimated_rows(&self, _: &[Arc<Statistics>]) -> Option<usize> {
        Some(self.estimated_rows)
    }

    /// Reordering and renaming columns here takes a fraction of a `ProjectionExec`'s time.
    fn with_projection(&self, above: &ProjectionExec) -> Option<Self> {
        let own = |at: usize| self.columns.as_ref().map_or(at, |columns| columns[at]);
        let columns = above.expr().iter().map(|output| Some(own(output.expr.downcast_ref::<Column>()?.index())));
        Some(Self { columns: Some(columns.collect::<Option<_>>()?), schema: above.schema(), ..self.clone() })
    }
}
