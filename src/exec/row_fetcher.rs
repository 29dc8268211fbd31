//! Turning a buffer of entries into their rows, with each row group read once and all in parallel.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::{cast, concat_batches, take};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef, UInt32Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::entry_stream::{Batches, flatten};
use super::run;
use crate::error::failure;
use crate::fetch::{OpenFile, RowGroupRead};
use crate::lineage::FileId;
use crate::log::Snapshot;
use crate::source::DataReader;

/// How many footers, or row groups on a remote store, are in flight at once.
const CONCURRENT_REQUESTS: usize = 32;
/// The most rows that are fetched with one task for each core, and not one for each row group.
const LIGHT_ROWS: usize = 256;

/// Entries are `(file_id, row_number, carried columns…)`.
#[derive(Debug)]
pub(crate) struct RowFetcher {
    pub snapshot: Arc<Snapshot>,
    pub data: Arc<DataReader>,
    /// Positions in the table's schema.
    pub fetched: Vec<usize>,
    /// For each column of `schema`, its position among the carried columns and then the fetched ones.
    pub outputs: Vec<usize>,
    pub schema: SchemaRef,
}

#[derive(Clone)]
pub(super) struct FetchContext {
    pub cores: usize,
    pub batch_size: usize,
    pub row_groups_read: Count,
    pub bytes_read: Count,
    pub chunks_sought: Count,
}

/// An entry's file and row, and its position in the buffer.
type Place = (FileId, u64, u32);

/// The wanted rows of one row group.
struct Piece {
    file: Arc<OpenFile>,
    row_group: usize,
    first_row: u64,
    /// Positions in the sorted places.
    places: Range<usize>,
}

impl RowFetcher {
    pub(super) async fn rows_of(self: Arc<Self>, entries: Vec<RecordBatch>, context: FetchContext) -> Result<Batches> {
        let Some(first) = entries.first() else {
            return Ok(stream::empty().boxed());
        };
        let entries = concat_batches(&first.schema(), &entries)?;
        let (files, rows) =
            (entries.column(0).as_primitive::<UInt32Type>(), entries.column(1).as_primitive::<Int64Type>());
        let mut places: Vec<Place> = itertools::izip!(files.values(), rows.values(), 0..)
            .map(|(file, row, at)| (*file, *row as u64, at))
            .collect();
        places.sort_unstable();

        let (mut by_file, mut start) = (Vec::new(), 0);
        for own in places.chunk_by(|a, b| a.0 == b.0) {
            by_file.push(self.pieces(own, start));
            start += own.len();
        }
        let pieces: Vec<Piece> = stream::iter(by_file).buffered(CONCURRENT_REQUESTS).try_concat().await?;

        let is_local = self.snapshot.listing.is_local;
        // Reading a few values through seek maps takes little longer than starting a task does.
        let is_light =
            is_local && places.len() <= LIGHT_ROWS && pieces.iter().all(|piece| piece.file.seeks_within_pages());
        let per_task = if is_light { pieces.len().div_ceil(context.cores.max(1)).max(1) } else { 1 };
        // With fewer row groups than cores, the columns of each are dealt out too.
        let shares = if is_light { 1 } else { context.cores / pieces.len().max(1) };
        let (in_parallel, in_flight) =
            (pieces.len() > per_task, if is_local { context.cores + 1 } else { CONCURRENT_REQUESTS });
        let shared = Arc::new((places, entries));
        let read = move |pieces: Vec<Piece>| {
            let (this, shared, context) = (self.clone(), shared.clone(), context.clone());
            run(in_parallel, async move {
                let mut batches = Vec::new();
                for piece in pieces {
                    batches.extend(this.read(piece, &shared.0, &shared.1, shares, &context).await?);
                }
                Ok(batches)
            })
        };
        Ok(flatten(stream::iter(pieces).chunks(per_task).map(read).buffered(in_flight)))
    }

    /// Splits the places of one file, which begin at `offset` among all, by row group.
    async fn pieces(&self, places: &[Place], offset: usize) -> Result<Vec<Piece>> {
        let id = places[0].0;
        let position = self
            .snapshot
            .position(id)
            .ok_or_else(|| internal_datafusion_err!("an entry names file {id}, which is not listed"))?;
        let (file, footer) = self.snapshot.open_file(position, &self.data, &self.fetched).await?;
        let file = Arc::new(file);
        let (mut pieces, mut start) = (Vec::new(), 0);
        while let Some((_, row, _)) = places.get(start) {
            let next_group = footer.row_group_starts.partition_point(|first| first <= row);
            let Some(end_row) = footer.row_group_starts.get(next_group) else {
                return Err(failure!(
                    Damaged,
                    "the data file {} has no row {row}, though it was indexed with one: run REFRESH INDEX … FULL",
                    file.data_file().meta.location
                ));
            };
            let end = places.partition_point(|(_, row, _)| row < end_row);
            pieces.push(Piece {
                file: file.clone(),
                row_group: next_group - 1,
                first_row: footer.row_group_starts[next_group - 1],
                places: offset + start..offset + end,
            });
            start = end;
        }
        Ok(pieces)
    }

    async fn read(
        &self,
        piece: Piece,
        places: &[Place],
        entries: &RecordBatch,
        shares: usize,
        context: &FetchContext,
    ) -> Result<Vec<RecordBatch>> {
        let places = &places[piece.places.clone()];
        let rows: Arc<[usize]> = places.iter().map(|(_, row, _)| (row - piece.first_row) as usize).collect();
        if !rows.is_sorted_by(|a, b| a < b) {
            return Err(failure!(Damaged, "an index has two entries for one row: run REFRESH INDEX … FULL"));
        }
        context.row_groups_read.add(1);
        let sets = piece.file.columns.deal(piece.row_group, shares);
        let (piece, mut reads) = (Arc::new(piece), Vec::new());
        for positions in sets.clone() {
            let (piece, rows, context) = (piece.clone(), rows.clone(), context.clone());
            let read = async move {
                let read = RowGroupRead {
                    file: &piece.file,
                    row_group: piece.row_group,
                    rows: &rows,
                    bytes_read: &context.bytes_read,
                    chunks_sought: &context.chunks_sought,
                };
                read.columns(&positions).await.map_err(|error| piece.file.data_file().blame(error))
            };
            reads.push(run(sets.len() > 1, read));
        }
        let fetched = sets.into_iter().flatten().zip(try_join_all(reads).await?.into_iter().flatten());
        let fetched = fetched.sorted_by_key(|(position, _)| *position).map(|(_, column)| Ok(column));

        let order = UInt32Array::from_iter_values(places.iter().map(|(_, _, at)| *at));
        let carried = entries.columns()[2..].iter().map(|column| take(column, &order, None));
        let available: Vec<ArrayRef> = carried.chain(fetched).try_collect()?;
        let columns = self
            .outputs
            .iter()
            .zip(self.schema.fields())
            .map(|(&at, field)| cast(&available[at], field.data_type()))
            .try_collect()?;
        let all = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows.len())),
        )?;
        Ok((0..rows.len())
            .step_by(context.batch_size)
            .map(|start| all.slice(start, context.batch_size.min(rows.len() - start)))
            .collect())
    }
}
