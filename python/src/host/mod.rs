//! A table for datafusion-python, the *host*, which has its own copy of DataFusion.
//!
//! The host knows neither our planner nor our object stores. So each scan is planned and run in our own session, and
//! the host sees one operator.

mod codec;
mod exec;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::TaskContextProvider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_ffi::table_provider::FFI_TableProvider;
use itertools::Itertools;

use crate::errors::panicked;
use crate::logging;
use crate::table::{Scan, Source};
use codec::AnyFunction;
use exec::HostedExec;

/// The functions with which the host's filters are decoded. The provider refers to it weakly.
static FUNCTIONS: LazyLock<Arc<SessionContext>> = LazyLock::new(Arc::default);

pub fn provider(source: Arc<Source>) -> FFI_TableProvider {
    let functions: Arc<dyn TaskContextProvider> = FUNCTIONS.clone();
    FFI_TableProvider::new(Arc::new(HostedTable(source)), true, None, &functions, Some(Arc::new(AnyFunction)))
}

#[derive(Debug)]
struct HostedTable(Arc<Source>);

#[async_trait]
impl TableProvider for HostedTable {
    fn schema(&self) -> SchemaRef {
        self.0.provider.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The host applies every filter again.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match filter.exists(|part| Ok(!is_portable(part)))? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Inexact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = Scan {
            columns: projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect()),
            filter: filters.iter().cloned().map(unnormalize_col).tree_reduce(Expr::and),
            limit,
        };
        let source = self.0.clone();
        let session = source.engine.session()?;
        // This is one of the host's threads, where our runtime's timers and sockets would not work.
        let planning = {
            let _runtime_guard = session.threads.handle.enter();
            let state = session.context.state();
            SpawnedTask::spawn(async move {
                let schema = source.schema_of(&scan)?;
                let plan = source.plan(scan, &state).await?;
                HostedExec::try_new(source, plan, schema, state.task_ctx())
            })
        };
        let planned = planning.join().await;
        logging::emit_soon();
        Ok(Arc::new(planned.unwrap_or_else(|_| Err(panicked()))?))
    }
}

/// Whether `part` means the same in both sessions.
/// A function is sent only as a name, which the host may have redefined.
fn is_portable(part: &Expr) -> bool {
    match part {
        Expr::ScalarFunction(call) => call.name() == "get_field",
        _ => matches!(
            part,
            Expr::Column(_)
                | Expr::Literal(..)
                | Expr::BinaryExpr(_)
                | Expr::Like(_)
                | Expr::Not(_)
                | Expr::Negative(_)
                | Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::IsTrue(_)
                | Expr::IsNotTrue(_)
                | Expr::IsFalse(_)
                | Expr::IsNotFalse(_)
                | Expr::Between(_)
                | Expr::InList(_)
                | Expr::Case(_)
                | Expr::Cast(_)
                | Expr::TryCast(_)
        ),
    }
}
