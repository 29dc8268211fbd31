//! The rows of `index_status`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::catalog::indexed_tables;
use super::results;
use crate::api::TableIndexes;
use crate::error::bail;

/// Finds its tables when it is scanned.
#[derive(Debug)]
pub(super) struct StatusTable {
    /// `None` for every registered table.
    table: Option<TableReference>,
    schema: SchemaRef,
}

impl StatusTable {
    pub fn try_new(table: Option<TableReference>) -> Result<Self> {
        Ok(Self { table, schema: results::statuses(&[])?.schema() })
    }
}

#[async_trait]
impl TableProvider for StatusTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(session) = session.as_any().downcast_ref::<SessionState>().cloned().map(Arc::new) else {
            bail!(Invalid, "index_status cannot reach this session's catalog: run it in a SessionContext");
        };
        let tables = match &self.table {
            Some(name) => vec![TableIndexes::open(session, name).await?],
            None => indexed_tables(&session).await?.into_iter().map(|found| found.table).collect(),
        };
        let mut statuses = Vec::new();
        for table in tables {
            statuses.extend(table.status().await?);
        }
        let rows = results::statuses(&statuses)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
