//! A table of the files that a glob such as `lake/*/*.parquet` matches.
//!
//! DataFusion matches a glob with the first folder's name alone, unless a setting says otherwise,
//! and never with the names of partition folders. So its own table finds no such files.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Constraints;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use glob::MatchOptions;
use itertools::Itertools;
use object_store::path::Path;

use super::ParquetFolder;
use crate::error::bail;
use crate::table::{FileScan, Listing, Table};

#[derive(Debug, Clone)]
pub(super) struct GlobTable {
    folder: ListingTable,
    url: ListingTableUrl,
}

impl GlobTable {
    /// `folder` is the table of all the files under `url`, with no glob.
    pub fn new(folder: ListingTable, url: ListingTableUrl) -> Self {
        Self { folder, url }
    }

    pub(super) fn folder(&self) -> &ListingTable {
        &self.folder
    }

    pub(super) fn url(&self) -> &ListingTableUrl {
        &self.url
    }
}

/// Matches as a shell does: `*` stays within a name, and `**` is any number of folders.
pub(super) fn glob_matches(url: &ListingTableUrl, path: &Path) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let glob_and_names = url.get_glob().as_ref().zip(url.strip_prefix(path));
    glob_and_names.is_some_and(|(glob, mut names)| glob.matches_with(&names.join("/"), options))
}

#[async_trait]
impl TableProvider for GlobTable {
    fn schema(&self) -> SchemaRef {
        self.folder.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.folder.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.folder.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.folder.get_column_default(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.folder.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table: Arc<dyn Table> = Arc::new(ParquetFolder::new(Arc::new(self.clone())));
        let listing = Arc::new(Listing::read(&table, &table.locate(session).await?, session).await?);
        table.scan(FileScan { projection, filters, limit, ..FileScan::of_all(&listing) }, session).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // The table must find a new file again.
        let partitions = self.folder.options().table_partition_cols.iter().map(|(name, _)| format!("{name}=value"));
        let new_file = partitions.chain(["new.parquet".into()]).fold(self.url.prefix().clone(), Path::join);
        if !glob_matches(&self.url, &new_file) {
            bail!(Invalid, "a new file in {} would not match the table's glob: use COPY … TO", self.url);
        }
        self.folder.insert_into(session, input, operation).await
    }
}
