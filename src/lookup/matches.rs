//! The rows that a token search found.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::size::{Size, Sizes};
use crate::kind::Granules;
use crate::store::RowAddress;

/// The matching granules, keyed by the first row of each row span. At most about a bit for each granule of the table.
pub(super) type MatchedGranules = BTreeMap<RowAddress, Granules>;

#[derive(Debug)]
pub(crate) struct Matches {
    pub(super) found: MatchedGranules,
    /// Whether every row is known to match the whole token query.
    pub is_exact: bool,
    pub granules: u64,
    /// An upper bound on the number of rows.
    pub rows: u64,
    pub file_groups_read: usize,
    pub blocks_read: usize,
    pub search_time: Duration,
}

impl Matches {
    /// The estimated matches of a hypothetical index.
    pub fn hypothetical(granules: u64, granule_rows: u64) -> Self {
        let rows = granules * granule_rows;
        Self {
            found: MatchedGranules::new(),
            is_exact: granule_rows == 1,
            granules,
            rows,
            file_groups_read: 0,
            search_time: Duration::ZERO,
            blocks_read: 0,
        }
    }

    /// The size of the lookup. Its blocks have been read, so only the rows still have a cost.
    pub fn sizes(&self) -> Sizes {
        let size = Size { entries: self.rows as f64, matches: self.granules as f64, ..Size::default() };
        Sizes { expected: size, worst: size, deltas: 0 }
    }

    /// Makes an entry for each matching row in `files`, with NULL for the token and the postings.
    pub(super) fn entries(
        self: Arc<Self>,
        files: &RoaringBitmap,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let row_spans = self.found.keys().copied().filter(|first| files.contains(first.file)).collect_vec();
        let rows_of = move |first: RowAddress| {
            self.found[&first].rows().flatten().map(|row| RowAddress { row: first.row + row, ..first }).collect_vec()
        };
        let mut addresses = row_spans.into_iter().flat_map(rows_of);
        std::iter::from_fn(move || {
            let batch = Some(addresses.by_ref().take(batch_rows).collect_vec()).filter(|batch| !batch.is_empty())?;
            let nulls = new_null_array(&DataType::Binary, batch.len());
            let files: ArrayRef = Arc::new(UInt32Array::from_iter_values(batch.iter().map(|address| address.file)));
            let rows: ArrayRef = Arc::new(Int64Array::from_iter_values(batch.iter().map(|address| address.row as i64)));
            Some(RecordBatch::try_new(schema.clone(), vec![nulls.clone(), files, rows, nulls]).map_err(Into::into))
        })
    }
}
