//! Sorting a fetch batch's entries by file and row, and dividing them by row group.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::row_fetcher::RowFetcher;
use super::spawn::CONCURRENT_REQUESTS;
use crate::error::bail;
use crate::store::RowAddress;
use crate::table::{FileId, OpenFile};

/// A wanted row, and the entry that refers to it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowRef {
    pub file: FileId,
    pub row: u64,
    /// The entry's position in the fetch batch.
    pub entry: u32,
}

impl RowRef {
    pub fn sorted(entries: &RecordBatch) -> Vec<Self> {
        let row_refs = RowAddress::all_in(entries, 0).zip(0..);
        row_refs.map(|(RowAddress { file, row }, entry)| Self { file, row, entry }).sorted_unstable().collect()
    }
}

/// The wanted rows of one row group.
pub(super) struct RowGroupRows {
    pub file: Arc<OpenFile>,
    pub row_group: usize,
    pub first_row: u64,
    /// Positions in the sorted row references.
    pub row_refs: Range<usize>,
}

impl RowGroupRows {
    /// Opens the files of the sorted `row_refs`, and divides those by row group. Row groups that the fetcher's bounds
    /// rule out are skipped.
    pub async fn split_all(row_refs: &[RowRef], fetcher: &RowFetcher) -> Result<Vec<Self>> {
        let mut by_file = Vec::new();
        let mut start = 0;
        for in_file in row_refs.chunk_by(|a, b| a.file == b.file) {
            by_file.push(Self::split_file(in_file, start, fetcher));
            start += in_file.len();
        }
        stream::iter(by_file).buffered(CONCURRENT_REQUESTS).try_concat().await
    }

    /// Divides the `row_refs` of one file, which begin at `offset` in the whole fetch batch.
    async fn split_file(row_refs: &[RowRef], offset: usize, fetcher: &RowFetcher) -> Result<Vec<Self>> {
        let id = row_refs[0].file;
        let Some(position) = fetcher.snapshot.position(id) else {
            return internal_err!("an entry names file {id}, which is not listed");
        };
        if !row_refs.is_sorted_by(|a, b| a.row < b.row) {
            bail!(Damaged, "an index has two entries for one row: run REFRESH INDEX … FULL");
        }
        let file = Arc::new(fetcher.snapshot.open_file(position, &fetcher.data, &fetcher.fetched).await?);
        let starts = &file.footer.row_group_starts;
        let mut row_groups = Vec::new();
        let mut start = 0;
        while let Some(RowRef { row, .. }) = row_refs.get(start) {
            let next_group = starts.partition_point(|first| first <= row);
            let Some(end_row) = starts.get(next_group) else {
                bail!(
                    Damaged,
                    "the data file {} has no row {row}, though it was indexed with one: run REFRESH INDEX … FULL",
                    file.data_file().meta.location
                );
            };
            let end = row_refs.partition_point(|row_ref| row_ref.row < *end_row);
            let row_group = next_group - 1;
            row_groups.push(Self {
                file: file.clone(),
                row_group,
                first_row: starts[row_group],
                row_refs: offset + start..offset + end,
            });
            start = end;
        }
        for bound in fetcher.bounds.iter().filter(|bound| !bound.may_hold_nan) {
            let position = fetcher.fetched.iter().position(|column| *column == bound.column);
            let numbers = row_groups.iter().map(|group| group.row_group);
            if let Some(limits) = position.and_then(|position| file.columns.limits(position, numbers)) {
                let mut limits = limits.into_iter();
                row_groups.retain(|_| !bound.rules_out(limits.next().flatten().as_ref()));
            }
        }
        Ok(row_groups)
    }
}
