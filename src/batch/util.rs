//! Small operations on batches and streams of them.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A batch that has `rows` rows even if it has no column.
pub(crate) fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

pub(crate) fn flatten(lists: impl Stream<Item = Result<Vec<RecordBatch>>> + Send + 'static) -> Batches {
    lists.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
}

/// Runs `work` on `rows`, and on failure retries each half, recursively. Rows from many files can have more distinct
/// values than a narrow dictionary has keys, at any depth of a type.
pub(crate) fn retry_in_halves<T>(rows: Range<usize>, work: &impl Fn(Range<usize>) -> Result<T>) -> Result<Vec<T>> {
    match work(rows.clone()) {
        Err(_) if rows.len() > 1 => {
            let middle = rows.start.midpoint(rows.end);
            let mut parts = retry_in_halves(rows.start..middle, work)?;
            parts.extend(retry_in_halves(middle..rows.end, work)?);
            Ok(parts)
        }
        outcome => Ok(vec![outcome?]),
    }
}

/// Applies `map` to `batch` or, if that fails, to [parts of it](retry_in_halves).
pub(crate) fn map_in_parts(
    batch: &RecordBatch,
    map: impl Fn(&RecordBatch) -> Result<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    // A part is a copy, since a cast of a slice of lists converts the items of all its neighbours too.
    let of_part = |part: Range<usize>| {
        map(&take_record_batch(batch, &UInt32Array::from_iter_values(part.start as u32..part.end as u32))?)
    };
    map(batch).map(|whole| vec![whole]).or_else(|_| retry_in_halves(0..batch.num_rows(), &of_part))
}
