//! Merging sorted runs into batches of a bounded number of bytes.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::batch::{BatchSize, Batches};
use crate::key::partition_point;

/// The columns to sort by.
#[derive(Debug, Clone)]
pub(super) struct SortKey(pub Arc<[usize]>);

impl SortKey {
    pub fn converter(&self, batch: &RecordBatch) -> Result<RowConverter> {
        let field = |&column: &usize| SortField::new(batch.column(column).data_type().clone());
        Ok(RowConverter::new(self.0.iter().map(field).collect())?)
    }

    pub fn of(&self, batch: &RecordBatch, converter: &RowConverter) -> Result<Rows> {
        Ok(converter.convert_columns(batch.project(&self.0)?.columns())?)
    }
}

/// Merges sorted runs, holding one batch of each at a time. No batch may be empty.
pub(super) fn merge(runs: Vec<Batches>, key: &SortKey, size: BatchSize) -> Batches {
    match <[_; 1]>::try_from(runs) {
        Ok([only]) => only,
        Err(unread) => {
            let merge = Merge { key: key.clone(), converter: None, cursors: Vec::new(), unread };
            size.split_each(stream::try_unfold(merge, Merge::next).boxed())
        }
    }
}

struct Merge {
    key: SortKey,
    converter: Option<RowConverter>,
    cursors: Vec<Cursor>,
    /// The runs whose next batch is needed.
    unread: Vec<Batches>,
}

struct Cursor {
    batch: RecordBatch,
    keys: Rows,
    /// The first row of `batch` that is not yet merged.
    position: usize,
    rest: Batches,
}

impl Merge {
    /// Returns every buffered row up to the least of the batches' last keys, since no later batch can sort before that.
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        self.read().await?;
        let Some(bound) = self.cursors.iter().map(|cursor| cursor.keys.row(cursor.keys.num_rows() - 1)).min() else {
            return Ok(None);
        };
        let end = |cursor: &Cursor| {
            partition_point(cursor.position, cursor.keys.num_rows(), |row| cursor.keys.row(row) <= bound)
        };
        let ends = self.cursors.iter().map(end).collect_vec();
        let mut rows = Vec::new();
        for (run, (cursor, &end)) in self.cursors.iter().zip(&ends).enumerate() {
            rows.extend((cursor.position..end).map(|row| (cursor.keys.row(row), (run, row))));
        }
        // The stable sort finds the runs, and merges them.
        rows.sort_by_key(|(key, _)| *key);
        let places = rows.into_iter().map(|(_, place)| place).collect_vec();
        let merged = interleave_record_batch(&self.cursors.iter().map(|cursor| &cursor.batch).collect_vec(), &places)?;

        self.cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.position = end);
        let spent = self.cursors.extract_if(.., |cursor| cursor.position == cursor.batch.num_rows());
        self.unread.extend(spent.map(|cursor| cursor.rest));
        Ok(Some((merged, self)))
    }

    async fn read(&mut self) -> Result<()> {
        while let Some(mut rest) = self.unread.pop() {
            if let Some(batch) = rest.try_next().await? {
                let converter = match &mut self.converter {
                    Some(converter) => converter,
                    none => none.insert(self.key.converter(&batch)?),
                };
                self.cursors.push(Cursor { keys: self.key.of(&batch, converter)?, batch, position: 0, rest });
            }
        }
        Ok(())
    }
}
