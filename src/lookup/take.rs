//! Ending a stream of entries once it has given enough.

use std::ops::Range;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::search::Stop;
use crate::batch::Batches;
use crate::key::{Value, partition_point};

/// What is enough.
#[derive(Clone)]
pub(super) struct Quota {
    pub count: usize,
    pub stop: Stop,
    /// The keys by which the entries are ordered.
    pub keys: Range<usize>,
    /// An entry in which this key is NULL is given, but not counted.
    pub uncounted_if_null: Option<usize>,
}

/// Gives what must follow the last entry, from that entry's ordering keys.
pub(super) type Sequel = Box<dyn FnOnce(&[Value<'static>]) -> Batches + Send>;

/// The first of `entries`. If those meet the quota, and it takes ties, then the `sequel` too.
pub(super) fn take(entries: Batches, quota: Quota, sequel: Option<Sequel>) -> Batches {
    let take = Take { entries: Some(entries), left: quota.count, quota, last: None, sequel };
    stream::try_unfold(take, Take::next).try_flatten().boxed()
}

struct Take {
    /// `None` once nothing more is wanted of them.
    entries: Option<Batches>,
    quota: Quota,
    left: usize,
    /// The keys to tie with.
    last: Option<Vec<Value<'static>>>,
    sequel: Option<Sequel>,
}

impl Take {
    async fn next(mut self) -> Result<Option<(Batches, Self)>> {
        let wants_more = self.left > 0 || self.last.is_some();
        let Some(entries) = self.entries.as_mut().filter(|_| wants_more) else {
            return Ok(self.sequel());
        };
        let Some(batch) = entries.try_next().await? else {
            self.entries = None;
            return Ok(self.sequel());
        };
        let rows = self.rows_wanted_of(&batch);
        if rows < batch.num_rows() {
            self.entries = None;
        }
        Ok(Some((stream::iter([Ok(batch.slice(0, rows))]).boxed(), self)))
    }

    fn sequel(mut self) -> Option<(Batches, Self)> {
        let last = self.last.take().filter(|_| self.left == 0)?;
        Some((self.sequel.take()?(&last), self))
    }

    fn rows_wanted_of(&mut self, batch: &RecordBatch) -> usize {
        let Quota { stop, uncounted_if_null, .. } = self.quota;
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
        batch.columns()[self.quota.keys.clone()].iter().map(move |keys| Value::at(keys, row))
    }
}
