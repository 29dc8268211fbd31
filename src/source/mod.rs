//! A table's data files: listing them, and reading them exactly as listed.

mod blame;
mod footer;
mod lineage_scan;
mod listing;
mod pages;
mod pinned;
mod ranges;
mod registration;
mod stock_scan;
mod table;

pub(crate) use blame::naming_damaged_files;
pub(crate) use footer::{Footer, read_footer};
pub(crate) use lineage_scan::DataReader;
pub(crate) use listing::{DataFile, FileIdentity, INDEX_FOLDER, Listing};
pub(crate) use pages::{OnePage, decode_pages, pages_in};
pub(crate) use pinned::PinnedStore;
pub(crate) use ranges::{is_plain_disk, path_on_disk, read_directly, read_in_parallel};
pub(crate) use registration::WithoutIndexFiles;
pub(crate) use stock_scan::StockScan;
pub(crate) use table::{Location, ParquetTable};
