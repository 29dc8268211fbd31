//! From a search of one index to its entries, and from entries to the rows of the data files.
//!
//! ```text
//! Lookup --EntryFinder::entries--> (keys, file_id, row_number, included columns) --RowFetcher::rows--> rows
//! ```
//!
//! Both steps are plain streams. A token index has been [searched](Lookup::search) during planning, so its first step
//! only returns the [`Matches`].

mod entry_finder;
mod entry_stream;
mod estimate;
mod fetch;
mod fetch_batches;
mod few_rows;
mod first_entries;
mod limit;
mod matches;
mod parameters;
mod recovery;
mod residual_check;
mod row_fetcher;
mod row_groups;
mod schedule;
mod search;
mod selection;
mod size;
mod spawn;
mod token_search;
mod trial;

pub(crate) use entry_finder::{EntryFinder, Recovery};
pub(crate) use fetch_batches::ENTRIES_PER_FETCH_BATCH;
pub(crate) use matches::Matches;
pub(crate) use parameters::{Bindings, KeyCondition, KeyParameters};
pub(crate) use residual_check::ResidualCheck;
pub(crate) use row_fetcher::RowFetcher;
pub(crate) use search::{FirstEntries, KeyOrder, Lookup, Stop, WIDEST_KEY_RUN};
pub(crate) use selection::EntrySelection;
pub(crate) use size::{SMALL_LOOKUP_BLOCKS, Size, Sizes};
pub(crate) use trial::{Trial, Work};
