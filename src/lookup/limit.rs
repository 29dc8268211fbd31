//! Applying a limit to a stream of entries, with or without ties.

use std::ops::Range;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::search::Stop;
use crate::batch::Batches;
use crate::key::{Value, partition_point};

/// When to stop taking entries.
#[derive(Clone)]
pub(super) struct Limit {
    pub count: usize,
    pub stop: Stop,
    /// The keys by which the entries are ordered.
    pub keys: Range<usize>,
    /// An entry in which this key is NULL is returned, but not counted.
    pub uncounted_if_null: Option<usize>,
}

/// Returns the entries that must follow the last one taken, given that entry's sort keys.
pub(super) type TrailingEntries = Box<dyn FnOnce(&[Value<'static>]) -> Batches + Send>;

/// Takes `entries` up to `limit`. If the limit is reached and it includes ties, `trailing` follows.
pub(super) fn take_until(entries: Batches, limit: Limit, trailing: Option<TrailingEntries>) -> Batches {
    let take = Take { entries: Some(entries), left: limit.count, limit, last: None, trailing };
    stream::try_unfold(take, Take::next).try_flatten().boxed()
}

struct Take {
    /// `None` once no more entries are wanted.
    entries: Option<Batches>,
    limit: Limit,
    left: usize,
    /// The sort keys of the last counted entry, whose ties are taken too.
    last: Option<Vec<Value<'static>>>,
    trailing: Option<TrailingEntries>,
}

impl Take {
    async fn next(mut self) -> Result<Option<(Batches, Self)>> {
        let wants_more = self.left > 0 || self.last.is_some();
        let Some(entries) = self.entries.as_mut().filter(|_| wants_more) else {
            return Ok(self.finish());
        };
        let Some(batch) = entries.try_next().await? else {
            self.entries = None;
            return Ok(self.finish());
        };
        let rows = self.count_wanted_rows(&batch);
        if rows < batch.num_rows() {
            self.entries = None;
        }
        Ok(Some((stream::iter([Ok(batch.slice(0, rows))]).boxed(), self)))
    }

    fn finish(mut self) -> Option<(Batches, Self)> {
        let last = self.last.take().filter(|_| self.left == 0)?;
        Some((self.trailing.take()?(&last), self))
    }

    fn count_wanted_rows(&mut self, batch: &RecordBatch) -> usize {
        let Limit { stop, uncounted_if_null, .. } = self.limit;
        let rows = batch.num_rows();
        let uncounted = uncounted_if_null.map(|key| batch.column(key)).filter(|keys| keys.null_count() > 0);
        let mut row = self.end_of_ties(batch, 0);
        while self.left > 0 && row < rows {
            let step = if stop == Stop::AfterKeys || uncounted.is_some() { 1 } else { self.left.min(rows - row) };
            if uncounted.is_none_or(|keys| keys.is_valid(row)) {
                self.left -= step;
            }
            row += step;
            if stop == Stop::AfterKeys || (stop == Stop::AfterTies && self.left == 0) {
                self.last = Some(self.keys_at(batch, row - 1).map(Value::into_owned).collect());
                row = self.end_of_ties(batch, row);
            }
        }
        row
    }

    fn end_of_ties(&self, batch: &RecordBatch, from: usize) -> usize {
        let ties = |last: &[Value], row| self.keys_at(batch, row).zip(last).all(|(key, last)| key == *last);
        self.last.as_ref().map_or(from, |last| partition_point(from, batch.num_rows(), |row| ties(last, row)))
    }

    fn keys_at<'a>(&self, batch: &'a RecordBatch, row: usize) -> impl Iterator<Item = Value<'a>> + use<'a> {
        batch.columns()[self.limit.keys.clone()].iter().map(move |keys| Value::at(keys, row))
    }
}
