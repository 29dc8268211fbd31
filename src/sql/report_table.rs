//! The rows of the table functions that describe indexes, queries and the cache.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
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
use crate::api::{TableIndexes, commits, files};
use crate::error::bail;
use crate::planner::{QueryHistory, leave_no_record};
use crate::runtime::IndexRuntime;
use crate::table::Table;

#[derive(Debug)]
pub(super) enum Report {
    /// The status of one table, or of every registered table.
    Status(Option<TableReference>),
    Commits(Arc<dyn Table>, Arc<IndexRuntime>),
    Lineage(Arc<dyn Table>, Arc<IndexRuntime>),
    Queries,
    Cache(Arc<IndexRuntime>),
}

/// A table that computes its report when it is scanned.
#[derive(Debug)]
pub(super) struct ReportTable {
    report: Report,
    schema: SchemaRef,
}

impl Report {
    pub fn into_table(self) -> Result<Arc<dyn TableProvider>> {
        let no_rows = match self {
            Self::Status(_) => results::statuses(&[]),
            Self::Commits(..) => results::commits(&[]),
            Self::Lineage(..) => results::lineage(&[]),
            Self::Queries => results::queries(&[]),
            Self::Cache(_) => results::cache_usage(&[]),
        };
        Ok(Arc::new(ReportTable { report: self, schema: no_rows?.schema() }))
    }

    async fn rows(&self, session: &dyn Session) -> Result<RecordBatch> {
        match self {
            Self::Status(name) => statuses(name.as_ref(), session).await,
            Self::Commits(table, runtime) => results::commits(&commits(&runtime.log(table, session).await?).await?),
            Self::Lineage(table, runtime) => results::lineage(&files(&*runtime.current(table, session).await?)?),
            Self::Queries => {
                leave_no_record();
                results::queries(&QueryHistory::of(session))
            }
            Self::Cache(runtime) => results::cache_usage(&runtime.cache_usage()),
        }
    }
}

async fn statuses(name: Option<&TableReference>, session: &dyn Session) -> Result<RecordBatch> {
    let Some(session) = session.as_any().downcast_ref::<SessionState>().cloned().map(Arc::new) else {
        bail!(Invalid, "index_status cannot reach this session's catalog: run it in a SessionContext");
    };
    let tables = match name {
        Some(name) => vec![TableIndexes::open(session, name).await?],
        None => indexed_tables(&session).await?.into_iter().map(|found| found.table).collect(),
    };
    let mut statuses = Vec::new();
    for table in tables {
        statuses.extend(table.status().await?);
    }
    results::statuses(&statuses)
}

#[async_trait]
impl TableProvider for ReportTable {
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
        let rows = self.report.rows(session).await?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
