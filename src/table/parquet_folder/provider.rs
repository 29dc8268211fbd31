//! A provider that lists its files at each scan, and so does not need our planner.
//!
//! The provider serves globs that span folders, such as `lake/*/*.parquet`, for which a `ListingTable` finds no files,
//! and tables that can have no index.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Constraints;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use object_store::path::Path;

use super::registration::{FolderProvider, ParquetFolder};
use super::spark_stream;
use crate::batch::Plan;
use crate::error::bail;
use crate::table::{Store, Table};

#[async_trait]
impl TableProvider for FolderProvider {
    fn schema(&self) -> SchemaRef {
        self.0.unfiltered.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.0.registered.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.0.registered.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.0.registered.get_column_default(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.registered.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let table = ParquetFolder { provider: Arc::new(self.clone()), registration: self.0.clone(), listed: None };
        <dyn Table>::scan_all(Arc::new(table), session, projection, filters, limit).await
    }

    async fn insert_into(&self, session: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        // The new file must match the table's glob. DataFusion names it with 16 random letters and digits.
        let selector = &self.0.selectors[0];
        let partitions = self.0.partition_columns().iter().map(|(name, _)| format!("{name}=value"));
        let folder = partitions.fold(selector.url.prefix().clone(), Path::join);
        let is_found = |name| selector.matches(&folder.clone().join(name), session);
        if selector.url.is_collection() && !["a_0.parquet", "Z_0.parquet"].into_iter().all(is_found) {
            bail!(
                Invalid,
                "a new file in {} would not match the table's glob or extension: use COPY … TO",
                selector.url
            );
        }
        if spark_stream::writes_to(selector.url.prefix(), &Store::of(&selector.url, session)?).await {
            bail!(Invalid, "{} has only the files that its Spark stream commits: write to another table", selector.url);
        }
        self.0.registered.insert_into(session, input, operation).await
    }
}
