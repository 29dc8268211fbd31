//! Reading data files with each row's file id and row number.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::parquet::arrow::RowNumber;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::{Listing, ParquetTable, PinnedStore, StockScan};
use crate::definition::BoundIndex;

/// Reads listed files as the table's own scan would, and needs no session to do so.
#[derive(Debug, Clone)]
pub(crate) struct DataReader {
    /// Stands for this way of converting columns, in cache keys.
    pub id: u64,
    pub table: ParquetTable,
    pub listing: Arc<Listing>,
    /// The table's columns without its partition columns.
    pub file_schema: SchemaRef,
    /// Fills in the columns that a file lacks, and widens its types.
    pub adapter: Arc<dyn PhysicalExprAdapterFactory>,
}

impl DataReader {
    /// Names that a table's own columns will not have.
    pub const FILE_ID: &str = "__datafusion_index_file_id";
    pub const ROW_NUMBER: &str = "__datafusion_index_row_number";

    pub async fn try_new(table: &ParquetTable, listing: &Arc<Listing>, session: &dyn Session) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        // `ListingTable` shows its adapter only in the plans that it makes.
        let one_file = (0..listing.files.len().min(1)).collect();
        let plan =
            StockScan::try_new(table, listing, one_file, session)?.without_statistics().plan(None, &[], None).await?;
        let config =
            plan.downcast_ref::<DataSourceExec>().and_then(|exec| exec.data_source().downcast_ref::<FileScanConfig>());
        let columns = table.columns();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            table: table.clone(),
            listing: listing.clone(),
            file_schema: Arc::new(columns.schema.project(&(0..columns.first_partition).collect_vec())?),
            adapter: config
                .and_then(|config| config.expr_adapter_factory.clone())
                .unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)),
        })
    }

    /// Scans `columns` of the table, followed by [`Self::FILE_ID`] and [`Self::ROW_NUMBER`], in the
    /// files at the given listing positions. File statistics are left out: they ignore NaN, and
    /// DataFusion replaces a column that they show as constant.
    pub fn scan(
        &self,
        files: impl IntoIterator<Item = (usize, u32)>,
        columns: &[usize],
        partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table_schema = self.table.columns().schema;
        let [file_id, row_number] = BoundIndex::lineage_fields();
        let partition_fields = table_schema.fields().iter().skip(self.file_schema.fields().len()).cloned();
        let row_number: Field = row_number.with_name(Self::ROW_NUMBER).with_extension_type(RowNumber);
        let schema = TableSchema::builder(self.file_schema.clone())
            .with_table_partition_cols(partition_fields.chain([file_id.with_name(Self::FILE_ID).into()]).collect_vec())
            .with_virtual_columns(vec![row_number])
            .build();
        let store = Arc::new(PinnedStore::new(self.listing.clone(), Vec::new()));
        let source = ParquetSource::new(schema)
            .with_table_parquet_options(self.table.parquet_options().clone())
            .with_metadata_size_hint(64 << 10)
            .with_parquet_file_reader_factory(Arc::new(DefaultParquetFileReaderFactory::new(store)));

        let files = files.into_iter().map(|(position, id)| {
            let file = &self.listing.files[position];
            let mut partitioned = PartitionedFile::from(file.meta.clone());
            partitioned.partition_values = file.partition_values.iter().cloned().chain([id.into()]).collect();
            partitioned
        });
        let mut groups = FileGroup::new(files.collect()).split_files(partitions);
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let lineage = [table_schema.fields().len(), table_schema.fields().len() + 1];
        let config = FileScanConfigBuilder::new(self.table.url().object_store(), Arc::new(source))
            .with_file_groups(groups)
            .with_projection_indices(Some([columns, &lineage].concat()))?
            .with_expr_adapter(Some(self.adapter.clone()))
            .build();
        // Splits large files by byte range, so that one file can use every core.
        const SMALLEST_SPLIT: usize = 8 << 20;
        let split = config.repartitioned(partitions, SMALLEST_SPLIT, None)?;
        super::naming_damaged_files(Arc::new(DataSourceExec::new(split.unwrap_or_else(|| Arc::new(config)))))
    }
}
