//! Plans that produce an index's entries, from the data files or from its segments.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{cast, ident};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::definition::BoundIndex;
use crate::key::KeyRange;
use crate::lineage::FileId;
use crate::predicate::compile;
use crate::segment::{Segment, SegmentReader};
use crate::source::DataReader;

type Plan = Arc<dyn ExecutionPlan>;

/// The entries of the files with the given listing positions and ids, in no order. `on_rows` hears
/// of each batch that is read.
pub(crate) fn scan_entries(
    reader: &DataReader,
    index: &BoundIndex,
    files: Vec<(usize, FileId)>,
    partitions: usize,
    props: &ExecutionProps,
    on_rows: impl Fn(usize) + Send + Sync + 'static,
) -> Result<Plan> {
    let table = reader.table.columns().schema;
    let exprs = index.stored().map(|(expr, _)| expr).chain(&index.predicate);
    let columns: Vec<usize> =
        exprs.flat_map(|expr| expr.column_refs()).map(|column| table.index_of(&column.name)).try_collect()?;
    let scan = reader.scan(files, &columns.into_iter().sorted().dedup().collect_vec(), partitions)?;
    let scanned = scan.schema();
    let mut plan = map_batches(scan, scanned.clone(), move |batch| {
        on_rows(batch.num_rows());
        Ok(batch)
    })?;
    if let Some(predicate) = &index.predicate {
        plan = Arc::new(FilterExec::try_new(compile(predicate, &scanned, props)?, plan)?);
    }

    let mut outputs = index.stored().map(|(expr, field)| cast(expr.clone(), field.data_type().clone())).collect_vec();
    outputs.splice(
        index.file_id_position()..index.file_id_position(),
        [DataReader::FILE_ID, DataReader::ROW_NUMBER].map(ident),
    );
    let outputs: Vec<_> = outputs.iter().map(|expr| compile(expr, &scanned, props)).try_collect()?;
    let schema = index.entry_schema.clone();
    map_batches(plan, schema.clone(), move |batch| {
        let columns = outputs.iter().map(|expr| expr.evaluate(&batch)?.into_array(batch.num_rows()));
        Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
    })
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
    let all = streams(bound.entry_schema.clone(), partitions, move |partition, _| {
        let own = segments.iter().skip(partition).step_by(partitions);
        let reads = own.map(|segment| read_whole(reader.clone(), segment.clone())).collect_vec();
        Ok(stream::iter(reads).then(|read| read).try_flatten().boxed())
    })?;
    map_batches(all, bound.entry_schema.clone(), move |entries| {
        on_entries(entries.num_rows());
        of_files(&entries, &bound, &files)
    })
}

async fn read_whole(reader: SegmentReader, segment: Segment) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    const BLOCKS_AT_ONCE: usize = 32;
    let directory = reader.directory(&segment).await?;
    let runs = directory.search(&[KeyRange::all()]).chunks(BLOCKS_AT_ONCE).map(<[_]>::to_vec).collect_vec();
    let shared = Arc::new((reader, segment, directory));
    let read = move |run: Vec<_>| {
        let shared = shared.clone();
        async move {
            let (reader, segment, directory) = shared.as_ref();
            reader.entries(segment, directory, &run, &[KeyRange::all()]).await
        }
    };
    Ok(stream::iter(runs).then(read).boxed())
}

/// The entries that belong to one of `files`.
pub(crate) fn of_files(entries: &RecordBatch, index: &BoundIndex, files: &RoaringBitmap) -> Result<RecordBatch> {
    let ids = entries.column(index.file_id_position()).as_primitive::<UInt32Type>();
    Ok(filter_record_batch(entries, &BooleanArray::from_unary(ids, |id| files.contains(id)))?)
}

/// A plan that passes each batch of `input` through `map`.
pub(crate) fn map_batches(
    input: Plan,
    schema: SchemaRef,
    map: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Result<Plan> {
    let map = Arc::new(map);
    streams(schema, input.output_partitioning().partition_count(), move |partition, context| {
        let map = map.clone();
        Ok(input.execute(partition, context)?.map(move |batch| map(batch?)).boxed())
    })
}

type Open = dyn Fn(usize, Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> + Send + Sync;

pub(super) fn streams(
    schema: SchemaRef,
    partitions: usize,
    open: impl Fn(usize, Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> + Send + Sync + 'static,
) -> Result<Plan> {
    let open: Arc<Open> = Arc::new(open);
    let partition = |number| {
        let (schema, open) = (schema.clone(), open.clone());
        Arc::new(Partition { schema, number, open }) as _
    };
    Ok(Arc::new(StreamingTableExec::try_new(
        schema.clone(),
        (0..partitions).map(partition).collect(),
        None,
        [],
        false,
        None,
    )?))
}

struct Partition {
    schema: SchemaRef,
    number: usize,
    open: Arc<Open>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Partition({})", self.number)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([(self.open)(self.number, context)]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
