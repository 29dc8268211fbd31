//! A table's data files: listing them, and reading them exactly as listed.

mod blame;
mod footer;
mod glob_table;
mod listing;
mod nan;
mod pages;
mod partial_struct;
mod pinned;
mod reader;
mod stock_scan;
mod store;
mod table;
mod table_format;

pub(crate) use blame::naming_damaged_files;
pub(crate) use footer::{Footer, read_footer};
pub(crate) use glob_table::{GlobTable, glob_matches};
pub(crate) use listing::{DataFile, FileIdentity, INDEX_FOLDER, Listing, partition_values};
pub(crate) use nan::keeping_nan;
pub(crate) use pages::{OnePage, decode_pages, pages_in};
pub(crate) use pinned::PinnedStore;
pub(crate) use reader::DataReader;
pub(crate) use stock_scan::{StockScan, config_of};
pub(crate) use store::{Store, read_directly};
pub(crate) use table::{Location, ParquetTable};
pub(crate) use table_format::warn_of_table_format;
