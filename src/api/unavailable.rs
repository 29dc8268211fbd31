//! A placeholder for a remembered table that cannot be opened.
//!
//! DataFusion opens every table for `SHOW COLUMNS`, and the table that `DROP` names. An error there would let one table
//! that is gone stop both.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableType};

use crate::batch::Plan;

#[derive(Debug)]
pub(crate) struct UnavailableTable {
    pub error: Arc<DataFusionError>,
    pub table_type: TableType,
}

/// The config extension of a session that may have such tables.
pub(crate) struct OpensTablesLazily;

impl UnavailableTable {
    /// Fails with the reason, if `provider` is a placeholder.
    pub fn check(provider: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
        match provider.downcast_ref::<Self>() {
            Some(table) => Err(DataFusionError::Shared(table.error.clone())),
            None => Ok(provider),
        }
    }
}

#[async_trait]
impl TableProvider for UnavailableTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        self.table_type
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        Err(DataFusionError::Shared(self.error.clone()))
    }
}
