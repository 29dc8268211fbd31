//! Reads every row of some data files, with its file id and row number.
//!
//! DataFusion's scan can number rows too, but it goes by the row groups' ordinals, which a writer
//! may repeat. It also sizes its batches in rows, and cannot go on past a file that has changed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use object_store::ObjectStore;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::chunks::ChunkReader;
use super::columns::FileColumns;
use crate::batch::{BatchSize, Batches, streams};
use crate::definition::BoundIndex;
use crate::error::ErrorKind;
use crate::table::{DataFile, DataReader, FileId, ListedFile, PinnedStore, read_footer};

/// The files that changed while they were read. Some of their rows may have been emitted.
pub(crate) type ChangedFiles = Mutex<RoaringBitmap>;

/// A scan that returns the table's `columns`, followed by [`Self::FILE_ID`] and [`Self::ROW_NUMBER`].
pub(crate) struct LineageScan {
    pub reader: DataReader,
    pub files: Vec<ListedFile>,
    pub columns: Vec<usize>,
    pub partitions: usize,
    /// Whether several partitions may share a large file.
    pub splits_files: bool,
    /// If set, a file that changes is recorded here, and does not fail the scan.
    pub changed: Option<Arc<ChangedFiles>>,
}

/// The part of a file that one partition reads.
struct FilePart {
    position: usize,
    id: FileId,
    /// A byte range, which selects the same fraction of the file's row groups.
    bytes: Range<u64>,
}

impl LineageScan {
    /// Column names that a table's own columns will not have.
    pub const FILE_ID: &str = "__datafusion_index_file_id";
    pub const ROW_NUMBER: &str = "__datafusion_index_row_number";

    pub fn schema(&self) -> Result<SchemaRef> {
        let [file_id, row_number] = BoundIndex::lineage_fields();
        let mut fields = self.reader.table.columns().schema.project(&self.columns)?.fields().to_vec();
        fields.extend([file_id.with_name(Self::FILE_ID), row_number.with_name(Self::ROW_NUMBER)].map(Arc::new));
        Ok(Arc::new(Schema::new(fields)))
    }

    /// Samples a row group of the first file, in evenly spaced runs of `run_rows`. `size` bounds the whole sample.
    pub async fn sample(self, row_group: usize, run_rows: usize, size: BatchSize) -> Result<Vec<RecordBatch>> {
        let Some(part) = self.file_parts(0).into_iter().next() else {
            return Ok(Vec::new());
        };
        let read = Arc::new(PartRead { schema: self.schema()?, scan: Arc::new(self), size, part });
        let Some(mut group) = read.row_groups().await?.into_iter().find(|group| group.number == row_group) else {
            return Ok(Vec::new());
        };
        let rows = (group.rows.end - group.rows.start) as usize;
        let wanted = size.rows_of_width(group.columns.row_width(row_group));
        if wanted < rows {
            let runs = wanted.div_ceil(run_rows);
            let starts = (0..runs).map(|run| run * (rows / runs));
            group.only = Some(starts.flat_map(|start| start..start + wanted / runs).collect());
        }
        let batches = async { read.clone().row_group(group).await?.try_collect().await };
        batches.await.map_err(|error| read.file().name_in_error(error))
    }

    pub fn plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema()?;
        let this = Arc::new(self);
        streams(schema.clone(), this.partitions, move |partition, context| {
            let (scan, schema, size) = (this.clone(), schema.clone(), BatchSize::of(&context));
            let read =
                move |part| Arc::new(PartRead { scan: scan.clone(), schema: schema.clone(), size, part }).batches();
            Ok(stream::iter(this.file_parts(partition)).flat_map(read).boxed())
        })
    }

    /// The file parts that `partition` reads. Each takes an equal range of bytes, so that one file can use every core.
    fn file_parts(&self, partition: usize) -> Vec<FilePart> {
        const MIN_SPLIT_BYTES: u64 = 8 << 20;
        let size_of = |position: usize| self.reader.listing.files[position].meta.size;
        let total: u64 = self.files.iter().map(|file| size_of(file.position)).sum();
        let each = total.div_ceil(self.partitions as u64);
        let assigned = each * partition as u64..each * (partition as u64 + 1);
        let mut parts = Vec::new();
        let mut start = 0;
        for &ListedFile { position, id } in &self.files {
            let size = size_of(position);
            let bytes = match size < MIN_SPLIT_BYTES || !self.splits_files {
                true => 0..if assigned.contains(&start) { size } else { 0 },
                false => assigned.start.saturating_sub(start)..assigned.end.saturating_sub(start).min(size),
            };
            parts.extend((!bytes.is_empty()).then_some(FilePart { position, id, bytes }));
            start += size;
        }
        parts
    }
}

