//! Sorting a pass's entries by file and row, and dividing them by row group.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::row_fetcher::RowFetcher;
use super::schedule::CONCURRENT_REQUESTS;
use crate::error::bail;
use crate::store::RowAddress;
use crate::table::{FileId, OpenFile};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub file: FileId,
    pub row: u64,
    /// The entry's position in the pass.
    pub entry: u32,
}

impl Place {
    pub fn sorted(entries: &RecordBatch) -> Vec<Self> {
        let places = RowAddress::all_in(entries, 0).zip(0..);
        places.map(|(RowAddress { file, row }, entry)| Self { file, row, entry }).sorted_unstable().collect()
    }
}

/// The wanted rows of one row group.
pub(super) struct Piece {
    pub file: Arc<OpenFile>,
    pub row_group: usize,
    pub first_row: u64,
    /// Positions in the sorted places.
    pub places: Range<usize>,
}

impl Piece {
    /// Opens the files of the sorted `places`. Row groups that the fetcher's bounds rule out get no piece.
    pub async fn all_of(places: &[Place], fetcher: &RowFetcher) -> Result<Vec<Self>> {
        let mut by_file = Vec::new();
        let mut start = 0;
        for own in places.chunk_by(|a, b| a.file == b.file) {
            by_file.push(Self::of_file(own, start, fetcher));
            start += own.len();
        }
        stream::iter(by_file).buffered(CONCURRENT_REQUESTS).try_concat().await
    }

    /// `places` are those of one file, and begin at `offset` among all.
    async fn of_file(places: &[Place], offset: usize, fetcher: &RowFetcher) -> Result<Vec<Self>> {
        let id = places[0].file;
        let Some(position) = fetcher.snapshot.position(id) else {
            return internal_err!("an entry names file {id}, which is not listed");
        };
        if !places.is_sorted_by(|a, b| a.row < b.row) {
            bail!(Damaged, "an index has two entries for one row: run REFRESH INDEX … FULL");
        }
        let file = Arc::new(fetcher.snapshot.open_file(position, &fetcher.data, &fetcher.fetched).await?);
        let starts = &file.footer.row_group_starts;
        let mut pieces = Vec::new();
        let mut start = 0;
        while let Some(Place { row, .. }) = places.get(start) {
            let next_group = starts.partition_point(|first| first <= row);
            let Some(end_row) = starts.get(next_group) else {
                bail!(
                    Damaged,
                    "the data file {} has no row {row}, though it was indexed with one: run REFRESH INDEX … FULL",
                    file.data_file().meta.location
                );
            };
            let end = places.partition_point(|place| place.row < *end_row);
            let row_group = next_group - 1;
            pieces.push(Self {
                file: file.clone(),
                row_group,
                first_row: starts[row_group],
                places: offset + start..offset + end,
            });
            start = end;
        }
        for bound in fetcher.bounds.iter().filter(|bound| !bound.may_hold_nan) {
            let position = fetcher.fetched.iter().position(|column| *column == bound.column);
            let row_groups = pieces.iter().map(|piece| piece.row_group);
            if let Some(limits) = position.and_then(|position| file.columns.limits(position, row_groups)) {
                let mut limits = limits.into_iter();
                pieces.retain(|_| !bound.rules_out(limits.next().flatten().as_ref()));
            }
        }
        Ok(pieces)
    }
}
