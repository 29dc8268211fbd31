//! A table, as other engines scan it.

mod condition;
mod footer;
mod ipc;

use std::sync::Arc;

use arrow_pyarrow::ToPyArrow;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_index::bindings::{execute_in_table_order, keep_table_order};
use itertools::Itertools;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::engine::{Engine, Session, Stack};
use crate::host;
use crate::stream::Stream;
pub use condition::Condition;
pub use ipc::schema_metadata;

/// Python handles each batch, at a cost that does not depend on its rows.
const BATCH_SIZE_FACTOR: usize = 8;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Table(Arc<Source>);

#[derive(Debug)]
pub struct Source {
    pub engine: Arc<Engine>,
    pub provider: Arc<dyn TableProvider>,
    name: TableReference,
    last_plan: Mutex<Option<Arc<dyn ExecutionPlan>>>,
}

/// What another engine asks for.
pub struct Scan {
    /// Positions in the table's schema.
    pub columns: Vec<usize>,
    pub filter: Option<Expr>,
    pub limit: Option<usize>,
}

impl Table {
    pub fn new(engine: Arc<Engine>, provider: Arc<dyn TableProvider>, name: TableReference) -> Self {
        Self(Arc::new(Source { engine, provider, name, last_plan: Mutex::default() }))
    }
}

#[pymethods]
impl Table {
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.provider.schema().to_pyarrow(py)
    }

    #[getter]
    fn last_plan(&self) -> PyResult<Option<String>> {
        self.0.engine.session()?;
        let plan = self.0.last_plan.lock().clone();
        Ok(plan.map(|plan| DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false).to_string()))
    }

    fn scan(&self, py: Python<'_>, columns: Vec<String>, condition: Option<&Condition>) -> PyResult<Stream> {
        let filter = condition.map(Condition::expr);
        let batches = self.0.engine.wait(py, Stack::DEFAULT, async |session| {
            let schema = self.0.provider.schema();
            let columns = columns.iter().map(|name| schema.index_of(name)).try_collect()?;
            self.0.start_in_order(Scan { columns, filter, limit: None }, session).await
        })?;
        Ok(Stream::new(self.0.engine.clone(), batches, Stack::DEFAULT))
    }

    /// The end of one of the table's files, from which pyarrow can read a schema.
    fn footer(&self, py: Python<'_>) -> PyResult<Option<Vec<u8>>> {
        self.0.engine.wait(py, Stack::DEFAULT, async |session| {
            let state = session.context.state();
            let columns = (0..self.0.provider.schema().fields().len()).collect();
            let plan = self.0.plan(Scan { columns, filter: None, limit: None }, &state).await?;
            footer::read_first_footer(&plan, state.runtime_env()).await
        })
    }

    /// For datafusion-python, whose major version the caller has checked.
    fn provider_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        self.0.engine.session()?;
        PyCapsule::new_with_value(py, host::provider(self.0.clone()), c"datafusion_table_provider")
    }
}

impl Source {
    pub fn schema_of(&self, scan: &Scan) -> Result<SchemaRef> {
        Ok(Arc::new(self.provider.schema().project(&scan.columns)?))
    }

    pub async fn plan(&self, scan: Scan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema_of(&scan)?;
        let mut plan = LogicalPlanBuilder::scan(self.name.clone(), provider_as_source(self.provider.clone()), None)?;
        if let Some(filter) = scan.filter {
            plan = plan.filter(filter)?;
        }
        plan = plan.project(schema.fields().iter().map(|field| Expr::Column(Column::new_unqualified(field.name()))))?;
        if scan.limit.is_some() {
            plan = plan.limit(0, scan.limit)?;
        }
        state.create_physical_plan(&plan.build()?).await
    }

    pub fn record_plan(&self, plan: &Arc<dyn ExecutionPlan>) {
        *self.last_plan.lock() = Some(plan.clone());
    }

    /// Starts a scan in table order. DuckDB and Polars assume that a table's rows come in the same order in each scan.
    async fn start_in_order(&self, scan: Scan, session: &Session) -> Result<SendableRecordBatchStream> {
        let mut state = session.context.state();
        keep_table_order(state.config_mut());
        let options = state.config_mut().options_mut();
        let rows = options.execution.batch_size.get().saturating_mul(BATCH_SIZE_FACTOR);
        options.set("datafusion.execution.batch_size", &rows.to_string())?;

        let schema = self.schema_of(&scan)?;
        let plan = self.plan(scan, &state).await?;
        self.record_plan(&plan);
        let batches = execute_in_table_order(&plan, &state.task_ctx())?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