struct PartRead {
    scan: Arc<LineageScan>,
    schema: SchemaRef,
    size: BatchSize,
    part: FilePart,
}

/// A row group to read.
struct RowGroup {
    columns: Arc<FileColumns>,
    number: usize,
    /// The row numbers within the file.
    rows: Range<i64>,
    /// The rows to read, counted from the row group's start. `None` for all.
    only: Option<Vec<usize>>,
}

impl PartRead {
    fn file(&self) -> &DataFile {
        &self.scan.reader.listing.files[self.part.position]
    }

    fn batches(self: Arc<Self>) -> Batches {
        let this = self.clone();
        let batches = async move {
            let groups = stream::iter(this.row_groups().await?);
            Result::<_>::Ok(groups.then(move |group| this.clone().row_group(group)).try_flatten())
        };
        let (changed, id) = (self.scan.changed.clone(), self.part.id);
        let should_continue = move |batch: &Result<RecordBatch>| {
            let has_changed = batch.as_ref().is_err_and(|error| ErrorKind::Retry.caused(error));
            let noted = changed.as_ref().filter(|_| has_changed).map(|changed| changed.lock().insert(id));
            future::ready(noted.is_none())
        };
        let batches = stream::once(batches).try_flatten().take_while(should_continue);
        batches.map_err(move |error| self.file().name_in_error(error)).boxed()
    }

    async fn row_groups(&self) -> Result<Vec<RowGroup>> {
        let reader = &self.scan.reader;
        let file = self.file();
        let metadata = Arc::new(read_footer(&reader.listing, file).await?.metadata);
        let columns = Arc::new(FileColumns::try_new(reader, file, &metadata, &self.scan.columns)?);
        let group_at = |offset: u64| {
            (u128::from(offset) * metadata.num_row_groups() as u128 / u128::from(file.meta.size)) as usize
        };
        let assigned = group_at(self.part.bytes.start)..group_at(self.part.bytes.end);
        let mut groups = Vec::new();
        let mut first_row = 0;
        for (number, group) in metadata.row_groups().iter().enumerate() {
            let rows = first_row..first_row + group.num_rows().max(0);
            first_row = rows.end;
            if assigned.contains(&number) && !rows.is_empty() {
                groups.push(RowGroup { columns: columns.clone(), number, rows, only: None });
            }
        }
        Ok(groups)
    }

    async fn row_group(self: Arc<Self>, group: RowGroup) -> Result<Batches> {
        let RowGroup { columns, number, rows, only } = group;
        let batch_rows = self.size.rows_of_width(columns.row_width(number));
        let store = &PinnedStore::new(self.scan.reader.listing.clone());
        let path = &self.file().meta.location;
        let fetch = |ranges: Vec<_>| async move { Ok(store.get_ranges(path, &ranges).await?) };
        let leaves = columns.all_leaves.clone();
        let mut reader = ChunkReader::open(&columns.file, number, leaves, only.as_deref(), batch_rows, fetch).await?;
        let total = only.as_ref().map_or((rows.end - rows.start) as usize, Vec::len);
        let batch = move |done: usize| {
            let count = batch_rows.min(total - done);
            let number_of = |read: usize| rows.start + only.as_ref().map_or(read, |only| only[read]) as i64;
            let mut values = columns.convert(0..self.scan.columns.len(), &[reader.next(count)?], count)?;
            values.push(Arc::new(UInt32Array::from_value(self.part.id, count)));
            values.push(Arc::new(Int64Array::from_iter_values((done..done + count).map(number_of))));
            let typed = values.iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
            Ok(RecordBatch::try_new(self.schema.clone(), typed.try_collect()?)?)
        };
        Ok(stream::iter((0..total).step_by(batch_rows)).map(batch).boxed())
    }
}
