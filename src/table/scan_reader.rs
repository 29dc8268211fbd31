//! DataFusion's Parquet file reader, pinned to a listing and with corrected footers. DataFusion's cache keeps the
//! footers as they were written.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::caches::checked_footers;
use super::data_file::DataFile;
use super::footer::with_corrected_row_count;
use super::listing::{Listing, Renaming};
use super::pinned::PinnedStore;

#[derive(Debug)]
pub(super) struct ScanReaderFactory {
    inner: CachedParquetFileReaderFactory,
    renaming: Option<Arc<dyn Renaming>>,
    listing: Arc<Listing>,
}

impl ScanReaderFactory {
    pub fn new(renaming: Option<Arc<dyn Renaming>>, listing: &Arc<Listing>, session: &dyn Session) -> Self {
        let store = Arc::new(PinnedStore::for_scan(listing.clone(), Vec::new()));
        let inner = CachedParquetFileReaderFactory::new(store, checked_footers(listing, session));
        Self { inner, renaming, listing: listing.clone() }
    }
}

impl ParquetFileReaderFactory for ScanReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_size: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let listed = self.listing.find(file.path()).ok_or_else(|| internal_datafusion_err!("an unlisted file"))?;
        Ok(Box::new(Reader {
            file: listed.clone(),
            renaming: self.renaming.clone(),
            inner: self.inner.create_reader(partition, file, footer_size, metrics)?,
        }))
    }
}

struct Reader {
    inner: Box<dyn AsyncFileReader + Send>,
    renaming: Option<Arc<dyn Renaming>>,
    file: DataFile,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.inner.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.inner.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move {
            let written = self.inner.get_metadata(options).await?;
            let footer = with_corrected_row_count(&written).map_or(written, Arc::new);
            let Some(renaming) = &self.renaming else {
                return Ok(footer);
            };
            renaming.rename(&footer, &self.file).map(Arc::new).map_err(|error| ParquetError::External(error.into()))
        }
        .boxed()
    }
}
