//! Reading entries from segments. Nothing is used before its checksum is verified.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, concat_batches, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::directory::{BlockRead, Directory};
use super::{Extent, Segment};
use crate::cache::Cache;
use crate::definition::BoundIndex;
use crate::error::failure;
use crate::key::{KeyRange, Value, partition_point};
use crate::store::{FileKind, IndexFolder};

/// The most blocks to read and decode in one go.
pub(crate) const BLOCKS_PER_READ: usize = 32;

/// Reads an index's segments. Every failure is `Damaged`, whatever its cause, so that callers fall back on the data
/// files.
#[derive(Debug, Clone)]
pub(crate) struct SegmentReader {
    pub index: Arc<BoundIndex>,
    pub folder: IndexFolder,
    pub cache: Cache,
}

impl SegmentReader {
    pub(super) fn path(&self, segment: &Segment) -> Path {
        self.folder.file(FileKind::Segment, &segment.name)
    }

    pub async fn directory(&self, segment: &Segment) -> Result<Arc<Directory>> {
        let load = || async {
            let bytes = self.fetch(segment, &[segment.directory]).await?.remove(0);
            Directory::decode(bytes, self.index.key_types.len())
                .map_err(|error| self.folder.malformed(&self.path(segment), error))
        };
        match self.cache.get(segment.cache_name(0)) {
            Some(directory) => Ok(directory),
            None => Ok(self.cache.insert(segment.cache_name(0), Box::pin(load()).await?)),
        }
    }

    /// Reads the entries in `ranges` from the given blocks, which ascend. Adjacent blocks take one request.
    pub async fn entries(
        &self,
        segment: &Segment,
        directory: &Directory,
        reads: &[BlockRead],
        ranges: &[KeyRange],
    ) -> Result<RecordBatch> {
        let extents = reads.iter().map(|read| directory.blocks[read.block].extent).collect_vec();
        let decode = |(read, bytes): (&BlockRead, Bytes)| {
            let entries = directory.decoder.decode(&directory.blocks[read.block], &bytes)?;
            let schema = &self.index.entry_schema;
            if entries.num_columns() != schema.fields().len() {
                return Err(failure!(Damaged, "its columns are not this index's"));
            }
            cast_to_schema(select(entries.columns(), &ranges[read.ranges.clone()])?, schema)
        };
        let batches: Result<Vec<_>> = reads.iter().zip(self.fetch(segment, &extents).await?).map(decode).collect();
        let batches = batches.map_err(|error| self.folder.malformed(&self.path(segment), error))?;
        segment.translate_ids(concat_batches(&self.index.entry_schema, &batches)?, Some(self.index.file_id_position()))
    }

    /// Checks the checksum of the whole file, bypassing the cache.
    pub async fn verify(&self, segment: &Segment) -> Result<()> {
        let path = self.path(segment);
        let mut hasher = crc32fast::Hasher::new();
        let mut length = 0;
        let read = async {
            let mut chunks = self.folder.store.get(&path).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                hasher.update(&chunk);
                length += chunk.len() as u64;
            }
            Ok(())
        };
        read.await.map_err(|error| self.unreadable(&path, error))?;
        match hasher.finalize() == segment.whole.checksum && length == segment.whole.length {
            true => Ok(()),
            false => Err(self.folder.damaged(&path, "its checksum does not match")),
        }
    }

    pub(super) async fn fetch(&self, segment: &Segment, extents: &[Extent]) -> Result<Vec<Bytes>> {
        if let Some(memory) = &segment.memory {
            return Ok(extents
                .iter()
                .map(|extent| memory.bytes.slice(extent.offset as usize..extent.end() as usize))
                .collect());
        }
        let path = self.path(segment);
        if extents.iter().any(|extent| extent.end() > segment.whole.length) {
            return Err(self.folder.damaged(&path, "its directory points past its end"));
        }
        let runs = extents.chunk_by(|a, b| a.end() == b.offset).collect_vec();
        let spans: Vec<Range<u64>> = runs.iter().map(|run| run[0].offset..run[run.len() - 1].end()).collect();
        let fetched =
            self.folder.store.read_ranges(&path, &spans).await.map_err(|error| self.unreadable(&path, error))?;
        let mut parts = Vec::with_capacity(extents.len());
        for (run, mut bytes) in runs.into_iter().zip(fetched) {
            for extent in run {
                let part = bytes.split_to(bytes.len().min(extent.length as usize));
                if Extent::of(&part, extent.offset) != *extent {
                    let problem = format!("the checksum of the block at byte {} does not match", extent.offset);
                    return Err(self.folder.damaged(&path, problem));
                }
                parts.push(part);
            }
        }
        Ok(parts)
    }

    fn unreadable(&self, path: &Path, error: object_store::Error) -> datafusion::error::DataFusionError {
        match error {
            object_store::Error::NotFound { .. } => self.folder.missing(path, error),
            other => {
                failure!(Damaged, source: other, "the file {} cannot be read: {other}", self.folder.store.show(path))
            }
        }
    }
}

/// Selects the rows in `ranges` from the `columns` of sorted entries. The key columns come first.
pub(super) fn select(columns: &[ArrayRef], ranges: &[KeyRange]) -> Result<Vec<ArrayRef>> {
    let rows = columns[0].len();
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        let locate = |row| range.locate(|part| Value::at(&columns[part], row));
        let from = runs.last().map_or(0, |run| run.end);
        let start = partition_point(from, rows, |row| locate(row) == Ordering::Less);
        // Most runs are short, so gallop to the end of this one before bisecting.
        let is_inside = |row| locate(row) != Ordering::Greater;
        let mut width = 1;
        while start + width <= rows && is_inside(start + width - 1) {
            width *= 2;
        }
        runs.push(start..partition_point(start + width / 2, rows.min(start + width - 1), is_inside));
    }
    if let [run] = &runs[..] {
        return Ok(columns.iter().map(|column| column.slice(run.start, run.len())).collect());
    }
    let rows = UInt32Array::from_iter_values(runs.into_iter().flatten().map(|row| row as u32));
    Ok(take_arrays(columns, &rows, None)?)
}

/// Casts `columns` to `schema`. The table's encodings may have changed, and its numbers widened, since the block was written.
pub(super) fn cast_to_schema(mut columns: Vec<ArrayRef>, schema: &SchemaRef) -> Result<RecordBatch> {
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        if column.data_type() != field.data_type() {
            *column = cast(column, field.data_type())?;
        }
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
