//! The block cache of point lookups. Only the wanted columns of a block are decoded and cached.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use itertools::Itertools;

use super::Segment;
use super::directory::{BlockRead, Directory};
use super::reader::{SegmentReader, cast_to_schema, select};
use crate::cache::{CacheKind, Cached, with_fragmentation};
use crate::key::KeyRange;

/// A projection of the entry columns, in their stored order. It includes every key column.
#[derive(Debug)]
pub(crate) struct EntryColumns {
    pub positions: Vec<usize>,
    pub schema: SchemaRef,
}

/// The columns of a block that lookups have decoded so far.
struct CachedBlock(Vec<Option<ArrayRef>>);

impl Cached for CachedBlock {
    const CACHE_KIND: CacheKind = CacheKind::IndexBlocks;

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
            + with_fragmentation(self.0.iter().flatten().map(Array::get_array_memory_size).sum())
    }
}

impl SegmentReader {
    /// Reads the `wanted` columns of one block's entries in `ranges`, through the cache.
    pub async fn cached_entries(
        &self,
        segment: &Segment,
        directory: &Directory,
        read: &BlockRead,
        ranges: &[KeyRange],
        wanted: &EntryColumns,
    ) -> Result<RecordBatch> {
        let has_all =
            |block: &CachedBlock| wanted.positions.iter().all(|&at| block.0.get(at).is_some_and(Option::is_some));
        let block = match self.cache.get_counting(segment.cache_name(read.block), has_all) {
            Some(block) if has_all(&block) => block,
            known => Box::pin(self.load(segment, directory, read.block, known, wanted)).await?,
        };
        let columns = wanted.positions.iter().filter_map(|&at| block.0[at].clone()).collect_vec();
        let entries = cast_to_schema(select(&columns, &ranges[read.ranges.clone()])?, &wanted.schema)?;
        segment.translate_ids(entries, wanted.positions.iter().position(|&at| at == self.index.file_id_position()))
    }

    async fn load(
        &self,
        segment: &Segment,
        directory: &Directory,
        position: usize,
        known: Option<Arc<CachedBlock>>,
        wanted: &EntryColumns,
    ) -> Result<Arc<CachedBlock>> {
        let count = self.index.entry_schema.fields().len();
        if directory.decoder.columns() != count {
            return Err(self.folder.damaged(&self.path(segment), "its columns are not this index's"));
        }
        let block = &directory.blocks[position];
        let bytes = self.fetch(segment, &[block.extent]).await?.remove(0);
        let mut columns = known.map_or_else(|| vec![None; count], |known| known.0.clone());
        for &at in &wanted.positions {
            if columns[at].is_none() {
                let column = directory.decoder.decode_column(at, block, &bytes);
                columns[at] = Some(column.map_err(|error| self.folder.malformed(&self.path(segment), error))?);
            }
        }
        Ok(self.cache.insert(segment.cache_name(position), CachedBlock(columns)))
    }

    /// Evicts the directory and blocks of `segment` from the cache.
    pub fn forget(&self, segment: &Segment) {
        let blocks =
            self.cache.remove::<Directory>(segment.cache_name(0)).map_or(0, |directory| directory.blocks.len());
        for block in 0..blocks {
            self.cache.remove::<CachedBlock>(segment.cache_name(block));
        }
    }
}
