//! The lookup seam: from a search to entries, and from entries to rows.
//!
//! ```text
//! Lookup --EntryFinder::entries--> (keys, file_id, row_number, included columns) --RowFetcher::rows--> rows
//! ```
//!
//! Both steps are plain streams, which need no plan and no optimizer. The operators only wrap them.
//! For a block or two, [`PointFinder`] does the first step with no stream either. An index of tokens has been
//! [searched](Lookup::search) beforehand, and its first step only gives out the [`Matches`].

mod check;
mod entry_finder;
mod entry_stream;
mod few_rows;
mod first_entries;
mod matches;
mod passes;
mod pieces;
mod point;
mod recovery;
mod row_fetcher;
mod schedule;
mod search;
mod size;
mod take;
mod token_search;
mod trial;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};

pub(crate) use check::Check;
pub(crate) use entry_finder::EntryFinder;
pub(crate) use matches::Matches;
pub(crate) use passes::ENTRIES_PER_PASS;
pub(crate) use point::PointFinder;
pub(crate) use row_fetcher::RowFetcher;
pub(crate) use search::{FirstEntries, KeyOrder, Lookup, Stop, WIDEST_KEY_RUN};
pub(crate) use size::{Size, Sizes, TINY_BLOCKS};
pub(crate) use trial::{Trial, Work};

/// Runs `work` on another thread if `in_parallel`. A small lookup is faster without the hop.
async fn run<T: Send + 'static>(
    in_parallel: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match in_parallel {
        true => SpawnedTask::spawn(work)
            .join_unwind()
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(error.into()))?,
        false => work.await,
    }
}
