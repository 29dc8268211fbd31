//! The `TableProvider` of a Delta Lake or Iceberg table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};

use super::registration::{LakeProvider, Registration};
use super::table::LakeTable;
use crate::batch::Plan;
use crate::error::failure;
use crate::predicate::is_row_local;
use crate::table::Table;

impl LakeProvider {
    fn read_only(&self, statement: &str) -> DataFusionError {
        let Registration { format, folder, .. } = self.registration.as_ref();
        failure!(
            Invalid,
            "{statement} is not supported on {folder}, which is {} table and read-only here: \
             change it with a writer of that format, and queries will follow",
            format.described
        )
    }
}

#[async_trait]
impl TableProvider for LakeProvider {
    fn schema(&self) -> SchemaRef {
        self.columns.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.registration.definition.as_deref()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let columns = self.columns.table_columns();
        let support = |filter: &&Expr| {
            Ok(match columns.is_partition_filter(filter) && is_row_local(filter)? {
                true => TableProviderFilterPushDown::Exact,
                false => TableProviderFilterPushDown::Inexact,
            })
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let table: Arc<dyn Table> = Arc::new(LakeTable(Arc::new(self.clone())));
        table.scan_all(session, projection, filters, limit).await
    }

    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> Result<Plan> {
        Err(self.read_only("INSERT"))
    }

    async fn delete_from(&self, _: &dyn Session, _: Vec<Expr>) -> Result<Plan> {
        Err(self.read_only("DELETE"))
    }

    async fn update(&self, _: &dyn Session, _: Vec<(String, Expr)>, _: Vec<Expr>) -> Result<Plan> {
        Err(self.read_only("UPDATE"))
    }

    async fn truncate(&self, _: &dyn Session) -> Result<Plan> {
        Err(self.read_only("TRUNCATE"))
    }
}
