//! From data files to an index's entries, of any kind.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{cast, ident};
use datafusion::physical_plan::filter::batch_filter;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::find_kind;
use super::row_span::tokenize_rows;
use crate::batch::{BatchSize, Plan, map_batches, map_streams};
use crate::definition::BoundIndex;
use crate::predicate::{UsedFields, compile, guarded};
use crate::store::{Lineage, RowAddress};
use crate::table::{ChangedFiles, DataReader, LineageScan, ListedFile};

/// Makes the entries of some data files, in no order.
pub(crate) struct EntryScan<'a> {
    pub reader: &'a DataReader,
    pub index: &'a BoundIndex,
    pub files: Vec<ListedFile>,
    /// The lineage says which rows are erased.
    pub lineage: &'a Arc<Lineage>,
    pub partitions: usize,
    /// As for [`LineageScan::changed`].
    pub changed: Option<Arc<ChangedFiles>>,
}

impl EntryScan<'_> {
    /// Plans the scan. `on_rows` is called with the row count of each batch that is read.
    pub fn plan(self, props: &ExecutionProps, on_rows: impl Fn(usize) + Send + Sync + 'static) -> Result<Plan> {
        let Self { reader, index, files, lineage, partitions, changed } = self;
        let table = reader.table.columns().schema;
        let used = UsedFields::of(index.stored().map(|(expr, _)| expr).chain(&index.predicate), &table);
        let columns = table.fields().iter().positions(|field| used.field(field.name()).is_some()).collect();
        let reader = reader.only(&used).unwrap_or_else(|| reader.clone());
        let tokenizer = find_kind(index.definition.kind())?.tokenizer();
        let lanes = partitions.div_ceil(files.len().max(1)).max(1);
        let scan =
            LineageScan { reader, files, columns, partitions, splits_files: tokenizer.is_none(), changed }.plan()?;
        let scanned = scan.schema();
        let has_erased_rows = lineage.files.iter().any(|file| file.erased_rows.is_some());
        let lineage = lineage.clone();
        let rows = map_batches(scan, scanned, move |batch| {
            on_rows(batch.num_rows());
            if !has_erased_rows {
                return Ok(batch);
            }
            let is_kept = RowAddress::all_in(&batch, batch.num_columns() - 2).map(|row| !lineage.is_erased(row));
            Ok(filter_record_batch(&batch, &is_kept.collect_vec().into())?)
        })?;
        rows_to_entries(rows, index, lanes, props)
    }
}

/// Turns the output of a [`LineageScan`] into entries. `lanes` is how many cores each partition may use.
pub(crate) fn rows_to_entries(rows: Plan, index: &BoundIndex, lanes: usize, props: &ExecutionProps) -> Result<Plan> {
    let scanned = rows.schema();
    // A footer does not show how wide the values of a dictionary are, and a key may copy them.
    let rows = map_streams(rows, scanned.clone(), |rows, context| BatchSize::of(context).split_each(rows))?;

    let predicate = index.predicate.as_ref().map(|predicate| guarded(compile(predicate, &scanned, props)?));
    let predicate = predicate.transpose()?;
    let mut outputs = index.stored().map(|(expr, field)| cast(expr.clone(), field.data_type().clone())).collect_vec();
    outputs.splice(
        index.file_id_position()..index.file_id_position(),
        [LineageScan::FILE_ID, LineageScan::ROW_NUMBER].map(ident),
    );
    let outputs: Vec<_> = outputs.iter().map(|expr| compile(expr, &scanned, props)).try_collect()?;
    let schema = index.row_schema.clone();
    let rows = map_batches(rows, schema.clone(), move |mut batch| {
        if let Some(predicate) = &predicate {
            batch = batch_filter(&batch, predicate)?;
        }
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let columns = outputs.iter().map(|expr| expr.evaluate(&batch)?.into_array(batch.num_rows()));
        Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
    })?;
    let Some(tokenizer) = find_kind(index.definition.kind())?.tokenizer() else {
        return Ok(rows);
    };
    let schema = index.entry_schema.clone();
    map_streams(rows, schema.clone(), move |rows, context| {
        tokenize_rows(rows, tokenizer, schema.clone(), lanes, context)
    })
}

/// Keeps the entries that belong to one of `files`.
pub(crate) fn of_files(entries: &RecordBatch, index: &BoundIndex, files: &RoaringBitmap) -> Result<RecordBatch> {
    let ids = entries.column(index.file_id_position()).as_primitive::<UInt32Type>();
    Ok(filter_record_batch(entries, &BooleanArray::from_unary(ids, |id| files.contains(id)))?)
}
