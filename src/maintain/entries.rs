//! Plans that produce an index's entries, from the data files or from its segments.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{cast, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::batch_filter;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::batch::{BatchSize, Batches, allowance, map_batches, map_streams, streams};
use crate::definition::BoundIndex;
use crate::fetch::{ChangedFiles, LineageScan};
use crate::key::KeyRange;
use crate::lineage::FileId;
use crate::predicate::{UsedFields, compile, guarded};
use crate::segment::{BLOCKS_PER_READ, Segment, SegmentReader};
use crate::source::DataReader;

type Plan = Arc<dyn ExecutionPlan>;

/// Makes the entries of some data files, in no order.
pub(crate) struct EntryScan<'a> {
    pub reader: &'a DataReader,
    pub index: &'a BoundIndex,
    /// Each file's position in the listing, and its id.
    pub files: Vec<(usize, FileId)>,
    pub partitions: usize,
    /// As for [`LineageScan::changed`].
    pub changed: Option<Arc<ChangedFiles>>,
}

impl EntryScan<'_> {
    /// `on_rows` hears of each batch that is read.
    pub fn plan(self, props: &ExecutionProps, on_rows: impl Fn(usize) + Send + Sync + 'static) -> Result<Plan> {
        let Self { reader, index, files, partitions, changed } = self;
        let table = reader.table.columns().schema;
        let used = UsedFields::of(index.stored().map(|(expr, _)| expr).chain(&index.predicate), &table);
        let columns = table.fields().iter().positions(|field| used.field(field.name()).is_some()).collect();
        let reader = reader.only(&used).unwrap_or_else(|| reader.clone());
        let scan = LineageScan { reader, files, columns, partitions, changed }.plan()?;
        let scanned = scan.schema();
        // A footer does not show how wide the values of a dictionary are, and a key may copy them.
        let rows = map_streams(scan, scanned.clone(), |rows, context| BatchSize::of(context).split_each(rows))?;

        let predicate = index.predicate.as_ref().map(|predicate| guarded(compile(predicate, &scanned, props)?));
        let predicate = predicate.transpose()?;
        let mut outputs =
            index.stored().map(|(expr, field)| cast(expr.clone(), field.data_type().clone())).collect_vec();
        outputs.splice(
            index.file_id_position()..index.file_id_position(),
            [LineageScan::FILE_ID, LineageScan::ROW_NUMBER].map(ident),
        );
        let outputs: Vec<_> = outputs.iter().map(|expr| compile(expr, &scanned, props)).try_collect()?;
        let schema = index.entry_schema.clone();
        map_batches(rows, schema.clone(), move |mut batch| {
            on_rows(batch.num_rows());
            if let Some(predicate) = &predicate {
                batch = batch_filter(&batch, predicate)?;
            }
            if batch.num_rows() == 0 {
                return Ok(RecordBatch::new_empty(schema.clone()));
            }
            let columns = outputs.iter().map(|expr| expr.evaluate(&batch)?.into_array(batch.num_rows()));
            Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
        })
    }
}

/// The entries of `segments` that belong to one of `files`.
pub(super) fn read_entries(
    reader: &SegmentReader,
    segments: &[Segment],
    files: RoaringBitmap,
    partitions: usize,
    on_entries: impl Fn(usize) + Send + Sync + 'static,
) -> Result<Plan> {
    let (bound, reader, segments) = (reader.index.clone(), reader.clone(), segments.to_vec());
    let all = streams(bound.entry_schema.clone(), partitions, move |partition, context| {
        let own = segments.iter().skip(partition).step_by(partitions);
        let bytes = allowance(&context) / partitions;
        let reads = own.map(|segment| read_whole(reader.clone(), segment.clone(), bytes)).collect_vec();
        Ok(BatchSize::of(&context).split_each(stream::iter(reads).then(|read| read).try_flatten().boxed()))
    })?;
    map_batches(all, bound.entry_schema.clone(), move |entries| {
        on_entries(entries.num_rows());
        of_files(&entries, &bound, &files)
    })
}

/// Decodes about `bytes` at a time.
async fn read_whole(reader: SegmentReader, segment: Segment, bytes: usize) -> Result<Batches> {
    let directory = reader.directory(&segment).await?;
    let blocks = directory.search(&[KeyRange::all()]);
    let mut rest = blocks.as_slice();
    let mut runs = Vec::new();
    while let Some(run) = rest.split_off(..directory.count_within(rest.iter().take(BLOCKS_PER_READ), bytes)) {
        runs.push(run.to_vec());
    }
    let read = move |run: Vec<_>| {
        let (reader, segment, directory) = (reader.clone(), segment.clone(), directory.clone());
        async move { reader.entries(&segment, &directory, &run, &[KeyRange::all()]).await }
    };
    Ok(stream::iter(runs).then(read).boxed())
}

/// The entries that belong to one of `files`.
pub(crate) fn of_files(entries: &RecordBatch, index: &BoundIndex, files: &RoaringBitmap) -> Result<RecordBatch> {
    let ids = entries.column(index.file_id_position()).as_primitive::<UInt32Type>();
    Ok(filter_record_batch(entries, &BooleanArray::from_unary(ids, |id| files.contains(id)))?)
}
