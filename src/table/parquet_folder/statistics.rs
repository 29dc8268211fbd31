//! DataFusion's Parquet format, with only those statistics of a file that are true of the table's columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileMeta};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use object_store::{ObjectMeta, ObjectStore};

use crate::key::logical_type;
use crate::table::data_file::name_file_in_error;
use crate::table::display_path;

#[derive(Debug)]
pub(super) struct CheckedStatistics {
    pub inner: Arc<dyn FileFormat>,
    /// The table's URL.
    pub url: ListingTableUrl,
}

#[async_trait]
impl FileFormat for CheckedStatistics {
    async fn infer_stats_and_ordering(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<FileMeta> {
        let read = self.inner.infer_stats_and_ordering(session, store, schema.clone(), file).await;
        let mut read = read
            .map_err(|error| name_file_in_error(&display_path(&file.location, self.url.scheme() == "file"), error))?;
        let rows = read.statistics.num_rows;
        for (column, field) in read.statistics.column_statistics.iter_mut().zip(schema.fields()) {
            let data_type = logical_type(field.data_type());
            // Where the file has another type or no bounds, DataFusion gives NULL as an exact bound. It would then
            // answer `max` from the other files alone.
            let is_true = |bound: &ScalarValue| match bound.is_null() {
                true => column.null_count == rows,
                false => logical_type(&bound.data_type()) == data_type,
            };
            let bounds = [&column.min_value, &column.max_value];
            // The bounds of floats leave NaN out.
            if data_type.is_floating() || !bounds.iter().filter_map(|bound| bound.get_value()).all(is_true) {
                (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
            }
        }
        Ok(read)
    }

    async fn infer_stats(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(self.infer_stats_and_ordering(session, store, schema, file).await?.statistics)
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.inner.infer_schema(session, store, files).await
    }

    async fn create_physical_plan(
        &self,
        session: &dyn Session,
        config: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.inner.create_physical_plan(session, config).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.inner.file_source(schema)
    }

    fn get_ext(&self) -> String {
        self.inner.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.inner.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.inner.compression_type()
    }
}
