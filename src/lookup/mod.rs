//! From a search of one index to its entries, and from entries to the rows of the data files.
//!
//! ```text
//! Lookup --EntryFinder::entries--> (keys, file_id, row_number, included columns) --RowFetcher::rows--> rows
//! ```
//!
//! Both steps are plain streams. A token index has been [searched](Lookup::search) during planning, so its first step
//! only returns the [`Matches`].

mod check;
mod entry_finder;
mod entry_stream;
mod estimate;
mod fetch;
mod few_rows;
mod first_entries;
mod matches;
mod passes;
mod pieces;
mod recovery;
mod row_fetcher;
mod schedule;
mod search;
mod selection;
mod size;
mod spawn;
mod take;
mod token_search;
mod trial;

pub(crate) use check::Check;
pub(crate) use entry_finder::{EntryFinder, Recovery};
pub(crate) use matches::Matches;
pub(crate) use passes::ENTRIES_PER_PASS;
pub(crate) use row_fetcher::RowFetcher;
pub(crate) use search::{FirstEntries, KeyOrder, Lookup, Stop, WIDEST_KEY_RUN};
pub(crate) use selection::EntrySelection;
pub(crate) use size::{SMALL_LOOKUP_BLOCKS, Size, Sizes};
pub(crate) use trial::{Trial, Work};
