//! The footers of data files.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::parquet::arrow::async_reader::MetadataFetch;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{
    FileMetaData, FooterTail, KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader,
};
use datafusion::parquet::file::page_index::offset_index::OffsetIndexMetaData;
use datafusion::parquet::schema::types::SchemaDescPtr;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;
use object_store::ObjectStoreExt;

use super::data_file::DataFile;
use super::listing::Listing;
use super::pinned::PinnedStore;
use crate::cache::{CacheKind, Cached};

/// Enough for most footers to take one request. On disk a second read costs less than that many bytes.
const FIRST_READ: u64 = 64 << 10;
const FIRST_LOCAL_READ: u64 = 4 << 10;

pub(crate) struct RawFooter {
    pub metadata: ParquetMetaData,
    /// The CRC-32 of the footer's bytes.
    pub checksum: u32,
    /// See [`Renaming::mapped_fields`](super::Renaming::mapped_fields).
    pub mapped_fields: Option<u64>,
}

/// Reads a file's footer, bypassing every cache.
pub(crate) async fn read_footer(listing: &Arc<Listing>, file: &DataFile) -> Result<RawFooter> {
    let store = PinnedStore::new(listing.clone());
    let last = |bytes: u64| store.get_range(&file.meta.location, file.meta.size.saturating_sub(bytes)..file.meta.size);
    let too_short = || ParquetError::EOF("the file is shorter than its footer".into());
    let read = async {
        let mut tail = last(if listing.is_local { FIRST_LOCAL_READ } else { FIRST_READ }).await?;
        let length = FooterTail::try_new(tail.last_chunk().ok_or_else(too_short)?)?.metadata_length() + FOOTER_SIZE;
        if length > tail.len() {
            tail = last(length as u64).await?;
        }
        let footer = &tail[tail.len().checked_sub(length).ok_or_else(too_short)?..tail.len() - FOOTER_SIZE];
        let mut metadata = ParquetMetaDataReader::decode_metadata(footer)?;
        metadata = with_corrected_row_count(&metadata).unwrap_or(metadata);
        let mut mapped_fields = None;
        if let Some(renaming) = &listing.renaming {
            mapped_fields = renaming.mapped_fields(&metadata)?;
            metadata = renaming.rename(&metadata, file)?;
        }
        Ok(RawFooter { metadata, checksum: crc32fast::hash(footer), mapped_fields })
    };
    read.await.map_err(|error| file.name_in_error(error))
}

/// Corrects a footer that counts fewer rows than its row groups hold, since the parquet crate caps its batches at that
/// count. `None` if no correction is needed.
pub(super) fn with_corrected_row_count(footer: &ParquetMetaData) -> Option<ParquetMetaData> {
    let file_metadata = footer.file_metadata();
    let rows = footer.row_groups().iter().map(|group| group.num_rows().max(0)).fold(0, i64::saturating_add);
    (file_metadata.num_rows() < rows).then(|| {
        with_file_metadata(footer, rows, file_metadata.key_value_metadata().cloned(), file_metadata.schema_descr_ptr())
    })
}

pub(super) fn with_file_metadata(
    footer: &ParquetMetaData,
    rows: i64,
    key_values: Option<Vec<KeyValue>>,
    schema: SchemaDescPtr,
) -> ParquetMetaData {
    let old = footer.file_metadata();
    let (writer, orders) = (old.created_by().map(String::from), old.column_orders().cloned());
    ParquetMetaDataBuilder::new(FileMetaData::new(old.version(), rows, writer, key_values, schema, orders))
        .set_row_groups(footer.row_groups().to_vec())
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned())
        .build()
}

/// A footer, with the offset index if the file has a trustworthy one.
#[derive(Debug)]
pub(crate) struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// The file's own columns.
    pub schema: Schema,
    /// The number of each row group's first row, and then the number of rows.
    pub row_group_starts: Vec<u64>,
    pub checksum: u32,
}

impl Cached for Footer {
    const CACHE_KIND: CacheKind = CacheKind::Footers;

    fn bytes(&self) -> usize {
        self.metadata.memory_size() + self.schema.fields().size()
    }
}

impl Footer {
    pub async fn load(listing: &Arc<Listing>, file: &DataFile) -> Result<Self> {
        let RawFooter { metadata, checksum, .. } = read_footer(listing, file).await?;
        let metadata = with_offset_index(&metadata, listing, file).await.unwrap_or(metadata);
        let mut row_group_starts = vec![0];
        for group in metadata.row_groups() {
            row_group_starts.push(row_group_starts[row_group_starts.len() - 1] + group.num_rows().max(0) as u64);
        }
        let file_metadata = metadata.file_metadata();
        Ok(Self {
            schema: parquet_to_arrow_schema(file_metadata.schema_descr(), file_metadata.key_value_metadata())
                .map_err(|error| file.name_in_error(error.into()))?,
            metadata: Arc::new(metadata),
            row_group_starts,
            checksum,
        })
    }

    pub fn rows(&self) -> u64 {
        self.row_group_starts[self.row_group_starts.len() - 1]
    }

    /// Whether row groups share an ordinal, as when a writer has pasted files together.
    pub fn repeats_ordinals(&self) -> bool {
        !self.metadata.row_groups().iter().filter_map(|group| group.ordinal()).all_unique()
    }
}

/// Adds the offset index to `metadata`, or gives `None` if it should not be used. A plain scan never reads it, so a
/// faulty one must not fail a fetch. For a small file it would cost a read and save none.
async fn with_offset_index(
    metadata: &ParquetMetaData,
    listing: &Arc<Listing>,
    file: &DataFile,
) -> Option<ParquetMetaData> {
    if !listing.trusts_page_index || file.meta.size < FIRST_READ {
        return None;
    }
    let mut reader = ParquetMetaDataReader::new_with_metadata(metadata.clone())
        .with_column_index_policy(PageIndexPolicy::Skip)
        .with_offset_index_policy(PageIndexPolicy::Optional);
    reader.load_page_index(Fetch { store: PinnedStore::new(listing.clone()), file }).await.ok()?;
    let metadata = reader.finish().ok()?;
    let mut groups = metadata.row_groups().iter().zip(metadata.offset_index()?);
    let fits = groups.all(|(group, columns)| columns.iter().all(|pages| could_cover(pages, group.num_rows())));
    fits.then_some(metadata)
}

fn could_cover(pages: &OffsetIndexMetaData, rows: i64) -> bool {
    let starts = || pages.page_locations().iter().map(|page| page.first_row_index);
    starts().next().unwrap_or(rows) == 0 && starts().chain([rows]).is_sorted()
}

struct Fetch<'a> {
    store: PinnedStore,
    file: &'a DataFile,
}

impl MetadataFetch for Fetch<'_> {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        let read = self.store.get_range(&self.file.meta.location, range);
        read.map_err(|error| ParquetError::External(error.into())).boxed()
    }
}
